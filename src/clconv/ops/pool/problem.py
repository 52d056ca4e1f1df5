"""The description of one pooling."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...core.element_types import ELEMENT_TYPES
from ...core.errors import ArgumentError
from ...core.layout import Array, DType, Layout, Shape
from ...core.problem import Algorithm, WindowedProblem
from ...core.resizing import trial_images
from ...core.window import Windows
from ..conv.problem import MAX_AXIS
from .reference import pool_at

_MOST_CHECKED_TAPS = 2**25


@dataclass(frozen=True)
class PoolProblem(WindowedProblem):
    """Each output is the largest value, or the mean, of one window of one channel. No axis is empty."""

    kind: Literal["max", "avg"]
    input: Layout  # (N, C, [D,] H, W)
    output: Layout
    windows: Windows
    #: Whether a mean's divisor counts the padding.
    counts_padding: bool = False
    #: The number of taps that make one output.
    area: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "area", math.prod(self.taps))

    @property
    def dtype(self) -> DType:
        return self.input.dtype

    @property
    def channels(self) -> int:
        return self.input.shape[1]

    @property
    def has_channels_inside(self) -> bool:
        return has_channels_inside(self.input, self.rank)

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
        fields = {
            "input": self.input.shape,
            "output": self.output.shape[2:],
            "window": self.taps,
            "stride": self.stride,
            "padding": sum(self.padding, ()),
            "dilation": self.dilation,
        }
        sizes = " ".join(f"{name}={'x'.join(map(str, values))}" for name, values in fields.items())
        orders = ">".join(
            "nhwc" if has_channels_inside(x, self.rank) else "nchw" for x in (self.input, self.output)
        )
        return f"{self.kind}_pool{self.rank}d {self.dtype} {sizes} {orders}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        return pool_at(self, operands["input"], points)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        return (
            super().whole_reference(operands) if self.output.size * self.area <= _MOST_CHECKED_TAPS else None
        )

    def trials(self) -> Iterator["PoolProblem"]:
        for y, x in trial_images(self.output, self.input, self.windows):
            yield replace(self, input=x, output=y)


def pooled_size(windows: Windows, in_size: Shape, ceil_mode: bool) -> Shape:
    """The output's size, for the windows that PyTorch's pools allow."""
    size, _, dilation, padding = zip(*windows, strict=True)
    described = f"the window spans {tuple(w.span for w in windows)} (size {size}, dilation {dilation})"
    if any(max(window.padding) > window.span // 2 for window in windows):
        raise ArgumentError(f"padding {padding} must be at most half the window, and {described}")
    out_size = []
    for window, length in zip(windows, in_size, strict=True):
        if (largest := max(window.padded_size(length), window.stride, window.dilation)) > MAX_AXIS:
            raise ArgumentError(
                f"no padded axis, stride or dilation may exceed {MAX_AXIS:,}; one is {largest:,}"
            )
        out_size.append(window.output_size(length, ceil_mode))
        if out_size[-1] < 1:
            raise ArgumentError(
                f"{described}, more than the input's {in_size} with padding {padding}; "
                "use a smaller window or a larger input"
            )
    return tuple(out_size)


def has_channels_inside(layout: Layout, rank: int) -> bool:
    """Whether channels lie closer together in memory than pixels do. The last `rank` axes are the pixels'."""
    pixel_steps = [abs(layout.strides[axis]) for axis in range(-rank, 0) if layout.shape[axis] > 1]
    return layout.shape[-rank - 1] > 1 and all(abs(layout.strides[-rank - 1]) <= step for step in pixel_steps)
