"""Gathering and scattering"""

import math
from typing import Literal

import numpy as np

from ...core.errors import ArgumentError
from ...core.layout import Array
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import Known, along, axis_of, operator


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
    row = g.constant(
        np.arange(math.prod(batch), dtype=np.int64).reshape(batch + (1,) * (len(outer) - batch_dims))
    )
    for column, length in enumerate(picked):
        place = g.reshape(g.slice(indices, along(len(outer), column, column + 1)), outer)
        row = row * length + g.where(g.apply("less", place, 0), place + length, place)
    return g.gather(g.reshape(data, (math.prod(batch + picked), *rest)), g.expand(row, outer), 0)


def _replace(g: Graph, data: Value, places: list[Array], updates: Value) -> Value:
    """A scatter to known places along the first axes is a gather from the data and the updates together."""
    outer, rest = data.shape[: len(places)], data.shape[len(places) :]
    rows = math.prod(outer)
    wrapped = [
        np.where(place < 0, place + length, place) for place, length in zip(places, outer, strict=True)
    ]
    if any(((place < 0) | (place >= length)).any() for place, length in zip(wrapped, outer, strict=True)):
        raise ArgumentError(f"an index lies outside data of shape {data.shape}")
    targets = np.ravel_multi_index(wrapped, outer).reshape(-1)
    sources = np.arange(rows, dtype=np.int32 if rows + targets.size < 2**31 else np.int64)
    sources[targets] = rows + np.arange(targets.size)
    both = g.concat([g.reshape(data, (rows, *rest)), g.reshape(updates, (targets.size, *rest))], 0)
    return g.reshape(g.gather(both, sources, 0), data.shape)


@operator("ScatterND", limit="No `reduction`.")
def scatter_nd(
    g: Graph, data: Value, indices: Known, updates: Value, *, reduction: Literal["none"] = "none"
) -> Value:
    return _replace(g, data, list(np.moveaxis(indices, -1, 0)), updates)


@operator("Scatter", limit="No `reduction`.")
@operator("ScatterElements", limit="No `reduction`.")
def scatter_elements(
    g: Graph,
    data: Value,
    indices: Known,
    updates: Value,
    *,
    axis: int = 0,
    reduction: Literal["none"] = "none",
) -> Value:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis_of(axis, data.ndim)] = indices
    return _replace(g, data, places, updates)


@operator("NonZero")
def non_zero(g: Graph, x: Known) -> Value:
    return g.constant(np.argwhere(x).T.astype(np.int64))


@operator("OneHot")
def one_hot(g: Graph, indices: Value, depth: Known, values: Value, *, axis: int = -1) -> Value:
    axis, count = axis_of(axis, indices.ndim + 1), int(depth.item())
    shape = g.full((*indices.shape[:axis], count, *indices.shape[axis:]), 0, values.dtype).shape
    place = g.reshape(g.cast(indices, np.int64), (*shape[:axis], 1, *shape[axis + 1 :]))
    classes = np.arange(count, dtype=np.int64).reshape(-1, *[1] * (indices.ndim - axis))
    is_hot = g.apply("equal", g.where(g.apply("less", place, 0), place + count, place), classes)
    return g.where(is_hot, g.gather(values, 1, 0), g.gather(values, 0, 0))


@operator("Trilu")
def triangle(g: Graph, input: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = (np.arange(length, dtype=np.int64) for length in input.shape[-2:])
    diagonal = g.apply("sub", columns, rows[:, None])
    return g.where(
        g.apply("greater_equal" if upper else "less_equal", diagonal, 0 if k is None else k), input, 0
    )
