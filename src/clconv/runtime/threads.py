"""A thread pool that still works after the main script has ended.

The standard `ThreadPoolExecutor` refuses all work from that moment, although other threads may run on for days, as a
server's do. Its module cannot even be imported then. `multiprocessing`'s `ThreadPool` needs POSIX semaphores, which
some containers lack, and three more threads for each pool.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import cache, partial
from typing import Any, TypeVar

from .cgroups import cpu_quota

_T = TypeVar("_T")
_quota = cache(cpu_quota)


def usable_cores() -> int:
    """The cores that this process can keep busy: those of its affinity mask, within its CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _quota()))


class ThreadPool(Executor):
    """Runs up to `workers` tasks at once. A worker ends when no task waits, so none can hold up Python's exit."""

    def __init__(self, workers: int) -> None:
        self._limit = workers
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._workers: set[threading.Thread] = set()
        self._changed = threading.Condition()

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()
        with self._changed:
            self._waiting.append((future, partial(fn, *args, **kwargs)))
            if len(self._workers) < self._limit:
                worker = threading.Thread(target=self._work)
                worker.start()
                self._workers.add(worker)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._changed:
            while cancel_futures and self._waiting:
                self._waiting.popleft()[0].cancel()
            if wait:
                self._changed.wait_for(lambda: not self._workers)

    def _work(self) -> None:
        while True:
            with self._changed:
                # Ctrl-C may have come between `start` and `add` in `submit`.
                self._workers.add(threading.current_thread())
                if not self._waiting:
                    self._workers.remove(threading.current_thread())
                    self._changed.notify_all()
                    return
                future, task = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)
