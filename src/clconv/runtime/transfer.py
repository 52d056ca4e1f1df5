"""Moves bytes between the host and a device."""

import threading
from typing import Any

import numpy as np

from ..core.layout import Array
from .drivers import cl, needs_flush
from .threads import ThreadPool

_CHUNK_BYTES = 4 * 2**20
#: One thread copies at about 10 GB/s, and the bus carries several times that.
_THREADS = 4


class Transfers:
    """Plain copies, which are as fast as any where the device shares the host's memory."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    def upload(self, buffer: Any, data: Array) -> None:
        """`data` is a flat array of bytes, which the caller may change as soon as this returns."""
        cl.enqueue_copy(self._queue, buffer, data)

    def download(self, data: Array, buffer: Any, offset: int) -> None:
        cl.enqueue_copy(self._queue, data, buffer, src_offset=offset)


class _StagingBuffer:
    """A staging buffer in pinned memory, and the event of the last transfer that used it."""

    def __init__(self, queue: Any) -> None:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        self.data, _ = cl.enqueue_map_buffer(
            queue, cl.Buffer(queue.context, flags, _CHUNK_BYTES), cl.map_flags.READ | cl.map_flags.WRITE,
            0, (_CHUNK_BYTES,), np.uint8,
        )  # fmt: skip
        self.event: Any = None

    def wait(self) -> None:
        if self.event is not None:
            self.event.wait()


class PinnedTransfers(Transfers):
    """Double-buffered copies through pinned memory: while the bus carries one chunk, threads copy the others."""

    def __init__(self, queue: Any) -> None:
        super().__init__(queue)
        self._staging = [_StagingBuffer(queue) for _ in range(2 * _THREADS)]
        self._lock = threading.Lock()
        self._rotation = 0
        self._needs_flush = needs_flush(queue.device)

    def upload(self, buffer: Any, data: Array) -> None:
        def send(staging: _StagingBuffer, start: int) -> None:
            chunk = data[start : start + _CHUNK_BYTES]
            staged = staging.data[: chunk.size]
            staged[:] = chunk
            staging.event = cl.enqueue_copy(self._queue, buffer, staged, dst_offset=start, is_blocking=False)
            if self._needs_flush:
                self._queue.flush()

        self._in_chunks(data.size, send)

    def download(self, data: Array, buffer: Any, offset: int) -> None:
        def fetch(staging: _StagingBuffer, start: int) -> None:
            chunk = data[start : start + _CHUNK_BYTES]
            staged = staging.data[: chunk.size]
            cl.enqueue_copy(self._queue, staged, buffer, src_offset=offset + start, is_blocking=False).wait()
            chunk[:] = staged

        self._in_chunks(data.size, fetch)

    def _in_chunks(self, nbytes: int, move: Any) -> None:
        starts = range(0, nbytes, _CHUNK_BYTES)

        def serve(thread: int) -> None:
            for number, start in enumerate(starts[thread::_THREADS]):
                index = self._rotation + thread + number % 2 * _THREADS
                staging = self._staging[index % len(self._staging)]
                staging.wait()
                move(staging, start)

        with self._lock:
            self._rotation += 1
            if len(starts) < 2:
                serve(0)
            else:
                with ThreadPool(_THREADS) as pool:
                    list(pool.map(serve, range(_THREADS)))
