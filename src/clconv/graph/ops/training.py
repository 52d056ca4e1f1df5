"""The kinds of graph node that only training needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...core.layout import CHANNELS_LAST, FULL_ALIGNMENT, Layout, Shape
from ...core.recipe import Recipe
from ...core.window import Windows
from ...ops.pool.max_gradient import max_pool_recipe
from ..ir import Op, Target


@dataclass(frozen=True)
class MaxPool(Op):
    """A max pool that records which tap of each window won, or its gradient, which sends values back to those taps.

    The first maps "input" to "output" and "taps". The second maps "gradient" and "taps" to "output".
    """

    windows: Windows
    is_gradient: bool

    @property
    def name(self) -> str:
        return "max_pool_gradient" if self.is_gradient else "max_pool"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return CHANNELS_LAST

    def accepts(self, name: str, layout: Layout) -> bool:
        return name != "taps" or (layout.is_dense(CHANNELS_LAST) and layout.alignment == FULL_ALIGNMENT)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return max_pool_recipe("route" if self.is_gradient else "pool", layouts, self.windows, target.device)
