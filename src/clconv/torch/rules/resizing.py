"""Interpolation and padding, and their gradients.

A module has them as the one operator of `resampling.py`. ATen's own come one at a time, from code outside a module.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...graph import Graph, Value
from ...ops.indexing.tables import Taps
from ..resampling import interpolation, padding, tables_for
from .registry import RULES, Site, rule

_MOST_FRACTION_BITS = 22


@rule("resample")
def _resample(site: Site, x: Value, how: str, shape: Sequence[int], is_gradient: bool) -> Value:
    before, after = (shape, x.shape) if is_gradient else (x.shape, shape)
    taps = tables_for(how, before, after, x.dtype in (np.float64, np.uint8))
    if x.dtype == np.uint8:
        for axis in sorted(taps, reverse=True):
            x = _in_fixed_point(site.g, x, axis, taps[axis])
        return x
    if is_gradient:
        taps = {axis: table.transposed(before[axis]) for axis, table in taps.items()}
    return site.g.resample(x, taps)


def _in_fixed_point(g: Graph, x: Value, axis: int, table: Taps) -> Value:
    """Resamples 8-bit pixels as PyTorch does: with weights of 16 bits, and rounded and clamped after each axis."""
    if table.weights is None:
        return g.resample(x, {axis: table})
    scale = 2.0 ** min(math.floor(math.log2((2**15 - 0.5) / table.weights.max())), _MOST_FRACTION_BITS)
    weights = np.trunc(table.weights * scale + np.copysign(0.5, table.weights)) / scale
    sums = g.resample(g.real(x), {axis: Taps(table.indices, weights)})
    return g.cast(g.clip(g.apply("floor", sums + 0.5), 0, 255), np.uint8)


def _upsample(mode: str, antialias: bool, is_gradient: bool, site: Site, x: Value, *rest: Any) -> Value:
    """After the sizes come `align_corners`, except for the nearest modes, and then the scales, as a list or not."""
    options = list(rest[2 if is_gradient else 1 :])
    align_corners = None if mode.startswith("nearest") else options.pop(0)
    scales = options[0] if options and isinstance(options[0], Sequence) else options
    return _resample(site, x, interpolation(mode, scales, align_corners, antialias), site.shape, is_gradient)


def _pad(mode: str, is_gradient: bool, site: Site, x: Value, *rest: Any) -> Value:
    return _resample(site, x, padding(mode, rest[-1]), site.shape, is_gradient)


_INTERPOLATIONS = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear", "upsample_bilinear2d": "bilinear", "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic", "_upsample_bilinear2d_aa": "bilinear", "_upsample_bicubic2d_aa": "bicubic",
}  # fmt: skip
_PADDINGS = {
    f"{name}_pad{rank}d": mode
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for rank in (1, 2, 3)
}
_FORWARD = {name: partial(_upsample, mode, name.endswith("_aa")) for name, mode in _INTERPOLATIONS.items()}
_FORWARD |= {name: partial(_pad, mode) for name, mode in _PADDINGS.items()}
RULES |= {name: partial(function, False) for name, function in _FORWARD.items()}
RULES |= {f"{name}_backward": partial(function, True) for name, function in _FORWARD.items()}
