"""`grid_sample` in 2-D and 3-D, and its gradients."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.element_types import accumulator_type
from ...graph import Graph, Value
from ...graph.indexing import counting
from ...graph.sampling import sample_on_grid
from ...ops.sampling.points import Interpolation
from .bounds import is_within
from .registry import Site, rule

#: By ATen's numbers: bilinear, nearest and bicubic; and the paddings.
_TAPS = 2, 1, 4
_PADDINGS: tuple[Any, ...] = "zeros", "border", "reflection"
#: Positions are clipped to this before they become integers.
_FAR = 2.0**30


class _Taps(NamedTuple):
    """What each point reads along one axis. Each array broadcasts to (N, points, taps of each axis...)."""

    indices: Value
    exists: Value
    weights: Value
    #: The weights' derivatives by the grid's coordinate.
    slopes: Value


def _reflected(g: Graph, position: Value, length: Value, how: Interpolation) -> tuple[Value, Value]:
    """The mirror image of a position within the axis, and the sign of its derivative."""
    low, span = (0.0, length - 1) if how.aligns_corners else (-0.5, length)
    span = g.apply("max", span, 1)  # an axis of one element is clipped to it afterwards
    distance = g.apply("abs", position - low)
    rest = g.apply("fmod", distance, span)
    is_odd = g.apply("not_equal", g.apply("fmod", g.apply("floor", distance / span), 2), 0)
    is_reversed = g.apply("xor", is_odd, g.apply("less", position, low))
    return g.where(is_odd, span - rest, rest) + low, g.where(is_reversed, -1.0, 1.0)


def _positions(g: Graph, coordinates: Value, lengths: Any, how: Interpolation) -> tuple[Value, Value]:
    """The coordinates in elements, and their derivatives.

    As in PyTorch, padding moves the point itself, except for cubic interpolation, where it moves each tap.
    """
    length = g.constant(np.asarray(lengths), coordinates.dtype)
    slope = (length - int(how.aligns_corners)) * 0.5
    position = (coordinates + 1) * slope - (0.0 if how.aligns_corners else 0.5)
    if how.padding == "zeros" or how.taps == 4:
        return position, slope
    if how.padding == "reflection":
        position, sign = _reflected(g, position, length, how)
        slope *= sign
    is_inside = g.apply("and", g.apply("greater", position, 0), g.apply("less", position, length - 1))
    return g.clip(position, 0, length - 1), g.where(is_inside, slope, 0)


def _taps(g: Graph, coordinates: Value, length: int, axis: int, how: Interpolation) -> _Taps:
    """`coordinates` are (N, points, 1, ...). The taps lie along `axis` of that shape."""
    position, slope = _positions(g, coordinates, length, how)
    # A NaN counts as far outside.
    position = g.where(g.apply("greater", position, -_FAR), g.apply("min", position, _FAR), -_FAR)
    whole = g.apply("round" if how.taps == 1 else "floor", position)
    steps = np.arange(how.taps).reshape(-1, *[1] * (coordinates.ndim - axis - 1)) - (how.taps == 4)
    places = whole + g.constant(steps, whole.dtype)
    #: How the distance from a tap changes with the position.
    direction = g.constant(np.where(steps > 0, -1, 1), whole.dtype)
    distance = (position - whole - g.constant(steps, whole.dtype)) * direction
    if how.taps == 4:
        weights, slopes = _cubic(g, distance, (steps == 0) | (steps == 1))
        if how.padding == "reflection":
            places = _reflected(g, places, g.constant(length, places.dtype), how)[0]
        places = places if how.padding == "zeros" else g.clip(places, 0, length - 1)
    elif how.taps == 2:
        weights, slopes = 1 - distance, g.constant(-1, whole.dtype)
    else:
        weights, slopes = g.constant(1, whole.dtype), g.constant(0, whole.dtype)
    indices = g.cast(places, np.int64)
    return _Taps(indices, is_within(indices, 0, length), weights, slopes * direction * slope)


def _cubic(g: Graph, d: Value, is_near: Any) -> tuple[Value, Value]:
    """Keys's kernel with a = -3/4 at the distance `d`, and its derivative."""
    weights = g.where(is_near, (1.25 * d - 2.25) * d * d + 1, ((3.75 - 0.75 * d) * d - 6) * d + 3)
    return weights, g.where(is_near, (3.75 * d - 4.5) * d, (7.5 - 2.25 * d) * d - 6)


def _summed_by_cell(g: Graph, shares: Value, axes: Sequence[_Taps], lengths: Sequence[int]) -> Value:
    """Sums linear interpolation's `shares`, (N, points, 2, ..., C), into the elements that their taps read.

    A point's taps are the corners of one cell. So one index for each point is scattered, and not one for each tap,
    which makes a GPU's sort 4 or 8 times shorter. Each element then adds up its corner of the cells around it.
    """
    batch, points, *corners = shares.shape
    cells, exists = counting(g, batch, len(axes) + 2), g.constant(True)
    for axis, (taps, length) in enumerate(zip(axes, lengths, strict=True), 2):
        cell = g.slice(taps.indices, [slice(None)] * axis + [slice(1, None)])  # by its second tap
        cells, exists = cells * (length + 1) + cell, g.apply("and", exists, is_within(cell, 0, length + 1))
    shape = batch, *(length + 1 for length in lengths)
    targets = g.reshape(g.where(exists, cells, -1), [batch * points])
    sums = g.scatter_sum(math.prod(shape), targets, g.reshape(shares, (batch * points, *corners)))
    sums, terms = g.reshape(sums, (*shape, *corners)), []
    for corner in itertools.product((0, 1), repeat=len(axes)):
        around = [slice(-1) if tap else slice(1, None) for tap in corner]
        terms.append(g.slice(sums, [slice(None), *around, *(slice(tap, tap + 1) for tap in corner)]))
    return sum(terms[1:], terms[0])


@rule("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(site: Site, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool) -> Value:
    g, how = site.g, Interpolation(_TAPS[mode], _PADDINGS[padding], aligns_corners)
    grid = g.cast(grid, accumulator_type(grid.dtype))
    if how.taps == 1 and how.padding == "reflection":
        # The kernel reflects after it rounds, and PyTorch before, which sends a tie the other way.
        return sample_on_grid(g, x, _positions(g, grid, x.shape[:1:-1], how)[0], how, in_elements=True)
    return sample_on_grid(g, x, grid, how)


@rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def _grid_sample_backward(
    site: Site, gradient: Value, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool, wanted: Any
) -> tuple[Value, Value]:  # fmt: skip
    """Takes the input as rows of channels. Its gradient is a scatter to the taps' rows, and the grid's a gather."""
    g, how = site.g, Interpolation(_TAPS[mode], _PADDINGS[padding], aligns_corners)
    (batch, channels, *lengths), wide = x.shape, accumulator_type(x.dtype)
    rank, count, by_point = len(lengths), batch * math.prod(lengths), (batch, math.prod(grid.shape[1:-1]))
    coordinates = g.reshape(g.cast(grid, wide), (*by_point, *[1] * rank, rank))
    axes = [
        _taps(g, g.gather(coordinates, rank - 1 - axis, -1), length, 2 + axis, how)
        for axis, length in enumerate(lengths)
    ]
    rows, exists = counting(g, batch, rank + 2), g.constant(True)
    for taps, length in zip(axes, lengths, strict=True):
        rows, exists = rows * length + taps.indices, g.apply("and", exists, taps.exists)
    last = 0, *range(2, x.ndim), 1
    gradient = g.reshape(g.transpose(g.cast(gradient, wide), last), (*by_point, *[1] * rank, channels))

    weights = g.expand(math.prod(taps.weights for taps in axes), rows.shape)
    shares = gradient * g.reshape(weights, (*rows.shape, 1))
    if how.taps == 2:
        sums = _summed_by_cell(g, shares, axes, lengths)
    else:
        targets = g.reshape(g.where(exists, rows, -1), [rows.size])
        sums = g.scatter_sum(count, targets, g.reshape(shares, (rows.size, channels)))
    of_input = g.transpose(g.reshape(sums, (batch, *lengths, channels)), np.argsort(last).tolist())
    if how.taps == 1:
        return g.cast(of_input, x.dtype), g.full(grid.shape, 0, grid.dtype)

    read = g.gather(g.reshape(g.transpose(x, last), (count, channels)), g.where(exists, rows, 0), 0)
    products = g.where(exists, g.reduce("sum", gradient * read, -1, keepdims=False), 0)
    columns = []
    for own in reversed(axes):
        slopes = math.prod(taps.slopes if taps is own else taps.weights for taps in axes)
        total = g.reduce("sum", products * slopes, range(2, 2 + rank))
        columns.append(g.reshape(total, (*grid.shape[:-1], 1)))
    return g.cast(of_input, x.dtype), g.cast(g.concat(columns, -1), grid.dtype)
