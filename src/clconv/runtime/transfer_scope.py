"""Takes host arrays to a device and results back. It is the one place where host memory is borrowed.

To *borrow* an array is to make a buffer over its own memory (`CL_MEM_USE_HOST_PTR`), so that nothing is copied.
Only a device that shares the host's memory does so.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from types import TracebackType
from typing import Any, Self

import numpy as np

from ..core.layout import FULL_ALIGNMENT, Array, DType, Layout, Shape
from .device import Device
from .drivers import DriverErrors, cl
from .tensor import Tensor, download, host_empty, upload

_BYTE = np.dtype(np.uint8)


class TransferScope:
    """The transfers of one call, which waits once, at its end.

    Leaving the `with` block waits for any kernel that may still use borrowed memory. A caller that must not wait uses
    no block. It then keeps each tensor alive, and its array unchanged, until the device has read it.
    """

    def __init__(self, device: Device, may_borrow: bool = True) -> None:
        self.device = device
        self._backend = backend = device._backend
        self._borrows = may_borrow and backend.shares_host_memory
        #: What kernels may still be using. A tensor keeps its array alive.
        self._borrowed: list[Tensor] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._borrowed:
            self._backend.queue.finish()

    def send(self, array: Array, dtype: DType, alignment: int = 1) -> Tensor:
        """`array` as `dtype` on the device, starting at a multiple of `alignment` bytes: borrowed, or else copied."""
        if self._borrows:
            if array.dtype != dtype:
                self._backend.memory.check_array(array.shape, dtype)
                array = array.astype(dtype)
            if (borrowed := self._borrow(array, dtype, alignment)) is not None:
                return borrowed
        return upload(array, self.device, dtype)

    def fetch(self, tensors: Sequence[Tensor]) -> list[Array]:
        """Waits, and gives a new array for each tensor. Each tensor must fill its buffer from the start."""
        arrays = [host_empty(t.shape, t.dtype, t._layout.order, self.device) for t in tensors]
        if not self._backend.shares_host_memory:
            for array, tensor in zip(arrays, tensors, strict=True):
                download(array, tensor)
            return arrays
        # A CPU's driver takes 30 µs over each wait, so the copies share one. Dropping a copy's event would wait too.
        events: list[Any] = []
        with DriverErrors(self.device.name, "cannot deliver a result"):
            for array, tensor in zip(arrays, tensors, strict=True):
                line = array.ravel("K").view(np.uint8)
                if line.size and self._backend.team:
                    self._backend.transfers.download(line, tensor._buffer, 0)
                elif line.size:
                    events.append(
                        cl.enqueue_copy(self._backend.queue, line, tensor._buffer, is_blocking=False)
                    )
            self._backend.queue.finish()
            self._borrowed.clear()
        return arrays

    def _borrow(self, array: Array, dtype: DType, alignment: int = 1) -> Tensor | None:
        """A tensor over the array's own memory, or None if kernels cannot use it where it lies."""
        if not self._borrows or not array.size or array.dtype != dtype:
            return None
        address = array.ctypes.data
        layout, low, nbytes = _geometry(array.shape, array.strides, dtype, address % FULL_ALIGNMENT)
        if layout is None or address % alignment or nbytes > self._backend.capabilities.max_buffer:
            return None
        buffer = self._backend.memory.over(array, address + low * dtype.itemsize, nbytes)
        tensor = Tensor(self.device, buffer, layout, -low)
        self._borrowed.append(tensor)
        return tensor

    def _hand_back(self, borrowed: Tensor) -> None:
        """Waits until the array under `borrowed` shows what kernels wrote. Mapping is what makes a driver show it."""
        queue, buffer = self._backend.queue, borrowed._buffer
        with DriverErrors(self.device.name, "cannot finish its work"):
            if self._backend.team:  # its self-test has shown that kernels write the array itself
                queue.finish()
                return
            mapped, _ = cl.enqueue_map_buffer(
                queue,
                buffer,
                cl.map_flags.READ,
                0,
                buffer.size,
                _BYTE,
                is_blocking=self._backend.needs_blocking_maps,
            )
            mapped.base.release(queue)
            queue.finish()


@lru_cache(maxsize=1024)
def _geometry(shape: Shape, steps: Shape, dtype: DType, address: int) -> tuple[Layout | None, int, int]:
    """A host array's layout, its lowest offset and the bytes it spans. Misaligned elements give no layout."""
    if any(step % dtype.itemsize for step in (address, *steps)):
        return None, 0, 0
    strides = tuple(step // dtype.itemsize for step in steps)
    layout = Layout(shape, strides, dtype, math.gcd(address, FULL_ALIGNMENT))
    low, high = layout.extent
    return layout, low, (high - low) * dtype.itemsize
