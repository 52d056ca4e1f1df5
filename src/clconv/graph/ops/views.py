"""Nodes that move no data where layouts allow: views and concatenation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.layout import Array, Layout, Shape, ceil_div
from ..ir import Op
from ..lengths import as_length


class View(Op):
    def applied_to(self, layout: Layout) -> tuple[Layout, int] | None:
        """The result's layout, and its offset from the input's first element. None if it takes a copy."""
        raise NotImplementedError

    def inverse(self, shape: Shape) -> "View | None":
        """The view that gives back an input of this shape, if the result holds each of its elements once."""
        return None


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def applied_to(self, layout: Layout) -> tuple[Layout, int] | None:
        left = [(n, step) for n, step in zip(layout.shape, layout.strides, strict=True) if n > 1]
        strides, length, step = [], 1, 1  # `length` elements lie `step` apart, and are not yet given out
        for wanted in reversed(self.shape):
            while length % wanted:
                more, its_step = left.pop()
                if length == 1:
                    step = its_step
                elif its_step != length * step:
                    return None
                length *= more
            strides.append(step)
            length, step = length // wanted, step * wanted
        return layout._replace(shape=self.shape, strides=tuple(reversed(strides))), 0

    def inverse(self, shape: Shape) -> View:
        return Reshape(shape)

    def fold(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(View):
    axes: Shape

    def applied_to(self, layout: Layout) -> tuple[Layout, int]:
        shape, strides = (tuple(values[axis] for axis in self.axes) for values in layout[:2])
        return layout._replace(shape=shape, strides=strides), 0

    def inverse(self, shape: Shape) -> "Transpose":
        return Transpose(tuple(map(self.axes.index, range(len(shape)))))

    def fold(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.axes)


class Span(NamedTuple):
    """Evenly spaced places along an axis. Unlike a `range`, it may hold symbolic lengths."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def of(cls, part: slice, length: int) -> "Span":
        """What a Python slice takes of an axis."""
        step = 1 if part.step is None else int(part.step)
        low, high = (0, length) if step > 0 else (-1, length - 1)

        def clamped(bound: int | None, default: int) -> int:
            return default if bound is None else max(bound + length, low) if bound < 0 else min(bound, high)

        first, last = (low, high) if step > 0 else (high, low)
        start = as_length(clamped(part.start, first))
        return cls(start, as_length(max(ceil_div(clamped(part.stop, last) - start, step), 0)), step)


@dataclass(frozen=True)
class Slice(View):
    #: The places taken along each axis.
    spans: tuple[Span, ...]

    def applied_to(self, layout: Layout) -> tuple[Layout, int]:
        pairs = list(zip(self.spans, layout.strides, strict=True))
        strides = tuple(stride * (taken.step if taken.length > 1 else 1) for taken, stride in pairs)
        offset = sum(taken.start * stride for taken, stride in pairs)
        return layout._replace(shape=tuple(taken.length for taken in self.spans), strides=strides), offset

    def fold(self, *arrays: Array) -> Array:
        ahead = arrays[0][tuple(slice(span.start, None, span.step) for span in self.spans)]
        return ahead[tuple(slice(span.length) for span in self.spans)]


@dataclass(frozen=True)
class Expand(View):
    shape: Shape

    def applied_to(self, layout: Layout) -> tuple[Layout, int]:
        return broadcast(layout, self.shape), 0

    def fold(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], self.shape)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def fold(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


def broadcast(layout: Layout, shape: Shape) -> Layout:
    if layout.shape == shape:
        return layout
    added = len(shape) - len(layout.shape)
    lengths, strides = (1,) * added + layout.shape, (0,) * added + layout.strides
    strides = tuple(stride * (n == wanted) for n, wanted, stride in zip(lengths, shape, strides, strict=True))
    return layout._replace(shape=shape, strides=strides)
