"""Linear and cubic Resize of integers.

ONNX does not say how to round here, and models rely on what onnxruntime's CPU provider does (upsample.h and
upsample_antialias.h). It resizes only uint8, int8 and int32. Other types round to the nearest, as in
ONNX's reference implementation.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from ...core.layout import Array, DType
from ...graph.builder import Graph
from ...graph.ir import Value
from ...ops.indexing import tables
from ...ops.indexing.tables import Taps
from ...ops.pointwise.functions import Function

ONNXRUNTIME_TYPES = tuple(map(np.dtype, ("uint8", "int8", "int32")))

#: The value 1.0 in the fixed-point weights with which onnxruntime resizes 8-bit, channels-last pictures.
_FIXED_ONE = 2**10
#: A pixel times its three weights. `fma` with zero rounds the product, which a compiler would otherwise fuse into the
#: sum that follows. The last bit matters, since the sum is then truncated.
_WEIGHTED = Function("weighted", "fma(x * y * z, w, (T)0)", lambda x, y, z, w: x * y * z * w, "x * y * z * w")
_ROUND_HALF_AWAY = Function(
    "round_half_away", "round(x)", lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(x)))
)
_ROUND_HALF_UP = Function("round_half_up", "floor(x + REAL(0.5))", lambda x: np.floor(x + 0.5))


def truncated_linear(g: Graph, x: Value, positions: Mapping[int, Array]) -> Value:
    """Plain linear mode: sums the weighted corners of each cell, in onnxruntime's order, and truncates toward zero."""
    axes = _interpolated_axes(x.ndim, set(positions))
    is_fixed_point = x.dtype.itemsize == 1 and x.ndim == 4 and axes == [1, 2]
    dtype = np.dtype(np.int32 if is_fixed_point else np.float32)
    neighbours = [
        _neighbours(positions.get(axis, np.arange(x.shape[axis])), x.shape[axis], is_fixed_point)
        for axis in axes
    ]
    one, terms = g.constant(1, dtype), []
    for corner in itertools.product(*neighbours):
        pixels = g.resample(x, {axis: taps for axis, (taps, _) in zip(axes, corner, strict=True)})
        weights = [
            g.constant(weight.reshape(-1, *[1] * (x.ndim - axis - 1)), dtype)
            for axis, (_, weight) in zip(axes, corner, strict=True)
        ]
        # From the last axis to the first, as onnxruntime multiplies them. It resizes at most three.
        first, second, *others = *reversed(weights), one, one
        third = math.prod(others[1:], start=others[0])
        terms.append(g.apply(_WEIGHTED, first, second, third, g.cast(pixels, dtype)))
    total = sum(terms[1:], start=terms[0])
    return _saturated(g, g.apply("div", total, _FIXED_ONE**2) if is_fixed_point else total, x.dtype)


def rounded_by_axis(g: Graph, x: Value, taps: Mapping[int, Taps]) -> Value:
    """Antialiased or cubic: like Pillow, it rounds and clips after each axis, from the last to the first."""
    rounding = _ROUND_HALF_UP if x.dtype.itemsize == 1 else _ROUND_HALF_AWAY
    for axis in sorted(taps, reverse=True):
        blended = g.resample(g.cast(x, np.float32), {axis: taps[axis]})
        x = _saturated(g, g.apply(rounding, blended), x.dtype)
    return x


def rounded(g: Graph, x: Value, taps: Mapping[int, Taps]) -> Value:
    """For the types that onnxruntime lacks. Those that float32 cannot hold are blended in float64."""
    blended = g.resample(g.cast(x, np.promote_types(x.dtype, np.float32)), taps)
    return _saturated(g, g.apply("round", blended), x.dtype)


def _interpolated_axes(rank: int, resized: set[int]) -> list[int]:
    """Those of onnxruntime's bilinear or trilinear kernel, which also blends along one that keeps its length."""
    usual = {2: [[0, 1]], 3: [[0, 1, 2]], 4: [[2, 3], [1, 2]], 5: [[2, 3, 4]]}.get(rank, [])
    return next((axes for axes in usual if resized <= set(axes)), sorted(resized))


def _neighbours(positions: Array, length: int, is_fixed_point: bool) -> Iterator[tuple[Taps, Array]]:
    """The pixel before each position and the one after it, each with its weight."""
    clamped = np.clip(positions, 0, length - 1).astype(np.float64)
    before = np.floor(clamped)
    after = np.minimum(before + 1, length - 1)
    share = np.where(before == after, 0.5, clamped - before)
    one, share = (_FIXED_ONE, np.floor(share * _FIXED_ONE)) if is_fixed_point else (1, share)
    yield tables.picking(before), one - share
    yield tables.picking(after), share


def _saturated(g: Graph, value: Value, dtype: DType) -> Value:
    """A cast that keeps to the range of `dtype`."""
    limits = np.iinfo(dtype)
    if value.dtype.itemsize > dtype.itemsize:
        return g.cast(g.clip(value, int(limits.min), int(limits.max)), dtype)
    # The largest integer rounds up to a float that is out of range.
    is_over = g.apply("greater_equal", value, float(limits.max))
    return g.where(is_over, dtype.type(limits.max), g.cast(g.clip(value, float(limits.min), None), dtype))
