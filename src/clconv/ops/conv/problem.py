"""The description of one forward convolution."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...core.activation import IDENTITY, Activation, BuiltIn
from ...core.element_types import ELEMENT_TYPES, FLOAT16
from ...core.errors import ArgumentError
from ...core.layout import Array, DType, Layout, Shape
from ...core.problem import MOST_CHECKED_ELEMENTS, MOST_CHECKED_PRODUCTS, Algorithm, WindowedProblem
from ...core.resizing import resized, trial_images
from ...core.window import Window, Windows
from .prologue import Prologue
from .reference import convolve, convolve_at

#: Kernels count along one axis in 32 bits, with room for a tile's overhang.
MAX_AXIS = 2**31 - 2**16


@dataclass(frozen=True)
class ConvProblem(WindowedProblem):
    """output = activation(convolution of input with weight + bias + residual). No axis is empty.

    It has two spatial axes, or three for a volume. A signal is an image of one line.
    """

    input: Layout  # (N, C, [D,] H, W)
    weight: Layout  # (K, C / groups, [Q,] R, S)
    output: Layout  # (N, K, [D,] H, W)
    windows: Windows  # of sizes [Q,] R and S
    groups: int = 1
    bias: Layout | None = None  # (K,)
    residual: Layout | None = None  # broadcast to the output's shape
    activation: Activation = IDENTITY
    allows_tf32: bool = False
    #: Whether only direct sums of products are allowed: precision="exact".
    is_exact: bool = False
    #: From one group's weights to the next's, where that is not implied by `weight`, as in a transposed view.
    weight_group_stride: int | None = None
    #: Asks for the last pixels first, where the layer before has left those in the cache. The result is the same.
    runs_backwards: bool = False
    prologue: Prologue | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.taps == self.weight.shape[2:], "the windows must have the weight's size"

    @property
    def dtype(self) -> DType:
        return self.input.dtype

    @property
    def batch(self) -> int:
        return self.input.shape[0]

    @property
    def in_channels(self) -> int:
        """The channels of one convolution group."""
        return self.weight.shape[1]

    @property
    def out_channels(self) -> int:
        """The channels of one convolution group."""
        return self.weight.shape[0] // self.groups

    @property
    def in_size(self) -> Shape:
        return self.input.shape[2:]

    @property
    def out_size(self) -> Shape:
        return self.output.shape[2:]

    @property
    def tap_lines(self) -> int:
        """The filter's lines of taps, in all its planes."""
        return math.prod(self.taps[:-1])

    @property
    def pixels(self) -> int:
        """Output pixels in the whole batch."""
        return self.batch * math.prod(self.out_size)

    @property
    def gemm_k(self) -> int:
        """The K of the equivalent matrix product: the products summed into one output."""
        return self.in_channels * math.prod(self.taps)

    @property
    def multiply_adds(self) -> int:
        return self.output.size * self.gemm_k

    @property
    def least_bytes(self) -> int:
        """The least memory traffic: each operand once, less the input that a stride skips."""
        used = min(self.input.size, self.pixels * self.gemm_k * self.groups) * self.dtype.itemsize
        return used + self.weight.nbytes + self.output.nbytes * (1 + (self.residual is not None))

    @property
    def is_padded(self) -> bool:
        return self.padding != ((0, 0),) * self.rank

    @property
    def tolerance(self) -> float:
        # TF32 has the mantissa of float16.
        return max(ELEMENT_TYPES[self.dtype].tolerance, ELEMENT_TYPES[FLOAT16].tolerance * self.allows_tf32)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .forward import algorithms, separate_prologue

        return separate_prologue.ALGORITHMS if self.prologue else algorithms.ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        optional = {"bias": self.bias, "residual": self.residual}
        present = {name: layout for name, layout in optional.items() if layout is not None}
        present |= self.prologue.operands() if self.prologue else {}
        return {"input": self.input, "weight": self.weight, "output": self.output, **present}

    def tuning_key(self) -> str:
        def joined(values: Sequence[int]) -> str:
            return "x".join(map(str, values))

        def kind(layout: Layout) -> str:
            return "nhwc" if layout.is_contiguous_along(1) else "nchw"

        return (
            f"conv{self.rank}d {'tf32' if self.allows_tf32 else self.dtype} input={joined(self.input.shape)} "
            f"weight={joined(self.weight.shape)} stride={joined(self.stride)} "
            f"padding={joined(sum(self.padding, ()))} dilation={joined(self.dilation)} "
            f"{kind(self.input)}>{kind(self.output)}{' exact' * self.is_exact}{' prologue' * bool(self.prologue)}"
        )

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        return convolve_at(self, operands, points)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        return convolve(self, operands) if self.is_small_enough_to_check else None

    @property
    def is_small_enough_to_check(self) -> bool:
        """Whether a check can compare every element, for this problem or for one of its gradients."""
        largest = max(self.input.size, self.output.size)
        return largest <= MOST_CHECKED_ELEMENTS and self.multiply_adds <= MOST_CHECKED_PRODUCTS

    def trials(self) -> Iterator["ConvProblem"]:
        for y, x in trial_images(self.output, self.input, self.windows):
            residual = self.residual and resized(self.residual, y.shape)
            prologue = self.prologue and self.prologue.with_layouts(partial(resized, shape=x.shape))
            yield replace(self, input=x, output=y, residual=residual, prologue=prologue)

    def for_tuning(self) -> "ConvProblem":
        """A user's expression, or a fused epilogue, has no NumPy form."""
        return replace(self, activation=IDENTITY) if not isinstance(self.activation, BuiltIn) else self

    def reuse_key(self) -> Hashable:
        """Equal for one layer at all sizes whose count of pixels has the same number of binary digits."""

        def sizeless(layout: Layout) -> Layout:
            return layout._replace(shape=layout.shape[1:2], strides=(layout.strides[1] == 1,))

        residual = self.residual and sizeless(self.residual)
        prologue = self.prologue and self.prologue.with_layouts(sizeless)
        x, y = sizeless(self.input), sizeless(self.output)
        return replace(
            self, input=x, output=y, residual=residual, prologue=prologue
        ), self.pixels.bit_length()


def output_shape(input: Shape, weight: Shape, windows: Windows, groups: int) -> Shape:
    if input[1] != weight[1] * groups:
        grouped = f" ({weight[1]} in each of {groups} groups)" if groups > 1 else ""
        hint = "; if its channels are last, transpose it" if input[-1] == weight[1] * groups else ""
        raise ArgumentError(
            f"input has {input[1]} channels, but weight of shape {weight} takes {weight[1] * groups}{grouped}{hint}"
        )
    size = tuple(map(Window.output_size, windows, input[2:]))
    if any(length < 1 for length in size):
        _, _, dilation, padding = zip(*windows, strict=True)
        spans, padded = tuple(w.span for w in windows), tuple(map(Window.padded_size, windows, input[2:]))
        raise ArgumentError(
            f"the kernel spans {spans} (size {weight[2:]}, dilation {dilation}), more than the padded input's "
            f"{padded} (size {input[2:]}, padding {padding}); add padding or use a larger input"
        )
    return input[0], weight[0], *size


def check_limits(problem: ConvProblem) -> None:
    padded = map(Window.padded_size, problem.windows, problem.in_size)
    sizes = (*problem.input.shape, *problem.output.shape, *padded, *problem.stride, *problem.dilation)
    if (largest := max(*sizes, problem.gemm_k)) > MAX_AXIS:
        raise ArgumentError(
            f"{problem.tuning_key()} has a size of {largest:,}; no padded axis, stride, dilation or filter may "
            f"exceed {MAX_AXIS:,}"
        )
