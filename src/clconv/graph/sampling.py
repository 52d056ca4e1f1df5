"""Sampling an image or a volume on a grid of points, for the front ends."""

import math

from ..core.errors import ArgumentError
from ..core.layout import Shape
from ..ops.sampling.points import LONGEST_AXIS, Interpolation
from .builder import Graph
from .ir import Value
from .lengths import hint_of
from .ops.sampling import Sample

#: A copy of the input with its channels last pays if there is a sample for every so many of its elements.
_SPARSE = 8


def check_lengths(lengths: Shape) -> None:
    if not all(1 <= length <= LONGEST_AXIS for length in lengths):
        raise ArgumentError(f"it samples axes of 1 to {LONGEST_AXIS:,} elements, not {lengths}")


def sample_on_grid(
    g: Graph, x: Value, grid: Value, how: Interpolation, *, in_elements: bool = False
) -> Value:
    """`x` is (N, C, ...). `grid` is (N, ..., axes), and lists the last axis first.

    Its coordinates go from -1 to 1, or with `in_elements` from 0 to an axis's last index.
    """
    check_lengths(x.shape[2:])
    points = g.reshape(grid, (grid.shape[0], 1, *grid.shape[1:]))
    inputs = {"input": x, "points": g.slice(points, [slice(None)] * x.ndim + [slice(None, None, -1)])}
    if in_elements:
        inputs |= {f"origin{axis}": g.full([1] * x.ndim, 0, grid.dtype) for axis in range(x.ndim - 2)}
    shape = *x.shape[:2], *grid.shape[1:-1]
    reorders = hint_of(math.prod(shape)) * _SPARSE >= hint_of(x.size)
    return g.add(Sample(1, reorders, how), inputs, shape, x.dtype)
