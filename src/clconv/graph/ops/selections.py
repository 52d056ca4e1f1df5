"""The nodes that scatter, sort, select by a mask and form prefix sums. Their operands are dense, in C order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES, is_float
from ...core.layout import Array, Layout, Shape
from ...core.recipe import Recipe
from ...ops.indexing.prefix_sums import compaction_recipe, partition_recipe, prefix_sum_recipe
from ...ops.indexing.scatter import Reduction, scatter_recipe
from ...ops.indexing.top_k import top_k_recipe
from ..ir import Target
from .dense import DenseOp

_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


class _Selection(DenseOp):
    def _trial(self, layouts: Mapping[str, Layout], **shapes: Shape) -> tuple[Self, dict[str, Layout]]:
        return self, {
            name: Layout.dense(shapes[name], x.dtype)._replace(alignment=x.alignment)
            for name, x in layouts.items()
        }


@dataclass(frozen=True)
class Scatter(_Selection):
    """Copies the matrix "input", and applies each row of "updates" to the row that "rows" gives it."""

    reduction: Reduction

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return scatter_recipe(layouts, self.reduction, target.device)

    def fold(self, *arrays: Array) -> Array:
        data, rows, updates = arrays
        result, is_inside = data.copy(), (rows >= 0) & (rows < len(data))
        if self.reduction == "none":
            result[rows[is_inside]] = updates[is_inside]
        else:
            _UFUNCS[self.reduction].at(result, rows[is_inside], updates[is_inside])
        return result

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        """On a GPU a reduction sorts the rows, with one kernel for a few and two for more."""
        for count in 29, 301:
            yield self._trial(layouts, input=(203, 3), output=(203, 3), rows=(count,), updates=(count, 3))

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        arrays["rows"][...] = rng.integers(-3, len(arrays["input"]) + 3, arrays["rows"].shape)

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        data, rows, updates = arrays["input"], arrays["rows"], arrays["updates"]
        if not is_float(data.dtype):
            return {"output": Expected(self.fold(data, rows, updates))}
        wide, changes = data.astype(np.float64), updates.astype(np.float64)
        share = 8 * ELEMENT_TYPES[data.dtype].tolerance * (self.reduction in ("add", "mul"))
        expected = Expected(self.fold(wide, rows, changes), share * self.fold(abs(wide), rows, abs(changes)))
        return {"output": expected.within_range(data.dtype)}


@dataclass(frozen=True)
class ScatterSum(_Selection):
    """Sums the rows of "updates" that "rows" sends to each row of the result, as the gradient of a gather does."""

    keeps_float32 = True

    @property
    def name(self) -> str:
        return "scatter_sum"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return scatter_recipe(layouts, "add", target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        for count in 29, 301:
            yield self._trial(layouts, output=(23, 3), rows=(count,), updates=(count, 3))

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        rows = arrays["rows"]
        rows[...] = rng.integers(-3, len(arrays["output"]) + 3, rows.shape)
        rows[::2] = 5  # so that one row fills whole chunks

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        return Scatter("add").expected({**arrays, "input": np.zeros_like(arrays["output"])})


@dataclass(frozen=True)
class Partition(_Selection):
    """Gives the "count" of a mask's true elements, and their positions in order. The others' follow, backwards."""

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return partition_recipe(layouts["input"].size, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        for size in 53, 20011:
            yield self._trial(layouts, input=(size,), output=(size,), count=())

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        chosen, others = np.flatnonzero(arrays["input"]), np.flatnonzero(~arrays["input"])
        return {
            "output": Expected(np.concatenate([chosen, others[::-1]])),
            "count": Expected(np.array(chosen.size)),
        }


@dataclass(frozen=True)
class Compaction(_Selection):
    """A `Partition` that leaves the rest of its output unwritten. Its mask must be fully aligned."""

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return compaction_recipe(layouts["input"].size, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        for size in 53, 140_011:
            yield self._trial(layouts, input=(size,), output=(size,), count=())

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        found = Partition().expected(arrays)
        is_written = np.arange(arrays["input"].size) < found["count"].values
        return found | {"output": Expected(found["output"].values, np.where(is_written, 0, np.inf))}


@dataclass(frozen=True)
class SortRows(_Selection):
    """Gives the indices that put a matrix's rows in lexicographic order."""

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        x = layouts["input"]
        return top_k_recipe(1, x.shape[0], x.shape[0], x.dtype, False, target.device, columns=x.shape[1])

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        for rows in 29, 45:
            yield self._trial(layouts, input=(rows, layouts["input"].shape[1]), output=(rows,))

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        arrays["input"][...] = rng.integers(0, 2, arrays["input"].shape)  # so that later columns break ties

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        return {"output": Expected(np.lexsort(arrays["input"].astype(np.float64).T[::-1]))}


@dataclass(frozen=True)
class PrefixSum(_Selection):
    """The running sums along the middle of three axes."""

    keeps_float32 = True

    is_exclusive: bool
    is_reversed: bool

    @property
    def name(self) -> str:
        return "prefix_sum"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return prefix_sum_recipe(
            layouts["input"], layouts["output"].dtype, self.is_exclusive, self.is_reversed, target.device
        )

    def fold(self, *arrays: Array) -> Array:
        terms = arrays[0][:, ::-1] if self.is_reversed else arrays[0]
        sums = np.cumsum(terms, 1, np.float64 if is_float(terms.dtype) else terms.dtype)
        if self.is_exclusive:
            sums = np.concatenate([np.zeros_like(sums[:, :1]), sums[:, :-1]], 1)
        return sums[:, ::-1] if self.is_reversed else sums

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        """Short lines take one kernel, and longer ones a second."""
        for length in 29, 601:
            yield self._trial(layouts, input=(3, length, 5), output=(3, length, 5))

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        x, dtype = arrays["input"], arrays["output"].dtype
        allowance = ELEMENT_TYPES[dtype].tolerance * self.fold(abs(x)) if is_float(dtype) else 0.0
        return {"output": Expected(self.fold(x), allowance).within_range(dtype)}


@dataclass(frozen=True)
class PrefixProduct(_Selection):
    """The running products along the middle of three axes, each taken in order."""

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        x, dtype = layouts["input"], layouts["output"].dtype
        return prefix_sum_recipe(x, dtype, False, False, target.device, is_product=True)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple[Self, dict[str, Layout]]]:
        yield self._trial(layouts, input=(29, 7, 5), output=(29, 7, 5))

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        x, dtype = arrays["input"], arrays["output"].dtype
        products = np.cumprod(x, 1, np.float64 if is_float(dtype) else dtype)
        allowance = ELEMENT_TYPES[dtype].tolerance * abs(products) if is_float(dtype) else 0.0
        return {"output": Expected(products, allowance).within_range(dtype)}
