"""A first-in, first-out cache, for hot paths."""

import threading
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class FifoCache(dict[K, V]):
    """Forgets its oldest entry when full. Reading it is a plain `get`, with no lock and no bookkeeping."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit
        self._lock = threading.Lock()

    def remember(self, key: K, value: V) -> V:
        with self._lock:
            self[key] = value
            if len(self) > self._limit:
                del self[next(iter(self))]
        return value

    def forget(self, is_stale: Callable[[K], bool]) -> None:
        with self._lock:
            for key in list(filter(is_stale, self)):
                del self[key]

    def forget_all(self) -> None:
        with self._lock:
            self.clear()
