"""The kinds of graph node that only training needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import FULL_ALIGNMENT, Array, Layout, Shape, channels_last
from ...core.recipe import Recipe
from ...core.resizing import resized, trial_images
from ...core.window import Windows
from ...ops.pool.max_gradient import max_pool_recipe
from ...ops.pool.max_gradient_reference import pooled_with_taps, routed
from ..ir import Op, Target


@dataclass(frozen=True)
class MaxPool(Op):
    """A max pool that records which tap of each window won, or its gradient, which sends values back to those taps.

    The first maps "input" to "output" and "taps". The second maps "gradient" and "taps" to "output".
    """

    windows: Windows
    is_gradient: bool

    has_reference = True

    @property
    def name(self) -> str:
        return "max_pool_gradient" if self.is_gradient else "max_pool"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return channels_last(len(shape))

    def accepts(self, name: str, layout: Layout) -> bool:
        is_dense = layout.is_dense(channels_last(len(layout.shape)))
        return name != "taps" or (is_dense and layout.alignment == FULL_ALIGNMENT)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return max_pool_recipe("route" if self.is_gradient else "pool", layouts, self.windows, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["MaxPool", dict[str, Layout]]]:
        large, small = ("output", "gradient") if self.is_gradient else ("input", "output")
        for y, x in trial_images(layouts[small], layouts[large], self.windows):
            yield self, {large: x, small: y, "taps": resized(layouts["taps"], y.shape)}

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        if self.is_gradient:
            x = np.asarray(rng.random(arrays["output"].shape))
            arrays["taps"][...] = pooled_with_taps(x, self.windows, arrays["taps"].shape)[1]

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        y = arrays["output"]
        if not self.is_gradient:
            best, taps = pooled_with_taps(arrays["input"], self.windows, y.shape)
            return {"output": Expected(best).within_range(y.dtype), "taps": Expected(taps)}
        total, magnitudes = (
            routed(gradient, arrays["taps"], self.windows, y.shape)
            for gradient in (arrays["gradient"], np.abs(arrays["gradient"]))
        )
        return {
            "output": Expected(total, ELEMENT_TYPES[y.dtype].tolerance * magnitudes).within_range(y.dtype)
        }
