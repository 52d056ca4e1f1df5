"""Pooling"""

import math
from typing import Literal

import numpy as np

from ...core.window import Windows
from ...graph.builder import Graph
from ...graph.ir import Value
from ...ops.indexing.tables import Taps, picking, window_indices
from ...ops.pointwise.functions import neutral
from .reductions import magnitude, p_norm, root
from .registry import operator
from .windows import AutoPad, Numbers, given_windows, padded


@operator("MaxPool")
def max_pool(
    g: Graph, x: Value, *, kernel_shape: list[int], strides: Numbers = None, dilations: Numbers = None,
    pads: Numbers = None, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, storage_order: Literal[0, 1] = 0,
    outputs: int,
) -> list[Value]:  # fmt: skip
    windows = padded(x, given_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    pooled = g.pool("max", x, windows, ceil_mode=bool(ceil_mode))
    return [pooled] if outputs == 1 else [pooled, _winners(g, x, windows, pooled, bool(storage_order))]


def _winners(g: Graph, x: Value, windows: Windows, pooled: Value, column_major: bool) -> Value:
    """MaxPool's Indices: where the first maximum of each window lies in the flattened input."""
    lengths = x.shape[2:]
    tables = {a: picking(window_indices(w, x.shape[a], pooled.shape[a])) for a, w in enumerate(windows, 2)}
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
    return g.pool("avg", x, windows, ceil_mode=bool(ceil_mode), counts_padding=bool(count_include_pad))


@operator("LpPool")
def lp_pool(
    g: Graph, x: Value, *, kernel_shape: list[int], strides: Numbers = None, dilations: Numbers = None,
    pads: Numbers = None, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, p: int = 2,
) -> Value:  # fmt: skip
    windows = padded(x, given_windows(x, kernel_shape, strides, dilations, pads), auto_pad)
    shape = g.pool("max", x, windows, ceil_mode=bool(ceil_mode)).shape  # unused work is never run
    places = {
        axis: window_indices(window, x.shape[axis], shape[axis]) for axis, window in enumerate(windows, 2)
    }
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
