"""Thread pools that still work after the main script has ended.

The standard `ThreadPoolExecutor` refuses all work from that moment, although other threads may run on for days, as a
server's do. Its module cannot even be imported then. `multiprocessing`'s `ThreadPool` needs POSIX semaphores, which
some containers lack, and three more threads for each pool.
"""

import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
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


class Task:
    """Short work that runs once: on one of the `Helpers`, or else on the thread that waits for it."""

    __slots__ = ("_error", "_lock", "_work")

    def __init__(self, work: Callable[[], None]) -> None:
        # The context holds NumPy's `errstate`.
        self._work: Callable[[], None] | None = partial(copy_context().run, work)
        self._error: Exception | None = None
        self._lock = threading.Lock()

    @property
    def has_finished(self) -> bool:
        return self._work is None and not self._lock.locked()

    def wait(self) -> None:
        """Raises what the work raised."""
        with self._lock:
            self._run()
        if self._error is not None:
            raise self._error

    def cancel(self) -> None:
        """Afterwards the work is not running, never will, and has left no error."""
        with self._lock:
            self._work = self._error = None

    def run_if_free(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._run()
            finally:
                self._lock.release()

    def _run(self) -> None:
        work, self._work = self._work, None
        if work is not None:
            try:
                work()
            except Exception as error:
                self._error = error


class Helpers:
    """Threads that sleep between tasks, since starting one can take longer than a task. They end with this object.

    They are daemons, and no task depends on them: one that none has begun runs on the thread that waits for it.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._started = limit, 0
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        weakref.finalize(self, self._tasks.put, None).atexit = False

    def offer(self, task: Task) -> None:
        if self._started < self._limit:
            with suppress(RuntimeError):  # no thread can start while Python exits, or past the system's limit
                threading.Thread(target=_help, args=(self._tasks,), name="clconv-copy", daemon=True).start()
                self._started += 1
        if self._started:
            self._tasks.put(task)


def _help(tasks: SimpleQueue[Task | None]) -> None:
    while task := tasks.get():
        task.run_if_free()
    tasks.put(None)  # for the next thread
