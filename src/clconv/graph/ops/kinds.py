"""The nodes that each have a kernel to themselves."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, Layout, Shape, channels_last
from ...core.ranks import at_lowest_rank
from ...core.recipe import Recipe
from ...core.resizing import TRIAL_ELEMENTS, resized, resized_with, shortened, trial_shapes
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
        return channels_last(len(shape)) if shape[1] >= _FEW_CHANNELS else super().order(name, shape, layouts)

    def accepts(self, name: str, layout: Layout) -> bool:
        return name == "input" or layout.shape[1] < _FEW_CHANNELS or has_channels_last(layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> PoolProblem:
        return PoolProblem(
            self.kind, **at_lowest_rank(self.windows, layouts), counts_padding=self.counts_padding
        )


@dataclass(frozen=True, eq=False)
class Resample(Op):
    """Applies a table of indices and weights along one to three axes, as resizing and padding do."""

    taps: Mapping[int, Taps]
    fill: float

    has_reference = True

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

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Resample", dict[str, Layout]]]:
        x, y = layouts["input"], layouts["output"]
        for shape in _trial_shapes(y.shape):
            lengths, taps = list(shape), {}
            for axis, (indices, weights) in self.taps.items():
                lengths[axis] = shortened(x.shape[axis])
                rows = np.linspace(0, len(indices) - 1, shape[axis]).astype(int)
                wrapped = np.where(indices[rows] < 0, -1, indices[rows] % lengths[axis])
                taps[axis] = Taps(wrapped, None if weights is None else weights[rows])
            yield (
                Resample(taps, self.fill),
                {"input": resized(x, tuple(lengths)), "output": resized(y, shape)},
            )

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        x, dtype = arrays["input"], arrays["output"].dtype
        with np.errstate(all="ignore"):
            if all(table.weights is None for table in self.taps.values()):
                return {"output": Expected(self.fold(x)).within_range(dtype)}
            tables = {
                axis: Taps(t.indices, None if t.weights is None else abs(t.weights))
                for axis, t in self.taps.items()
            }
            magnitudes = Resample(tables, self.fill).fold(np.abs(x.astype(np.float64)))
            expected = Expected(self.fold(x.astype(np.float64)), ELEMENT_TYPES[dtype].tolerance * magnitudes)
        return {"output": expected.within_range(dtype)}


class LazyTaps(NamedTuple):
    """The table `make(*arguments)`, whose arguments may be symbolic lengths."""

    outputs: int
    is_weighted: bool
    make: Callable[..., Taps]
    arguments: tuple[Hashable, ...]

    def made(self) -> Taps:
        return self.make(*self.arguments)


@dataclass(frozen=True)
class LazyResample(Op):
    """A `Resample` whose tables are made when it is lowered, and so for each size."""

    #: Pairs of an axis and its table.
    taps: tuple[tuple[int, LazyTaps], ...]
    fill: float

    has_reference = True

    @property
    def name(self) -> str:
        return "resample"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return self._made().lower(layouts, target)

    def fold(self, *arrays: Array) -> Array:
        return self._made().fold(*arrays)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Resample, dict[str, Layout]]]:
        return self._made().trials(layouts)

    def _made(self) -> Resample:
        return Resample({axis: table.made() for axis, table in self.taps}, self.fill)


@dataclass(frozen=True)
class Gather(Op):
    """The indices broadcast to the result, and so does the input except along the axis."""

    axis: int
    #: Whether the indices are known to lie from 0 to the last position, which spares the kernel its checks.
    is_in_range: bool = False

    has_reference = True

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        indices = broadcast(layouts["indices"], layouts["output"].shape)
        return gather_recipe(
            layouts["input"],
            indices,
            layouts["output"],
            self.axis,
            target.device,
            is_in_range=self.is_in_range,
        )

    def fold(self, *arrays: Array) -> Array:
        return np.take_along_axis(arrays[0], arrays[1].astype(np.intp), self.axis)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Gather", dict[str, Layout]]]:
        length = layouts["input"].shape[self.axis]
        for shape in _trial_shapes(layouts["output"].shape):
            found = {name: resized_with(layout, shape) for name, layout in layouts.items()}
            lengths = list(found["input"].shape)
            lengths[self.axis] = shortened(length)
            yield self, found | {"input": resized(layouts["input"], tuple(lengths))}

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        length, indices = arrays["input"].shape[self.axis], arrays["indices"]
        indices[...] = rng.integers(
            -length * (indices.dtype.kind == "i" and not self.is_in_range), length, indices.shape
        )

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        indices = np.broadcast_to(arrays["indices"], arrays["output"].shape)
        return {"output": Expected(self.fold(arrays["input"], indices)).within_range(arrays["output"].dtype)}


@dataclass(frozen=True)
class TopK(Op):
    """Gives the indices of the k largest or smallest elements along an axis. A `Gather` then fetches the values."""

    axis: int
    largest: bool

    has_reference = is_step = True

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return *(axis for axis in range(len(shape)) if axis != self.axis), self.axis

    def accepts(self, name: str, layout: Layout) -> bool:
        return layout.is_dense(self.order(name, layout.shape, {}))

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        x, k = layouts["input"], layouts["output"].shape[self.axis]
        length = x.shape[self.axis]
        return top_k_recipe(x.size // length, length, k, x.dtype, self.largest, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["TopK", dict[str, Layout]]]:
        """Short rows take one kernel, longer ones a second, and a small k may take a third. None fixes a length."""
        for length, k in (29, 7), (301, 45), (301, 17):
            shapes = {"input": (9, length), "output": (9, k)}
            yield (
                TopK(1, self.largest),
                {name: Layout.dense(shapes[name], layouts[name].dtype) for name in shapes},
            )

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        keys = arrays["input"].astype(np.float64) * (-1 if self.largest else 1)
        places = np.arange(arrays["output"].shape[self.axis])
        return {"output": Expected(np.argsort(keys, self.axis, kind="stable").take(places, self.axis))}


@dataclass(frozen=True)
class MatMul(Op):
    multiplies = True

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        """The right matrix is read in vectors. Unless it is small, it must be row-major or column-major."""
        is_ordered = layout.is_contiguous_along(-1) or layout.is_contiguous_along(-2)
        return name != "right" or is_ordered or math.prod(layout.shape[-2:]) <= 256

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> MatmulProblem:
        y = layouts["output"]
        left, right = (broadcast(layouts[n], y.shape[:-2] + layouts[n].shape[-2:]) for n in ("left", "right"))
        return MatmulProblem(left, right, y, target.is_exact, target.allows_tf32)


def _trial_shapes(shape: Shape) -> Iterator[Shape]:
    return trial_shapes(shape, dict.fromkeys(range(len(shape)), 1.0), TRIAL_ELEMENTS)
