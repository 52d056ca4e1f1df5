"""Normalisation"""

from typing import Literal

import numpy as np

from ...core.errors import ArgumentError
from ...graph.builder import Graph
from ...graph.ir import Value
from ...graph.ops.views import Reshape
from ...ops.indexing.tables import Taps
from .reductions import p_norm, wide
from .registry import axis_of, operator

#: Up to this many channels, LRN adds shifted views, which keeps its vectors; a table reads each element alone.
_SHORT_WINDOW = 9


@operator("BatchNormalization", ignored=("momentum", "spatial"), outputs=1, limit="Not in training mode.")
def batch_normalization(
    g: Graph, x: Value, scale: Value, bias: Value, mean: Value, variance: Value,
    *, epsilon: float = 1e-5, training_mode: Literal[0] = 0,
) -> Value:  # fmt: skip
    if mean.ndim > 1:  # opset 7 may hold statistics for each pixel
        return (x - mean) * (scale / g.apply("sqrt", variance + epsilon)) + bias
    if any(term.shape != (x.shape[1:2] or (1,)) for term in (scale, bias, mean, variance)):
        raise ArgumentError(f"statistics of shape {mean.shape} do not suit an input of shape {x.shape}")
    return g.batch_norm(x, mean, variance, scale, bias, epsilon)


def _per_channel(g: Graph, x: Value, scale: Value, bias: Value) -> Value:
    shape = x.shape[1], *[1] * (x.ndim - 2)
    return x * g.reshape(scale, shape) + g.reshape(bias, shape)


def _unflattened(g: Graph, x: Value) -> Value:
    """`x` as (N, groups, channels of a group, ...), if it is a reshape of (N, C, ...) to (N, groups, -1).

    PyTorch exports a group norm as the instance norm of such an array, which is no view of a channels-last one.
    """
    maker = next((node for node in reversed(g.nodes) if node.outputs.get("output") is x), None)
    if x.ndim != 3 or not x.size or maker is None or not isinstance(maker.op, Reshape):
        return x
    source, (batch, groups, _) = maker.inputs["input"], x.shape
    if source.ndim < 3 or source.shape[0] != batch or source.shape[1] % groups:
        return x
    return g.reshape(source, (batch, groups, source.shape[1] // groups, *source.shape[2:]))


@operator("InstanceNormalization")
def instance_normalization(
    g: Graph, input: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    x = _unflattened(g, input)
    normal = g.normalize(wide(g, x), range(2, x.ndim), epsilon)
    return g.reshape(g.cast(_per_channel(g, normal, scale, bias), input.dtype), input.shape)


@operator("GroupNormalization", ignored=("stash_type",))
def group_normalization(
    g: Graph, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    batch, channels, *pixels = x.shape
    groups = g.reshape(wide(g, x), (batch, num_groups, channels // num_groups, *pixels))
    normal = g.normalize(groups, range(2, groups.ndim), epsilon)
    if scale.size == channels:
        return g.cast(_per_channel(g, g.reshape(normal, x.shape), scale, bias), x.dtype)
    return g.cast(
        g.reshape(_per_channel(g, normal, scale, bias), x.shape), x.dtype
    )  # opset 18: for each group


@operator("LayerNormalization", ignored=("stash_type",))
def layer_normalization(
    g: Graph, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Value]:
    mean, variance = g.moments(x, range(axis_of(axis, x.ndim), x.ndim))
    inverse = g.apply("rsqrt", variance + epsilon)
    scaled = (x - mean) * inverse * scale
    statistics = [g.cast(term, np.float32) for term in (mean, inverse)]
    return [g.cast(scaled if bias is None else scaled + bias, x.dtype), *statistics]


@operator("RMSNormalization", ignored=("stash_type",))
def rms_normalization(g: Graph, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    x = wide(g, x)
    square = g.reduce("mean", x * x, range(axis_of(axis, x.ndim), x.ndim))
    return g.cast(x * g.apply("rsqrt", square + epsilon) * scale, scale.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(
    g: Graph, x: Value, *, axes: list[int] | None = None, epsilon: float = 1e-9
) -> Value:
    mean, variance = g.moments(x, [0, 2, 3] if axes is None else axes or None)
    return g.cast((x - mean) / (g.apply("sqrt", variance) + epsilon), x.dtype)


@operator("LpNormalization")
def lp_normalization(g: Graph, input: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    norm = p_norm(g, input, [axis], p)
    return g.cast(g.where(g.apply("equal", norm, 0), 0, input / norm), input.dtype)


@operator("LRN")
def local_response_normalization(
    g: Graph, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1:
        raise ArgumentError(f"size must be at least 1, not {size}")
    channels, real = x.shape[1], wide(g, x)
    squares, before, after = real * real, min((size - 1) // 2, channels), min(size // 2, channels)
    if size <= _SHORT_WINDOW:
        zeros = [g.full((x.shape[0], count, *x.shape[2:]), 0, real.dtype) for count in (before, after)]
        padded = g.concat([zeros[0], squares, zeros[1]], 1)
        shifted = [g.slice(padded, [slice(None), slice(i, i + channels)]) for i in range(before + after + 1)]
        base = bias + sum(shifted[1:], shifted[0]) * (alpha / size)
    else:
        places = np.arange(channels)[:, None] + np.arange(-before, after + 1)
        window = Taps(
            np.where((places >= 0) & (places < channels), places, -1), np.full(places.shape, alpha / size)
        )
        base = bias + g.resample(squares, {1: window})
    if beta == 0.75:  # nearly always, and far cheaper than a power
        inverse = g.apply("rsqrt", base)
        return g.cast(real * inverse * g.apply("sqrt", inverse), x.dtype)
    return g.cast(real * g.apply("pow", base, -beta), x.dtype)
