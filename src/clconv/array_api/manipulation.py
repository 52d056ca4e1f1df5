"""The standard's manipulation functions, and `diff`. Those that give views in NumPy give views here."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, Shape
from ..runtime.call import as_array
from ..runtime.tensor import Axes, Tensor, buffer_of, empty, upload, view
from .arguments import (
    all_on_one_device,
    axes_of,
    axis_of,
    explained,
    on_host,
    shape_of,
    takes_arrays,
    tensor_on,
)
from .assignment import broadcast_view, write
from .creation import empty_like
from .elementwise import not_equal, subtract
from .evaluation import broadcast_shape, require_broadcast
from .indexing import gather
from .promotion import BOOL, common_type


def _view(name: str, x: Tensor, change: Callable[[Array], Array]) -> Tensor:
    with explained(name):
        return view(x, change)


def _along(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop))]


@takes_arrays()
def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    """A view that repeats x to this shape. It cannot be written to."""
    shape = shape_of("broadcast_to", shape)
    require_broadcast("broadcast_to", x.shape, shape)
    return broadcast_view(x, shape)


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    """Views of all in their common shape."""
    tensors, is_on_host = all_on_one_device("broadcast_arrays", arrays) if arrays else ([], False)
    shape = broadcast_shape("broadcast_arrays", [x.shape for x in tensors])
    views = [broadcast_view(x, shape) for x in tensors]
    return on_host(views) if is_on_host else views


@takes_arrays()
def expand_dims(x: Tensor, /, axis: int | Shape = 0) -> Tensor:
    """A view with a new axis of length 1."""
    return _view("expand_dims", x, lambda array: np.expand_dims(array, axis))


@takes_arrays()
def squeeze(x: Tensor, /, axis: int | Shape | None = None) -> Tensor:
    """A view without these axes of length 1, or without all such."""
    return _view("squeeze", x, lambda array: np.squeeze(array, axis))


@takes_arrays()
def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    """A view that is reversed along these axes."""
    axes = axes_of("flip", axis, x.ndim)
    return x[tuple(slice(None, None, -1 if index in axes else 1) for index in range(x.ndim))]


@takes_arrays()
def moveaxis(x: Tensor, source: int | Shape, destination: int | Shape, /) -> Tensor:
    """A view with these axes in other places."""
    return _view("moveaxis", x, lambda array: np.moveaxis(array, source, destination))


@takes_arrays()
def permute_dims(x: Tensor, /, axes: Shape) -> Tensor:
    """A view with the axes in this order."""
    return x.transpose(axes)


@takes_arrays()
def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """`x.reshape(shape)`. With `copy=True` it always copies, and with `copy=False` it raises if it would have to."""
    result = x.reshape(shape)
    if buffer_of(result) is buffer_of(x):
        return result.copy() if copy else result
    if copy is False:
        raise ArgumentError(
            f"a tensor with strides {x.strides} has no view of shape {shape}; leave out copy=False"
        )
    return result


@takes_arrays()
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along an axis."""
    return tuple(iter(moveaxis(x, axis_of("unstack", axis, x.ndim), 0)))


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """The arrays joined along an axis, or flattened and joined, in their common type."""
    tensors, is_on_host = all_on_one_device("concat", arrays)
    if axis is None:
        tensors, axis = [x.reshape(-1) for x in tensors], 0
    result = _joined("concat", tensors, axis_of("concat", axis, tensors[0].ndim))
    return on_host(result) if is_on_host else result


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis, in their common type."""
    tensors, is_on_host = all_on_one_device("stack", arrays)
    if len(shapes := dict.fromkeys(x.shape for x in tensors)) > 1:
        raise ArgumentError(f"stack needs arrays of one shape, not {' and '.join(map(str, shapes))}")
    axis = axis_of("stack", axis, tensors[0].ndim + 1)
    result = _joined("stack", [expand_dims(x, axis) for x in tensors], axis)
    return on_host(result) if is_on_host else result


def _joined(name: str, tensors: Sequence[Tensor], axis: int) -> Tensor:
    first = tensors[0]
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for x in tensors:
        if x.ndim != first.ndim or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            raise ArgumentError(
                f"{name}: shapes {first.shape} and {x.shape} may differ only along axis {axis}"
            )
    ends = list(itertools.accumulate(x.shape[axis] for x in tensors))
    result = empty(first.device, (*before, ends[-1], *after), common_type([x.dtype for x in tensors]))
    for x, end in zip(tensors, ends, strict=True):
        write(_along(result, axis, end - x.shape[axis], end), x)
    return result


@takes_arrays()
def roll(x: Tensor, /, shift: int | Shape, *, axis: Axes = None) -> Tensor:
    """A copy that is shifted along these axes, or as if flattened. What leaves at one end returns at the other."""
    if axis is None:
        return roll(x.reshape(-1), shift, axis=0).reshape(x.shape)
    shifts = [0] * x.ndim
    with explained("roll"):
        for steps, index in np.broadcast(shift, axis):
            shifts[axis_of("roll", index, x.ndim)] += operator.index(steps)
    pieces = []
    for steps, length in zip(shifts, x.shape, strict=True):
        cut = steps % length if length else 0
        pieces.append(
            [(slice(cut, None), slice(length - cut)), (slice(cut), slice(length - cut, None))][
                : 1 + bool(cut)
            ]
        )
    result = empty_like(x)
    for block in itertools.product(*pieces):
        write(result[tuple(to for to, _ in block)], x[tuple(origin for _, origin in block)])
    return result


@takes_arrays()
def tile(x: Tensor, repetitions: Shape, /) -> Tensor:
    """x repeated as a whole, so many times along each axis."""
    counts = shape_of("tile", repetitions)
    rank = max(len(counts), x.ndim)
    counts, lengths = ((1,) * (rank - len(values)) + values for values in (counts, x.shape))
    result = empty(x.device, tuple(itertools.chain(*zip(counts, lengths, strict=True))), x.dtype)
    write(result, x.reshape(lengths)[(None, slice(None)) * rank])
    return result.reshape(tuple(map(operator.mul, counts, lengths)))


@takes_arrays()
def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Each element repeated along an axis, or in the flattened array. An array of `repeats` is read on the host."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of("repeat", axis, x.ndim))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int | np.integer):
        [count] = shape_of("repeat", repeats)
        result = write(empty(x.device, (*before, length, count, *after), x.dtype), expand_dims(x, axis + 1))
        return result.reshape(*before, length * count, *after)
    with explained("repeat"):
        indices = np.repeat(np.arange(length), np.asarray(as_array("repeats", repeats)))
    return gather(x, upload(indices.reshape(*[1] * axis, indices.size, *[1] * len(after)), x.device), axis)


@takes_arrays()
def diff(x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times, after `prepend` and `append` are joined on."""
    axis = axis_of("diff", axis, x.ndim)
    if not isinstance(n, int | np.integer) or n < 0:
        raise ArgumentError(f"diff: n must be a whole number from 0 on, not {n!r}")
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [tensor_on(x.device, part) for part in (prepend, x, append) if part is not None]
        x = _joined("diff", [part if part.shape else broadcast_view(part, edge) for part in parts], axis)
    for _ in range(n):
        x = (not_equal if x.dtype == BOOL else subtract)(_along(x, axis, 1, None), _along(x, axis, None, -1))
    return x
