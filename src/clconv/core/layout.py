"""Where an array's elements lie in a buffer."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

#: Alignment beyond this many bytes helps no kernel, so layouts do not tell it apart.
FULL_ALIGNMENT = 16

CHANNELS_LAST = (0, 2, 3, 1)


def channels_last(axes: int) -> Shape:
    """The order in memory of an (N, C, ...) array of so many axes, whose channels are adjacent."""
    return 0, *range(2, axes), 1


class Layout(NamedTuple):
    """All that a plan fixes of an operand. The buffer and the offset into it arrive with each call."""

    shape: Shape
    #: In elements; any sign, and zero along a broadcast axis.
    strides: Shape
    dtype: DType
    #: A power of two that divides the address of the first element.
    alignment: int = FULL_ALIGNMENT

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> "Layout":
        """A layout without gaps, whose axes lie in memory in `order`, outermost first."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return cls(tuple(shape), tuple(strides), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> Shape:
        """The axes as they lie in memory, outermost first."""
        return memory_order(self.strides)

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest offset and one past the highest, in elements from the first element."""
        if not self.size:
            return 0, 0
        low, high = 0, 1
        for length, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (length - 1) * stride
            else:
                high += (length - 1) * stride
        return low, high

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        shape, strides, step = self.shape, self.strides, 1
        for axis in reversed(range(len(shape)) if order is None else order):
            if shape[axis] != 1 and strides[axis] != step:
                return False
            step *= shape[axis] or 1
        return True

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def vector_bytes(self, axis: int) -> int:
        """The widest aligned access that may start each line along `axis`, up to `FULL_ALIGNMENT`."""
        if not self.is_contiguous_along(axis):
            return self.dtype.itemsize
        others = (a for a, length in enumerate(self.shape) if a != axis % len(self.shape) and length > 1)
        return math.gcd(self.alignment, *(self.strides[a] * self.dtype.itemsize for a in others))


def memory_order(strides: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step
