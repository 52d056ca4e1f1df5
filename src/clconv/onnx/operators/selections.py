"""Selecting by the data"""

import math

import numpy as np

from ...core.errors import ArgumentError
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import AfterCount, axis_of, operator


@operator("NonZero")
def non_zero(g: Graph, x: Value) -> AfterCount:
    positions, count = g.partition(x)
    shape = x.shape or (1,)  # onnxruntime takes a scalar as one element of a vector
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    columns = (g.constant(np.array(numbers, object)[:, None], positions.dtype) for numbers in (steps, shape))
    return AfterCount(_coordinates, count, (positions, *columns))


def _coordinates(g: Graph, count: int, positions: Value, steps: Value, lengths: Value) -> Value:
    row = g.reshape(g.slice(positions, [slice(count)]), (1, count))
    return g.cast(row if steps.size == 1 else g.apply("fmod", row / steps, lengths), np.int64)


@operator("Compress")
def compress(g: Graph, input: Value, condition: Value, *, axis: int | None = None) -> AfterCount:
    if condition.ndim != 1:
        raise ArgumentError(f"its condition must have one axis, not the shape {condition.shape}")
    x, axis = (g.reshape(input, [input.size]), 0) if axis is None else (input, axis_of(axis, input.ndim))
    positions, count = g.partition(g.slice(condition, [slice(x.shape[axis])]))
    return AfterCount(_compressed, count, (x, positions), (axis,))


def _compressed(g: Graph, count: int, x: Value, positions: Value, axis: int) -> Value:
    return g.gather(x, g.slice(positions, [slice(count)]), axis)


@operator("Unique")
def unique(g: Graph, x: Value, *, axis: int | None = None, sorted: int = 1) -> AfterCount:
    """Sorts the slices along the axis. Each run of equal ones then starts with the first of them."""
    x, axis = (g.reshape(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.ndim))
    others = [other for other in range(x.ndim) if other != axis]
    rows = g.reshape(g.transpose(x, (axis, *others)), (x.shape[axis], math.prod(x.shape[a] for a in others)))
    order = g.sort_rows(rows)
    ranked = g.gather(rows, order, 0)
    are_equal = g.apply("equal", g.slice(ranked, [slice(1, None)]), g.slice(ranked, [slice(-1)]))
    differs = g.apply("not", g.reduce("min", are_equal, 1, keepdims=False))
    is_first = g.concat([g.full([min(x.shape[axis], 1)], True, np.bool_), differs], 0)
    starts, count = g.partition(is_first)
    runs = g.cumulative_sum(g.cast(is_first, np.int64), 0) - 1
    return AfterCount(_distinct, count, (x, order, starts, _inverted(g, order, runs)), (axis, bool(sorted)))


def _distinct(
    g: Graph, count: int, x: Value, order: Value, starts: Value, inverse: Value, axis: int, is_sorted: bool
) -> list[Value]:
    starts = g.cast(g.slice(starts, [slice(count)]), np.int64)
    ends = g.concat([g.slice(starts, [slice(1, None)]), g.expand(g.constant(order.size), [min(count, 1)])], 0)
    firsts, counts = g.gather(order, starts, 0), ends - starts
    if not is_sorted:
        firsts, by_place = g.top_k(firsts, count, 0, largest=False)
        counts = g.gather(counts, by_place, 0)
        inverse = g.gather(_inverted(g, by_place, g.arange(count)), inverse, 0)
    return [g.gather(x, firsts, axis), firsts, inverse, counts]


def _inverted(g: Graph, order: Value, values: Value) -> Value:
    """Puts `values`, which are in the order of a sort, back into the order before it."""
    return g.scatter(values, order, values)
