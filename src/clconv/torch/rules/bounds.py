"""Checks indices against their range. Kernels skip an index that lies outside, so the check only reports it."""

import numpy as np

from ...core.errors import ArgumentTypeError, Error
from ...graph import Value
from .registry import Site, name_of


class OutOfRangeError(Error, IndexError, RuntimeError):
    """An index or a class label lies outside its range. PyTorch raises either built-in error, by operator."""


def require(site: Site, is_valid: Value, fault: str) -> None:
    """Raises unless all of `is_valid` holds: at once for a constant, and otherwise when results are next read."""
    error = OutOfRangeError(f"aten.{name_of(site.node.target)}: {fault}")
    if is_valid.array is None:
        site.require(is_valid, error)
    elif not is_valid.array.all():
        raise error


def is_within(x: Value, low: int, end: int) -> Value:
    g = x.graph
    return g.apply("and", g.apply("greater_equal", x, low), g.apply("less", x, end))


def whole(site: Site, index: Value) -> Value:
    """The indices or labels as int64. Tracing lets some operators take floats, which PyTorch's kernels refuse."""
    if index.dtype.kind not in "iu":
        raise ArgumentTypeError(
            f"aten.{name_of(site.node.target)} takes integers as indices, not {index.dtype}"
        )
    return site.g.cast(index, np.int64)


def checked(site: Site, index: Value, length: int, *, may_be_negative: bool = False) -> Value:
    """The index, which must lie along an axis of this length."""
    g, low = site.g, -length * may_be_negative
    distinct = whole(site, g.expanded_from.get(index, index))
    if index.size:
        is_valid = is_within(distinct, low, length) if length else g.constant(False)
        require(site, is_valid, f"an index is out of bounds for a dimension of size {length}")
    return index
