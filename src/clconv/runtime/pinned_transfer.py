"""Transfers for a device with memory of its own: through pinned memory, and overlapped with the device's work."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, ceil_div, round_up
from .drivers import DriverErrors, cl, needs_flush
from .pinned import ResultPool, StagingBuffer, StagingRing
from .threads import Helpers, Task, usable_cores
from .transfer import Region, Transfers, bytes_of

#: The most and the least that one thread copies at a time.
_CHUNK_BYTES, _LEAST_CHUNK_BYTES = 4 * 2**20, 2 * 2**20
#: One thread copies at about 10 GB/s, and the bus carries several times that.
_THREADS = 8
#: The chunks that may wait for the bus while the threads fill others.
_QUEUED_CHUNKS = 8
#: A step may upload a batch and its labels, and the host may be a step ahead.
_PREFETCH_SLOTS = 4
_LEAST_PREFETCHED_BYTES, _MOST_PREFETCHED_BYTES = 2**20, 2**28


class Strip(NamedTuple):
    """One part of a pipelined call."""

    input: Region
    #: Enqueues the kernels on the device's own queue.
    work: Callable[[], None]
    output: Region


class _Prefetcher:
    """Uploads on a queue of its own, so that a batch crosses the bus while the device works on the one before.

    Kernels that are still queued may be using the pooled buffer that is to take the batch. So it lands in a buffer
    that is kept for that, and the main queue copies it from there, which costs about a hundredth of the upload.
    """

    def __init__(self, main_queue: Any, upload_queue: Any) -> None:
        self._main, self._queue = main_queue, upload_queue
        #: Pinned memory with a landing buffer, the one used longest ago first.
        self._slots: list[tuple[StagingBuffer, Any] | None] = [None] * _PREFETCH_SLOTS
        self._lock = threading.Lock()

    def upload_filled(self, buffer: Any, nbytes: int, fill: Callable[[Array], None]) -> None:
        with self._lock:
            if slot := self._slots[0]:
                slot[0].wait()
            if slot is None or slot[0].nbytes < nbytes:
                size = round_up(nbytes, _CHUNK_BYTES)
                slot = (
                    StagingBuffer(self._queue, size),
                    cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size),
                )
            self._slots[:] = *self._slots[1:], slot
            staging, landing = slot
            fill(staged := staging.data[:nbytes])
            arrival = cl.enqueue_copy(self._queue, landing, staged, is_blocking=False)
            self._queue.flush()
            copy = cl.enqueue_copy(self._main, buffer, landing, byte_count=nbytes, wait_for=[arrival])
            staging.events = copy, arrival


class PinnedTransfers(Transfers):
    """Copies through pinned memory, in chunks: while the bus carries one, threads copy the others.

    An array that lies in a pinned result goes over the bus as it is.
    """

    def __init__(self, queue: Any) -> None:
        super().__init__(queue)
        self._upload_queue, self._download_queue = (cl.CommandQueue(queue.context) for _ in range(2))
        # Mapping a new block waits for the queue, so it is done on one that is mostly idle.
        self.results = ResultPool(self._download_queue)
        self._prefetcher = _Prefetcher(queue, self._upload_queue)
        self._threads = min(_THREADS, usable_cores())
        self._helpers = Helpers(self._threads - 1)
        self._upload_ring = StagingRing(self._upload_queue, _CHUNK_BYTES, _QUEUED_CHUNKS)
        self._download_ring = StagingRing(self._download_queue, _CHUNK_BYTES, self._threads)
        # A strip's work may make a transfer of its own, when it checks a new kernel.
        self._upload_lock, self._download_lock = threading.RLock(), threading.RLock()
        self._needs_flush = needs_flush(queue.device)

    def upload(self, buffer: Any, data: Array, offset: int = 0) -> None:
        self.send(Region(data, data.dtype, buffer, offset))

    def download(self, data: Array, buffer: Any, offset: int) -> None:
        self.receive(Region(data, data.dtype, buffer, offset))

    def upload_filled(self, buffer: Any, nbytes: int, fill: Callable[[Array], None]) -> None:
        if _LEAST_PREFETCHED_BYTES <= nbytes <= _MOST_PREFETCHED_BYTES:
            self._prefetcher.upload_filled(buffer, nbytes, fill)
        else:
            fill(data := np.empty(nbytes, np.uint8))
            self.upload(buffer, data)

    def copy_on_host(self, target: Array, origin: Array) -> None:
        """Copies one flat array to another, of any type. Each chunk goes to whichever thread is free."""
        size = ceil_div(origin.size, 2 * self._threads)
        parts = [slice(start, start + size) for start in range(0, origin.size, size)]
        with _InFlight() as in_flight:
            tasks = [in_flight.add(Task(partial(_copy, target[part], origin[part]))) for part in parts]
            for task in tasks[:0:-1]:  # this thread starts at the other end
                self._helpers.offer(task)

    def send(self, region: Region) -> None:
        if self._is_pinned(region):
            self._write(self._queue, region, region.array).wait()
            return
        with self._upload_lock:
            if region.nbytes <= min(_LEAST_CHUNK_BYTES, _CHUNK_BYTES):
                self._stage_and_write(self._queue, region, staging := self._upload_ring.take())
                self._upload_ring.give_back(staging)
                return
            with _InFlight() as in_flight:
                deque(self._uploads(self._queue, [region], in_flight), maxlen=0)

    def receive(self, region: Region) -> None:
        if self._is_pinned(region):
            self._read(self._queue, region, region.array).wait()
            return
        with self._download_lock:
            if region.nbytes <= min(_LEAST_CHUNK_BYTES, _CHUNK_BYTES):
                staging = self._download_ring.take()
                self._read(self._queue, region, staged := region.within(staging.data)).wait()
                _copy(region.array, staged)
                self._download_ring.give_back(staging)
                return
            with _InFlight() as in_flight:
                self._download(self._queue, region, region.nbytes, in_flight)

    def pipeline(self, strips: Sequence[Strip]) -> None:
        """Uploads, processes and downloads the strips, each of the three on its own queue so that they overlap.

        No strip's output array may overlap an input array. It returns when all have arrived.
        """
        errors = DriverErrors(self._queue.device.name.strip(), "cannot process an array")
        with errors, self._upload_lock, self._download_lock:
            self._pipeline(strips)

    def _pipeline(self, strips: Sequence[Strip]) -> None:
        main, up, down = self._queue, self._upload_queue, self._download_queue
        total = sum(strip.output.nbytes for strip in strips)
        try:
            with _InFlight() as in_flight:
                # The buffers come from the pool, so earlier kernels may still be using them.
                self._order([cl.enqueue_marker(main)], main, up)
                uploads = self._uploads(up, [strip.input for strip in strips], in_flight)
                for strip, events in zip(strips, uploads, strict=True):
                    self._order(events, up, main)
                    strip.work()
                    self._order([cl.enqueue_marker(main)], main, down)
                    self._download(down, strip.output, total, in_flight)
        except BaseException:
            # The pool will hand the buffers out again, and only the main queue's order protects them.
            up.finish()
            down.finish()
            raise

    def _order(self, events: list[Any], their_queue: Any, later_queue: Any) -> None:
        """Makes all further work of `later_queue` wait for the events. OpenCL wants their queue flushed for that."""
        their_queue.flush()
        cl.enqueue_barrier(later_queue, wait_for=events)

    def _uploads(self, queue: Any, regions: Sequence[Region], in_flight: "_InFlight") -> Iterator[list[Any]]:
        """Gives each region's events, once its whole upload is enqueued. Threads work ahead on the next regions."""
        if all(map(self._is_pinned, regions)):
            for region in regions:
                yield [in_flight.add(self._write(queue, region, region.array))]
            return
        size = self._chunk_bytes(sum(region.nbytes for region in regions))
        chunks = [list(region.chunks(size)) for region in regions]
        events = self._staged_uploads(
            queue, itertools.chain.from_iterable(chunks), in_flight, in_order=len(regions) > 1
        )
        for some in chunks:
            yield list(itertools.islice(events, len(some)))

    def _staged_uploads(
        self, queue: Any, chunks: Iterable[Region], in_flight: "_InFlight", *, in_order: bool
    ) -> Iterator[Any]:
        """Gives each chunk's event, in order.

        A thread that enqueues its own chunk gets it on the bus soonest. But a strip's kernels would then wait for
        chunks of later strips, so with `in_order` the calling thread enqueues them all.
        """
        ahead: deque[tuple[Task, StagingBuffer, Region]] = deque()
        work = _stage if in_order else partial(self._stage_and_write, queue)

        def oldest() -> Any:
            task, staging, chunk = ahead.popleft()
            task.wait()
            if in_order:
                staging.events = (self._write(queue, chunk, chunk.within(staging.data)),)
            self._upload_ring.give_back(staging)
            return staging.events[0]

        for index, chunk in enumerate(chunks):
            staging = self._upload_ring.take()
            task = in_flight.add(Task(partial(work, chunk, staging)))
            if index:  # this thread copies the first itself, while the others wake
                self._helpers.offer(task)
            ahead.append((task, staging, chunk))
            if len(ahead) == self._threads:
                yield oldest()
        while ahead:
            yield oldest()

    def _stage_and_write(self, queue: Any, chunk: Region, staging: StagingBuffer) -> None:
        _stage(chunk, staging)
        staging.events = (self._write(queue, chunk, chunk.within(staging.data)),)

    def _download(self, queue: Any, region: Region, total_bytes: int, in_flight: "_InFlight") -> None:
        """Enqueues the download. Threads empty the staging buffers as the chunks arrive."""
        if self._is_pinned(region):
            in_flight.add(self._read(queue, region, region.array))
            return
        for chunk in region.chunks(self._chunk_bytes(total_bytes)):
            staging = self._download_ring.take()
            staged = chunk.within(staging.data)
            staging.events = (event := self._read(queue, chunk, staged),)
            staging.task = task = in_flight.add(Task(partial(_copy_after, event, chunk.array, staged)))
            self._download_ring.give_back(staging)
            self._helpers.offer(task)

    def _chunk_bytes(self, total_bytes: int) -> int:
        return min(max(total_bytes // self._threads, _LEAST_CHUNK_BYTES), _CHUNK_BYTES)

    def _is_pinned(self, region: Region) -> bool:
        return region.is_plain and self.results.holds(region.array)

    def _write(self, queue: Any, region: Region, pinned: Array) -> Any:
        return self._start_copy(queue, region.buffer, bytes_of(pinned), dst_offset=region.offset)

    def _read(self, queue: Any, region: Region, pinned: Array) -> Any:
        return self._start_copy(queue, bytes_of(pinned), region.buffer, src_offset=region.offset)

    def _start_copy(self, queue: Any, target: Any, origin: Any, **offset: int) -> Any:
        event = cl.enqueue_copy(queue, target, origin, is_blocking=False, **offset)
        if self._needs_flush:
            queue.flush()
        return event


class _InFlight:
    """The events and tasks that use a caller's arrays. None outlasts the `with` block, however that ends."""

    def __init__(self) -> None:
        self._events: list[Any] = []
        self._tasks: list[Task] = []

    def add(self, user: Any) -> Any:
        (self._tasks if isinstance(user, Task) else self._events).append(user)
        return user

    def __enter__(self) -> "_InFlight":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            for task in self._tasks if kind is None else ():
                task.wait()
        finally:
            for task in self._tasks:
                task.cancel()
            if self._events:
                cl.wait_for_events(self._events)


def _copy(target: Array, origin: Array) -> None:
    target[...] = origin


def _stage(chunk: Region, staging: StagingBuffer) -> None:
    _copy(chunk.within(staging.data), chunk.array)


def _copy_after(event: Any, target: Array, origin: Array) -> None:
    event.wait()
    _copy(target, origin)
