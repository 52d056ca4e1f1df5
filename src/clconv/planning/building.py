"""Compiles many kernels on every core, for the tuner and for a network's start.

Drivers compile one program at a time, however many threads ask. So worker processes share a batch with this one.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from ..core.errors import ArgumentError, Error
from ..core.source import expanded
from ..runtime.build_process import BuildProcess, NotBuiltError, can_have_workers
from ..runtime.device import Device, compiler_of
from ..runtime.drivers import is_pocl_cpu
from ..runtime.threads import ThreadPool, usable_cores
from .bar import Progress

#: A worker is started for each so many programs, by the kind of device. A GPU's context is slow to make, and large.
_BUILDS_FOR_A_WORKER = {"cpu": 3, "gpu": 4}
_MOST_WORKERS = 15


class Builds:
    """A batch of programs to compile, as a context manager. Workers begin on them while more are being added.

    A worker takes a program only once it has started up, so nothing waits for one that comes too late. Whatever
    workers fail to build is then built in this process, which reports the error.

    Args:
        deadline: no build begins after this `time.monotonic()`.
        progress: called with the programs that are compiled and their total, in the thread that calls `finish`.
        loads_early: whether a thread loads the cached programs as they are added.
    """

    def __init__(
        self,
        device: Device,
        deadline: float = math.inf,
        progress: Progress = lambda done, total: None,
        *,
        loads_early: bool = False,
    ) -> None:
        self._device, self._compiler = device, compiler_of(device)
        self._deadline, self._progress = deadline, progress
        #: The error message of each program that this process has tried, or None.
        self._tried: dict[str, str | None] = {}
        self._sources: dict[str, None] = {}
        #: How many of them no cache held, and those that nobody has begun.
        self._missing, self._waiting = 0, deque[str]()
        self._workers: list[BuildProcess] = []
        #: How many workers have not ended, and how many of those have a program.
        self._living = self._busy = 0
        self._is_complete = False
        self._loader, self._loads_early = ThreadPool(1), loads_early and usable_cores() > 1
        self._changed = threading.Condition()
        # Only a worker can have PoCL finish compiling a kernel, so there this process leaves them the cores.
        self._takes_part = not is_pocl_cpu(device._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._is_complete = True
            self._waiting.clear()
            self._changed.notify_all()
        for worker in self._workers:
            worker.kill()
        self._loader.shutdown(cancel_futures=True)

    def add(self, sources: Iterable[str]) -> None:
        for source in sources:
            if source not in self._sources:
                self._sources[source] = None
                if self._compiler.has_binary(source):
                    self._load_early(source)
                else:
                    with self._changed:
                        self._missing += 1
                        self._waiting.append(source)
                        self._changed.notify()
                    self._start_worker_if_it_pays()

    def finish(self, *, load: bool = True) -> dict[str, str | None]:
        """Returns each program that was begun before the deadline, with its error message or None.

        Without `load`, it is enough that a program has a binary.
        """
        self._loader.shutdown(cancel_futures=True)
        with self._changed:
            self._is_complete = True
            if self._deadline == math.inf:  # the longest go first, so that all end at about the same time
                self._waiting = deque(sorted(self._waiting, key=lambda source: -len(expanded(source))))
            self._changed.notify_all()
        while self._work_beside_workers():
            self._progress(len(self._sources) - len(self._waiting) - self._busy, len(self._sources))

        def conclude(source: str) -> None:
            has_binary = self._compiler.has_binary(source)
            if has_binary and not load:
                self._tried[source] = None
            elif has_binary or time.monotonic() < self._deadline:
                self._build_here(source)

        # Without workers, those that still wait come last, and are what the progress counts.
        unbuilt = dict.fromkeys(self._waiting)
        rest = [source for source in self._sources if source not in self._tried and source not in unbuilt]
        self._waiting.clear()
        with self._compiler.threads(len(rest) + len(unbuilt)) as each:
            for left, _ in enumerate(each(conclude, [*rest, *unbuilt]), 1 - len(rest) - len(unbuilt)):
                self._progress(len(self._sources) - min(-left, len(unbuilt)), len(self._sources))
        return self._tried

    def _load_early(self, source: str) -> None:
        """Drivers release the GIL, so a binary loads while the caller goes on. `finish` meets any error again."""
        if self._loads_early and not self._compiler.has_loaded(source):
            with suppress(RuntimeError):  # the system allows no more threads
                self._loader.submit(self._compiler.program, source)

    def _work_beside_workers(self) -> bool:
        """Builds one program, or waits for a change. False once there is nothing more for workers to do."""
        with self._changed:
            if not (self._busy or (self._living and self._has_work())):
                return False
            if not (self._takes_part and self._has_work()):
                self._changed.wait(0.1)  # Windows lets Ctrl-C interrupt no wait
                return True
            source = self._waiting.popleft()
        self._build_here(source)
        return True

    def _has_work(self) -> bool:
        return bool(self._waiting) and time.monotonic() < self._deadline

    def _build_here(self, source: str) -> None:
        try:
            self._compiler.program(source)
            self._tried[source] = None
        except Error as error:
            self._tried[source] = str(error)

    def _start_worker_if_it_pays(self) -> None:
        if self._missing < _BUILDS_FOR_A_WORKER[self._device.kind] * (len(self._workers) + self._takes_part):
            return
        # A lone worker would gain nothing if this process only waited for it.
        if self._missing < 2 or len(self._workers) >= self._most_workers():
            return
        with suppress(OSError, RuntimeError):  # the system allows no more processes or threads
            self._workers.append(worker := BuildProcess(self._device._handle))
            with self._changed:
                threading.Thread(target=self._feed, args=(worker,), name="clconv-build").start()
                self._living += 1

    def _most_workers(self) -> int:
        if not can_have_workers(self._device._handle):
            return 0
        if not (given := os.environ.get("CLCONV_BUILD_WORKERS", "").strip()):
            return 0 if usable_cores() == 1 else min(usable_cores() - self._takes_part, _MOST_WORKERS)
        if not given.isdecimal():
            raise ArgumentError(
                f"CLCONV_BUILD_WORKERS is {given!r}; set it to a number of processes, or to 0"
            )
        return int(given)

    def _feed(self, worker: BuildProcess) -> None:
        """Runs in a thread of its own, and ends with the worker."""
        try:
            with suppress(OSError, EOFError):
                worker.wait_until_ready()
                while (source := self._next_for_worker()) is not None:
                    try:
                        with suppress(NotBuiltError, Error):
                            self._compiler.build_elsewhere(source, worker.build)
                    finally:
                        with self._changed:
                            self._busy -= 1
                            self._changed.notify_all()
        finally:
            with self._changed:
                self._living -= 1
                self._changed.notify_all()
            worker.close()

    def _next_for_worker(self) -> str | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_complete)
            if not self._has_work():
                return None
            self._busy += 1
            return self._waiting.popleft()


def build_all(
    sources: Iterable[str],
    device: Device,
    deadline: float = math.inf,
    progress: Progress = lambda done, total: None,
    *,
    load: bool = True,
) -> dict[str, str | None]:
    """Compiles the sources as one batch of `Builds`."""
    with Builds(device, deadline, progress) as builds:
        builds.add(sources)
        return builds.finish(load=load)
