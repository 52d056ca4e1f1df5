"""Interpolation at points, as in grid sampling and deformable convolution."""

import itertools
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name, is_float
from ...core.layout import Array, Layout
from ...core.recipe import Operand, Recipe
from ..indexing.lookups import looked_into, lookup_nest
from ..pointwise import types
from ..pointwise.nest import NestArray

#: Twice an axis's length must fit an int.
LONGEST_AXIS = 2**29
#: With fewer channels than this, vectors along them gain nothing.
FEW_CHANNELS = 4


class Interpolation(NamedTuple):
    #: Along each axis: 1 for the nearest element, 2 for linear and 4 for cubic interpolation.
    taps: int = 2
    #: What lies beyond the input's ends.
    padding: Literal["zeros", "border", "reflection"] = "zeros"
    #: Whether the ends are the middles of the outermost elements, and not their edges.
    aligns_corners: bool = False


def points_recipe(
    how: Interpolation, layouts: Mapping[str, Layout], channel_axis: int, device: Capabilities
) -> Recipe:
    """Samples the last axes of "input". The last axis of "points" has a coordinate for each of them.

    Coordinates go from -1 to 1, unless there are "origin0", "origin1" and so on: then they are offsets from those, in
    elements. A "mask" multiplies the result. But for the axes just named, all have the shape of "output". Only the
    input and the output vary along `channel_axis`.
    """
    channels = count if (count := layouts["output"].shape[channel_axis]) < FEW_CHANNELS else 1
    numbers: dict[str, np.generic[Any]] = {
        f"{name}_channel": np.int64(layouts[name].strides[channel_axis]) for name in ("input", "output")
    }
    whole = layouts["input"], layouts["output"], layouts["points"]
    if channels > 1:
        layouts = {
            name: x._replace(shape=(*x.shape[:channel_axis], 1, *x.shape[channel_axis + 1 :]))
            for name, x in layouts.items()
        }
    x, y, points = layouts["input"], layouts["output"], layouts["points"]
    sampled = list(range(len(y.shape) - points.shape[-1], len(y.shape)))
    arrays = {name: NestArray(Operand(name), layout, name == "output") for name, layout in layouts.items()}
    arrays["input"] = looked_into(x, y, sampled)
    arrays["points"] = NestArray(
        Operand("points"), points._replace(shape=y.shape, strides=points.strides[:-1])
    )
    numbers["point_step"] = np.int64(points.strides[-1])
    for index, axis in enumerate(sampled):
        numbers |= {f"length{index}": np.int32(x.shape[axis]), f"step{index}": np.int64(x.strides[axis])}
    origins = [name for name in layouts if name.startswith("origin")]
    nest = lookup_nest(arrays, x, device, ("points", *origins))
    nest.is_small &= all(abs(end) < 2**30 for layout in whole for end in layout.extent)
    text = source.defines(
        vector_t=types.vector(y.dtype, nest.width), position_t=c_name(points.dtype),
        weight_t=types.vector(y.dtype, 1) if is_float(y.dtype) else "float", RANK=len(sampled), TAPS=how.taps,
        CHANNELS=channels,
        IS_ZERO_PADDED=how.padding == "zeros", IS_REFLECTED=how.padding == "reflection",
        ALIGNS_CORNERS=how.aligns_corners, HAS_ORIGINS=bool(origins), HAS_MASK="mask" in layouts,
        LENGTHS=", ".join(f"a.length{index}" for index in range(len(sampled))),
        STEPS=", ".join(f"a.step{index}" for index in range(len(sampled))),
        ORIGINS=", ".join(f"a.{name}[at[AT_{name.upper()}]]" for name in origins) or "0",
    )  # fmt: skip
    return Recipe((nest.map(text + source.include(__file__, "points.cl"), numbers),))


def interpolated(how: Interpolation, arrays: Mapping[str, Array]) -> Array:
    """The reference, in float64. The operands need only broadcast to the output's shape."""
    x, points, shape = arrays["input"].astype(np.float64), arrays["points"], arrays["output"].shape
    others, axes = x.ndim - points.shape[-1], []
    for axis, length in enumerate(x.shape[others:]):
        if (origin := arrays.get(f"origin{axis}")) is not None:
            position = origin + points[..., axis]
        else:
            position = (points[..., axis] + 1) * ((length - how.aligns_corners) / 2) - 0.5 * (
                not how.aligns_corners
            )
        first = np.rint(position) if how.taps == 1 else np.floor(position) - (how.taps == 4)
        axes.append([_tap(how, first.astype(int) + tap, position, length) for tap in range(how.taps)])
    leading, total = np.indices(x.shape, sparse=True)[:others], np.zeros(shape)
    for corner in itertools.product(*axes):
        total += x[(*leading, *(index for index, _ in corner))] * math.prod(weight for _, weight in corner)
    return total * arrays["mask"].astype(np.float64) if "mask" in arrays else total


def _tap(how: Interpolation, index: Array, position: Array, length: int) -> tuple[Array, Array]:
    """The element that is read for this index, and its weight."""
    d = np.abs(position - index)
    cubic = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    weight = {1: np.ones_like(d), 2: 1 - d, 4: cubic}[how.taps]
    if how.padding == "reflection":
        places = np.arange(length)
        cycle = np.concatenate([places, places[-2:0:-1] if how.aligns_corners else places[::-1]])
        return cycle[index % len(cycle)], weight
    inside = np.clip(index, 0, length - 1)
    return inside, weight * (inside == index) if how.padding == "zeros" else weight
