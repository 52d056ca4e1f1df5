"""Compiles many kernels on every core.

Some drivers compile one program at a time however many threads ask. So a large batch goes to other
processes, which run this module, and which hand their results over through the kernel cache.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue

from ..core.errors import Error
from ..runtime.compiler import Compiler
from ..runtime.device import Device, compiler_of, devices, new_compiler
from ..runtime.drivers import is_apple, is_pocl_cpu
from ..runtime.files import cache_folder, is_writable, kernel_folder, remove_partial_files
from ..runtime.partial_files import removed_on_termination
from ..runtime.threads import ThreadPool, usable_cores

#: Starting a process costs about as much as two builds.
_BUILDS_FOR_A_PROCESS = 6
_MAX_PROCESSES = 16
#: The line with which a worker reports a finished build. It is distinctive, since drivers print to stdout too.
_ANSWER = "clconv-builder-answers"


def build_all(
    sources: Iterable[str],
    device: Device,
    deadline: float = float("inf"),
    progress: Callable[[int, int], object] = lambda done, total: None,
    *,
    load: bool = True,
) -> dict[str, str | None]:
    """Compiles the sources. Returns each that was started before the deadline, with its error message or None.

    Without `load`, it is enough that a program is on disk.
    """
    compiler, cores = compiler_of(device), usable_cores()
    distinct = list(dict.fromkeys(sources))
    missing = {source for source in distinct if not _is_on_disk(compiler, source)}
    count = min(cores, _MAX_PROCESSES, len(missing) // _BUILDS_FOR_A_PROCESS)
    if is_apple(device._handle):  # this process could not load their binaries
        count = 0
    builders = [_Builder(device) for _ in range(count)] if count > 2 and is_writable(kernel_folder()) else []
    idle: SimpleQueue[_Builder] = SimpleQueue()
    for builder in builders:
        idle.put(builder)
    tried: dict[str, str | None] = {}

    def build(source: str) -> None:
        if builders and source in missing:
            builder = idle.get()
            try:
                if time.monotonic() < deadline:
                    builder.build(source)
            finally:
                idle.put(builder)
        is_on_disk = source not in missing or _is_on_disk(compiler, source)
        if time.monotonic() < deadline or is_on_disk:
            try:
                if load or not is_on_disk:
                    compiler.program(source)
                tried[source] = None
            except Error as error:
                tried[source] = str(error)

    pool = ThreadPool(cores)
    try:
        for done, _ in enumerate(pool.map(build, distinct), 1):
            progress(done, len(distinct))
    finally:
        deadline = 0.0
        for builder in builders:
            builder.stop()  # first, since the pool's threads wait for their answers
        pool.shutdown(cancel_futures=True)
        for builder in builders:
            builder.close()
    return tried


class _Builder:
    """A worker process that compiles into the disk cache. Whatever it fails to build is then built in this process."""

    def __init__(self, device: Device) -> None:
        index = [other._handle for other in devices()].index(device._handle)
        self._process: subprocess.Popen[str] | None = None
        # In a frozen application, sys.executable is the application.
        if sys.executable and not getattr(sys, "frozen", False):
            with suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(index)], stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, encoding="ascii", errors="replace",
                    # With checks on, a builder that `stop` kills would leave the mark of a crash.
                    env=os.environ | {"CLCONV_CACHE_DIR": str(cache_folder()), "CLCONV_CHECK": "0"},
                )  # fmt: skip

    def build(self, source: str) -> None:
        if self._process and self._process.stdin and self._process.stdout:
            with suppress(OSError):
                print(json.dumps(source), file=self._process.stdin, flush=True)
                any(_ANSWER in line for line in self._process.stdout)

    def stop(self) -> None:
        if self._process:
            self._process.kill()

    def close(self) -> None:
        if self._process:
            with suppress(OSError):
                self._process.communicate()
                remove_partial_files(kernel_folder(), self._process.pid)


def _serve(index: int) -> None:
    device = devices()[index]
    # PoCL compiles each kernel again at its first launch, for that size of work-group, and one kernel at a time.
    # This has it do so now, for the work-groups of one work-item that nearly all of a CPU's kernels have.
    if is_pocl_cpu(device._handle):
        os.environ.setdefault("POCL_BINARY_SPECIALIZE_WG", "1-1-1-goffs0-smallgrid")
    for line in sys.stdin:
        with suppress(Error):
            # The second build loads the cached binary. NVIDIA's is PTX, so this also fills the driver's own JIT cache.
            for _ in range(2):
                new_compiler(device).program(json.loads(line))
        print(_ANSWER, flush=True)


def _is_on_disk(compiler: Compiler, source: str) -> bool:
    return os.access(compiler.path_of(source), os.R_OK)


if __name__ == "__main__":
    with removed_on_termination():
        _serve(int(sys.argv[1]))
