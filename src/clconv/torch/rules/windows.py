"""Pools, and their gradients."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import fx

from ...core.element_types import is_float
from ...core.errors import UnsupportedError
from ...core.layout import Shape
from ...core.window import Window, Windows
from ...graph import Graph, Value
from ...graph.indexing import counting, element_targets
from ...graph.ops.training import MaxPool
from ...ops.indexing import tables
from ...ops.indexing.tables import Taps
from ...ops.pool.max_gradient import tap_type
from .bounds import checked
from .geometry import given_windows
from .registry import Rule, Site, name_of, rule


def _of_both_ranks(name: str) -> Callable[[Rule], Rule]:
    """`rule` for a 2-D and a 3-D operator. The function takes the rank first. 1-D pools arrive as 2-D ones."""

    def register(function: Rule) -> Rule:
        for rank in 2, 3:
            rule(name.format(rank))(partial(function, rank))
        return function

    return register


def _batched(shape: Shape, rank: int) -> Shape:
    return (1, *shape)[-2 - rank :]


def _readers_of_indices(pool: fx.Node) -> set[str]:
    waiting, readers = [user for user in pool.users if user.args[1:] == (1,)], set()
    while waiting:
        for user in waiting.pop().users:
            if name_of(user.target) in ("detach", "alias"):
                waiting.append(user)
            else:
                readers.add(name_of(user.target))
    return readers


def _max_pool(site: Site, x: Value, windows: Windows, ceil_mode: bool) -> tuple[Value, Value]:
    """If only its gradient reads the indices, it gives each window's winning tap in their place, in a narrower type."""
    g, rank, readers = site.g, len(windows), _readers_of_indices(site.node)
    images, shape = g.reshape(x, _batched(x.shape, rank)), _batched(site.shape, rank)
    if readers and not is_float(x.dtype):
        raise UnsupportedError("of integers, with indices")
    if readers and x.size:
        results = {"output": (shape, x.dtype), "taps": (shape, tap_type(windows))}
        pooled, taps = g.add_many(MaxPool(windows, False), {"input": images}, results)
    else:
        pooled = g.pool("max", images, windows, ceil_mode=ceil_mode)
        taps = g.full(shape, 0, tap_type(windows))
    if readers - {f"max_pool{rank}d_with_indices_backward", f"adaptive_max_pool{rank}d_backward"}:
        taps = _indices(g, taps, windows, x.shape)
    return g.reshape(pooled, site.shape), g.reshape(taps, site.shape)


def _indices(g: Graph, taps: Value, windows: Windows, input_shape: Shape) -> Value:
    """PyTorch's indices: the flat position of each winning tap in its channel of the input."""
    taps, indices = g.cast(taps, np.int64), g.constant(0, np.int64)
    for axis, window in enumerate(windows, -len(windows)):
        taps_per_step = math.prod(later.size for later in windows[len(windows) + axis + 1 :])
        tap = g.apply("mod", g.apply("div", taps, taps_per_step), window.size)
        start = counting(g, taps.shape[axis], -axis) * window.stride - window.padding[0]
        indices = indices * input_shape[axis] + start + tap * window.dilation
    return indices


def _gradient_by_taps(site: Site, gradient: Value, taps: Value, windows: Windows) -> Value:
    """A max pool's gradient: it sends each element of `gradient` back to the winning tap of its window."""
    g, shape = site.g, _batched(gradient.shape, len(windows))
    operands = {"gradient": g.reshape(gradient, shape), "taps": g.reshape(taps, shape)}
    return g.reshape(
        g.add(MaxPool(windows, True), operands, _batched(site.shape, len(windows)), site.dtype), site.shape
    )


def _gradient_by_indices(rank: int, site: Site, gradient: Value, indices: Value) -> Value:
    """The same from PyTorch's int64 indices.

    Those come where the pool's indices were read, or where it ran apart from its gradient, as it does outside a module.
    """
    g, planes, pixels = site.g, math.prod(site.shape[:-rank]), math.prod(site.shape[-rank:])
    places = g.reshape(checked(site, indices, pixels), (planes, math.prod(indices.shape[-rank:])))
    targets = g.reshape(element_targets(g, places, (planes, pixels), 1), [indices.size])
    return g.reshape(g.scatter_sum(planes * pixels, targets, g.reshape(gradient, targets.shape)), site.shape)


@_of_both_ranks("max_pool{}d_with_indices")
def _max_pool_with_indices(
    rank: int, site: Site, x: Value, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:  # fmt: skip
    return _max_pool(site, x, given_windows(rank, size, stride, padding, dilation), ceil_mode)


@_of_both_ranks("max_pool{}d_with_indices_backward")
def _max_pool_backward(rank: int, site: Site, gradient: Value, x: Value, *settings: Any) -> Value:
    if (winners := settings[-1]).dtype == np.int64:
        return _gradient_by_indices(rank, site, gradient, winners)
    return _gradient_by_taps(site, gradient, winners, given_windows(rank, *settings[:4]))


def _even_windows(before: Shape, after: Shape) -> Windows:
    if any(length % count for length, count in zip(before, after, strict=True)):
        raise UnsupportedError(f"to a size, {after}, that does not divide the input's, {before}")
    return given_windows(len(before), [length // count for length, count in zip(before, after, strict=True)])


@_of_both_ranks("adaptive_max_pool{}d")
def _adaptive_max_pool(rank: int, site: Site, x: Value, size: Any) -> tuple[Value, Value]:
    return _max_pool(site, x, _even_windows(x.shape[-rank:], site.shape[-rank:]), False)


@_of_both_ranks("adaptive_max_pool{}d_backward")
def _adaptive_max_pool_backward(rank: int, site: Site, gradient: Value, x: Value, winners: Value) -> Value:
    if winners.dtype == np.int64:
        return _gradient_by_indices(rank, site, gradient, winners)
    return _gradient_by_taps(site, gradient, winners, _even_windows(x.shape[-rank:], gradient.shape[-rank:]))


def _transposed(taps: Mapping[int, Taps], before: Sequence[int]) -> dict[int, Taps]:
    return {axis: table.transposed(before[axis]) for axis, table in taps.items()}


def _means(
    before: Shape, after: Shape, windows: Windows, counts_padding: bool, divisor: int | None = None
) -> dict[int, Taps]:
    """The table for each pooled axis. With a `divisor` they form sums, and the last one divides by it."""
    taps = {}
    for axis, window in enumerate(windows, -len(windows)):
        table = tables.window_means(window, before[axis], after[axis], counts_padding)
        if divisor:
            table = Taps(table.indices, (table.indices >= 0) / (divisor if axis == -1 else 1))
        taps[axis] = table
    return taps


@_of_both_ranks("avg_pool{}d")
def _avg_pool(
    rank: int, site: Site, x: Value, size: Any, stride: Any = (), padding: Any = 0, ceil_mode: bool = False,
    counts_padding: bool = True, divisor: int | None = None,
) -> Value:  # fmt: skip
    g, windows = site.g, given_windows(rank, size, stride, padding)
    # Local response norm arrives as a pool over the depth, which holds the channels and so may be innermost in memory.
    is_across_channels = rank == 3 and x.shape[-4] == 1 and windows[1:] == (Window(), Window())
    if divisor or is_across_channels:
        return g.average(x, _means(x.shape, site.shape, windows, counts_padding), divisor)
    batch = g.reshape(x, _batched(x.shape, rank))
    return g.reshape(
        g.pool("avg", batch, windows, ceil_mode=ceil_mode, counts_padding=counts_padding), site.shape
    )


@_of_both_ranks("avg_pool{}d_backward")
def _avg_pool_backward(rank: int, site: Site, gradient: Value, x: Value, *settings: Any) -> Value:
    taps = _means(x.shape, gradient.shape, given_windows(rank, *settings[:3]), *settings[4:])
    return site.g.resample(gradient, _transposed(taps, x.shape))


def _adaptive_means(rank: int, before: Shape, after: Shape) -> dict[int, Taps]:
    taps = {}
    for axis in range(-rank, 0):
        places = tables.adaptive_windows(before[axis], after[axis])
        taps[axis] = Taps(places, (places >= 0) / (places >= 0).sum(1, keepdims=True))
    return taps


@_of_both_ranks("_adaptive_avg_pool{}d")
def _adaptive_avg_pool(rank: int, site: Site, x: Value, size: Any) -> Value:
    return site.g.average(x, _adaptive_means(rank, x.shape, site.shape))


@_of_both_ranks("_adaptive_avg_pool{}d_backward")
def _adaptive_avg_pool_backward(rank: int, site: Site, gradient: Value, x: Value) -> Value:
    return site.g.resample(gradient, _transposed(_adaptive_means(rank, x.shape, gradient.shape), x.shape))
