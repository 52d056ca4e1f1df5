"""Turns source into programs, through a cache in memory and a checksummed one on disk."""

import hashlib
import os
import re
import threading
import uuid
import warnings
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..core.capabilities import ROUNDED_DIVISION
from ..core.errors import DeviceError, Error, OutOfMemoryError
from ..core.recipe import Kernel
from ..core.source import SM_90A, expanded, origin, read
from . import mesa_faults
from .drivers import cl, is_apple, is_intel_cpu, is_pocl_cpu
from .enqueue import launcher
from .fifo_cache import FifoCache
from .files import kernel_folder, write_by_rename
from .team.binaries import read_binary
from .threads import ThreadPool, usable_cores
from .trust import needs_checks
from .verdicts import Subject, Verdicts

_PROGRAMS_IN_MEMORY = 512
_KERNELS_NOTED = 8192
_OPTIONS = b"-w"
_DIGEST_BYTES = hashlib.sha256().digest_size
_EXHAUSTED = re.compile(
    r"OUT_OF_HOST_MEMORY|ALLOCATION_FAILURE|out of memory|cannot allocate memory|bad_alloc|no space left",
    re.IGNORECASE,
)
#: What a driver must be able to allocate and write, to count as working.
_SPARE_BYTES = 2**24

# `inline` alone is only a hint, and may leave a call to a function that was never emitted.
_PRELUDE = "#undef inline\n#define inline static __attribute__((always_inline))\n"

# Intel's CPU runtime keeps a thread's programs in one LLVM context, which a release corrupts during any other build
# of that thread; a later build then hangs. Oclgrind crashes when two threads build at once. Neither builds in parallel.
_fragile_compiler = threading.Lock()


class CompileError(DeviceError):
    """The driver refused a kernel."""


class CompiledProgram:
    """A built OpenCL program. Hold it for as long as its kernels, so that `Compiler` decides when it is freed."""

    def __init__(self, handle: Any, checksum: bytes, binary: bytes) -> None:
        self._handle = handle
        #: That of its binary.
        self.checksum = checksum.hex()
        self.pocl_binary = read_binary(binary)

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
        self._prelude += mesa_faults.prelude(handle)
        # Intel's runtime gives one name to a CPU whichever instructions it is told to use.
        self._identity = repr(
            (handle.platform.version, handle.name, handle.driver_version, handle.native_vector_width_float,
             os.environ.get("CL_CONFIG_CPU_TARGET_ARCH"), _OPTIONS, self._prelude)
        )  # fmt: skip
        self._programs: OrderedDict[str, CompiledProgram] = OrderedDict()
        self._lock = threading.Lock()
        self._is_fragile = is_simulator or is_intel_cpu(handle)
        #: The driver's programs that nothing uses any more.
        self._unused: deque[Any] = deque()
        #: The binaries from other processes that could not be written to disk, and why.
        self._unsaved: dict[str, tuple[bytes, OSError]] = {}
        #: How many programs came from source rather than from a cache.
        self.builds = 0
        self._digests: FifoCache[str, str] = FifoCache(_PROGRAMS_IN_MEMORY)
        driver = f"{handle.platform.name.strip()} {handle.driver_version.strip()}"
        self.verdicts = Verdicts(handle.name.strip(), driver, self._digest_of)
        #: The `Recipe.kernels` that could all be created, and whose own limits allow their launches.
        self.fitting_kernels: FifoCache[frozenset[Kernel], bool] = FifoCache(_KERNELS_NOTED)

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
        return kernel_folder() / f"{self._digest_of(source)}.bin"

    def _digest_of(self, source: str) -> str:
        return self._digests.get(source) or self._digests.remember(
            source, hashlib.sha256((self._identity + expanded(source)).encode()).hexdigest()
        )

    def still_works(self) -> bool:
        """Whether the driver builds and runs a trivial kernel, which no cache can hold, on new memory."""
        number = uuid.uuid4().int % 2**31
        found = np.zeros(1, np.int32)
        with _fragile_compiler if self._is_fragile else nullcontext(), suppress(cl.Error, Error):
            program = self._compile(_OPTIONS, f"kernel void probe(global int *x) {{ *x = {number}; }}")
            kernel = cl.Kernel(program, "probe")
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, _SPARE_BYTES)
            kernel.set_arg(0, buffer)
            if not launcher(self._queue, kernel, (1,), (1,))():
                cl.enqueue_copy(self._queue, found, buffer)
            del kernel, program  # within the lock
        return int(found[0]) == number

    def programs(self, sources: Iterable[str]) -> dict[str, CompiledProgram]:
        distinct = list(dict.fromkeys(sources))
        with self.threads(sum(source not in self._programs for source in distinct)) as each:
            return dict(zip(distinct, each(self.program, distinct), strict=True))

    @contextmanager
    def threads(self, builds: int) -> Iterator[Callable[..., Iterator[Any]]]:
        """A `map` for so many builds. Drivers release the GIL, so it uses threads unless they would take turns.

        Intel's CPU runtime would also spend as long as a build on setting up each thread.
        """
        if self._is_fragile or builds < 2:
            yield map
            return
        pool = ThreadPool(usable_cores())
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)

    def has_loaded(self, source: str) -> bool:
        return source in self._programs

    def has_binary(self, source: str) -> bool:
        """Whether `program` will probably have nothing to compile."""
        return source in self._programs or source in self._unsaved or os.access(self.path_of(source), os.R_OK)

    def build_elsewhere(self, source: str, build: Callable[[bytes, str | bytes], bytes]) -> None:
        """Has another process make the binary that `program` will load. `build` takes options, and code."""
        options, whole = _options_for(expanded(source)), self._whole(expanded(source))
        binary = _retargeted(build(options, whole), whole)
        if "NVIDIA" in self._handle.platform.name:
            build(options, binary)  # it is PTX, so this fills the driver's own cache of machine code
        with self._lock:
            self.builds += 1
        path = self.path_of(source)
        try:
            write_by_rename(path, _checksum(path, binary) + binary)
        except OSError as error:
            self._unsaved[source] = binary, error

    def _release_unused(self) -> None:
        if count := len(self._unused):
            self._queue.finish()  # a launch that still waits would free its program later
            for _ in range(count):
                self._unused.popleft()

    def _load_or_build(self, source: str) -> CompiledProgram:
        path, subject, text = self.path_of(source), Subject.build(source), expanded(source)
        binary, error = self._unsaved.pop(source, None) or (_stored(path), None)
        if error:
            _warn_of_unsaved(path, error)
        if binary and not is_apple(self._handle):  # its binaries may load and then give no kernels
            with suppress(cl.Error):
                program = self._compile(_options_for(text), [self._handle], [binary])
                return CompiledProgram(program, _checksum(path, binary), binary)
        with self.verdicts.watching_for_a_crash(subject) if needs_checks(self._handle) else nullcontext():
            return self._build(text, path, _options_for(text))

    def _whole(self, source: str) -> str:
        """An expanded source as the driver gets it."""
        if mesa_faults.runs_skipped_loads(self._handle):
            return mesa_faults.with_masked_loads(self._prelude + source, self._compile)
        return self._prelude + source

    def _build(self, source: str, path: Path, options: bytes) -> CompiledProgram:
        try:
            program = self._compile(options, self._whole(source))
            binary = _retargeted(program.get_info(cl.program_info.BINARIES)[0], source)
            if SM_90A in source:
                program = self._compile(options, [self._handle], [binary])
        except cl.Error as error:
            raise self._failure(str(error)) from None
        with self._lock:
            self.builds += 1
        checksum = _checksum(path, binary)
        try:
            write_by_rename(path, checksum + binary)
        except OSError as error:
            _warn_of_unsaved(path, error)
        return CompiledProgram(program, checksum, binary)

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
                raise self._failure(log, error) from error
            raise
        return program

    def _failure(self, log: str, error: Exception | None = None) -> Error:
        kind = OutOfMemoryError if is_exhaustion(f"{error} {log}") else CompileError
        return kind(f"{self._handle.name.strip()} cannot compile a kernel: {log}")


def is_exhaustion(message: str) -> bool:
    """Whether a driver says that it has run out of memory or disk space, which is no fault of a kernel."""
    return _EXHAUSTED.search(message) is not None


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _stored(path: Path) -> bytes | None:
    """The binary in a file, or None if that is missing or damaged. A damaged binary could crash the driver."""
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _checksum(path, binary := stored[_DIGEST_BYTES:]):
            return binary
    return None


def _warn_of_unsaved(path: Path, error: OSError) -> None:
    warnings.warn(
        f"clconv cannot keep compiled kernels in {path.parent} ({error.strerror}), so each process "
        "compiles them again; set CLCONV_CACHE_DIR to a writable folder",
        stacklevel=1,
    )


def _options_for(source: str) -> bytes:
    return _OPTIONS + b" -cl-fp32-correctly-rounded-divide-sqrt" * (ROUNDED_DIVISION in source)


def _retargeted(binary: bytes, source: str) -> bytes:
    return retarget(binary.decode()).encode() if SM_90A in source else binary


def retarget(ptx: str) -> str:
    """NVIDIA's driver compiles for sm_90, which lacks wgmma: those lines pass through it as comments.

    OpenCL C also cannot say how many work-groups share a multiprocessor, which `setmaxnreg` must know.
    """
    ptx = re.sub(r"\.target sm_90\b", ".target sm_90a", ptx.replace(SM_90A, ""))
    if marker := re.search(r"// occupancy: (\d+), of (\d+)", ptx):
        bounds = f".reqntid {marker[2]}, 1, 1\n.minnctapersm {marker[1]}\n"
        ptx = re.sub(r"(\.entry[^)]*\))[^{]*", rf"\1\n{bounds}", ptx)
    return ptx
