"""Exact int32 sums of products of 8-bit integers, on the float32 kernels.

Float32 holds every whole number up to 2²⁴. So plain sums are exact, in any order, while no partial sum can pass that.
A longer sum is cut into parts that cannot, and those are added as int32.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...core.element_types import FLOAT32
from ...core.errors import ArgumentError, ArgumentTypeError
from ...core.layout import Shape
from ...core.window import Windows
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import along

#: Given some of the input's channels and their weights, the float32 sums over those.
_Product: TypeAlias = Callable[[slice, Value], Value]

_LARGEST_EXACT = 2**24
#: The distance between an 8-bit type's least and greatest values, between which its zero point lies.
_SPAN = 255
#: Parts of a multiple of this many channels keep their vectors aligned.
_ALIGNED = 16


def centred(g: Graph, x: Value, zero: Value | None) -> Value:
    """An 8-bit tensor less its zero point, as float32."""
    for operand in filter(None, (x, zero)):
        if operand.dtype not in (np.uint8, np.int8) or operand.dtype != x.dtype:
            raise ArgumentTypeError("a quantised factor and its zero point must both be uint8, or both int8")
    if zero is None or (zero.array is not None and not zero.array.any()):
        return g.cast(x, FLOAT32)
    return g.cast(x, FLOAT32) - g.cast(zero, FLOAT32)


def by_row(g: Graph, term: Value) -> Value:
    """A left matrix's scale or zero point, shaped to broadcast. A vector has one for each row."""
    return g.reshape(term, () if term.size == 1 else (-1, 1) if term.ndim == 1 else term.shape)


def by_column(g: Graph, term: Value) -> Value:
    """The same for a right matrix. A vector has one for each column."""
    return g.reshape(term, () if term.size == 1 else term.shape)


def integer_matmul(g: Graph, a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    left, right = centred(g, a, a_zero and by_row(g, a_zero)), centred(g, b, b_zero and by_column(g, b_zero))
    axis = max(right.ndim - 2, 0)
    if not a.ndim or not b.ndim or left.shape[-1] != right.shape[axis]:
        raise ArgumentError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")

    def product(part: slice, weight: Value) -> Value:
        return g.matmul(g.slice(left, along(left.ndim - 1, part.start, part.stop)), weight)

    return _exact_sums(g, product, right, (axis,))


def integer_conv(
    g: Graph, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, windows: Windows, groups: int
) -> Value:
    """The padding holds the zero point. `w_zero` is one number, or one for each output channel."""
    pixels = centred(g, x, x_zero and g.reshape(x_zero, ()))
    filters = centred(g, w, w_zero and g.reshape(w_zero, (-1, *[1] * (w.ndim - 1))))
    batch, channels, *size = x.shape
    if channels != groups * w.shape[1]:
        raise ArgumentError(f"weights of shape {w.shape} in {groups} groups do not suit {channels} channels")

    def product(part: slice, weight: Value) -> Value:
        taken = pixels
        if weight.shape != w.shape:
            grouped = g.slice(
                g.reshape(pixels, (batch, groups, w.shape[1], *size)), along(2, part.start, part.stop)
            )
            taken = g.reshape(grouped, (batch, groups * weight.shape[1], *size))
        return g.conv(taken, weight, None, windows, groups)

    return _exact_sums(g, product, filters, tuple(range(1, w.ndim)))


def _exact_sums(g: Graph, product: _Product, weight: Value, summed: Shape, first: int = 0) -> Value:
    """`summed` are the weights' axes that each sum runs over: that of the input's channels, and then any taps."""
    axis, count = summed[0], weight.shape[summed[0]]
    if _SPAN * _largest_total(weight, summed) <= _LARGEST_EXACT:
        return _plain_sums(g, product, slice(first, first + count), weight)
    if count > 1:
        half = count // 2 // _ALIGNED * _ALIGNED or count // 2
        low, high = g.slice(weight, along(axis, 0, half)), g.slice(weight, along(axis, half, None))
        return _exact_sums(g, product, low, summed, first) + _exact_sums(
            g, product, high, summed, first + half
        )
    # One channel's taps are too many. Each part keeps some of them, with zeros for the others.
    taps = weight.shape[axis + 1 :]
    owners = np.arange(math.prod(taps)).reshape(taps) // (_LARGEST_EXACT // _SPAN**2)
    parts = [
        _plain_sums(g, product, slice(first, first + 1), weight * (owners == n)) for n in np.unique(owners)
    ]
    return sum(parts[1:], parts[0])


def _plain_sums(g: Graph, product: _Product, channels: slice, weight: Value) -> Value:
    """Exact nodes stay in float32 in a float16 run, and use neither Winograd's method nor TF32."""
    start = len(g.nodes)
    sums = product(channels, weight)
    for node in g.nodes[start:]:
        node.is_exact = True
    return g.cast(sums, np.int32)


def _largest_total(weight: Value, summed: Shape) -> float:
    """The most that one sum's weights of either sign add up to. Times `_SPAN`, that bounds each partial sum."""
    if weight.constant is None:
        return _SPAN * math.prod(weight.shape[axis] for axis in summed)
    array = weight.constant.make()
    positive = np.maximum(array, 0).sum(summed)
    return float(np.maximum(positive, positive - array.sum(summed)).max(initial=0))
