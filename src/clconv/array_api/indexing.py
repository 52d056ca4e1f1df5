"""Indexing by masks and by arrays of integers, and assignment to what an index selects."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.errors import ArgumentError
from ..graph.ops.kinds import Gather
from ..ops.pointwise.tracing import where as choose
from ..runtime.tensor import Tensor, TensorIndexError, empty, is_basic_index
from .arguments import axis_of, takes_arrays, tensor_on
from .assignment import broadcast_view, source_for, write
from .evaluation import Operation, broadcast_shape, evaluate, run
from .promotion import BOOL, INT64
from .searching import true_positions, where_into
from .statistical import cumulative_sum

_FROM_START = Operation(
    "indexing", lambda index, length: choose(index < 0, index + length, index), lambda _: (INT64, INT64)
)


def select(x: Tensor, parts: tuple[Any, ...]) -> Tensor:
    """`x[parts]`, where some part is not an integer, a slice, None or an ellipsis."""
    if all(map(is_basic_index, parts := _with_numbers(parts))):
        return x[parts]
    x, indices, place = _by_first_axes(x, parts)
    if indices[0].dtype == BOOL:
        axes, rows = indices[0].ndim, true_positions(indices[0])
    else:
        axes, rows = len(indices), _flat_positions(x, indices)
    return _moved(_rows(x, axes, rows), range(rows.ndim), place)


def assign(x: Tensor, parts: tuple[Any, ...], value: Any) -> None:
    """`x[parts] = value`."""
    if all(map(is_basic_index, parts := _with_numbers(parts))):
        write(x[parts], value)
        return
    x, (mask, *_), place = _by_first_axes(x, parts)
    if mask.dtype != BOOL:
        raise TensorIndexError("a Tensor cannot be assigned to by arrays of integers; use slices or a mask")
    rest, given = x.shape[mask.ndim :], np.shape(value)
    # Only a value with a row for each true element makes the host wait for their number.
    has_rows = len(given) > len(rest) - place and given[place - len(rest) - 1] != 1
    count = int(mask.sum()) if has_rows else 1
    source = source_for(x, value, shape := (*rest[:place], count, *rest[place:]))
    if not count:
        return
    if isinstance(source, Tensor):
        rows = _moved(
            broadcast_view(source if source.dtype == x.dtype else source.astype(x.dtype), shape), [place], 0
        )
        if has_rows:  # a false element's number may be -1, and its row is not used
            source = _rows(
                rows, 1, cumulative_sum(mask.reshape(-1)).reshape(mask.shape) - 1, is_in_range=False
            )
        else:
            source = rows[0]
    where_into(x, mask[(..., *[None] * len(rest))] if rest else mask, source)


@takes_arrays()
def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The elements at these indices along an axis, or in the flattened array. It waits, to check their range."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of("take", axis, x.ndim))
    indices = _checked(tensor_on(x.device, indices), x.shape[axis])
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    taken = gather(x, indices.reshape(*[1] * len(before), indices.size, *[1] * len(after)), axis)
    return taken.reshape((*before, *indices.shape, *after))


@takes_arrays()
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """In each line along an axis, the elements at that line's own indices. It waits, to check their range."""
    axis, indices = axis_of("take_along_axis", axis, x.ndim), tensor_on(x.device, indices)
    if indices.ndim != x.ndim:
        raise ArgumentError(f"take_along_axis: x has {x.ndim} axes, and the indices {indices.ndim}")
    return gather(x, _checked(indices, x.shape[axis]), axis)


def gather(x: Tensor, indices: Tensor, axis: int, *, is_in_range: bool = True) -> Tensor:
    """`take_along_axis`, without a check of the indices."""
    lengths = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    result = empty(x.device, broadcast_shape("indexing", [lengths, indices.shape]), x.dtype)
    if result.size:
        shape = (*result.shape[:axis], x.shape[axis], *result.shape[axis + 1 :])
        run(
            Gather(axis, is_in_range),
            {"input": broadcast_view(x, shape), "indices": indices},
            {"output": result},
        )
    return result


def _rows(x: Tensor, axes: int, rows: Tensor, *, is_in_range: bool = True) -> Tensor:
    """What lies at these flat positions in the first `axes` axes."""
    rest = x.shape[axes:]
    table = x.reshape(math.prod(x.shape[:axes]), *rest)
    taken = gather(table, rows.reshape(rows.size, *[1] * len(rest)), 0, is_in_range=is_in_range)
    return taken.reshape((*rows.shape, *rest))


def _with_numbers(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """An integer tensor without axes counts as its number, and so gives a view."""
    return tuple(
        [int(x) if isinstance(x, Tensor) and not x.shape and x.dtype.kind in "iu" else x for x in parts]
    )


def _by_first_axes(x: Tensor, parts: Sequence[Any]) -> tuple[Tensor, list[Tensor], int]:
    """Turns an index into one mask, or arrays of integers, for the first axes of a view.

    Returns the view, the arrays, and the place in NumPy's result of the axes that the arrays make.
    """
    arrays = [at for at, part in enumerate(parts) if not is_basic_index(part)]
    for at in arrays:
        if not isinstance(parts[at], Tensor | np.ndarray):
            raise TensorIndexError(
                "a Tensor takes integers, slices, None, ... and arrays as indices, "
                f"not {type(parts[at]).__name__}; pass an array, or index its .numpy() instead"
            )
    # NumPy counts an integer as one more array.
    advanced = [at for at, part in enumerate(parts) if at in arrays or isinstance(part, int | np.integer)]
    if len(arrays) > 1:
        if len(advanced) < len(parts) or len(parts) > x.ndim or any(parts[at].dtype == BOOL for at in arrays):
            raise TensorIndexError(
                f"several arrays must be of integers, for the first axes of the tensor of shape {x.shape}; "
                "take slices in a step of their own"
            )
        return x, [tensor_on(x.device, part) for part in parts], 0
    before, array, after = parts[: arrays[0]], tensor_on(x.device, parts[arrays[0]]), parts[arrays[0] + 1 :]
    span = array.ndim if array.dtype == BOOL else 1
    sliced = x[(*before, *[slice(None)] * span, *after)]
    kept_before, kept_after = (
        sum(not isinstance(p, int | np.integer) for p in side) for side in (before, after)
    )
    axis = sliced.ndim - span - kept_after if Ellipsis in before else kept_before
    if array.dtype == BOOL and array.shape != (lengths := sliced.shape[axis : axis + span]):
        raise TensorIndexError(
            f"a mask of shape {array.shape} does not match the axes that it indexes, {lengths}"
        )
    are_adjacent = advanced[-1] - advanced[0] < len(advanced)
    return _moved(sliced, range(axis, axis + span), 0), [array], axis * are_adjacent


def _moved(x: Tensor, axes: Sequence[int], place: int) -> Tensor:
    """A view in which these adjacent axes start at `place`."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return x.transpose([*others[:place], *axes, *others[place:]])


def _flat_positions(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    try:
        broadcast_shape("indexing", [index.shape for index in indices])
    except ArgumentError as error:
        raise TensorIndexError(str(error)) from None
    positions, *others = (_checked(index, length) for index, length in zip(indices, x.shape, strict=False))
    for length, index in zip(x.shape[1:], others, strict=False):
        positions = positions * length + index
    return positions


def _checked(indices: Tensor, length: int) -> Tensor:
    """Indices into an axis of this length, as int64 and counted from its start."""
    if indices.dtype.kind not in "iu" and indices.size:
        raise TensorIndexError(f"indices must be integers, not {indices.dtype}")
    for end in (indices.min(), indices.max()) if indices.size else ():
        if not -length <= (index := int(end)) < length:
            raise TensorIndexError(f"index {index} is out of bounds for an axis of length {length}")
    return evaluate(_FROM_START, (indices, length))
