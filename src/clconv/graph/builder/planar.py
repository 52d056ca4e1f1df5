"""Lowers convolutions and pools of other ranks to 2-D ones, which are all that the kernels take.

A signal becomes an image of one row. A volume becomes a batch of planes: each plane of the output is a 2-D
convolution whose channels are all the input's planes under the depth window. That is im2col along the depth alone.
"""

import math
from typing import TYPE_CHECKING, Literal

from ...core.errors import ArgumentError
from ...core.layout import Array
from ...core.window import Window, Windows
from ...ops.indexing import tables
from ..ir import Value
from .checks import Like

if TYPE_CHECKING:
    from . import Graph


def conv(g: "Graph", x: Value, weight: Value, bias: Like | None, windows: Windows, groups: int) -> Value:
    if len(windows) == 1:
        return _from_row(g, g.conv(_as_row(g, x), _as_row(g, weight), bias, (Window(), *windows), groups))
    depth = windows[0].output_size(x.shape[2])
    if depth < 1:
        raise ArgumentError(f"weights of shape {weight.shape} do not fit into an input of shape {x.shape}")
    planes = _as_planes(g, x, tables.window_indices(windows[0], x.shape[2], depth), groups)
    weight = g.reshape(weight, (weight.shape[0], -1, *weight.shape[3:]))
    return _from_planes(g, g.conv(planes, weight, bias, windows[1:], groups), x.shape[0], depth)


def conv_transpose(
    g: "Graph", x: Value, weight: Value, bias: Like | None, windows: Windows, groups: int
) -> Value:
    if len(windows) == 1:
        row = g.conv_transpose(_as_row(g, x), _as_row(g, weight), bias, (Window(), *windows), groups)
        return _from_row(g, row)
    depth = windows[0].transposed_size(x.shape[2])
    planes = _as_planes(g, x, tables.transposed_window_indices(windows[0], x.shape[2]), groups)
    weight = g.reshape(g.transpose(weight, (0, 2, 1, 3, 4)), (-1, weight.shape[1], *weight.shape[3:]))
    return _from_planes(g, g.conv_transpose(planes, weight, bias, windows[1:], groups), x.shape[0], depth)


def conv_weight_gradient(g: "Graph", x: Value, gradient: Value, window: Window, groups: int) -> Value:
    return _from_row(
        g, g.conv_weight_gradient(_as_row(g, x), _as_row(g, gradient), (Window(), window), groups)
    )


def pool(
    g: "Graph", kind: Literal["max", "avg"], x: Value, windows: Windows, ceil_mode: bool, counts_padding: bool
) -> Value:
    """A pool is separable, so this pools one axis at a time. The axes after it form the rows of an image."""
    for axis, window in enumerate(windows, 2):
        outer, inner = x.shape[:axis], x.shape[axis + 1 :]
        planes = g.reshape(x, (outer[0], math.prod(outer[1:]), x.shape[axis], math.prod(inner)))
        pooled = g.pool(kind, planes, (window, Window()), ceil_mode=ceil_mode, counts_padding=counts_padding)
        x = g.reshape(pooled, (*outer, pooled.shape[2], *inner))
    return x


def _as_row(g: "Graph", x: Value) -> Value:
    return g.reshape(x, (*x.shape[:2], 1, x.shape[2]))


def _from_row(g: "Graph", x: Value) -> Value:
    return g.reshape(x, (*x.shape[:2], x.shape[3]))


def _as_planes(g: "Graph", x: Value, sources: Array, groups: int) -> Value:
    """(N, C, D, H, W) as (N * depth, C * taps, H, W). `sources`, (depth, taps), is the plane under each tap."""
    (batch, channels, _, *plane), (depth, taps) = x.shape, sources.shape
    picked = g.resample(x, {2: tables.picking(sources)})
    picked = g.reshape(picked, (batch, groups, channels // groups, depth, taps, *plane))
    return g.reshape(g.transpose(picked, (0, 3, 1, 2, 4, 5, 6)), (batch * depth, channels * taps, *plane))


def _from_planes(g: "Graph", x: Value, batch: int, depth: int) -> Value:
    return g.transpose(g.reshape(x, (batch, depth, *x.shape[1:])), (0, 2, 1, 3, 4))
