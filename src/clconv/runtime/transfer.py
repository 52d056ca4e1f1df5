"""Moves bytes between the host and a device."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.layout import Array, round_up
from .drivers import cl, needs_flush
from .threads import ThreadPool

_CHUNK_BYTES = 4 * 2**20
#: One thread copies at about 10 GB/s, and the bus carries several times that.
_THREADS = 4
#: A step may upload a batch and its labels, and the host may be a step ahead.
_PREFETCH_SLOTS = 4
_LEAST_PREFETCHED_BYTES, _MOST_PREFETCHED_BYTES = 2**20, 2**28


class Transfers:
    """Plain copies, which are as fast as any where the device shares the host's memory."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue

    def upload(self, buffer: Any, data: Array, offset: int = 0) -> None:
        """`data` is a flat array of bytes, which the caller may change as soon as this returns."""
        cl.enqueue_copy(self._queue, buffer, data, dst_offset=offset)

    def upload_filled(self, buffer: Any, nbytes: int, fill: Callable[[Array], None]) -> None:
        """Uploads what `fill` writes to an array of so many bytes, which it must not keep."""
        mapped, _ = cl.enqueue_map_buffer(self._queue, buffer, cl.map_flags.WRITE, 0, (nbytes,), np.uint8)
        try:
            fill(mapped)
        finally:
            mapped.base.release(self._queue)

    def download(self, data: Array, buffer: Any, offset: int) -> None:
        cl.enqueue_copy(self._queue, data, buffer, src_offset=offset)


class _StagingBuffer:
    """A staging buffer in pinned memory, and the event of the last transfer that used it."""

    def __init__(self, queue: Any, nbytes: int = _CHUNK_BYTES) -> None:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        self.data, _ = cl.enqueue_map_buffer(
            queue, cl.Buffer(queue.context, flags, nbytes), cl.map_flags.READ | cl.map_flags.WRITE,
            0, (nbytes,), np.uint8,
        )  # fmt: skip
        self.event: Any = None
        self.arrival: Any = None

    def wait(self) -> None:
        if self.event is not None:
            self.event.wait()


class _Prefetcher:
    """Uploads on a queue of its own, so that a batch crosses the bus while the device works on the one before.

    Kernels that are still queued may be using the pooled buffer that is to take the batch. So it lands in a buffer
    that is kept for that, and the main queue copies it from there, which costs about a hundredth of the upload.
    """

    def __init__(self, queue: Any) -> None:
        self._main, self._queue = queue, cl.CommandQueue(queue.context)
        #: Pinned memory with a landing buffer, the one used longest ago first.
        self._slots: list[tuple[_StagingBuffer, Any] | None] = [None] * _PREFETCH_SLOTS
        self._lock = threading.Lock()

    def upload_filled(self, buffer: Any, nbytes: int, fill: Callable[[Array], None]) -> None:
        with self._lock:
            if slot := self._slots[0]:
                slot[0].wait()
            if slot is None or slot[0].data.size < nbytes:
                size = round_up(nbytes, _CHUNK_BYTES)
                slot = (
                    _StagingBuffer(self._queue, size),
                    cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size),
                )
            self._slots[:] = *self._slots[1:], slot
            staging, landing = slot
            fill(staged := staging.data[:nbytes])
            # Dropping this event would wait for it.
            staging.arrival = cl.enqueue_copy(self._queue, landing, staged, is_blocking=False)
            self._queue.flush()
            staging.event = cl.enqueue_copy(
                self._main, buffer, landing, byte_count=nbytes, wait_for=[staging.arrival]
            )


class PinnedTransfers(Transfers):
    """Double-buffered copies through pinned memory: while the bus carries one chunk, threads copy the others."""

    def __init__(self, queue: Any) -> None:
        super().__init__(queue)
        self._staging = [_StagingBuffer(queue) for _ in range(2 * _THREADS)]
        self._lock = threading.Lock()
        self._rotation = 0
        self._prefetcher: _Prefetcher | None = None
        self._needs_flush = needs_flush(queue.device)

    def upload(self, buffer: Any, data: Array, offset: int = 0) -> None:
        def send(staging: _StagingBuffer, start: int) -> None:
            chunk = data[start : start + _CHUNK_BYTES]
            staged = staging.data[: chunk.size]
            staged[:] = chunk
            staging.event = cl.enqueue_copy(
                self._queue, buffer, staged, dst_offset=offset + start, is_blocking=False
            )
            if self._needs_flush:
                self._queue.flush()

        self._in_chunks(data.size, send)

    def upload_filled(self, buffer: Any, nbytes: int, fill: Callable[[Array], None]) -> None:
        if not _LEAST_PREFETCHED_BYTES <= nbytes <= _MOST_PREFETCHED_BYTES:
            fill(data := np.empty(nbytes, np.uint8))
            self.upload(buffer, data)
            return
        with self._lock:
            self._prefetcher = self._prefetcher or _Prefetcher(self._queue)
        self._prefetcher.upload_filled(buffer, nbytes, fill)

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
