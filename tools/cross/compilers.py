"""The vendors' offline compilers: where they are, how to call them, and what they report of each kernel."""

import hashlib
import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from functools import cache
from pathlib import Path
from typing import NamedTuple

from clconv.core.capabilities import NVIDIA_LOCAL_BYTES
from clconv.runtime.compiler import retarget

_TIME_LIMIT_SECONDS = 600


class MissingToolError(Exception):
    """A compiler or one of its libraries is not installed."""


class BuildError(Exception):
    """A compiler refused a program."""


class Usage(NamedTuple):
    """What one kernel takes. All but `local_bytes` are for one work-item, and 0 where there is no machine code."""

    local_bytes: int
    #: Of 32 bits.
    registers: int = 0
    spilled_bytes: int = 0
    #: Private arrays that the compiler left in memory.
    private_bytes: int = 0
    lanes: int = 0


class Built(NamedTuple):
    kernels: dict[str, Usage]
    listing: str


class Toolchain(ABC):
    def __init__(self, processor=""):
        self.processor = processor

    @abstractmethod
    def identity(self):
        """Text that changes with the compilers' versions. Raises `MissingToolError`."""

    @abstractmethod
    def build(self, file, wants_listing):
        """Compiles a file, and may write others in its folder. Returns a `Built`, or raises `BuildError`."""


class Amd(Toolchain):
    """Clang with ROCm's device libraries, which is what AMD's drivers run."""

    def identity(self):
        return _version(amd_clang()) + _digest(device_libraries() / "opencl.bc")

    def build(self, file, wants_listing):
        listing = _run(
            *amd_clang(), *_OPENCL_C, "-w", "-O3", "-target", "amdgcn-amd-amdhsa", f"-mcpu={self.processor}",
            f"--rocm-device-lib-path={device_libraries()}", "-D__OPENCL_VERSION__=200", "-D__IMAGE_SUPPORT__=1",
            "-Xclang", "-cl-ext=+cl_khr_fp64,+cl_khr_fp16,+cl_khr_subgroups", "-fno-crash-diagnostics",
            # As in the driver. Without it Clang 21 compiles each kernel again as a function, and can crash on that.
            "-mllvm", "-amdgpu-internalize-symbols", "-S", "-o", "-", file,
        )  # fmt: skip
        kernels = {}
        for block in re.split(r"^  - (?=\.)", listing.partition("amdhsa.kernels:")[2], flags=re.MULTILINE)[
            1:
        ]:
            fields = dict(re.findall(r"^    \.(\w+): +(\S+)$", block, re.MULTILINE))
            # Scalar registers spill to vector ones, and CDNA's vector registers to its accumulation registers. Only
            # what reaches memory counts.
            scratch = int(fields["private_segment_fixed_size"])
            spilled = scratch if int(fields["vgpr_spill_count"]) else 0
            kernels[fields["name"]] = Usage(
                int(fields["group_segment_fixed_size"]), int(fields["vgpr_count"]), spilled, scratch - spilled,
                int(fields["wavefront_size"]),
            )  # fmt: skip
        return Built(kernels, listing)


class Intel(Toolchain):
    """ocloc, which runs the compiler of Intel's driver."""

    def identity(self):
        with tempfile.TemporaryDirectory() as folder:  # the answer is also written to a file
            return _run(*ocloc(), "query", "OCL_DRIVER_VERSION", folder=folder)

    def build(self, file, wants_listing):
        dumps = file.with_name("dumps")
        # Debian 12's ocloc has these extensions, but does not declare their functions unasked.
        options = "-w -Dcl_intel_subgroup_matrix_multiply_accumulate -Dcl_intel_subgroup_local_block_io"
        _run(
            *ocloc(), "compile", "-file", file, "-device", self.processor, "-options", options, "--format", "zebin",
            "-out_dir", file.parent, "-output", "kernels", "-output_no_suffix",
            environment={"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": f"{dumps}/"} if wants_listing else {},
        )  # fmt: skip
        binary = next(path for path in map(file.with_name, ("kernels.bin", "kernels")) if path.exists())
        # The binary describes its kernels in YAML.
        described = re.search(r"\nkernels: *\n((?: .*\n)+)", binary.read_bytes().decode("latin-1"))
        register_bytes, kernels = 32 if self.processor.startswith("dg2") else 64, {}
        for block in re.split(r"^  - name: +", described[1] if described else "", flags=re.MULTILINE)[1:]:
            fields = {name: int(value) for name, value in re.findall(r"(\w+): +(\d+)\n", block)}
            # Older compilers give a thread a buffer for each use, and newer ones the two parts of a single buffer.
            buffers = {use: int(size) for use, size in re.findall(r"usage: +(\w+)\n +size: +(\d+)", block)}
            private = fields.get("private_size", buffers.pop("private_space", 0))
            spilled = fields.get("spill_size", 0 if "private_size" in fields else sum(buffers.values()))
            lanes = fields["simd_size"]
            kernels[block.split()[0]] = Usage(
                fields.get("slm_size", 0), fields["grf_count"] * register_bytes // 4 // lanes,
                math.ceil(spilled / lanes), math.ceil(private / lanes), lanes,
            )  # fmt: skip
        return Built(kernels, "".join(path.read_text() for path in sorted(dumps.glob("*.asm"))))


class Nvidia(Toolchain):
    """Clang to PTX, then NVIDIA's ptxas. The driver has a front end of its own, so its counts may differ a little."""

    def identity(self):
        return _version(clang()) + _version(ptxas()) + _digest(libclc())

    def build(self, file, wants_listing):
        ptx = _run(
            *clang(), *_OPENCL_C, "-w", "-O3", "-Dasm=__asm__", "-target", "nvptx64-unknown-nvidiacl",
            f"-march={self.processor}", "-Xclang", "-target-feature", "-Xclang", "+ptx80",
            "-Xclang", "-mlink-builtin-bitcode", "-Xclang", libclc(), "-S", "-o", "-", file,
        )  # fmt: skip
        ptx = retarget(ptx) if self.processor == "sm_90a" else ptx
        arrays = re.compile(r"^(\s*\.shared .*)\[(\d+)\];", re.MULTILINE)
        declared = {
            entry.partition("(")[0]: sum(int(size) for _, size in arrays.findall(entry))
            for entry in ptx.split(".entry ")[1:]
        }
        # ptxas refuses the larger arrays that Hopper's driver takes.
        shrunk = arrays.sub(lambda a: a[0] if int(a[2]) <= NVIDIA_LOCAL_BYTES else f"{a[1]}[1024];", ptx)
        file.with_suffix(".ptx").write_text(shrunk)
        report = _run(
            *ptxas(),
            f"-arch={self.processor}",
            "-v",
            file.with_suffix(".ptx"),
            "-o",
            file.with_suffix(".cubin"),
        )
        if "serialized" in report:  # each wgmma would wait for the last
            raise BuildError(report)
        kernels = {}
        for block in report.split("Compiling entry function '")[1:]:
            name = block.partition("'")[0]
            local, registers, stored, frame = (
                int(found[1]) if (found := re.search(rf"(\d+) {what}", block)) else 0
                for what in ("bytes smem", "registers", "bytes spill stores", "bytes stack frame")
            )
            spilled = min(stored, frame)
            kernels[name] = Usage(max(local, declared[name]), registers, spilled, frame - spilled, lanes=32)
        return Built(kernels, re.sub(r"//.*", "", ptx))


class Strict(Toolchain):
    """Clang's front end, held to OpenCL C 1.2 with no extension. It stands in for Apple's and any other."""

    def identity(self):
        return _version(clang())

    def build(self, file, wants_listing):
        code = file.with_suffix(".ll")
        _run(
            *clang(), *_OPENCL_C, "-target", "spir64", "-Xclang", "-cl-ext=-all", "-pedantic-errors",
            "-Wno-keyword-macro", "-O0", "-emit-llvm", "-S", "-o", code, file,
        )  # fmt: skip
        listing = code.read_text()
        kernels = {}
        for name in re.findall(r"^define .*spir_kernel void @(\w+)", listing, re.MULTILINE):
            types = re.findall(
                rf"^@{name}\.\S+ = .*addrspace\(3\) global (.*) (?:undef|poison)", listing, re.MULTILINE
            )
            kernels[name] = Usage(sum(map(_llvm_bytes, types)))
        return Built(kernels, listing)


_OPENCL_C = "-x", "cl", "-cl-std=CL1.2"
_SCALAR_BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "half": 2, "float": 4}


def _llvm_bytes(type_name):
    """The size of an array of scalars or vectors, such as `[2 x <4 x float>]`."""
    *lengths, scalar = re.sub(r"[][<>]", "", type_name).split(" x ")
    if scalar not in _SCALAR_BYTES:
        raise BuildError(f"this tool cannot tell the size of the local array {type_name}")
    return math.prod(map(int, lengths)) * _SCALAR_BYTES[scalar]


def clang():
    return _command("CLANG", "clang", "Debian has clang-19")


def amd_clang():
    """ROCm's own clang cannot compile for NVIDIA, so it has a variable of its own."""
    return _command("AMD_CLANG", "clang", "") if os.environ.get("AMD_CLANG") else clang()


def ocloc():
    return _command("OCLOC", "ocloc", "Debian has it in intel-ocloc or intel-opencl-icd")


def ptxas():
    return _command("PTXAS", "ptxas", "the wheel nvidia-cuda-nvcc-cu12 has it")


def device_libraries():
    places = "/opt/rocm/amdgcn/bitcode", "/usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode"
    return _library("ROCM_DEVICE_LIBS", places, "opencl.bc", "conda-forge has rocm-device-libs").parent


def libclc():
    return _library("LIBCLC", ("/usr/lib/clc",), "nvptx64--nvidiacl.bc", "Debian has libclc-19")


def _command(variable, name, advice):
    """The command line in the variable, or else the program on the path: its newest numbered version, if any."""
    if words := shlex.split(os.environ.get(variable, "")):
        if not shutil.which(words[0]):
            raise MissingToolError(f"{variable} names {words[0]!r}, which is not a program")
        return tuple(words)
    if found := _on_path(name, tuple(os.get_exec_path())):
        return (found,)
    raise MissingToolError(f"{name} is not on the path, and {variable} is not set; {advice}")


@cache
def _on_path(name, folders):
    numbered = [path for folder in folders for path in Path(folder).glob(f"{name}-[0-9]*")]
    newest = max(numbered, key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)], default=None)
    return str(newest) if newest else shutil.which(name)


def _library(variable, places, name, advice):
    """The file `name`, in the folder that the variable gives or else in one of the usual places."""
    if folder := os.environ.get(variable):
        if not Path(folder, name).exists():
            raise MissingToolError(f"{variable} names {folder!r}, which has no {name}")
        return Path(folder, name)
    if found := [path for place in places for path in Path("/").glob(f"{place[1:]}/{name}")]:
        return found[0]
    raise MissingToolError(f"{name} is not in {' or '.join(places)}, and {variable} is not set; {advice}")


def _version(command):
    return _run(*command, "--version")


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _run(*command, environment=None, folder=None):
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", cwd=folder, timeout=_TIME_LIMIT_SECONDS,
            env=os.environ | (environment or {}),
        )  # fmt: skip
    except subprocess.TimeoutExpired as error:
        raise BuildError(str(error)) from None
    if done.returncode:
        raise BuildError(done.stdout + done.stderr or f"{command[0]} ended with status {done.returncode}")
    return done.stdout + done.stderr
