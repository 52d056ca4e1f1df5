"""Pooling, interpolation and padding, and their gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.errors import UnsupportedError
from ...core.layout import Shape
from ...graph import Value
from ...ops.conv.problem import Pair
from ...ops.indexing import tables
from ...ops.indexing.tables import Taps
from ...ops.pool.problem import Window
from ...ops.training.max_pool import tap_type
from ..nodes import MaxPool
from ..resampling import tables_for
from .registry import Site, name_of, rule


def _window(size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1) -> Window:
    def pair(value: int | Sequence[int]) -> Pair:
        return (value, value) if isinstance(value, int) else (value[0], value[-1])

    down, across = pair(padding)
    return Window(pair(size), pair(stride or size), ((down, down), (across, across)), pair(dilation))


def _batched(shape: Shape) -> Shape:
    return (1, *shape)[-4:]


def _max_pool(site: Site, x: Value, window: Window, ceil_mode: bool) -> tuple[Value, Value]:
    """In place of PyTorch's indices it gives each window's winning tap, which only our gradient understands."""
    g, images, shape = site.g, site.g.reshape(x, _batched(x.shape)), _batched(site.shape)
    waiting = [user for user in site.node.users if user.args[1:] == (1,)]
    readers = set()
    while waiting:
        for user in waiting.pop().users:
            if name_of(user.target) in ("detach", "alias"):
                waiting.append(user)
            else:
                readers.add(name_of(user.target))
    if readers - {"max_pool2d_with_indices_backward", "adaptive_max_pool2d_backward"}:
        raise UnsupportedError("with return_indices=True")
    if readers and x.size:
        results = {"output": (shape, x.dtype), "taps": (shape, tap_type(window))}
        pooled, taps = g.add_many(MaxPool(window, False), {"input": images}, results)
    else:
        pooled = g.pool(
            "max", images, window.size, window.stride, window.padding, window.dilation, ceil_mode=ceil_mode
        )
        taps = g.full(shape, 0, tap_type(window))
    return g.reshape(pooled, site.shape), g.reshape(taps, site.shape)


def _routed(site: Site, gradient: Value, taps: Value, window: Window) -> Value:
    g, shape = site.g, _batched(gradient.shape)
    operands = {"gradient": g.reshape(gradient, shape), "taps": g.reshape(taps, shape)}
    return g.reshape(g.add(MaxPool(window, True), operands, _batched(site.shape), site.dtype), site.shape)


@rule("max_pool2d_with_indices")
def _max_pool2d(
    site: Site,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    return _max_pool(site, x, _window(size, stride, padding, dilation), ceil_mode)


@rule("max_pool2d_with_indices_backward")
def _max_pool2d_backward(site: Site, gradient: Value, x: Value, *settings: Any) -> Value:
    return _routed(site, gradient, settings[-1], _window(*settings[:4]))


def _even_windows(before: Shape, after: Shape) -> Window:
    if any(length % count for length, count in zip(before[-2:], after[-2:], strict=True)):
        raise UnsupportedError(f"to a size, {after[-2:]}, that does not divide the input's, {before[-2:]}")
    return _window((before[-2] // after[-2], before[-1] // after[-1]))


@rule("adaptive_max_pool2d")
def _adaptive_max_pool2d(site: Site, x: Value, size: Any) -> tuple[Value, Value]:
    return _max_pool(site, x, _even_windows(x.shape, site.shape), False)


@rule("adaptive_max_pool2d_backward")
def _adaptive_max_pool2d_backward(site: Site, gradient: Value, x: Value, taps: Value) -> Value:
    return _routed(site, gradient, taps, _even_windows(x.shape, gradient.shape))


def _transposed(taps: Mapping[int, Taps], before: Sequence[int]) -> dict[int, Taps]:
    return {axis: table.transposed(before[axis]) for axis, table in taps.items()}


def _means(
    before: Shape, after: Shape, window: Window, counts_padding: bool, divisor: int | None
) -> dict[int, Taps]:
    taps = {}
    for axis in 0, 1:
        table = tables.window_means(window, axis, before[axis - 2], after[axis - 2], counts_padding)
        taps[axis - 2] = Taps(table.indices, (table.indices >= 0) / divisor**axis) if divisor else table
    return taps


@rule("avg_pool2d")
def _avg_pool2d(
    site: Site, x: Value, size: Any, stride: Any = (), padding: Any = 0, ceil_mode: bool = False,
    counts_padding: bool = True, divisor: int | None = None,
) -> Value:  # fmt: skip
    g, window = site.g, _window(size, stride, padding)
    if divisor:
        return g.average(x, _means(x.shape, site.shape, window, counts_padding, None), divisor)
    pooled = g.pool(
        "avg", g.reshape(x, _batched(x.shape)), window.size, window.stride, window.padding, ceil_mode=ceil_mode,
        counts_padding=counts_padding,
    )  # fmt: skip
    return g.reshape(pooled, site.shape)


@rule("avg_pool2d_backward")
def _avg_pool2d_backward(site: Site, gradient: Value, x: Value, *settings: Any) -> Value:
    taps = _means(x.shape, gradient.shape, _window(*settings[:3]), *settings[4:])
    return site.g.resample(gradient, _transposed(taps, x.shape))


def _volume_means(
    before: Shape,
    after: Shape,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> dict[int, Taps]:
    """Local response norm arrives as this."""
    sizes, strides, sides = (np.broadcast_to(v, 3).tolist() for v in (size, stride or size, padding))
    planes = _means(before, after, _window(sizes[1:], strides[1:], sides[1:]), counts_padding, divisor)
    depths = _means(
        before[:-1], after[:-1], _window(sizes[:2], strides[:2], sides[:2]), counts_padding, divisor
    )
    return {-3: depths[-2], **planes}


@rule("avg_pool3d")
def _avg_pool3d(site: Site, x: Value, *settings: Any) -> Value:
    return site.g.average(x, _volume_means(x.shape, site.shape, *settings[:5]), *settings[5:])


@rule("avg_pool3d_backward")
def _avg_pool3d_backward(site: Site, gradient: Value, x: Value, *settings: Any) -> Value:
    return site.g.resample(gradient, _transposed(_volume_means(x.shape, gradient.shape, *settings), x.shape))


def _adaptive_means(before: Shape, after: Shape) -> dict[int, Taps]:
    taps = {}
    for axis in -2, -1:
        edges = np.arange(after[axis] + 1) * before[axis]
        starts, ends = edges[:-1, None] // after[axis], -(-edges[1:, None] // after[axis])
        places = starts + np.arange((ends - starts).max())
        taps[axis] = Taps(np.where(places < ends, places, -1), (places < ends) / (ends - starts))
    return taps


@rule("_adaptive_avg_pool2d")
def _adaptive_avg_pool2d(site: Site, x: Value, size: Any) -> Value:
    return site.g.average(x, _adaptive_means(x.shape, site.shape))


@rule("_adaptive_avg_pool2d_backward")
def _adaptive_avg_pool2d_backward(site: Site, gradient: Value, x: Value) -> Value:
    return site.g.resample(gradient, _transposed(_adaptive_means(x.shape, gradient.shape), x.shape))


@rule("resample")
def _resample(site: Site, x: Value, how: str, shape: Sequence[int], is_transposed: bool) -> Value:
    before, after = (shape, x.shape) if is_transposed else (x.shape, shape)
    taps = tables_for(how, before, after, x.dtype == np.float64)
    return site.g.resample(x, _transposed(taps, before) if is_transposed else taps)
