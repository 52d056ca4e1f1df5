"""A device's memory: pooled buffers, images, and buffers over the host's own arrays."""

import ctypes
import math
import warnings
import weakref
from functools import lru_cache
from typing import Any

import numpy as np

from ..core.errors import OutOfMemoryError
from ..core.layout import Array, DType, Shape
from ..core.recipe import Image, Storage, storage_bytes
from .drivers import cl

#: Idle blocks go back to the driver when they pass four times the most that was in use, kept within these sizes.
_LEAST_IDLE_BYTES, _MAX_IDLE_BYTES = 2**26, 2**30
#: Intel's driver copies a READ_ONLY buffer unless it is aligned to 128 bytes.
_OVER_HOST = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR


def readable_size(nbytes: int) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:,.1f} {unit}"
    return f"{nbytes} bytes"


@lru_cache(maxsize=256)
def _span_type(nbytes: int) -> Any:
    return ctypes.c_char * nbytes


class Memory:
    """A pooling allocator. A freed block may be reused at once, since all work goes through one in-order queue."""

    def __init__(self, queue: Any) -> None:
        self._queue, self._context = queue, queue.context
        self._name = queue.device.name.strip()
        self._total = queue.device.global_mem_size
        self._largest = queue.device.max_mem_alloc_size
        self._max_idle = min(_MAX_IDLE_BYTES, self._total // 4)
        # ImmediateAllocator migrates each new buffer, which on a busy queue crashes a thread of NVIDIA's driver.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Memory pools expect non-deferred")
            self._pool = cl.tools.MemoryPool(cl.tools.DeferredAllocator(queue.context))
        self._seen = self._peak = 0
        #: Those who free gigabytes and take them again with each run, as a training step does with its activations.
        #: While any lives, the pool may keep idle a little more than was ever in use.
        self.steady_users: weakref.WeakSet[object] = weakref.WeakSet()

    @property
    def held_bytes(self) -> int:
        """What is in use or idle in the pool."""
        return int(self._pool.managed_bytes)

    def check(self, nbytes: int, what: str = "a buffer") -> None:
        """Raises if one buffer cannot be this large. It is checked first, since PoCL crashes when memory runs out."""
        if nbytes > self._largest:
            raise OutOfMemoryError(
                f"{what} needs {readable_size(nbytes)}, but the largest buffer on {self._name} is "
                f"{readable_size(self._largest)}; split the work"
            )

    def check_array(self, shape: Shape, dtype: DType) -> None:
        if (nbytes := math.prod(shape) * dtype.itemsize) > self._largest:
            self.check(nbytes, f"a {dtype} array of shape {shape}")

    def buffer(self, nbytes: int) -> Any:
        """An uninitialised block from the pool."""
        pool = self._pool
        if nbytes > self._largest or nbytes + pool.active_bytes > self._total:
            self.check(nbytes)
            raise self._exhausted(nbytes)
        if pool.managed_bytes != self._seen:
            # The pool has grown, so sizes are changing. Steady work keeps all of its blocks.
            self._peak = max(self._peak, pool.active_bytes + nbytes)
            allowed = min(self._max_idle, max(_LEAST_IDLE_BYTES, 4 * self._peak))
            allowed = max(allowed, self._peak * 3 // 2) if self.steady_users else allowed
            if pool.managed_bytes - pool.active_bytes > max(allowed, pool.active_bytes):
                self._free_idle()
            self._seen = pool.managed_bytes
        try:
            if nbytes > self._largest * 0.9:  # the pool rounds up
                return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            block = pool.allocate(max(nbytes, 4))
            if pool.managed_bytes != self._seen:
                self._claim(block)
            return block
        except cl.Error:
            raise self._exhausted(nbytes) from None

    def _claim(self, block: Any) -> None:
        """Makes the driver allocate a new block now, by writing to it.

        Drivers allocate lazily, on first use. If that fails here, the pool can still free its idle blocks and try
        again.
        """
        try:
            self.fill(block, 4, 0)
        except cl.Error:
            self._free_idle()
            self.fill(block, 4, 0)

    def _free_idle(self) -> None:
        self._pool.free_held()

    def allocate(self, storage: Storage) -> Any:
        if not isinstance(storage, Image):
            return self.buffer(storage)
        texel = cl.channel_type.HALF_FLOAT if storage.dtype == np.float16 else cl.channel_type.FLOAT
        try:
            return cl.create_image(
                self._context,
                cl.mem_flags.READ_WRITE,
                cl.ImageFormat(cl.channel_order.RGBA, texel),
                (storage.width, storage.height),
            )
        except cl.Error:
            raise self._exhausted(storage_bytes(storage)) from None

    def fill(self, buffer: Any, nbytes: int, byte: int) -> None:
        """Sets the first `nbytes`, a multiple of 4."""
        cl.enqueue_fill_buffer(self._queue, buffer, np.full(4, byte, np.uint8), 0, nbytes)

    def table(self, data: bytes) -> Any:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=np.frombuffer(data or b"\0", np.uint8).copy())

    def holding(self, data: bytes) -> Any:
        """A `table` that is needed for a few runs only, and so must be cheap to make and to bind."""
        return self.table(data)

    def over(self, array: Array, address: int, nbytes: int) -> Any:
        """A buffer that is part of `array`'s own memory, and keeps it alive."""
        span = _span_type(nbytes).from_address(address)
        span.owner = array
        return cl.Buffer(self._context, _OVER_HOST, hostbuf=span)

    def _exhausted(self, nbytes: int) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self._name} has no room for {readable_size(nbytes)}: clconv uses "
            f"{readable_size(self._pool.active_bytes)} of its {readable_size(self._total)}; "
            "drop tensors or split the work"
        )
