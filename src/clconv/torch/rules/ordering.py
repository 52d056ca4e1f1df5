"""Sorting, ranking and searching. Equal elements keep their order, and a NaN is the largest."""

from typing import Any

import numpy as np

from ...core.errors import UnsupportedError
from ...graph import Graph, Value
from .bounds import checked, require
from .indexing import with_an_axis
from .registry import Site, converted, rule


def _shaped(site: Site, *results: Value) -> tuple[Value, ...]:
    return tuple(site.g.reshape(result, site.shape) for result in results)


@rule("topk")
def _topk(
    site: Site, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    return _shaped(site, *site.g.top_k(with_an_axis(site.g, x), k, dim, largest=largest))


@rule("sort")
def _sort(
    site: Site, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Value, ...]:
    return _topk(site, x, x.shape[dim] if x.ndim else 1, dim, descending)


@rule("kthvalue")
def _kthvalue(site: Site, x: Value, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    smallest = site.g.top_k(with_an_axis(site.g, x), k, dim, largest=False)
    return _shaped(site, *(site.g.gather(part, -1, dim) for part in smallest))


@rule("median")
def _median(site: Site, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle elements, or a NaN if there is one."""
    if not x.size:
        raise UnsupportedError("of no elements")
    g, axis = site.g, dim or 0
    x = site.g.reshape(x, [x.size]) if dim is None else with_an_axis(g, x)
    values, places = g.top_k(x, x.shape[axis], axis, largest=False)
    numbers = g.reduce("sum", g.cast(g.apply("equal", x, x), np.int64), axis)
    rank = g.where(g.apply("less", numbers, x.shape[axis]), numbers, (x.shape[axis] - 1) // 2)
    found = _shaped(site, *(g.gather_elements(part, rank, axis) for part in (values, places)))
    return found[0] if dim is None else found


def insertion_points(g: Graph, ordered: Value, x: Value, right: bool) -> Value:
    """A binary search along the last axis, with a gather for each bit of the answer."""
    length, found = ordered.shape[-1], g.full(x.shape, 0, np.int64)
    for bit in reversed(range(length.bit_length())):
        wanted = g.apply("min", found + (1 << bit), length)
        bound = g.gather_elements(ordered, wanted - 1, -1)
        found = g.where(g.apply("greater" if right else "greater_equal", bound, x), found, wanted)
    return found


@rule("searchsorted")
def _searchsorted(
    site: Site, ordered: Value, x: Any, *, right: bool = False, side: str | None = None, sorter: Any = None,
    out_int32: bool = False,
) -> Value:  # fmt: skip
    g = site.g
    if sorter is not None:
        ordered = g.gather_elements(ordered, checked(site, sorter, ordered.shape[-1]), -1)
    x = (
        x
        if isinstance(x, Value)
        else converted(g, x, ordered.dtype if type(x) is int else g.real(ordered).dtype)
    )
    x = g.reshape(x, [x.size]) if ordered.ndim == 1 else x
    return g.reshape(insertion_points(g, ordered, x, right or side == "right"), site.shape)


@rule("bucketize")
def _bucketize(site: Site, x: Any, boundaries: Value, **options: Any) -> Value:
    return _searchsorted(site, boundaries, x, **options)


@rule("repeat_interleave")
def _repeat_interleave(site: Site, repeats: Value, *, output_size: int | None = None) -> Value:
    """The index of each output's source. PyTorch then selects by it."""
    g, repeats = site.g, site.g.cast(repeats, np.int64)
    fits = g.apply("equal", g.reduce("sum", repeats), site.shape[0])
    require(
        site,
        g.apply("and", fits, g.apply("greater_equal", repeats, 0)),
        "the repeats must not be negative, and must add up to output_size",
    )
    return insertion_points(g, g.cumulative_sum(repeats, 0), g.arange(site.shape[0]), right=True)
