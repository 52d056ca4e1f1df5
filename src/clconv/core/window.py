"""The sliding window of a convolution or a pool. A layer has one `Window` for each spatial axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .layout import Array, ceil_div

V = TypeVar("V")
Pair: TypeAlias = tuple[int, int]
#: (before, after) for each axis: in two dimensions, ((top, bottom), (left, right)).
Padding: TypeAlias = tuple[Pair, ...]


class Window(NamedTuple):
    """Along one axis, tap t of output i reads the input at `i * stride + t * dilation - padding[0]`.

    A transposed convolution goes the other way: tap t of input i adds to the output at that position. Its padding
    therefore crops the result, and a negative one extends it.

    The default window has one tap, and leaves its axis as it is.
    """

    #: The number of taps.
    size: int = 1
    stride: int = 1
    dilation: int = 1
    #: (before, after)
    padding: Pair = (0, 0)

    @property
    def span(self) -> int:
        """The length from the first tap to the last, both included."""
        return (self.size - 1) * self.dilation + 1

    def extent(self, count: int) -> int:
        """The length that `count` neighbouring windows cover together."""
        return (count - 1) * self.stride + self.span

    def padded_size(self, length: int) -> int:
        return length + self.padding[0] + self.padding[1]

    def output_size(self, length: int, ceil_mode: bool = False) -> int:
        """The number of windows along an input of this length. It is not positive if none fits.

        With `ceil_mode` the last window may pass the padding, but must start before the input's end.
        """
        room = self.padded_size(length) - self.span
        if not ceil_mode:
            return room // self.stride + 1
        last = ceil_div(room, self.stride)
        return last + (last * self.stride < length + self.padding[0])

    def transposed_size(self, length: int) -> int:
        """The length of a transposed convolution's result. It is not positive if the padding crops all of it."""
        return self.extent(length) - self.padding[0] - self.padding[1]

    def with_same_padding(self, length: int) -> "Window":
        """With the padding that gives `ceil(length / stride)` outputs. An odd element of it goes at the end."""
        total = max(self.extent(ceil_div(length, self.stride)) - length, 0)
        return self._replace(padding=split_padding(total))

    def with_transposed_size(self, length: int, result: int) -> "Window":
        """With the padding at the end that makes `transposed_size(length)` equal to `result`."""
        before = self.padding[0]
        return self._replace(padding=(before, self.extent(length) - before - result))

    def meeting(self, tap: int, length: int, outputs: int) -> tuple[slice, slice]:
        """The inputs that one tap touches, and the outputs for which it does."""
        shift = tap * self.dilation - self.padding[0]
        first = max(0, -(shift // self.stride))
        end = min(outputs, (length - 1 - shift) // self.stride + 1)
        if end <= first:
            return slice(0), slice(0)
        return slice(first * self.stride + shift, (end - 1) * self.stride + shift + 1, self.stride), slice(
            first, end
        )

    def positions(self, outputs: int) -> Array:
        """(outputs, size): where each tap of each window lies in the input. Those in the padding lie outside it."""
        starts = np.arange(outputs) * self.stride - self.padding[0]
        return starts[:, None] + np.arange(self.size) * self.dilation


#: One for each spatial axis, outermost first. Their number is the layer's rank.
Windows: TypeAlias = tuple[Window, ...]


def in_three_axes(values: Sequence[V], missing: V) -> tuple[V, V, V]:
    """Something of each spatial axis as (depth, height, width), with `missing` for the axes that a layer lacks."""
    depth, height, width = (missing,) * (3 - len(values)) + tuple(values)
    return depth, height, width


def windows_of(
    size: Sequence[int],
    stride: Sequence[int] | None = None,
    padding: Sequence[Pair] | None = None,
    dilation: Sequence[int] | None = None,
) -> Windows:
    """From arguments that each list all the axes, as those of PyTorch and ONNX do."""
    ones, unpadded = (1,) * len(size), ((0, 0),) * len(size)
    axes = zip(size, stride or ones, dilation or ones, padding or unpadded, strict=True)
    return tuple(map(Window._make, axes))


def meeting(
    windows: Windows, tap: Sequence[int], size: Sequence[int], out_size: Sequence[int]
) -> tuple[Any, Any]:
    """`Window.meeting` along the last axes, as an index into the input and one into the output."""
    inputs, outputs = zip(*map(Window.meeting, windows, tap, size, out_size), strict=True)
    return (..., *inputs), (..., *outputs)


def with_same_padding(windows: Windows, lengths: Sequence[int]) -> Windows:
    return tuple(w.with_same_padding(length) for w, length in zip(windows, lengths, strict=True))


def with_transposed_size(windows: Windows, lengths: Sequence[int], results: Sequence[int]) -> Windows:
    axes = zip(windows, lengths, results, strict=True)
    return tuple(w.with_transposed_size(length, result) for w, length, result in axes)


def split_padding(total: int) -> Pair:
    """(before, after), with an odd element at the end."""
    return total // 2, total - total // 2
