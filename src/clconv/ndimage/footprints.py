"""Reads the arguments that SciPy's rank filters and morphology share: size, footprint, structure, origin and axes."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, Shape
from ..filtering import arguments
from ..filtering.errors import RuntimeValueError
from ..filtering.ranks import Footprint, Rank
from ..ops.filter.axis import SCIPY_MODES
from ..runtime.call import as_array

Ints: TypeAlias = int | Sequence[int]
Modes: TypeAlias = str | Sequence[str]

#: The most elements of a footprint's array. A flat box for a minimum or a maximum is limited only along each side.
MAX_ELEMENTS = 2**18
MAX_SIDE = 2 * arguments.MAX_RADIUS + 1


def extremes(
    ndim: int, size: Any, footprint: Any, structure: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> tuple[Rank, Rank]:
    """The minimum and the maximum over a footprint. The structure is subtracted in one, and added in the other."""
    chosen = arguments.axes(axes, ndim)
    warn_if_both(size, footprint, stacklevel=4)
    if footprint is not None and structure is None:
        footprint = np.asarray(as_array("footprint", footprint))
        if footprint.size and footprint.all():
            size, footprint = footprint.shape, None
    marks = None if footprint is None else array_of("footprint", footprint) != 0
    if marks is not None and not marks.any():
        raise ArgumentError("footprint must have at least one true element")
    if structure is None and marks is None:
        if size is None:
            raise RuntimeValueError("give a size or a footprint")
        box = _box(ndim, size, mode, cval, origin, chosen)
        return Rank(box, 0), Rank(box, box.taps - 1)
    heights = None if structure is None else array_of("structure", structure)
    if heights is not None:
        marks = np.broadcast_to(np.True_, heights.shape) if marks is None else marks
        if marks.shape != heights.shape:
            raise RuntimeValueError(
                f"structure has shape {heights.shape}, but footprint has shape {marks.shape}"
            )
    assert marks is not None
    found = footprint_of("footprint", marks, ndim, one_mode(mode), cval, origin, chosen)
    added = np.zeros(0) if heights is None else heights[marks].astype(np.float64)
    if np.isnan(added).any():
        raise ArgumentError("structure must hold no NaN")
    if not added.any():
        return Rank(found, 0), Rank(found, found.taps - 1)
    return Rank(found, 0, (-added).tobytes()), Rank(found, found.taps - 1, added.tobytes())


@arguments.memoised
def _box(ndim: int, size: Any, mode: Any, cval: Any, origin: Any, axes: Sequence[int]) -> Footprint:
    """As in SciPy, a size may be a float, and one of at most 1 leaves its axis alone."""
    window, origins, modes = [1] * ndim, [0] * ndim, ["nearest"] * ndim
    given = (
        arguments.per_axis(*pair, len(axes)) for pair in (("size", size), ("origin", origin), ("mode", mode))
    )
    for axis, side, shift, border in zip(axes, *given, strict=True):
        modes[axis], length = arguments.mode(border, SCIPY_MODES), arguments.real("size", side)
        if not length <= MAX_SIDE:
            raise ArgumentError(f"size is {side!r}, but the limit is {MAX_SIDE:,} a side")
        if length > 1:
            window[axis], origins[axis] = int(length), arguments.origin(shift, int(length))
    return Footprint.box(window, origins, modes, _cval(cval))


@arguments.memoised
def window_of(ndim: int, size: Any, mode: Any, cval: Any, origin: Any, axes: Sequence[int]) -> Footprint:
    """The box of a median or another rank. Unlike that of a minimum, its `size` must be whole and positive."""
    sides = arguments.per_axis("size", size, len(axes))
    shape = tuple(arguments.bounded("size", side, 1, MAX_SIDE, RuntimeValueError) for side in sides)
    require_within_limit("the window", shape)
    return footprint_of("footprint", np.ones(shape, np.bool_), ndim, mode, cval, origin, axes)


def footprint_of(
    name: str, marks: Array, ndim: int, mode: Any, cval: Any, origin: Any, axes: Sequence[int]
) -> Footprint:
    """`marks` has one axis for each of `axes`, in ascending order."""
    if marks.ndim != len(axes) or not marks.size:
        raise RuntimeValueError(
            f"{name} must be a non-empty array of {len(axes)} axes, one for each filtered axis, not one of shape "
            f"{marks.shape}"
        )
    marks = np.expand_dims(marks, tuple(axis for axis in range(ndim) if axis not in axes))
    origins, modes = [0] * ndim, ["nearest"] * ndim
    # SciPy pairs origins with `axes` only if some axis is left out.
    paired = axes if len(axes) < ndim else range(ndim)
    for axis, shift in zip(paired, arguments.per_axis("origin", origin, len(axes)), strict=True):
        origins[axis] = arguments.origin(shift, marks.shape[axis])
    for axis, border in zip(axes, arguments.per_axis("mode", mode, len(axes)), strict=True):
        modes[axis] = arguments.mode(border, SCIPY_MODES)
    return Footprint.of(marks, origins, modes, _cval(cval))


def array_of(name: str, value: Any) -> Array:
    """A footprint or a structure. Its size is checked before any of it is read."""
    found = as_array(name, value)
    require_within_limit(name, found.shape)
    return np.asarray(found)


def require_within_limit(name: str, shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise ArgumentError(
            f"{name} has shape {shape}, but the limit is {MAX_ELEMENTS:,} elements; only the minimum or the maximum "
            "of a flat box may be larger"
        )


def one_mode(mode: Any) -> Any:
    if not isinstance(mode, str) and np.iterable(mode):
        raise RuntimeValueError(
            "A sequence of modes is not supported for non-separable footprints or ranks; only the minimum or the "
            "maximum of a flat box takes one"
        )
    return mode


def warn_if_both(size: Any, footprint: Any, stacklevel: int) -> None:
    """`stacklevel` counts from the caller."""
    if size is not None and footprint is not None:
        warnings.warn("ignoring size because footprint is set", UserWarning, stacklevel=stacklevel + 1)


def _cval(value: Any) -> float:
    """An integer stays one, since a float cannot hold every value of a 64-bit type."""
    number = arguments.real("cval", value)
    return int(value) if isinstance(value, int | np.integer) else number
