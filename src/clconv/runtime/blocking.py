"""Runs a short sequence of launches to its end, with the least overhead that a CPU's driver allows.

Intel's runtime hands each launch to its own threads, which takes longer than a small layer does. It also offers a queue
whose launches run at once on the calling thread (the extension cl_intel_exec_by_local_thread). That uses one core only,
so which is faster depends on the work, on the cores, and on whether the driver's threads have gone to sleep between
calls. Both run the same work-groups of the same kernels, and so give the same bits.
"""

import statistics
import time
from collections.abc import Callable

from .binder import Binder
from .device import Device
from .drivers import cl

_EXTENSION, _THREAD_LOCAL_EXEC_ENABLE_INTEL = "cl_intel_exec_by_local_thread", 1 << 31
#: Each way is timed on so many of the caller's own runs, and the faster then takes so many.
_TIMED_RUNS, _UNTIMED_RUNS = 5, 2048
#: The driver's threads must be this much faster, since so few timings are noisy and they take up more cores.
_CLEAR_GAIN = 1.3


class BlockingRun:
    """Calling it runs the binder's launches after all that is enqueued, and waits. The binder's rules apply."""

    def __init__(self, binder: Binder, device: Device) -> None:
        self._binder, self._finish = binder, device._backend.queue.finish
        self._ways: list[Callable[[], None]] = [self._on_devices_queue]
        if _EXTENSION in device._handle.extensions.split():
            queue = cl.CommandQueue(device._backend.context, properties=_THREAD_LOCAL_EXEC_ENABLE_INTEL)
            self._own_queue, self._launchers = queue, binder.launchers(queue)
            self._ways.insert(0, self._on_this_thread)
        self._fastest, self._untimed_left = self._ways[0], 0
        self._seconds: list[float] = []

    def __call__(self) -> None:
        if self._untimed_left:
            self._untimed_left -= 1
            self._fastest()
            return
        start = time.perf_counter()
        self._ways[len(self._seconds) // _TIMED_RUNS % len(self._ways)]()
        self._seconds.append(time.perf_counter() - start)
        if len(self._seconds) >= _TIMED_RUNS * len(self._ways):
            seconds, self._seconds = self._seconds, []
            first, last = map(statistics.median, (seconds[:_TIMED_RUNS], seconds[-_TIMED_RUNS:]))
            self._fastest = self._ways[-1] if last * _CLEAR_GAIN < first else self._ways[0]
            self._untimed_left = _UNTIMED_RUNS

    def _on_this_thread(self) -> None:
        self._finish()
        for launch in self._launchers:
            if status := launch():
                raise self._binder.failure(self._launchers.index(launch), status)

    def _on_devices_queue(self) -> None:
        try:
            self._binder.enqueue()
        finally:
            self._finish()
