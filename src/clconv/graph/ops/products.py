"""The nodes that run on the convolution's kernels, and so take a bias, a residual and an activation.

The gradient of a convolution's weights is here too, since it wants the same layouts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ...core.activation import IDENTITY, Activation, BuiltIn
from ...core.element_types import FLOAT32
from ...core.layout import Array, Layout, Shape, channels_last
from ...core.problem import Problem
from ...core.ranks import at_lowest_rank
from ...core.window import Window, Windows
from ...ops.conv.forward.changing import ChangingConvProblem
from ...ops.conv.problem import ConvProblem, check_limits
from ...ops.conv.prologue import Prologue
from ...ops.conv.transposed.problem import TransposedProblem
from ...ops.conv.weight_gradient.problem import WeightGradientProblem
from ..ir import Op, Target, has_channels_last
from .views import Reshape, broadcast

#: With fewer channels, the kernels' own reordering of an input costs less than a launch.
_MANY_CHANNELS = 32


@dataclass(frozen=True)
class Product(Op):
    """A convolution or a linear layer. Its inputs are "input", "weight", and perhaps "bias" and "residual"."""

    multiplies = True
    channel_axis: ClassVar[int] = 1

    activation: Activation = IDENTITY
    weights_change: bool = False
    windows: Windows = (Window(), Window())
    groups: int = 1

    @property
    def name(self) -> str:
        epilogue = repr(self.activation) if isinstance(self.activation, BuiltIn) else "chain"
        return super().name + ("" if self.activation == IDENTITY else f"+{epilogue}")

    def scaled(self, weight: Array, factors: Array) -> Array:
        """The weights with each output channel multiplied by its factor."""
        return weight * factors.reshape(-1, *[1] * (weight.ndim - 1))

    def by_output(self, weight: Array) -> Array:
        """A row of weights for each output channel."""
        return weight.reshape(len(weight), -1)

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        is_plain = name in ("weight", "bias") or len(shape) != len(self.windows) + 2
        return tuple(range(len(shape))) if is_plain else channels_last(len(shape))

    def accepts(self, name: str, layout: Layout) -> bool:
        if name == "input":
            return layout.shape[1] < _MANY_CHANNELS or has_channels_last(layout)
        return name != "output" or has_channels_last(layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Problem:
        kind = ChangingConvProblem if self.weights_change else ConvProblem
        problem = kind(**self._fields(layouts, target))
        check_limits(problem)
        return problem

    def _fields(self, layouts: Mapping[str, Layout], target: Target) -> dict[str, Any]:
        operands = dict(layouts)
        if "residual" in layouts:
            operands["residual"] = broadcast(layouts["residual"], layouts["output"].shape)
        return at_lowest_rank(self.windows, operands) | {
            "groups": self.groups,
            "activation": self.activation,
            "allows_tf32": target.allows_tf32 and layouts["input"].dtype == FLOAT32,
            "is_exact": target.is_exact,
        }


@dataclass(frozen=True)
class Convolution(Product):
    #: The activation of its `Prologue`, if it has one. It then has the input "scale", and perhaps "shift".
    prologue: BuiltIn | None = None

    @property
    def name(self) -> str:
        return super().name + "+prologue" * (self.prologue is not None)

    def _fields(self, layouts: Mapping[str, Layout], target: Target) -> dict[str, Any]:
        if not self.prologue:
            return super()._fields(layouts, target)
        shape, names = layouts["input"].shape, layouts.keys() & {"scale", "shift"}
        fields = super()._fields(
            {**layouts, **{name: broadcast(layouts[name], shape) for name in names}}, target
        )
        fields["prologue"] = Prologue(self.prologue, fields.pop("scale"), fields.pop("shift", None))
        return fields


@dataclass(frozen=True)
class TransposedConvolution(Product):
    def scaled(self, weight: Array, factors: Array) -> Array:
        grouped = weight.reshape(self.groups, -1, *weight.shape[1:])
        return (grouped * factors.reshape(self.groups, 1, -1, *[1] * (weight.ndim - 2))).reshape(weight.shape)

    def by_output(self, weight: Array) -> Array:
        grouped = weight.reshape(self.groups, -1, *weight.shape[1:])
        return grouped.swapaxes(1, 2).reshape(self.groups * weight.shape[1], -1)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Problem:
        problem = TransposedProblem(weights_change=self.weights_change, **self._fields(layouts, target))
        check_limits(problem.dense)
        return problem


@dataclass(frozen=True)
class Linear(Product):
    """A 1×1 convolution over an image that is one row of all the input's vectors."""

    channel_axis = -1

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        if name in ("weight", "bias"):
            return True
        row = _as_row(layout)
        return row is not None and (name == "residual" or has_channels_last(row))

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Problem:
        weight, images = layouts["weight"], dict(layouts)
        images["weight"] = weight._replace(shape=(*weight.shape, 1, 1), strides=(*weight.strides, 1, 1))
        for name in images.keys() - {"weight", "bias"}:
            row = _as_row(layouts[name])
            assert row is not None
            images[name] = row
        return super().lower(images, target)


@dataclass(frozen=True)
class WeightGradient(Op):
    """The gradient of the weights of the convolution `of`, from its "input" and the "gradient" of its output."""

    multiplies = True
    keeps_float32 = True

    of: Convolution

    @property
    def name(self) -> str:
        return "weight_gradient"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return channels_last(len(shape))

    def accepts(self, name: str, layout: Layout) -> bool:
        return name == "output" or self.of.accepts("input", layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Problem:
        viewed = at_lowest_rank(self.of.windows, layouts, "output")
        problem = WeightGradientProblem(**viewed, groups=self.of.groups, is_exact=target.is_exact)
        check_limits(problem.forward)
        return problem


def _as_row(layout: Layout) -> Layout | None:
    """Views a layout of shape (..., C) as an image of shape (1, C, 1, rows). None if the strides do not allow it."""
    shape = math.prod(layout.shape[:-1]), math.prod(layout.shape[-1:])
    found = Reshape(shape).applied_to(layout)
    if found is None:
        return None
    row, channel = found[0].strides
    return layout._replace(shape=(1, shape[1], 1, shape[0]), strides=(0, channel, 0, row))
