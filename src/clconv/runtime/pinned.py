"""Pinned (page-locked) host memory, which a GPU reads and writes at the speed of the bus.

It serves as staging for ordinary arrays, and as the memory of large results, which then need no staging.
"""

import ctypes
import mmap
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.layout import Array, round_up
from .drivers import cl
from .threads import Task

#: A smaller result is copied out of staging about as fast as a block is found for it.
_LEAST_RESULT_BYTES = 2**19
#: The bound on a device's pinned results, and as shares of the host's memory and of the device's.
_MOST_RESULT_BYTES, _HOST_SHARE, _DEVICE_SHARE = 2**31, 16, 4
#: Pinning a block takes about as long as this many downloads into fresh ordinary memory lose.
_PINNING_COST = 4
#: Blocks that a size gets on trust. A loop `y = f(x)` needs two, since the old `y` outlives the call.
_TRUSTED_BLOCKS = 2
#: How many ordinary results of one size are watched for being dropped.
_WATCHED_RESULTS = 64
#: POSIX's flag, which Python's mmap module lacks. Linux, macOS and the BSDs agree on its value.
_MAP_FIXED = 0x10
#: Linux's MREMAP_MAYMOVE | MREMAP_FIXED.
_MREMAP_TO_ADDRESS = 3
_COMPLETE = cl.command_execution_status.COMPLETE


class PinnedBlock:
    """Whole pages of pinned memory. `data` is valid for as long as the block lives."""

    def __init__(self, queue: Any, nbytes: int) -> None:
        self.nbytes = round_up(nbytes, mmap.PAGESIZE)
        size, flags = self.nbytes + mmap.PAGESIZE, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        # Intel's queue does not keep its context alive.
        self._context = queue.context
        mapped, _ = cl.enqueue_map_buffer(
            queue,
            cl.Buffer(self._context, flags, size),
            cl.map_flags.READ | cl.map_flags.WRITE,
            0,
            (size,),
            np.uint8,
        )
        self.data: Array = mapped[-mapped.ctypes.data % mmap.PAGESIZE :][: self.nbytes]
        self.address: int = self.data.ctypes.data


class StagingBuffer(PinnedBlock):
    """A block through which ordinary memory is copied."""

    def __init__(self, queue: Any, nbytes: int) -> None:
        super().__init__(queue, nbytes)
        #: The transfers that may still use it. Dropping a transfer's event would wait for it.
        self.events: tuple[Any, ...] = ()
        #: The copy that is to empty it after those.
        self.task: Task | None = None

    @property
    def is_idle(self) -> bool:
        if self.task is not None:
            return self.task.has_finished
        return all(event.command_execution_status == _COMPLETE for event in self.events)

    def wait(self) -> None:
        if self.task is not None:
            self.task.wait()
        for event in self.events:
            event.wait()
        self.events, self.task = (), None


class StagingRing:
    """Staging buffers that are used in turn. Each is pinned when it is first needed. The caller holds a lock."""

    def __init__(self, queue: Any, nbytes: int, in_flight: int) -> None:
        self._queue, self._nbytes, self._in_flight = queue, nbytes, in_flight
        self._given_back: deque[StagingBuffer] = deque()

    def take(self) -> StagingBuffer:
        """A buffer that nothing uses. It waits for the oldest only if `in_flight` have been given back."""
        given_back = self._given_back
        if given_back and given_back[-1].is_idle:  # the newest is the likeliest to be in the CPU's cache
            index = -1
        elif len(given_back) >= self._in_flight or (given_back and given_back[0].is_idle):
            index = 0
        else:
            return StagingBuffer(self._queue, self._nbytes)
        (staging := given_back[index]).wait()
        del given_back[index]
        return staging

    def give_back(self, staging: StagingBuffer) -> None:
        self._given_back.append(staging)


class _ResultBlock(PinnedBlock):
    """A block that is lent to one result at a time."""

    def __init__(self, queue: Any, nbytes: int) -> None:
        super().__init__(queue, nbytes)
        self._span_type = ctypes.c_char * self.nbytes
        #: A weak reference to the base of the result and of all its views.
        self.borrower: Callable[[], Any] = lambda: None
        _result_blocks.append(weakref.ref(self, _result_blocks.remove))

    def lend(self) -> Array:
        span: Any = self._span_type.from_address(self.address)
        span.owner = self
        self.borrower = weakref.ref(span)
        return np.frombuffer(span, np.uint8)


class _Demand:
    """Decides whether a new block of about one size will repay its pinning.

    A size that is asked for once gets none, and results that are all kept get `_TRUSTED_BLOCKS`. Further blocks are
    earned by ordinary results that were dropped, since those could have shared one.
    """

    def __init__(self) -> None:
        self._credit = _TRUSTED_BLOCKS * _PINNING_COST
        self._watched: deque[weakref.ref[Array]] = deque(maxlen=_WATCHED_RESULTS)

    def watch(self, ordinary: Array) -> None:
        self._watched.append(weakref.ref(ordinary))

    def pays_for_a_block(self) -> bool:
        alive = [result for result in self._watched if result() is not None]
        self._credit += len(self._watched) - len(alive)
        self._watched = deque(alive, _WATCHED_RESULTS)
        if self._credit < _PINNING_COST:
            return False
        self._credit -= _PINNING_COST
        return True


class ResultPool:
    """Pinned memory for results, within `bound` bytes. A block is reused once no array refers to it any more."""

    def __init__(self, queue: Any) -> None:
        self._queue = queue
        self.bound = min(
            _MOST_RESULT_BYTES, _host_bytes() // _HOST_SHARE, queue.device.global_mem_size // _DEVICE_SHARE
        )
        #: The one that was lent longest ago comes first. The list is replaced and never changed, so reads need no lock.
        self._blocks: list[_ResultBlock] = []
        #: By the bit length of the size.
        self._demands: dict[int, _Demand] = {}
        self._lock = threading.Lock()

    @property
    def held_bytes(self) -> int:
        return sum(block.nbytes for block in self._blocks)

    def take(self, nbytes: int) -> Array:
        """At least so many bytes: pinned where that pays and the bound allows it, else ordinary."""
        if not _LEAST_RESULT_BYTES <= nbytes <= self.bound:
            return np.empty(nbytes, np.uint8)
        with self._lock:
            idle = [block for block in self._blocks if block.borrower() is None]
            fitting = [block for block in reversed(idle) if nbytes <= block.nbytes <= 2 * nbytes]
            block = min(fitting, key=lambda block: block.nbytes) if fitting else self._new_block(nbytes, idle)
            if block is None:
                ordinary = np.empty(nbytes, np.uint8)
                self._demands.setdefault(nbytes.bit_length(), _Demand()).watch(ordinary)
                return ordinary
            self._blocks = [*(other for other in self._blocks if other is not block), block]
            return block.lend()

    def holds(self, array: Array) -> bool:
        """Whether a contiguous array lies in one of the blocks."""
        if array.nbytes < _LEAST_RESULT_BYTES // 2 or not self._blocks:
            return False
        start = array.ctypes.data
        return any(0 <= start - block.address <= block.nbytes - array.nbytes for block in self._blocks)

    def _new_block(self, nbytes: int, idle: list[_ResultBlock]) -> _ResultBlock | None:
        """Idle blocks of other sizes make way for it, the oldest first."""
        # Rounding up by at most a sixteenth lets results of nearly one size share a block.
        size = round_up(nbytes, max(2 ** nbytes.bit_length() // 32, mmap.PAGESIZE))
        excess, demand = self.held_bytes + size - self.bound, self._demands.get(nbytes.bit_length())
        if demand is None or excess > sum(block.nbytes for block in idle) or not demand.pays_for_a_block():
            return None
        while self.held_bytes + size > self.bound:
            self._blocks = [block for block in self._blocks if block is not idle[0]]
            del idle[0]
        try:
            return _ResultBlock(self._queue, size)
        except cl.Error:  # the system limits pinned memory too
            return None


def _host_bytes() -> int:
    """The host's physical memory. Windows has no `sysconf`, and is taken to have 8 GiB."""
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if hasattr(os, "sysconf") else 2**33


#: Every living result block, whether its pool lives or not.
_result_blocks: list[weakref.ref[_ResultBlock]] = []
#: During this thread's fork: all `blocks`, the `lent` ones, and the `snapshots` of those by their addresses.
_forking = threading.local()


def _before_fork() -> None:
    """A driver's mapping is missing in a forked child, or shared with the parent, which will reuse the block.

    So each result that is alive gets a snapshot in ordinary memory, which the child puts in its place. The result keeps
    its snapshot while the two agree, so that the workers of a pool share one, copy on write.
    """
    _forking.blocks = [block for found in list(_result_blocks) if (block := found())]
    _forking.lent = [(block, span) for block in _forking.blocks if (span := block.borrower()) is not None]
    _forking.snapshots = {}
    for block, span in _forking.lent:
        snapshot, words = getattr(span, "snapshot", None), block.data.view(np.uint64)
        if snapshot is None or not np.array_equal(snapshot, words):
            snapshot = np.frombuffer(mmap.mmap(-1, block.nbytes, mmap.MAP_PRIVATE), np.uint64)
            snapshot[:] = words
        _forking.snapshots[block.address] = span.snapshot = snapshot


def _after_fork_in_child() -> None:
    # Nothing here may be freed: a block would call the driver, which hangs, and a snapshot's pages have moved.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((_forking.blocks, _forking.snapshots)))
    _result_blocks[:] = []
    for block, _ in _forking.lent:
        snapshot = _forking.snapshots.get(block.address)
        if snapshot is None:  # memory ran out, and a crash on use is better than another result's pixels
            _map_over(block, 0)
        elif not _move_over(block, snapshot):
            _map_over(block, mmap.PROT_READ | mmap.PROT_WRITE)
            block.data[:] = snapshot.view(np.uint8)
    _after_fork()


def _after_fork() -> None:
    _forking.blocks = _forking.lent = _forking.snapshots = None


def _move_over(block: PinnedBlock, snapshot: Array) -> bool:
    """Moves the snapshot's pages to the block's address, which only Linux can do."""
    if sys.platform != "linux":
        return False
    mremap, size = ctypes.CDLL(None).mremap, ctypes.c_size_t(block.nbytes)
    mremap.restype = ctypes.c_void_p
    origin, target = ctypes.c_void_p(snapshot.ctypes.data), ctypes.c_void_p(block.address)
    return bool(mremap(origin, size, size, _MREMAP_TO_ADDRESS, target) == block.address)


def _map_over(block: PinnedBlock, protection: int) -> None:
    """Replaces the block's pages by new ones of this process's own."""
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    call.restype = ctypes.c_void_p
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    if call(block.address, block.nbytes, protection, flags, -1, 0) != block.address:
        raise OSError(ctypes.get_errno(), "cannot copy clconv's results into the forked process")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
