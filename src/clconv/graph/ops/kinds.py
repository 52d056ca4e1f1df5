"""The nodes that each have a kernel to themselves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.layout import CHANNELS_LAST, Array, Layout, Shape
from ...core.recipe import Recipe
from ...core.window import Windows
from ...ops.indexing.lookups import gather_recipe, resample_recipe
from ...ops.indexing.tables import Taps
from ...ops.indexing.top_k import top_k_recipe
from ...ops.matmul.problem import MatmulProblem
from ...ops.pool.problem import PoolProblem
from ..ir import Op, Target, has_channels_last
from .views import broadcast

#: With fewer channels than this, vectorising along the rows is as fast as along the channels.
_FEW_CHANNELS = 4


@dataclass(frozen=True)
class Pool(Op):
    kind: Literal["max", "avg"]
    windows: Windows
    counts_padding: bool

    @property
    def name(self) -> str:
        return f"{self.kind}_pool"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return CHANNELS_LAST if shape[1] >= _FEW_CHANNELS else super().order(name, shape, layouts)

    def accepts(self, name: str, layout: Layout) -> bool:
        return name == "input" or layout.shape[1] < _FEW_CHANNELS or has_channels_last(layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> PoolProblem:
        return PoolProblem(self.kind, layouts["input"], layouts["output"], self.windows, self.counts_padding)


@dataclass(frozen=True, eq=False)
class Resample(Op):
    """Applies a table of indices and weights along one axis or two, as resizing and padding do."""

    taps: Mapping[int, Taps]
    fill: float

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return resample_recipe(layouts["input"], layouts["output"], self.taps, self.fill, target.device)

    def fold(self, *arrays: Array) -> Array:
        x = arrays[0]
        for axis, (indices, weights) in self.taps.items():
            taken = np.moveaxis(x, axis, -1)[..., indices]
            if weights is None:
                x = np.where(indices < 0, np.asarray(self.fill).astype(x.dtype), taken)[..., 0]
            else:
                x = np.where(indices < 0, 0, taken * weights).sum(-1)
            x = np.moveaxis(x, -1, axis)
        return x


@dataclass(frozen=True)
class Gather(Op):
    """The indices broadcast to the result, and so does the input except along the axis."""

    axis: int

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        indices = broadcast(layouts["indices"], layouts["output"].shape)
        return gather_recipe(layouts["input"], indices, layouts["output"], self.axis, target.device)

    def fold(self, *arrays: Array) -> Array:
        return np.take_along_axis(arrays[0], arrays[1].astype(np.intp), self.axis)


@dataclass(frozen=True)
class TopK(Op):
    """Gives the indices of the k largest or smallest elements along an axis. A `Gather` then fetches the values."""

    axis: int
    largest: bool

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return *(axis for axis in range(len(shape)) if axis != self.axis), self.axis

    def accepts(self, name: str, layout: Layout) -> bool:
        return layout.is_dense(self.order(name, layout.shape, {}))

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        x, k = layouts["input"], layouts["output"].shape[self.axis]
        length = x.shape[self.axis]
        return top_k_recipe(x.size // length, length, k, x.dtype, self.largest, target.device)


@dataclass(frozen=True)
class MatMul(Op):
    multiplies = True

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        """The right matrix is read many times, in vectors. Unless it is small, its rows must be contiguous."""
        return name != "right" or layout.is_contiguous_along(-1) or math.prod(layout.shape[-2:]) <= 256

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> MatmulProblem:
        y = layouts["output"]
        left, right = (broadcast(layouts[n], y.shape[:-2] + layouts[n].shape[-2:]) for n in ("left", "right"))
        return MatmulProblem(left, right, y)
