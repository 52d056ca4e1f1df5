"""Turns source into programs, through a cache in memory and a checksummed one on disk."""

import hashlib
import os
import re
import threading
import warnings
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.capabilities import ROUNDED_DIVISION
from ..core.errors import DeviceError
from ..core.source import SM_90A, expanded, origin, read
from .drivers import cl, is_apple, is_pocl_cpu
from .files import cache_folder, write_by_rename
from .threads import ThreadPool

_PROGRAMS_IN_MEMORY = 512
_OPTIONS = b"-w"
_DIGEST_BYTES = hashlib.sha256().digest_size

# `inline` alone is only a hint, and may leave a call to a function that was never emitted.
_PRELUDE = "#undef inline\n#define inline static __attribute__((always_inline))\n"

# Intel's CPU runtime keeps a thread's programs in one LLVM context, which a release corrupts during any other build
# of that thread; a later build then hangs. Oclgrind crashes when two threads build at once. Neither builds in parallel.
_fragile_compiler = threading.Lock()


class CompileError(DeviceError):
    """The driver refused a kernel."""


def kernel_folder() -> Path:
    return cache_folder() / "kernels"


class CompiledProgram:
    """A built OpenCL program. Hold it for as long as its kernels, so that `Compiler` decides when it is freed."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def kernel(self, name: str) -> Any:
        return cl.Kernel(self._handle, name)


class Compiler:
    def __init__(self, queue: Any) -> None:
        self._queue, self._context, handle = queue, queue.context, queue.device
        self._handle = handle
        is_simulator = "Oclgrind" in handle.platform.name
        # Oclgrind's compiler claims extensions that it lacks.
        self._prelude = _PRELUDE + "#undef cl_intel_subgroups\n" * is_simulator
        self._prelude += read(__file__, "pocl_halves.cl") * is_pocl_cpu(handle)
        self._prelude += read(__file__, "pocl_exponents.cl") * is_pocl_cpu(handle, before=7)
        # Intel's runtime gives one name to a CPU whichever instructions it is told to use.
        self._identity = repr(
            (handle.platform.version, handle.name, handle.driver_version, handle.native_vector_width_float,
             os.environ.get("CL_CONFIG_CPU_TARGET_ARCH"), _OPTIONS, self._prelude)
        )  # fmt: skip
        self._programs: OrderedDict[str, CompiledProgram] = OrderedDict()
        self._lock = threading.Lock()
        self._is_fragile = is_simulator or (
            "Intel" in handle.platform.name and handle.type == cl.device_type.CPU
        )
        #: The driver's programs that nothing uses any more.
        self._unused: deque[Any] = deque()
        #: How many programs came from source rather than from a cache.
        self.builds = 0

    def program(self, source: str) -> CompiledProgram:
        with self._lock:
            if source in self._programs:
                self._programs.move_to_end(source)
                return self._programs[source]
        if self._is_fragile:
            with _fragile_compiler:
                self._release_unused()
                program = self._load_or_build(source)
                weakref.finalize(program, self._unused.append, program._handle).atexit = False
        else:
            program = self._load_or_build(source)
        with self._lock:
            self._programs[source] = program
            if len(self._programs) > _PROGRAMS_IN_MEMORY:
                self._programs.popitem(last=False)
        return program

    def path_of(self, source: str) -> Path:
        return (
            kernel_folder()
            / f"{hashlib.sha256((self._identity + expanded(source)).encode()).hexdigest()}.bin"
        )

    def programs(self, sources: Iterable[str]) -> dict[str, CompiledProgram]:
        """Builds in parallel: drivers release the GIL."""
        distinct = list(dict.fromkeys(sources))
        if sum(source not in self._programs for source in distinct) < 2:
            return {source: self.program(source) for source in distinct}
        with ThreadPool(os.cpu_count() or 1) as pool:
            return dict(zip(distinct, pool.map(self.program, distinct), strict=True))

    def _release_unused(self) -> None:
        if count := len(self._unused):
            self._queue.finish()  # a launch that still waits would free its program later
            for _ in range(count):
                self._unused.popleft()

    def _load_or_build(self, source: str) -> CompiledProgram:
        path, source = self.path_of(source), expanded(source)
        options = _OPTIONS + b" -cl-fp32-correctly-rounded-divide-sqrt" * (ROUNDED_DIVISION in source)
        return CompiledProgram(self._load(path, options) or self._build(source, path, options))

    def _load(self, path: Path, options: bytes) -> Any:
        """None for a missing or damaged file. A damaged binary could crash the driver."""
        if is_apple(self._handle):  # its binaries may load and then give no kernels
            return None
        with suppress(OSError, cl.Error):
            stored = path.read_bytes()
            digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == _checksum(path, binary):
                return self._compile(options, [self._handle], [binary])
        return None

    def _build(self, source: str, path: Path, options: bytes) -> Any:
        try:
            program = self._compile(options, self._prelude + source)
            binary = program.get_info(cl.program_info.BINARIES)[0]
            if SM_90A in source:
                binary = retarget(binary.decode()).encode()
                program = self._compile(options, [self._handle], [binary])
        except cl.Error as error:
            raise CompileError(f"{self._handle.name.strip()} cannot compile a kernel: {error}") from None
        with self._lock:
            self.builds += 1
        try:
            write_by_rename(path, _checksum(path, binary) + binary)
        except OSError as error:
            warnings.warn(
                f"clconv cannot keep compiled kernels in {path.parent} ({error.strerror}), so each process "
                "compiles them again; set CLCONV_CACHE_DIR to a writable folder",
                stacklevel=1,
            )
        return program

    def _compile(self, options: bytes, *code: Any) -> Any:
        # pyopencl's public Program adds a cache that stalls on a stale lock and raises on a read-only folder.
        program = cl._cl._Program(self._context, *code)
        try:
            program._build(options, [self._handle])
        except cl.Error as error:
            log = program.get_build_info(self._handle, cl.program_build_info.LOG).strip()
            if len(code) == 1 and log:
                # NVIDIA's compiler ignores #line.
                log = re.sub(r"<kernel>:(\d+)", lambda place: origin(code[0], int(place[1])), log)
                raise CompileError(f"{self._handle.name.strip()} cannot compile a kernel: {log}") from error
            raise
        return program


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def retarget(ptx: str) -> str:
    """NVIDIA's driver compiles for sm_90, which lacks wgmma: those lines pass through it as comments.

    OpenCL C also cannot say how many work-groups share a multiprocessor, which `setmaxnreg` must know.
    """
    ptx = re.sub(r"\.target sm_90\b", ".target sm_90a", ptx.replace(SM_90A, ""))
    if marker := re.search(r"// occupancy: (\d+), of (\d+)", ptx):
        bounds = f".reqntid {marker[2]}, 1, 1\n.minnctapersm {marker[1]}\n"
        ptx = re.sub(r"(\.entry[^)]*\))[^{]*", rf"\1\n{bounds}", ptx)
    return ptx
