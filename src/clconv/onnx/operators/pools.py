"""Pooling"""

import math
from typing import Literal

import numpy as np

from ...graph.builder import Graph
from ...graph.ir import Value
from ...ops.indexing.tables import Taps, picking, window_means
from ...ops.pointwise.functions import neutral
from ...ops.pool.problem import Window
from .reductions import magnitude, p_norm, root
from .registry import operator
from .windows import AutoPad, Axis, Numbers, given_windows, padded


def _pool(
    g: Graph,
    kind: Literal["max", "avg"],
    x: Value,
    windows: list[Axis],
    ceil_mode: bool,
    counts_padding: bool,
) -> Value:
    """Pools are separable, so any number of axes goes through the 2-D one."""
    if len(windows) == 2:
        size, stride, dilation, padding = zip(*windows, strict=True)
        return g.pool(
            kind, x, size, stride, padding, dilation, ceil_mode=ceil_mode, counts_padding=counts_padding
        )
    if kind == "avg" and len(windows) > 2:  # a mean of means would be rounded more than once
        shape = _pool(g, "max", x, windows, ceil_mode, False).shape  # unused work is never run
        means = {}
        for axis, w in enumerate(windows, 2):
            column = Window((w.size, 1), (w.stride, 1), (w.padding, (0, 0)), (w.dilation, 1))
            means[axis] = window_means(column, 0, x.shape[axis], shape[axis], counts_padding)
        return g.average(x, means)
    for axis, window in enumerate(windows, 2):
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        planes = g.reshape(x, (outer[0], math.prod(outer[1:]), x.shape[axis], math.prod(inner)))
        pooled = _pool(g, kind, planes, [window, Axis()], ceil_mode, counts_padding)
        x = g.reshape(pooled, (*outer, pooled.shape[2], *inner))
    return x


@operator("MaxPool")
def max_pool(
    g: Graph, x: Value, *, kernel_shape: list[int], strides: Numbers = None, dilations: Numbers = None,
    pads: Numbers = None, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, storage_order: Literal[0, 1] = 0,
    outputs: int,
) -> list[Value]:  # fmt: skip
    windows = padded(x, given_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    pooled = _pool(g, "max", x, windows, bool(ceil_mode), False)
    return [pooled] if outputs == 1 else [pooled, _winners(g, x, windows, pooled, bool(storage_order))]


def _winners(g: Graph, x: Value, windows: list[Axis], pooled: Value, column_major: bool) -> Value:
    """Where the first maximum of each window lies in the flattened input."""
    lengths = x.shape[2:]
    tables = {a: picking(w.places(x.shape[a], pooled.shape[a])) for a, w in enumerate(windows, 2)}
    split = [n for window, count in zip(windows, pooled.shape[2:], strict=True) for n in (count, window.size)]
    order = 0, 1, *range(2, 2 + len(split), 2), *range(3, 2 + len(split), 2)

    def by_window(value: Value, fill: float) -> Value:
        taps = g.transpose(g.reshape(g.resample(value, tables, fill), (*value.shape[:2], *split)), order)
        return g.reshape(taps, (*value.shape[:2], *pooled.shape[2:], math.prod(w.size for w in windows)))

    pixels = np.arange(math.prod(lengths), dtype=np.int64).reshape(
        lengths, order="F" if column_major else "C"
    )
    values, places = by_window(x, neutral("max", x.dtype)), by_window(g.constant(pixels[None, None]), 0)
    found = g.gather_elements(g.expand(places, values.shape), g.arg_reduce("max", values, -1), -1)
    planes = np.arange(math.prod(x.shape[:2]), dtype=np.int64).reshape(*x.shape[:2], *[1] * len(lengths))
    return g.reshape(found, pooled.shape) + planes * pixels.size


@operator("AveragePool")
def average_pool(
    g: Graph, x: Value, *, kernel_shape: list[int], strides: Numbers = None, dilations: Numbers = None,
    pads: Numbers = None, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0,
) -> Value:  # fmt: skip
    windows = padded(x, given_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    return _pool(g, "avg", x, windows, bool(ceil_mode), bool(count_include_pad))


@operator("LpPool")
def lp_pool(
    g: Graph, x: Value, *, kernel_shape: list[int], strides: Numbers = None, dilations: Numbers = None,
    pads: Numbers = None, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, p: int = 2,
) -> Value:  # fmt: skip
    windows = padded(x, given_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    shape = _pool(g, "max", x, windows, bool(ceil_mode), False).shape  # unused work is never run
    places = {axis: window.places(x.shape[axis], shape[axis]) for axis, window in enumerate(windows, 2)}
    sums = g.resample(magnitude(g, x, p), {axis: Taps(t, np.ones(t.shape)) for axis, t in places.items()})
    return g.cast(root(g, sums, p), x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(g: Graph, x: Value) -> Value:
    return g.reduce("mean", x, range(2, x.ndim))


@operator("GlobalMaxPool")
def global_max_pool(g: Graph, x: Value) -> Value:
    return g.reduce("max", x, range(2, x.ndim))


@operator("GlobalLpPool")
def global_lp_pool(g: Graph, x: Value, *, p: int = 2) -> Value:
    return g.narrow(p_norm(g, x, list(range(2, x.ndim)), p), x.dtype)
