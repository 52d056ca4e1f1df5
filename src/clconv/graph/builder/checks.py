"""What the builder's methods take, and checks of shapes and axes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ...core.errors import ArgumentError
from ...core.layout import Shape
from ..lengths import Length

#: A value, or anything that NumPy reads, which becomes a constant.
Like: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None

BOOL, INT32, INT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)
_MOST_AXES = 32


def checked_shape(lengths: Sequence[int]) -> Shape:
    """Lengths of 0 and 1 are pinned, since they empty an array or broadcast."""
    shape = tuple([n if isinstance(n, Length) and n > 1 else int(n) for n in lengths])
    if len(shape) > _MOST_AXES or any(n < 0 for n in shape) or math.prod(filter(None, shape)) >= 2**56:
        raise ArgumentError(f"no array can have the shape {shape}")
    return shape


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    found = [1] * rank
    for shape in shapes:
        for axis, length in enumerate(shape, rank - len(shape)):
            if length == 1:
                continue
            if found[axis] != 1 and found[axis] != length:
                raise ArgumentError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
            if found[axis] == 1 or isinstance(length, int):
                found[axis] = length
    return tuple(found)


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"an array with {rank} axes has no axis {axis}")
    return int(axis) % rank


def checked_axes(axes: Axes, rank: int) -> Shape:
    if axes is None:
        return tuple(range(rank))
    return tuple(sorted({checked_axis(axis, rank) for axis in np.asarray(axes).reshape(-1).tolist()}))
