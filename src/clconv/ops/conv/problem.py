"""The description of one forward convolution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ...core.activation import IDENTITY, Activation, BuiltIn
from ...core.element_types import ELEMENT_TYPES
from ...core.errors import ArgumentError
from ...core.layout import Array, DType, Layout, Shape, ceil_div
from ...core.problem import Algorithm, Problem
from ...core.source import FLOAT16
from .reference import convolve_at

Pair: TypeAlias = tuple[int, int]
#: ((top, bottom), (left, right))
Padding: TypeAlias = tuple[Pair, Pair]

#: Kernels count along one axis in 32 bits, with room for a tile's overhang.
MAX_AXIS = 2**31 - 2**16


@dataclass(frozen=True)
class ConvProblem(Problem):
    """output = activation(convolution of input with weight + bias + residual). No axis is empty."""

    input: Layout  # (N, C, H, W)
    weight: Layout  # (K, C / groups, R, S)
    output: Layout  # (N, K, H, W)
    stride: Pair = (1, 1)
    padding: Padding = ((0, 0), (0, 0))
    dilation: Pair = (1, 1)
    groups: int = 1
    bias: Layout | None = None  # (K,)
    residual: Layout | None = None  # broadcast to the output's shape
    activation: Activation = IDENTITY
    allows_tf32: bool = False
    #: Whether only plain sums are allowed.
    is_exact: bool = False
    #: From one group's weights to the next's, where that is not implied by `weight`, as in a transposed view.
    weight_group_stride: int | None = None
    #: Asks for the last pixels first, where the layer before has left those in the cache. The result is the same.
    runs_backwards: bool = False

    @property
    def dtype(self) -> DType:
        return self.input.dtype

    @property
    def batch(self) -> int:
        return self.input.shape[0]

    @property
    def in_channels(self) -> int:
        """In one group."""
        return self.weight.shape[1]

    @property
    def out_channels(self) -> int:
        """In one group."""
        return self.weight.shape[0] // self.groups

    @property
    def taps(self) -> Pair:
        return self.weight.shape[2], self.weight.shape[3]

    @property
    def in_size(self) -> Pair:
        return self.input.shape[2], self.input.shape[3]

    @property
    def out_size(self) -> Pair:
        return self.output.shape[2], self.output.shape[3]

    @property
    def pixels(self) -> int:
        """Output pixels in the whole batch."""
        return self.batch * self.out_size[0] * self.out_size[1]

    @property
    def depth(self) -> int:
        """Products in one output."""
        return self.in_channels * self.taps[0] * self.taps[1]

    @property
    def multiply_adds(self) -> int:
        return self.output.size * self.depth

    @property
    def least_bytes(self) -> int:
        """What must cross memory: each operand once, less the input that a stride skips."""
        used = min(self.input.size, self.pixels * self.depth * self.groups) * self.dtype.itemsize
        return used + self.weight.nbytes + self.output.nbytes * (1 + (self.residual is not None))

    @property
    def is_padded(self) -> bool:
        return self.padding != ((0, 0), (0, 0))

    @property
    def tolerance(self) -> float:
        # TF32 has the mantissa of float16.
        return max(ELEMENT_TYPES[self.dtype].tolerance, ELEMENT_TYPES[FLOAT16].tolerance * self.allows_tf32)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        optional = {"bias": self.bias, "residual": self.residual}
        present = {name: layout for name, layout in optional.items() if layout is not None}
        return {"input": self.input, "weight": self.weight, "output": self.output, **present}

    def tuning_key(self) -> str:
        def joined(values: Sequence[int]) -> str:
            return "x".join(map(str, values))

        def kind(layout: Layout) -> str:
            return "nhwc" if layout.is_contiguous_along(1) else "nchw"

        return (
            f"conv2d {'tf32' if self.allows_tf32 else self.dtype} input={joined(self.input.shape)} "
            f"weight={joined(self.weight.shape)} stride={joined(self.stride)} "
            f"padding={joined(self.padding[0] + self.padding[1])} dilation={joined(self.dilation)} "
            f"{kind(self.input)}>{kind(self.output)}{' exact' * self.is_exact}"
        )

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        return convolve_at(self, operands, points)

    def for_tuning(self) -> "ConvProblem":
        """A user's expression, or a graph's chain, has no NumPy form."""
        return replace(self, activation=IDENTITY) if not isinstance(self.activation, BuiltIn) else self


def same_padding(size: Sequence[int], taps: Sequence[int], stride: Pair, dilation: Pair) -> Padding:
    """The padding that gives `ceil(size / stride)` outputs, with the odd pixel at the end."""

    def along(axis: int) -> Pair:
        reach = (
            (ceil_div(size[axis], stride[axis]) - 1) * stride[axis] + (taps[axis] - 1) * dilation[axis] + 1
        )
        total = max(reach - size[axis], 0)
        return total // 2, total - total // 2

    return along(0), along(1)


def output_shape(
    input: Shape, weight: Shape, stride: Pair, padding: Padding, dilation: Pair, groups: int
) -> Shape:
    if input[1] != weight[1] * groups:
        grouped = f" ({weight[1]} in each of {groups} groups)" if groups > 1 else ""
        hint = "; if its channels are last, transpose it" if input[3] == weight[1] * groups else ""
        raise ArgumentError(
            f"input has {input[1]} channels, but weight of shape {weight} takes {weight[1] * groups}{grouped}{hint}"
        )
    padded = tuple(input[2 + axis] + sum(padding[axis]) for axis in (0, 1))
    window = tuple((weight[2 + axis] - 1) * dilation[axis] + 1 for axis in (0, 1))
    if window[0] > padded[0] or window[1] > padded[1]:
        raise ArgumentError(
            f"the kernel spans {window} (size {weight[2:]}, dilation {dilation}), more than the padded input's "
            f"{padded} (size {input[2:]}, padding {padding}); add padding or use a larger input"
        )
    return input[0], weight[0], *((padded[axis] - window[axis]) // stride[axis] + 1 for axis in (0, 1))


def check_limits(problem: ConvProblem) -> None:
    padded = (problem.in_size[axis] + sum(problem.padding[axis]) for axis in (0, 1))
    sizes = (*problem.input.shape, *problem.output.shape, *padded, *problem.stride, *problem.dilation)
    if (largest := max(*sizes, problem.depth)) > MAX_AXIS:
        raise ArgumentError(
            f"{problem.tuning_key()} has a size of {largest:,}; no padded axis, stride, dilation or filter may "
            f"exceed {MAX_AXIS:,}"
        )
