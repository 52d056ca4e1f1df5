"""Convolutions and matrix products."""

from typing import Any

from ...core.element_types import is_float
from ...core.layout import Shape
from ...core.window import Window, Windows, with_transposed_size
from ...graph import Graph, Value
from .arithmetic import typed
from .geometry import given_windows
from .registry import Site, name_of, rule


def _windows(weight: Value, stride: Any, padding: Any, dilation: Any) -> Windows:
    return given_windows(weight.ndim - 2, weight.shape[2:], stride, padding, dilation)


@rule("convolution")
def _convolution(
    site: Site, x: Value, weight: Value, bias: Value | None, stride: Any, padding: Any, dilation: Any,
    is_transposed: bool, output_padding: Any, groups: int,
) -> Value:  # fmt: skip
    g, windows = site.g, _windows(weight, stride, padding, dilation)
    if is_transposed:
        return g.conv_transpose(
            x, weight, bias, with_transposed_size(windows, x.shape[2:], site.shape[2:]), groups
        )
    return g.conv(x, weight, bias, windows, groups)


@rule("convolution_backward")
def _convolution_backward(
    site: Site, gradient: Value, x: Value, weight: Value, bias_shape: Any, stride: Any, padding: Any, dilation: Any,
    is_transposed: bool, output_padding: Any, groups: int, wanted: Any,
) -> tuple[Value, Value, Value]:  # fmt: skip
    g, windows = site.g, _windows(weight, stride, padding, dilation)
    of_bias = g.reduce("sum", gradient, (0, *range(2, gradient.ndim)), keepdims=False)
    if is_transposed:
        gradient, windows = _reached(g, gradient, x.shape, windows)
        of_input = g.conv(gradient, weight, None, windows, groups)
        of_weight = g.conv_weight_gradient(gradient, x, windows, groups)
    else:
        back_to_input = with_transposed_size(windows, gradient.shape[2:], x.shape[2:])
        of_input = g.conv_transpose(gradient, weight, None, back_to_input, groups)
        of_weight = g.conv_weight_gradient(x, gradient, windows, groups)
    return of_input, of_weight, of_bias


def _reached(g: Graph, y: Value, x: Shape, windows: Windows) -> tuple[Value, Windows]:
    """Crops from a transposed convolution's result what `output_padding` added.

    It also returns the windows of the convolution that leads from the cropped result back to the shape `x`.
    """
    reached = [slice(w.extent(length) - w.padding[0]) for w, length in zip(windows, x[2:], strict=True)]
    y = g.slice(y, [slice(None), slice(None), *reached])
    return y, with_transposed_size(windows, x[2:], y.shape[2:])


@rule("mm", "bmm")
def _product(site: Site, x: Value, y: Value) -> Value:
    if x.ndim == 2 and _is_transposed(site.node.args[0]) and is_float(x.dtype) and x.size and y.size:
        return _summed_over_rows(site.g, site.g.transpose(x, (1, 0)), y)
    return site.g.matmul(x, y)


def _is_transposed(matrix: Any) -> bool:
    """Whether the node transposes a matrix whose rows are contiguous."""
    is_view = name_of(matrix.target) in ("t", "transpose", "permute")
    return is_view and matrix.meta["val"].shape[0] > 1 and matrix.meta["val"].stride(0) == 1


def _summed_over_rows(g: Graph, x: Value, y: Value) -> Value:
    """The transpose of `x` times `y`: a linear layer's weight gradient, which is that of a 1×1 convolution."""
    gradient, image = (
        g.reshape(g.transpose(rows, (1, 0)), (1, rows.shape[1], 1, rows.shape[0])) for rows in (x, y)
    )
    return g.reshape(g.conv_weight_gradient(image, gradient, (Window(), Window())), (x.shape[1], y.shape[1]))


@rule("addmm")
def _addmm(site: Site, term: Value, x: Value, y: Value, beta: float = 1, alpha: float = 1) -> Value:
    g = site.g
    if alpha == beta == 1 and term.shape == y.shape[1:] and is_float(x.dtype):
        return g.linear(x, g.transpose(y, (1, 0)), term)
    factors = typed(site, alpha, beta)
    product = g.matmul(x, y) * factors[0]
    return product + term * factors[1] if beta else product
