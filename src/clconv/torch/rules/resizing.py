"""Interpolation and padding, and their gradients.

A module has them as the one operator of `resampling.py`. ATen's own come one at a time, from code outside a module.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...graph import Value
from ..resampling import interpolation, padding, tables_for
from .registry import RULES, Site, rule


@rule("resample")
def _resample(site: Site, x: Value, how: str, shape: Sequence[int], is_gradient: bool) -> Value:
    before, after = (shape, x.shape) if is_gradient else (x.shape, shape)
    taps = tables_for(how, before, after, x.dtype == np.float64)
    if is_gradient:
        taps = {axis: table.transposed(before[axis]) for axis, table in taps.items()}
    return site.g.resample(x, taps)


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
