"""Operators that read at indices: embedding, gathering and advanced indexing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import UnsupportedError
from ...graph import Graph, Value
from ...graph.indexing import flat_index
from .bounds import checked
from .registry import Site, rule


class Indexed(NamedTuple):
    """Advanced indices, as one flat index into the axes that they address."""

    axes: list[int]
    positions: Value

    @classmethod
    def of(cls, site: Site, x: Value, indices: Sequence[Value | None]) -> "Indexed":
        """Negative indices count from the end."""
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(map(is_mask, given.values())):
            raise UnsupportedError("with a mask, where a shape depends on its values")
        places = [checked(site, index, x.shape[axis], may_be_negative=True) for axis, index in given.items()]
        return cls(list(given), flat_index(site.g, 0, places, [x.shape[axis] for axis in given]))

    @property
    def result_axis(self) -> int:
        """Where the indices' axes stand in what they select: in place if they address neighbours, and else first."""
        return self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0


def is_mask(index: Value) -> bool:
    return index.dtype in (np.bool_, np.uint8)


def with_an_axis(g: Graph, x: Value) -> Value:
    """PyTorch lets a scalar be indexed as one element."""
    return g.reshape(x, x.shape or (1,))


def moved(g: Graph, x: Value, axes: Sequence[int], place: int = 0) -> Value:
    """`x` with these axes side by side, from axis `place` on."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return g.transpose(x, [*others[:place], *axes, *others[place:]])


@rule("index")
def _index(site: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    g, indexed = site.g, Indexed.of(site, x, indices)
    first, end = indexed.result_axis, indexed.result_axis + len(indexed.axes)
    x = moved(g, x, indexed.axes, first)
    merged = g.reshape(x, (*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]))
    return g.gather(merged, indexed.positions, first)


@rule("index_select")
def _index_select(site: Site, x: Value, dim: int, index: Value) -> Value:
    x = with_an_axis(site.g, x)
    return site.g.reshape(site.g.gather(x, checked(site, index, x.shape[dim]), dim), site.shape)


@rule("gather")
def _gather(site: Site, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    g = site.g
    if not index.size:
        return g.full(site.shape, 0, site.dtype)
    x, index = with_an_axis(g, x), with_an_axis(g, index)
    return g.reshape(g.gather_elements(x, checked(site, index, x.shape[dim]), dim), site.shape)


@rule("embedding")
def _embedding(site: Site, weight: Value, indices: Value, *_: Any, **__: Any) -> Value:
    return site.g.gather(weight, checked(site, indices, weight.shape[0]), 0)


@rule("embedding_dense_backward")
def _embedding_backward(
    site: Site, gradient: Value, indices: Value, count: int, padding_idx: int, scales_by_frequency: bool
) -> Value:
    g = site.g
    rows = g.reshape(g.cast(indices, np.int64), [indices.size])
    if padding_idx >= 0:
        rows = g.where(g.apply("equal", rows, padding_idx), -1, rows)
    sums = g.scatter_sum(count, rows, g.reshape(gradient, (rows.size, site.shape[1])))
    if scales_by_frequency:
        sums /= g.apply("max", g.scatter_sum(count, rows, g.full((rows.size, 1), 1, np.int32)), 1)
    return sums
