"""Views a layer at the lowest rank that needs no copy, for eager calls and graphs alike.

Kernels take images and volumes. A signal is an image of one line. A volume is an image too if its window leaves an
axis alone that can be merged with a neighbour: a 1×3×3 layer runs on a batch of planes, and a 3×1×1 layer on an image
whose lines are the planes. Such layers then have every 2-D algorithm.
"""

from collections.abc import Mapping
from typing import Any

from .layout import Layout, channels_last
from .window import Window, Windows

#: Axes are not merged beyond this length, since kernels count along one in 32 bits.
_LONGEST_MERGED = 2**30


def at_lowest_rank(
    windows: Windows, operands: Mapping[str, Layout], filter_name: str = "weight"
) -> dict[str, Any]:
    """The `windows` and the operands of the same layer with two spatial axes, or else three, as a problem's fields.

    The operand `filter_name` is (K, C, ...), and "bias" stays as it is. The others are (N, C, ...) or (C, ...). They
    come back with a batch axis and with `canonical_strides`.
    """
    rank, others = len(windows), dict(operands)
    arrays = {name: others.pop(name) for name in operands if name not in (filter_name, "bias")}
    arrays = {name: x if len(x.shape) == rank + 2 else _with_axis(x, 0) for name, x in arrays.items()}
    if rank == 1:
        windows, arrays = (Window(), *windows), {name: _with_axis(x, 2) for name, x in arrays.items()}
        if filter_name in others:
            others[filter_name] = _with_axis(others[filter_name], 2)
    elif rank == 3 and (found := _without_an_axis(windows, arrays)):
        axis, arrays = found
        windows = windows[: axis - 2] + windows[axis - 1 :]
        if filter_name in others:
            others[filter_name] = _without(others[filter_name], axis)
    return {"windows": windows, **{name: canonical_strides(x) for name, x in arrays.items()}, **others}


def canonical_strides(layout: Layout) -> Layout:
    """An axis of length 1 may have any stride. It gets a channels-last array's, so that like problems compare equal."""
    strides, span = list(layout.strides), 1
    for axis in reversed(channels_last(len(strides))):
        if layout.shape[axis] == 1:
            strides[axis] = span
        span = strides[axis] * layout.shape[axis]
    return layout._replace(strides=tuple(strides))


def _without_an_axis(windows: Windows, arrays: Mapping[str, Layout]) -> tuple[int, dict[str, Layout]] | None:
    """A spatial axis of a volume that the layer can do without, and the arrays without it."""
    unfiltered = {axis: w for axis, w in enumerate(windows, 2) if w.size == 1 and w.padding == (0, 0)}
    for axis in unfiltered:
        if all(x.shape[axis] == 1 for x in arrays.values()):
            return axis, {name: _without(x, axis) for name, x in arrays.items()}
    untouched = {0} | {axis for axis, window in unfiltered.items() if window.stride == 1}
    for outer, inner in (0, 2), (3, 4), (2, 3):
        if {outer, inner} <= untouched and all(_can_merge(x, outer, inner) for x in arrays.values()):
            return inner, {name: _merged(x, outer, inner) for name, x in arrays.items()}
    return None


def _can_merge(layout: Layout, outer: int, inner: int) -> bool:
    shape, strides = layout.shape, layout.strides
    is_even = 1 in (shape[outer], shape[inner]) or strides[outer] == shape[inner] * strides[inner]
    return is_even and shape[outer] * shape[inner] <= _LONGEST_MERGED


def _merged(layout: Layout, outer: int, inner: int) -> Layout:
    shape, strides = list(layout.shape), list(layout.strides)
    shape[outer], strides[outer] = shape[outer] * shape[inner], strides[inner if shape[inner] > 1 else outer]
    return _without(layout._replace(shape=tuple(shape), strides=tuple(strides)), inner)


def _without(layout: Layout, axis: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    return layout._replace(
        shape=shape[:axis] + shape[axis + 1 :], strides=strides[:axis] + strides[axis + 1 :]
    )


def _with_axis(layout: Layout, axis: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    step = shape[axis] * strides[axis]
    return layout._replace(
        shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], step, *strides[axis:])
    )
