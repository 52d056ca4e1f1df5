"""Takes host arrays to a device and results back, for a caller that waits once, at the end."""

from collections.abc import Sequence
from types import TracebackType
from typing import Any

import numpy as np

from ..core.layout import FULL_ALIGNMENT, Array, Layout
from .device import Device
from .drivers import cl, driver_failure
from .tensor import Tensor, download, host_empty, upload


class Visit:
    """A CPU reads the host's arrays where they lie, and its copies do not each wait, which takes it 30 µs."""

    def __init__(self, device: Device) -> None:
        self._device, self._backend = device, device._backend
        self._lent: list[Tensor] = []

    def __enter__(self) -> "Visit":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._lent:  # kernels may still be using the caller's memory
            self._backend.queue.finish()

    def send(self, dense: Array) -> Tensor:
        """Only the buffer of the result counts. `dense` is in C order."""
        address = dense.ctypes.data
        if not self._backend.shares_host_memory or address % FULL_ALIGNMENT or not dense.size:
            return upload(dense, self._device)
        self._backend.memory.check(dense.nbytes)
        buffer = self._backend.memory.over(dense, address, dense.nbytes)
        self._lent.append(Tensor(self._device, buffer, Layout((dense.size,), (1,), dense.dtype)))
        return self._lent[-1]

    def fetch(self, tensors: Sequence[Tensor]) -> list[Array]:
        """Each tensor fills its buffer from the start."""
        arrays = [host_empty(tensor.shape, tensor.dtype, tensor._layout.order) for tensor in tensors]
        if not self._backend.shares_host_memory:
            for array, tensor in zip(arrays, tensors, strict=True):
                download(array, tensor)
            return arrays
        copies: list[Any] = []  # dropping one waits for it
        try:
            for array, tensor in zip(arrays, tensors, strict=True):
                if array.size:
                    line = array.ravel("K").view(np.uint8)
                    copies.append(
                        cl.enqueue_copy(self._backend.queue, line, tensor._buffer, is_blocking=False)
                    )
            self._backend.queue.finish()
            self._lent.clear()
        except cl.Error as error:
            raise driver_failure(self._device.name, "cannot deliver a result", error) from None
        return arrays
