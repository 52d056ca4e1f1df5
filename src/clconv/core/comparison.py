"""Compares a kernel's results with a reference, element by element."""

from typing import NamedTuple

import numpy as np

from .element_types import finfo, is_float
from .layout import Array, DType


class Expected(NamedTuple):
    """A reference's values, and how far from each a right result may lie."""

    values: Array
    #: Infinite where the reference cannot say, as at the edge of a step function.
    allowance: Array | float = 0.0

    def within_range(self, dtype: DType) -> "Expected":
        """Allows anything for a value that is NaN or may overflow `dtype`, and lets one that underflows be flushed."""
        if not is_float(dtype):
            return self
        limits = finfo(dtype)
        with np.errstate(all="ignore"):
            is_safe = np.abs(self.values) + self.allowance < float(limits.max)
        return Expected(self.values, np.where(is_safe, self.allowance + float(limits.tiny), np.inf))


def distance(found: Array, expected: Array) -> Array:
    """Zero where both are the same NaN or infinity, and infinite where only one is."""
    with np.errstate(all="ignore"):
        found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
        apart = np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf)
    return np.where((found == expected) | (np.isnan(found) & np.isnan(expected)), 0, apart)


def disagreement(found: Array, expected: Expected, points: Array | None = None) -> str | None:
    """Describes the first element that lies too far from its reference, if there is one.

    `points` has the indices of a sample's elements, with one row for each axis.
    """
    values = np.broadcast_to(expected.values, found.shape)
    is_wrong = distance(found, values) > expected.allowance
    if not is_wrong.any():
        return None
    first = np.unravel_index(is_wrong.argmax(), found.shape)
    place = tuple(map(int, first if points is None else points[:, first[0]]))
    more = f", and {count - 1:,} more wrong values" if (count := int(is_wrong.sum())) > 1 else ""
    return f"gave {float(found[first]):.6g} for {float(values[first]):.6g} at {place}{more}"
