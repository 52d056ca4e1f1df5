"""Scattering, sorting and selecting by a mask: work whose addresses depend on the data."""

import math

import numpy as np

from ...core.element_types import FLOAT32, STORAGE_ONLY
from ...core.errors import ArgumentError, ArgumentTypeError
from ...ops.indexing.scatter import Reduction
from ..ir import Value
from ..ops.selections import Partition, PrefixSum, Scatter, ScatterSum, SortRows
from .arithmetic import Arithmetic
from .checks import BOOL, INT32, INT64, Like, checked_axis

#: These kernels count elements or rows in 32 bits.
_MOST_COUNTED = 2**30


class Selecting(Arithmetic):
    def scatter(self, data: Like, rows: Like, updates: Like, reduction: Reduction = "none") -> Value:
        """`data`, (R, ...), with each of `updates`, (M, ...), put into the row that `rows`, (M,), gives it.

        Without a reduction, the last of equal rows wins. An update whose row is not from 0 to R - 1 is dropped.
        """
        value, places = self.constant(data), self.constant(rows)
        changes = self.constant(updates, value.dtype)
        if places.dtype.kind not in "iu":
            raise ArgumentTypeError(f"indices must be integers, not {places.dtype}")
        if not value.ndim or places.ndim != 1 or changes.shape != (*places.shape, *value.shape[1:]):
            raise ArgumentError(
                f"cannot scatter updates of shape {changes.shape} into shape {value.shape} "
                f"by indices of shape {places.shape}"
            )
        if not changes.size or not value.size:
            return value
        _check_count("scatter", places.size)
        width = math.prod(value.shape[1:])
        inputs = {
            "input": self.reshape(value, (value.shape[0], width)), "rows": self.cast(places, INT64),
            "updates": self.reshape(changes, (places.size, width)),
        }  # fmt: skip
        return self.reshape(
            self.add(Scatter(reduction), inputs, inputs["input"].shape, value.dtype), value.shape
        )

    def scatter_sum(self, count: int, rows: Value, updates: Value) -> Value:
        """`scatter` that adds to `count` rows of zeros. 16-bit floats are summed, and returned, as float32."""
        assert rows.shape == updates.shape[:1]
        shape, width = (count, *updates.shape[1:]), math.prod(updates.shape[1:])
        dtype = FLOAT32 if updates.dtype in STORAGE_ONLY else updates.dtype
        if not updates.size or (rows.constant and updates.constant):
            return self.scatter(self.full(shape, 0, dtype), rows, updates, "add")
        _check_count("scatter", rows.size)
        inputs = {"rows": self.cast(rows, INT64), "updates": self.reshape(updates, (rows.size, width))}
        return self.reshape(self.add(ScatterSum(), inputs, (count, width), dtype), shape)

    def partition(self, mask: Like) -> tuple[Value, Value]:
        """The flat int32 positions of the elements that are not zero, in order, and their int64 count.

        The other elements' positions follow, so the result has a fixed length.
        """
        flags = self.reshape(self.cast(mask, BOOL), [self.constant(mask).size])
        if not flags.size:
            return self.full([0], 0, INT32), self.constant(0, INT64)
        if flags.array is not None:
            order = np.argsort(~flags.array, kind="stable")
            return self.constant(order, INT32), self.constant(int(flags.array.sum()), INT64)
        _check_count("select from", flags.size)
        positions, count = self.add_many(
            Partition(), {"input": flags}, {"output": (flags.shape, INT32), "count": ((), INT64)}
        )
        return positions, count

    def sort_rows(self, x: Like) -> Value:
        """The int64 indices that put a matrix's rows in lexicographic order. Equal rows keep their order."""
        value = self.constant(x)
        rows, columns = value.shape
        _check_count("sort", rows)
        return self.add(SortRows(), {"input": value}, [rows], INT64) if columns else self.arange(rows)

    def cumulative_sum(self, x: Like, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
        value = self.constant(x)
        axis = checked_axis(axis, value.ndim)
        lines = math.prod(value.shape[:axis]), value.shape[axis], math.prod(value.shape[axis + 1 :])
        terms = self.reshape(self.real(value) if value.dtype.kind not in "iub" else value, lines)
        sums = self.add(PrefixSum(exclusive, reverse), {"input": terms}, lines, terms.dtype)
        return self.cast(self.reshape(sums, value.shape), value.dtype)


def _check_count(verb: str, count: int) -> None:
    if count > _MOST_COUNTED:
        raise ArgumentError(
            f"cannot {verb} {count:,} elements; the limit is {_MOST_COUNTED:,}, so split the work"
        )
