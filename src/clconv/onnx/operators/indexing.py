"""Gathering and scattering"""

import math
from typing import Literal, TypeAlias

import numpy as np

from ...core.element_types import is_float
from ...core.errors import ArgumentError
from ...graph.builder import Graph
from ...graph.indexing import counting, element_targets, flat_index
from ...graph.ir import Value
from ...graph.lengths import Length
from .registry import Sized, along, axis_of, operator, whole_numbers

_Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


@operator("Gather")
def gather(g: Graph, data: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather(data, indices, axis)


@operator("GatherElements")
def gather_elements(g: Graph, data: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather_elements(data, indices, axis)


@operator("GatherND")
def gather_nd(g: Graph, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    *outer, depth = indices.shape
    end = batch_dims + depth
    batch, picked, rest = data.shape[:batch_dims], data.shape[batch_dims:end], data.shape[end:]
    if len(picked) != depth or tuple(outer[:batch_dims]) != batch:
        raise ArgumentError(f"indices of shape {indices.shape} do not suit data of shape {data.shape}")
    row = g.reshape(g.arange(math.prod(batch)), batch + (1,) * (len(outer) - batch_dims))
    row = flat_index(g, row, _columns(g, indices), picked)
    rows = math.prod(batch + picked)
    return g.gather(
        g.reshape(data, (rows, *rest)), g.where(g.apply("less", row, 0), rows, g.expand(row, outer)), 0
    )


def _columns(g: Graph, indices: Value) -> list[Value]:
    """The indices along each axis, from an array whose last axis lists them."""
    *outer, depth = indices.shape
    return [
        g.reshape(g.slice(indices, along(len(outer), column, column + 1)), outer) for column in range(depth)
    ]


def _scattered(
    g: Graph, data: Value, axes: int, targets: Value, updates: Value, reduction: _Reduction
) -> Value:
    """`targets` are the flat positions of the updates among the first axes of `data`."""
    rows, rest, count = math.prod(data.shape[:axes]), data.shape[axes:], targets.size
    if updates.shape != (*targets.shape, *rest):
        raise ArgumentError(
            f"updates of shape {updates.shape} should have the shape {(*targets.shape, *rest)}"
        )
    if not updates.size:
        return data
    table, changes = g.reshape(data, (rows, *rest)), g.reshape(updates, (count, *rest))
    if reduction == "mean":
        return g.reshape(_means(g, table, g.reshape(targets, [count]), changes), data.shape)
    if targets.array is None or reduction != "none" or isinstance(rows, Length):
        return g.reshape(g.scatter(table, g.reshape(targets, [count]), changes, reduction), data.shape)
    # A scatter to known places is a gather from the data and the updates together.
    sources = np.arange(rows, dtype=np.int32 if rows + count < 2**31 else np.int64)
    sources[targets.array.reshape(-1)] = rows + np.arange(count)
    return g.reshape(g.gather(g.concat([table, changes], 0), sources, 0), data.shape)


def _means(g: Graph, table: Value, rows: Value, changes: Value) -> Value:
    """Each row's own value counts as one of its terms. Integers are rounded down."""
    dtype = table.dtype
    wide = g.real(table) if is_float(dtype) else g.cast(table, np.uint64 if dtype.kind == "u" else np.int64)
    totals = g.scatter(wide, rows, changes, "add")
    counts = g.scatter(g.full(table.shape[:1], 1, np.int32), rows, g.full(rows.shape, 1, np.int32), "add")
    counts = g.reshape(g.cast(counts, wide.dtype), (table.shape[0], *[1] * (table.ndim - 1)))
    return g.cast((totals if is_float(dtype) else totals - g.apply("mod", totals, counts)) / counts, dtype)


@operator("ScatterND")
def scatter_nd(
    g: Graph, data: Value, indices: Value, updates: Value, *, reduction: _Reduction = "none"
) -> Value:
    *outer, depth = indices.shape
    targets = flat_index(g, 0, _columns(g, indices), data.shape[: int(depth)])
    return _scattered(g, data, int(depth), g.expand(targets, outer), updates, reduction)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    g: Graph, data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: _Reduction = "none"
) -> Value:
    targets = element_targets(g, indices, data.shape, axis_of(axis, data.ndim))
    return _scattered(g, data, targets.ndim, targets, updates, reduction)


@operator("OneHot")
def one_hot(g: Graph, indices: Value, depth: Sized, values: Value, *, axis: int = -1) -> Value:
    axis, (count,) = axis_of(axis, indices.ndim + 1), whole_numbers(depth)
    shape = g.full((*indices.shape[:axis], count, *indices.shape[axis:]), 0, values.dtype).shape
    place = g.reshape(g.cast(indices, np.int64), (*shape[:axis], 1, *shape[axis + 1 :]))
    classes = counting(g, count, indices.ndim - axis + 1)
    is_hot = g.apply("equal", g.where(g.apply("less", place, 0), place + count, place), classes)
    return g.where(is_hot, g.gather(values, 1, 0), g.gather(values, 0, 0))


@operator("Trilu")
def triangle(g: Graph, input: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = input.shape[-2:]
    diagonal = g.arange(columns) - counting(g, rows, 2)
    return g.where(
        g.apply("greater_equal" if upper else "less_equal", diagonal, 0 if k is None else k), input, 0
    )
