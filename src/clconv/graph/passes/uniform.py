"""Finds the axes along which a constant does not vary, as one that was broadcast while the graph was built."""

import numpy as np

from ...core.layout import Array
from ..ir import Value


def compact(value: Value) -> Value:
    """A constant with such axes cut to length 1. Any other value comes back as it is."""
    return value.graph.slice(value, _kept(value.constant.array)) if value.constant else value


def number_in(value: Value) -> float | None:
    """The number that every element holds, if the value is a constant that has only one."""
    constant = value.graph.expanded_from.get(value, value).constant
    kept = constant.array[tuple(_kept(constant.array))] if constant else None
    return float(kept.item()) if kept is not None and kept.size == 1 else None


def _kept(array: Array) -> list[slice]:
    kept = [slice(None)] * array.ndim
    for axis in range(array.ndim):
        parts = np.moveaxis(array[tuple(kept)], axis, 0)
        # Comparing the ends settles nearly every axis that varies.
        if len(parts) > 1 and (
            not parts.strides[0] or all((x == parts[0]).all() for x in (parts[-1], parts))
        ):
            kept[axis] = slice(1)
    return kept
