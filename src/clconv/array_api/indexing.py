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
    if (basic := _basic(parts)) is not None:
        return x[basic]
    indices = _arrays(x, parts)
    if indices[0].dtype == BOOL:
        rows = true_positions(indices[0])
        return _rows(x, indices[0].ndim, rows)
    try:
        broadcast_shape("indexing", [index.shape for index in indices])
    except ArgumentError as error:
        raise TensorIndexError(str(error)) from None
    rows, *others = (_checked(index, x, axis) for axis, index in enumerate(indices))
    for length, index in zip(x.shape[1:], others, strict=False):
        rows = rows * length + index
    return _rows(x, len(indices), rows)


def assign(x: Tensor, parts: tuple[Any, ...], value: Any) -> None:
    """`x[parts] = value`."""
    if (basic := _basic(parts)) is not None:
        write(x[basic], value)
        return
    mask, *_ = _arrays(x, parts)
    if mask.dtype != BOOL:
        raise TensorIndexError("a Tensor cannot be assigned to by arrays of integers; use slices or a mask")
    rest = x.shape[mask.ndim :]
    shape = tuple(np.shape(value))
    if len(shape) > len(rest) and shape[-len(rest) - 1] != 1:  # a row for each true element
        rows = source_for(x, value, (int(mask.sum()), *rest))
        if not rows.size:
            return
        assert isinstance(rows, Tensor)
        places = cumulative_sum(mask.reshape(-1)) - 1
        source: Any = _rows(rows, 1, places.reshape(mask.shape), is_in_range=False)
    else:
        source = source_for(x, value, rest)
    if isinstance(source, Tensor) and source.dtype != x.dtype:
        source = source.astype(x.dtype)
    where_into(x, mask[(..., *[None] * len(rest))] if rest else mask, source)


@takes_arrays()
def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The elements at these indices along an axis, or in the flattened array. It waits, to check their range."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_of("take", axis, x.ndim))
    indices = _checked(tensor_on(x.device, indices), x, axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    taken = gather(x, indices.reshape(*[1] * len(before), indices.size, *[1] * len(after)), axis)
    return taken.reshape((*before, *indices.shape, *after))


@takes_arrays()
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """In each line along an axis, the elements at that line's own indices. It waits, to check their range."""
    axis, indices = axis_of("take_along_axis", axis, x.ndim), tensor_on(x.device, indices)
    if indices.ndim != x.ndim:
        raise ArgumentError(f"take_along_axis: x has {x.ndim} axes, and the indices {indices.ndim}")
    return gather(x, _checked(indices, x, axis), axis)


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


def _basic(parts: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The parts of an index that gives a view, or None. An integer tensor without axes counts as its number."""
    for part in parts:
        is_number = isinstance(part, Tensor) and not part.shape and part.dtype.kind in "iu"
        if not (is_number or is_basic_index(part)):
            return None
    return tuple(int(part) if isinstance(part, Tensor) else part for part in parts)


def _arrays(x: Tensor, parts: Sequence[Any]) -> list[Tensor]:
    """One mask, or an array of integers for each of the first axes."""
    for part in parts:
        if not isinstance(part, Tensor | np.ndarray | int | np.integer) or isinstance(part, bool):
            beside = " beside an array" * (part is None or part is Ellipsis or isinstance(part, slice))
            raise TensorIndexError(
                "a Tensor takes integers, slices, None and ... as indices, or one mask, or arrays of integers, "
                f"not {type(part).__name__}{beside}; index its .numpy() instead"
            )
    indices = [tensor_on(x.device, part) for part in parts]
    if any(index.dtype == BOOL for index in indices):
        if len(indices) > 1:
            raise TensorIndexError("a mask must be a Tensor's only index; take a slice first")
        if indices[0].shape != x.shape[: indices[0].ndim]:
            raise TensorIndexError(
                f"a mask of shape {indices[0].shape} does not match a tensor of shape {x.shape}"
            )
    elif len(indices) > x.ndim:
        raise TensorIndexError(f"{len(indices)} indices are too many for a tensor of shape {x.shape}")
    return indices


def _checked(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    """Indices into an axis of `x`, as int64 and counted from its start."""
    if indices.dtype.kind not in "iu":
        raise TensorIndexError(f"indices must be integers, not {indices.dtype}")
    length = x.shape[axis]
    for end in (indices.min(), indices.max()) if indices.size else ():
        if not -length <= (index := int(end)) < length:
            raise TensorIndexError(
                f"index {index} is out of bounds for axis {axis} of a tensor of shape {x.shape}"
            )
    return evaluate(_FROM_START, (indices, length))
