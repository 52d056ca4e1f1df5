"""Views, which copy only where layouts force it, and gathering by index."""

import math
from collections.abc import Sequence
from typing import Any

from ...core.errors import ArgumentError, ArgumentTypeError
from ..ir import Value
from ..lengths import are_identical, as_length, hint_of
from ..ops.kinds import Gather, TopK
from ..ops.views import Concat, Expand, Reshape, Slice, Span, Transpose
from . import varying
from .checks import INT64, Like, broadcast_shapes, checked_axis, checked_shape
from .nodes import Nodes


class Shaping(Nodes):
    def reshape(self, x: Like, shape: Sequence[int]) -> Value:
        """One length may be -1."""
        value, wanted = self.constant(x), list(map(as_length, shape))
        if wanted.count(-1) == 1 and (others := -math.prod(wanted)):
            wanted[wanted.index(-1)] = value.size // others
        if math.prod(wanted) != value.size or any(length < 0 for length in wanted):
            raise ArgumentError(
                f"cannot reshape an array of shape {value.shape} to {tuple(map(hint_of, shape))}"
            )
        wanted = list(map(int, wanted) if value.constant else checked_shape(wanted))
        if are_identical(wanted, value.shape):
            return value
        return self.add(Reshape(tuple(wanted)), {"input": value}, wanted, value.dtype)

    def transpose(self, x: Like, axes: Sequence[int]) -> Value:
        value = self.constant(x)
        axes = tuple(checked_axis(axis, value.ndim) for axis in axes)
        if sorted(axes) != list(range(value.ndim)):
            raise ArgumentError(f"cannot transpose an array of shape {value.shape} by {axes}")
        if list(axes) == sorted(axes):
            return value
        return self.add(Transpose(axes), {"input": value}, [value.shape[axis] for axis in axes], value.dtype)

    def slice(self, x: Like, slices: "Sequence[Any]") -> Value:
        """One Python slice for each of the first axes."""
        value = self.constant(x)
        if len(slices) > value.ndim or any(part.step == 0 for part in slices):
            raise ArgumentError(f"cannot slice an array of shape {value.shape} by {slices}")
        spans = [Span(0, length) for length in value.shape]
        spans[: len(slices)] = map(Span.of, slices, value.shape)
        shape = checked_shape([span.length for span in spans])
        if are_identical(shape, value.shape) and all(span.step == 1 or span.length < 2 for span in spans):
            return value
        spans = [span._replace(length=length) for span, length in zip(spans, shape, strict=True)]
        return self.add(Slice(tuple(spans)), {"input": value}, shape, value.dtype)

    def expand(self, x: Like, shape: Sequence[int]) -> Value:
        """Broadcasts `x` and `shape` against each other."""
        value = self.constant(x)
        shape = broadcast_shapes(value.shape, checked_shape(shape))
        if len(shape) == value.ndim and shape == value.shape:
            return value
        result = self.add(Expand(shape), {"input": value}, shape, value.dtype)
        self.expanded_from[result] = value
        return result

    def concat(self, parts: Sequence[Like], axis: int) -> Value:
        if not parts:
            raise ArgumentError("cannot concatenate nothing")
        dtype = self._common_type(parts)
        values = [self.constant(part, dtype) for part in parts]
        axis = checked_axis(axis, values[0].ndim)
        others = [(v.ndim, v.shape[:axis], v.shape[axis + 1 :]) for v in values]
        if others.count(others[0]) < len(others):
            raise ArgumentError(f"cannot concatenate shapes {[v.shape for v in values]} along axis {axis}")
        shape = [
            sum(v.shape[axis] for v in values) if a == axis else n for a, n in enumerate(values[0].shape)
        ]
        inputs = {f"x{index}": value for index, value in enumerate(values) if value.size}
        return (
            next(iter(inputs.values())) if len(inputs) == 1 else self.add(Concat(axis), inputs, shape, dtype)
        )

    # Gathering. Indices may be negative. Out of range, a constant index raises, and a computed one gives zero.

    def gather(self, x: Like, indices: Like, axis: int) -> Value:
        """As `numpy.take`."""
        value = self.constant(x)
        axis = checked_axis(axis, value.ndim)
        places = self._indices(indices, value, axis)
        shape = *value.shape[:axis], *places.shape, *value.shape[axis + 1 :]
        if (places.constant or places.lengths is not None) and places.size == 1:
            (place,), length = varying.lengths_of(places), value.shape[axis]
            if -length <= place < length:
                place += length * (place < 0)
                return self.reshape(
                    self.slice(value, [slice(None)] * axis + [slice(place, place + 1)]), shape
                )
        flat = [places.size if a == axis else n for a, n in enumerate(value.shape)]
        places = self.reshape(places, [n if a == axis else 1 for a, n in enumerate(flat)])
        return self.reshape(
            self.add(Gather(axis), {"input": value, "indices": places}, flat, value.dtype), shape
        )

    def gather_elements(self, x: Like, indices: Like, axis: int) -> Value:
        """As `torch.gather`: the result has the shape of `indices`."""
        value = self.constant(x)
        axis = checked_axis(axis, value.ndim)
        places = self._indices(indices, value, axis)
        value = self.slice(value, [slice(None if a == axis else n) for a, n in enumerate(places.shape)])
        if places.ndim != value.ndim or any(
            a != axis and n != value.shape[a] for a, n in enumerate(places.shape)
        ):
            raise ArgumentError(f"indices of shape {places.shape} do not fit an array of shape {value.shape}")
        return self.add(Gather(axis), {"input": value, "indices": places}, places.shape, value.dtype)

    def top_k(self, x: Like, k: int, axis: int, *, largest: bool = True) -> tuple[Value, Value]:
        """Sorted values and their int64 indices. Of equal ones the earlier comes first; a NaN is the largest."""
        value = self.constant(x)
        axis = checked_axis(axis, value.ndim)
        if not 0 <= k <= value.shape[axis] <= 2**30:
            raise ArgumentError(
                f"cannot take the top {k} along axis {axis} of an array of shape {value.shape}"
            )
        shape = [k if a == axis else n for a, n in enumerate(value.shape)]
        places = self.add(TopK(axis, largest), {"input": value}, shape, INT64)
        return self.gather_elements(value, places, axis), places

    def _indices(self, indices: Like, value: Value, axis: int) -> Value:
        places, length = self.constant(indices), value.shape[axis]
        if places.dtype.kind not in "iu":
            raise ArgumentTypeError(f"indices must be integers, not {places.dtype}")
        known = places.array
        if places.size and (
            not length or (known is not None and not -length <= int(known.min()) <= int(known.max()) < length)
        ):
            raise ArgumentError(f"an index lies outside axis {axis} of an array of shape {value.shape}")
        return places
