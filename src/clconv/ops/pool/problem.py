"""The description of one pooling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...core.element_types import ELEMENT_TYPES
from ...core.errors import ArgumentError
from ...core.layout import Array, DType, Layout, ceil_div
from ...core.problem import Algorithm, Problem
from ..conv.problem import MAX_AXIS, Padding, Pair
from .reference import pool_at


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair
    padding: Padding = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    def span(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def out_size(self, in_size: Sequence[int], ceil_mode: bool) -> Pair:
        """With `ceil_mode` the last window may pass the padding, but must start before the input's end."""
        spans = self.span(0), self.span(1)
        described = f"the window spans {spans} (size {self.size}, dilation {self.dilation})"
        if any(max(self.padding[axis]) > spans[axis] // 2 for axis in (0, 1)):
            raise ArgumentError(f"padding {self.padding} must be at most half the window, and {described}")

        def along(axis: int) -> int:
            stride, room = self.stride[axis], in_size[axis] + sum(self.padding[axis]) - spans[axis]
            if (
                reach := max(in_size[axis] + sum(self.padding[axis]), stride, self.dilation[axis])
            ) > MAX_AXIS:
                raise ArgumentError(
                    f"no padded axis, stride or dilation may exceed {MAX_AXIS:,}; one is {reach:,}"
                )
            last = ceil_div(room, stride) if ceil_mode else room // stride
            if last < 0:
                raise ArgumentError(
                    f"{described}, more than the input's {tuple(in_size)} with padding {self.padding}; "
                    "use a smaller window or a larger input"
                )
            return last + (last * stride < in_size[axis] + self.padding[axis][0])

        return along(0), along(1)


@dataclass(frozen=True)
class PoolProblem(Problem):
    """Each output is the largest value, or the mean, of one window of one channel. No axis is empty."""

    kind: Literal["max", "avg"]
    input: Layout  # (N, C, H, W)
    output: Layout
    window: Window
    #: Whether a mean's divisor counts the padding.
    counts_padding: bool = False

    @property
    def dtype(self) -> DType:
        return self.input.dtype

    @property
    def channels(self) -> int:
        return self.input.shape[1]

    @property
    def has_channels_inside(self) -> bool:
        return has_channels_inside(self.input)

    @property
    def tolerance(self) -> float:
        if self.kind == "max":
            return 0.0
        return ELEMENT_TYPES[self.dtype].tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {"input": self.input, "output": self.output}

    def tuning_key(self) -> str:
        window = self.window
        fields = {
            "input": self.input.shape, "output": self.output.shape[2:], "window": window.size,
            "stride": window.stride, "padding": window.padding[0] + window.padding[1],
            "dilation": window.dilation,
        }  # fmt: skip
        sizes = " ".join(f"{name}={'x'.join(map(str, values))}" for name, values in fields.items())
        orders = ">".join("nhwc" if has_channels_inside(x) else "nchw" for x in (self.input, self.output))
        return f"{self.kind}_pool2d {self.dtype} {sizes} {orders}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        return pool_at(self, operands["input"], points)


def has_channels_inside(layout: Layout) -> bool:
    """Whether channels lie closer together in memory than pixels do."""
    pixel_steps = [abs(layout.strides[axis]) for axis in (-2, -1) if layout.shape[axis] > 1]
    return layout.shape[-3] > 1 and all(abs(layout.strides[-3]) <= step for step in pixel_steps)
