"""RoiAlign: pools bilinear samples over the bins of regions of interest."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import Array, Layout
from ...core.recipe import Operand, Recipe
from ..common.rounding import rounding_source
from ..indexing.lookups import looked_into, lookup_nest, table_along
from ..pointwise import types
from ..pointwise.nest import NestArray


class Pooling(NamedTuple):
    is_max: bool
    #: Along each axis of a bin. With 0, a bin has as many as it spans pixels.
    samples: int
    #: From the regions' coordinates to pixels.
    scale: float
    #: Whether pixel i lies at i + 1/2. Otherwise it lies at i, and a region is at least one pixel in size.
    is_half_pixel: bool


def regions_recipe(how: Pooling, layouts: Mapping[str, Layout], device: Capabilities) -> Recipe:
    """From "input" (N, C, H, W), "regions" (R, 4), as (x1, y1, x2, y2), and "images" (R,) to "output" (R, C, h, w)."""
    x, y, regions = layouts["input"], layouts["output"], layouts["regions"]
    arrays = {
        "input": looked_into(x, y, [0, 2, 3]),
        "output": NestArray(Operand("output"), y, is_written=True),
    }
    for name in "regions", "images":
        strides = layouts[name].strides[0], 0, 0, 0
        arrays[name] = NestArray(Operand(name), layouts[name]._replace(shape=y.shape, strides=strides))
    numbers: dict[str, np.generic[Any]] = {
        "scale": regions.dtype.type(how.scale), "corner_step": np.int64(regions.strides[1]),
        "images_count": np.int64(x.shape[0]), "image_step": np.int64(x.strides[0]),
        "height": np.int32(x.shape[2]), "row_step": np.int64(x.strides[2]),
        "width": np.int32(x.shape[3]), "column_step": np.int64(x.strides[3]),
    }  # fmt: skip
    for name, axis in ("rows", 2), ("columns", 3):
        arrays[name] = table_along(np.arange(y.shape[axis])[:, None], np.dtype(np.int32), axis, y)
        numbers[f"{name}_count"] = np.int32(y.shape[axis])
    nest, position = (
        lookup_nest(arrays, x, device, ("regions", "images", "rows", "columns")),
        c_name(regions.dtype),
    )
    text = rounding_source([position], device) + source.defines(
        vector_t=types.vector(y.dtype, nest.width), weight_t=types.vector(y.dtype, 1), position_t=position,
        divide=f"divide_{position}", IS_MAX=how.is_max, IS_HALF_PIXEL=how.is_half_pixel, SAMPLES=how.samples,
    )  # fmt: skip
    return Recipe((nest.map(text + source.include(__file__, "regions.cl"), numbers),))


def pooled_regions(how: Pooling, arrays: Mapping[str, Array]) -> Array:
    """The reference, in float64."""
    x, y = arrays["input"].astype(np.float64), np.zeros_like(arrays["output"], np.float64)
    for result, image, region in zip(y, arrays["images"], arrays["regions"], strict=True):
        left, top, right, bottom = region.astype(np.float64) * how.scale - 0.5 * how.is_half_pixel
        rows, down = _pixels(how, top, bottom, y.shape[2], x.shape[2])
        columns, across = _pixels(how, left, right, y.shape[3], x.shape[3])
        terms = x[image][:, rows][..., columns] * down[..., None, None] * across
        if terms.size:
            result[...] = terms.max((2, 4)) if how.is_max else 4 * terms.mean((2, 4))
    return y


def _pixels(how: Pooling, start: float, end: float, bins: int, length: int) -> tuple[Array, Array]:
    """For each bin along one axis, the two pixels around each of its samples, and their weights."""
    size = (end - start if how.is_half_pixel else max(end - start, 1)) / bins
    count = how.samples or max(math.ceil(size), 0)
    positions = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / max(count, 1)) * size
    low, share = np.divmod(np.clip(positions, 0, length - 1), 1)
    exists = (positions >= -1) & (positions <= length)
    pixels = np.hstack([low, np.minimum(low + 1, length - 1)]).astype(int)
    return pixels, np.hstack([(1 - share) * exists, share * exists])
