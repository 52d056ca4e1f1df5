"""Operators that write at indices or under a mask. Of equal indices the last wins, and sums have a fixed order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.element_types import is_float
from ...core.errors import ArgumentError
from ...core.layout import Shape
from ...graph import Graph, Value
from ...graph.indexing import counting, element_targets
from ...ops.indexing.scatter import Reduction
from ...ops.pointwise.functions import neutral
from .bounds import checked, require
from .indexing import Indexed, is_mask, moved, with_an_axis
from .registry import Site, converted, rule

#: For PyTorch's reductions other than sums: the engine's scatter, and its reduction with the same identity element.
_REDUCTIONS: dict[str, tuple[Reduction, str]] = {
    "prod": ("mul", "prod"), "multiply": ("mul", "prod"), "amax": ("max", "max"), "amin": ("min", "min"),
}  # fmt: skip


def _is_zero(x: Value) -> bool:
    """Whether it is a constant that only repeats a zero, as the start of a gradient does."""
    known = x.array
    if known is None:
        return False
    return not known[tuple(slice(None if stride else 1) for stride in known.strides)].any()


def _plus(g: Graph, base: Value, addend: Value) -> Value:
    if _is_zero(base):
        return g.expand(addend, base.shape)
    return g.apply("or" if base.dtype.kind == "b" else "add", base, addend)


def _scattered(
    g: Graph, base: Value, axes: int, targets: Value, updates: Value, reduce: str | None, includes_base: bool = True
) -> Value:  # fmt: skip
    """`targets` are the updates' flat positions among the first axes of `base`."""
    count, rest = math.prod(base.shape[:axes]), base.shape[axes:]
    rows, changes = g.reshape(targets, [targets.size]), g.reshape(updates, (targets.size, *rest))
    table = g.reshape(base, (count, *rest))
    if reduce is None:
        return g.reshape(g.scatter(table, rows, changes), base.shape)

    def hits() -> Value:
        return g.scatter_sum(count, rows, g.full((rows.size, *[1] * len(rest)), 1, np.int32))

    reduction, kind = _REDUCTIONS.get(reduce, ("add", "sum"))
    if not includes_base:
        table = g.where(g.apply("greater", hits(), 0), neutral(kind, base.dtype), table)
    if reduction != "add":
        return g.reshape(g.scatter(table, rows, changes, reduction), base.shape)
    total = g.reshape(g.scatter_sum(count, rows, changes), base.shape)
    total = _plus(g, base if includes_base else g.reshape(table, base.shape), total)
    if reduce == "mean":
        terms = g.cast(g.apply("max", hits() + int(includes_base), 1), total.dtype)
        terms = g.reshape(terms, (*base.shape[:axes], *[1] * len(rest)))
        total = (total if is_float(total.dtype) else total - g.apply("mod", total, terms)) / terms
    return total


@rule("scatter", "scatter_reduce")
def _scatter(
    site: Site, base: Value, dim: int, index: Value, source: Any, reduce: str | None = None, include_self: bool = True
) -> Value:  # fmt: skip
    g = site.g
    if not index.size:
        return base
    base, index, source = (with_an_axis(g, x) for x in (base, index, converted(g, source, base.dtype)))
    axis = dim % base.ndim
    checked(site, index, base.shape[axis])
    updates = g.slice(
        g.expand(source, index.shape) if source.size == 1 else source, [*map(slice, index.shape)]
    )
    has_one_each = index.shape == (*base.shape[:axis], 1, *base.shape[axis + 1 :])
    if has_one_each and reduce in (None, "add"):
        # A comparison fuses with its neighbours. One-hot labels, and the gradient of a maximum, come this way.
        is_hit = g.apply("equal", g.cast(index, np.int64), counting(g, base.shape[axis], base.ndim - axis))
        result = g.where(is_hit, _plus(g, base, updates) if reduce else updates, base)
    else:
        targets = element_targets(g, index, base.shape, axis)
        result = _scattered(g, base, targets.ndim, targets, updates, reduce, include_self)
    return g.reshape(result, site.shape)


@rule("scatter_add")
def _scatter_add(site: Site, base: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter(site, base, dim, index, source, "add")


@rule("max_unpool2d", "max_unpool3d")
def _max_unpool(site: Site, x: Value, indices: Value, size: Sequence[int], *_: Any) -> Value:
    g, planes = site.g, math.prod(x.shape[: -len(size)])
    zeros = g.full((planes, math.prod(size)), 0, x.dtype)
    index = g.reshape(indices, (planes, math.prod(x.shape[-len(size) :])))
    return (
        _scatter(site, zeros, 1, index, g.reshape(x, index.shape)) if planes else g.reshape(zeros, site.shape)
    )


def _put(
    g: Graph, base: Value, indexed: Indexed, values: Value, reduce: str | None, includes_base: bool = True
) -> Value:
    """`values` broadcast to the shape of what the indices select."""
    table, first, positions = moved(g, base, indexed.axes), indexed.result_axis, indexed.positions
    rest = table.shape[len(indexed.axes) :]
    updates = _broadcast(g, values, (*rest[:first], *positions.shape, *rest[first:]))
    updates = moved(g, updates, range(first, first + positions.ndim))
    result = _scattered(g, table, len(indexed.axes), positions, updates, reduce, includes_base)
    order = [*indexed.axes, *(axis for axis in range(base.ndim) if axis not in indexed.axes)]
    return g.transpose(result, np.argsort(order).tolist())


def _broadcast(g: Graph, values: Value, shape: Shape) -> Value:
    """As an assignment broadcasts: leading axes of length 1 may be dropped."""
    if (expanded := g.expand(values, shape)).size != math.prod(shape):
        raise ArgumentError(
            f"values of shape {values.shape} do not broadcast to the shape {shape} that is indexed"
        )
    return g.reshape(expanded, shape)


@rule("index_put")
def _index_put(
    site: Site, base: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    g, values = site.g, site.g.cast(values, base.dtype)
    if len(indices) > base.ndim:
        raise ArgumentError(f"{len(indices)} indices are too many for an array of shape {base.shape}")
    (axis, index), *others = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not others and is_mask(index):
        return _put_under_mask(site, base, axis, g.cast(index, np.bool_), values, accumulate)
    return _put(g, base, Indexed.of(site, base, indices), values, "add" if accumulate else None)


def _put_under_mask(
    site: Site, base: Value, axis: int, mask: Value, values: Value, accumulate: bool
) -> Value:
    """The mask spans some axes from `axis` on. `values` has one entry for all that it selects, or one for each."""
    g, before, after = site.g, base.shape[:axis], base.shape[axis + mask.ndim :]
    if base.shape != (*before, *mask.shape, *after):
        raise ArgumentError(f"a mask of shape {mask.shape} does not fit shape {base.shape} at axis {axis}")
    count = values.shape[-1 - len(after)] if values.ndim > len(after) else 1
    values = _broadcast(g, values, (*before, count, *after))
    if count == 1:
        values = g.reshape(values, (*before, *[1] * mask.ndim, *after))
    else:
        ranks, selected = _ranks(g, mask)
        require(site, g.apply("equal", selected, count), f"the mask does not select {count} elements")
        if not count:
            return base
        values = g.gather(values, ranks, axis)
    mask = g.reshape(mask, (*mask.shape, *[1] * len(after)))
    return g.where(mask, _plus(g, base, values) if accumulate else values, base)


@rule("put")
def _put_flat(site: Site, base: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    g = site.g
    flat, values = g.reshape(base, [base.size]), g.reshape(source, index.shape)
    return g.reshape(_index_put(site, flat, [index], values, accumulate), base.shape)


def _ranks(g: Graph, mask: Value) -> tuple[Value, Value]:
    """For each selected element the number of those before it, with 0 for the others; and the number of all."""
    flags = g.cast(g.reshape(mask, [mask.size]), np.int64)
    ranks = g.cumulative_sum(flags, 0, exclusive=True) * flags
    return g.reshape(ranks, mask.shape), g.reduce("sum", flags)


@rule("masked_scatter")
def _masked_scatter(site: Site, base: Value, mask: Value, source: Value) -> Value:
    g, mask = site.g, site.g.expand(mask, site.shape)
    ranks, selected = _ranks(g, mask)
    require(site, g.apply("less_equal", selected, source.size), "the mask selects more than the source holds")
    if not source.size:
        return g.expand(base, site.shape)
    return g.where(mask, g.gather(g.reshape(source, [source.size]), ranks, 0), base)


@rule("masked_scatter_backward")
def _masked_scatter_backward(site: Site, gradient: Value, mask: Value, sizes: Any) -> Value:
    g, mask = site.g, site.g.expand(mask, gradient.shape)
    targets = g.where(mask, _ranks(g, mask)[0], -1)
    zeros = g.full([math.prod(site.shape)], 0, gradient.dtype)
    return g.reshape(_scattered(g, zeros, 1, targets, gradient, None), site.shape)


@rule("index_copy", "index_reduce")
def _index_reduce(
    site: Site, base: Value, dim: int, index: Value, source: Value, reduce: str | None = None,
    include_self: bool = True,
) -> Value:  # fmt: skip
    g, base = site.g, with_an_axis(site.g, base)
    axis = dim % base.ndim
    if with_an_axis(g, source).shape != (wanted := (*base.shape[:axis], index.size, *base.shape[axis + 1 :])):
        raise ArgumentError(f"the source has the shape {source.shape}, where the indices ask for {wanted}")
    indexed = Indexed([axis], checked(site, with_an_axis(g, index), base.shape[axis]))
    return g.reshape(_put(g, base, indexed, source, reduce, include_self), site.shape)


@rule("index_add")
def _index_add(site: Site, base: Value, dim: int, index: Value, source: Value, alpha: Any = 1) -> Value:
    scaled = source if alpha == 1 else source * converted(site.g, alpha, source.dtype)
    return _index_reduce(site, base, dim, index, scaled, "add")


@rule("index_fill")
def _index_fill(site: Site, base: Value, dim: int, index: Value, value: Any) -> Value:
    g, base = site.g, with_an_axis(site.g, base)
    indexed = Indexed.of(site, base, [None] * (dim % base.ndim) + [index])
    return g.reshape(_put(g, base, indexed, converted(g, value, base.dtype), None), site.shape)
