"""The kinds of graph node that only training needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..core.layout import CHANNELS_LAST, FULL_ALIGNMENT, Layout, Shape
from ..core.problem import Problem
from ..core.recipe import Recipe
from ..graph.ir import Op, Target
from ..graph.products import Convolution, tidied
from ..ops.conv.problem import check_limits
from ..ops.conv.weight_gradient.problem import WeightGradientProblem
from ..ops.pool.problem import Window
from ..ops.training.max_pool import max_pool_recipe


@dataclass(frozen=True)
class WeightGradient(Op):
    """From a convolution's "input", and the "gradient" of its output."""

    multiplies = True
    keeps_float32 = True

    of: Convolution

    @property
    def name(self) -> str:
        return "weight_gradient"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return CHANNELS_LAST

    def accepts(self, name: str, layout: Layout) -> bool:
        return name == "output" or self.of.accepts("input", layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Problem:
        x, gradient, of = tidied(layouts["input"]), tidied(layouts["gradient"]), self.of
        problem = WeightGradientProblem(
            x, gradient, layouts["output"], of.stride, of.padding, of.dilation, of.groups, target.is_exact
        )
        check_limits(problem.forward)
        return problem


@dataclass(frozen=True)
class MaxPool(Op):
    """Either from "input" to "output" and the winning "taps", or from "gradient" and "taps" to "output"."""

    window: Window
    is_gradient: bool

    @property
    def name(self) -> str:
        return "max_pool_gradient" if self.is_gradient else "max_pool"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return CHANNELS_LAST

    def accepts(self, name: str, layout: Layout) -> bool:
        return name != "taps" or (layout.is_dense(CHANNELS_LAST) and layout.alignment == FULL_ALIGNMENT)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return max_pool_recipe("route" if self.is_gradient else "pool", layouts, self.window, target.device)
