"""Convolutions and matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...core.errors import UnsupportedError
from ...core.layout import Shape
from ...graph import Graph, Value
from ...graph.products import Convolution
from ...ops.conv.problem import Padding, Pair
from ...ops.conv.transposed.problem import transposed_size
from ..nodes import WeightGradient
from .arithmetic import typed
from .registry import Site, rule


def _planar(g: Graph, x: Value) -> Value:
    """A 1-D signal as an image of one row."""
    if x.ndim > 4:
        raise UnsupportedError("in three dimensions")
    return g.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.ndim == 3 else x


def _geometry(
    rank: int, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int
) -> Convolution:
    def pair(values: Sequence[int], neutral: int) -> Pair:
        return values[0] if rank == 4 else neutral, values[-1]

    down, across = pair(padding, 0)
    sides = (down, down), (across, across)
    return Convolution(stride=pair(stride, 1), padding=sides, dilation=pair(dilation, 1), groups=groups)


def _spread(g: Graph, x: Value, weight: Value, bias: Value | None, op: Convolution, size: Shape) -> Value:
    """The transposed convolution whose result has this height and width."""
    (top, bottom), (left, right) = op.padding
    height, width = transposed_size(x.shape[2:], weight.shape[2:], op.stride, op.padding, op.dilation)
    padding: Padding = (top, bottom + height - size[0]), (left, right + width - size[1])
    return g.conv_transpose(x, weight, bias, op.stride, padding, op.dilation, op.groups)


@rule("convolution")
def _convolution(
    site: Site, x: Value, weight: Value, bias: Value | None, stride: Any, padding: Any, dilation: Any,
    is_transposed: bool, output_padding: Any, groups: int,
) -> Value:  # fmt: skip
    g, op = site.g, _geometry(x.ndim, stride, padding, dilation, groups)
    x, weight = _planar(g, x), _planar(g, weight)
    if is_transposed:
        result = _spread(g, x, weight, bias, op, (1, *site.shape[2:])[-2:])
    else:
        result = g.conv(x, weight, bias, op.stride, op.padding, op.dilation, groups)
    return g.reshape(result, site.shape)


@rule("convolution_backward")
def _convolution_backward(
    site: Site, gradient: Value, x: Value, weight: Value, bias_shape: Any, stride: Any, padding: Any, dilation: Any,
    is_transposed: bool, output_padding: Any, groups: int, wanted: Any,
) -> tuple[Value, Value, Value]:  # fmt: skip
    g, op, shapes = site.g, _geometry(x.ndim, stride, padding, dilation, groups), (x.shape, weight.shape)
    gradient, x, weight = (_planar(g, value) for value in (gradient, x, weight))
    of_bias = g.reduce("sum", gradient, (0, 2, 3), keepdims=False)
    if is_transposed:
        gradient, op = _reached(g, gradient, x.shape, weight.shape, op)
        of_input = g.conv(gradient, weight, None, op.stride, op.padding, op.dilation, groups)
        operands = {"input": gradient, "gradient": x}
    else:
        of_input = _spread(g, gradient, weight, None, op, x.shape[2:])
        operands = {"input": x, "gradient": gradient}
    of_weight = (
        g.add(WeightGradient(op), operands, weight.shape, x.dtype)
        if x.size
        else g.full(weight.shape, 0, x.dtype)
    )
    return g.reshape(of_input, shapes[0]), g.reshape(of_weight, shapes[1]), of_bias


def _reached(g: Graph, y: Value, x: Shape, weight: Shape, op: Convolution) -> tuple[Value, Convolution]:
    """A transposed convolution's result without what `output_padding` added, and the convolution back from that."""
    (top, _), (left, _) = op.padding
    height, width = transposed_size(x[2:], weight[2:], op.stride, ((top, 0), (left, 0)), op.dilation)
    y = g.slice(y, [slice(None), slice(None), slice(height), slice(width)])
    return y, replace(op, padding=((top, height - y.shape[2]), (left, width - y.shape[3])))


@rule("mm", "bmm")
def _product(site: Site, x: Value, y: Value) -> Value:
    return site.g.matmul(x, y)


@rule("addmm")
def _addmm(site: Site, term: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Value:
    g = site.g
    if alpha == beta == 1 and term.shape == y.shape[1:] and x.dtype.kind == "f":
        return g.linear(x, g.transpose(y, (1, 0)), term)
    factors = typed(site, alpha, beta)
    product = g.matmul(x, y) * factors[0]
    return product + term * factors[1] if beta else product
