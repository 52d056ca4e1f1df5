"""Moves bytes between the host and a device, by plain copies."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, DType, ceil_div
from .drivers import cl


class Region(NamedTuple):
    """A host array of any strides and type, and the place where its elements lie on the device, in C order."""

    array: Array
    #: The elements' type on the device.
    dtype: DType
    buffer: Any
    #: In bytes.
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return self.array.size * self.dtype.itemsize

    @property
    def is_plain(self) -> bool:
        """Whether the array's bytes are those on the device."""
        return self.array.flags.c_contiguous and self.array.dtype == self.dtype

    def chunks(self, most_bytes: int) -> Iterator["Region"]:
        """Consecutive parts of about equal size. A line along the first axis is cut only if it is too large."""
        array, dtype, buffer, offset = self
        if self.nbytes <= most_bytes:
            yield self
            return
        line = self.nbytes // len(array)
        if line > most_bytes:
            for index, part in enumerate(array):
                yield from Region(part, dtype, buffer, offset + index * line).chunks(most_bytes)
            return
        step = ceil_div(len(array), ceil_div(len(array), most_bytes // line))
        for start in range(0, len(array), step):
            yield Region(array[start : start + step], dtype, buffer, offset + start * line)

    def within(self, memory: Array) -> Array:
        """The start of an array of bytes, with the region's shape and the device's type."""
        return np.ndarray(self.array.shape, self.dtype, memory)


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

    def send(self, region: Region) -> None:
        """Uploads a region. The caller may change its array as soon as this returns."""
        self.upload(region.buffer, bytes_of(np.ascontiguousarray(region.array, region.dtype)), region.offset)

    def receive(self, region: Region) -> None:
        """Downloads a region, after all the work that is enqueued."""
        landing = region.array if region.is_plain else np.empty(region.array.shape, region.dtype)
        self.download(bytes_of(landing), region.buffer, region.offset)
        if landing is not region.array:
            region.array[...] = landing


def bytes_of(contiguous: Array) -> Array:
    return contiguous.reshape(-1).view(np.uint8)
