"""Layers from quantised tensors to quantised ones"""

import math
from collections.abc import Callable

import numpy as np

from ...core.element_types import FLOAT32
from ...core.errors import ArgumentError
from ...core.layout import DType
from ...graph.builder import Graph
from ...graph.ir import Value
from .extensions import extension
from .integer_products import centred, integer_conv, integer_matmul
from .layers import UP_TO_3D, convolution_windows
from .pools import average_pool, max_pool
from .quantised import dequantize_linear, product_scale, quantize_linear, saturated
from .registry import OPERATORS, operator
from .windows import AutoPad, Numbers


def _requantised(g: Graph, sums: Value, factor: Value, zero: Value | None, dtype: DType) -> Value:
    """From int32 sums, with one product in float32 and one rounding, as in onnxruntime."""
    levels = g.apply("round", g.cast(sums, FLOAT32) * factor)
    return saturated(g, levels if zero is None else levels + _number(g, zero), dtype)


def _quantised(g: Graph, real: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    return quantize_linear(g, real, scale, g.full((), 0, dtype) if zero is None else zero)


def _number(g: Graph, term: Value) -> Value:
    return g.reshape(g.cast(term, FLOAT32), ())


def _in_layout(g: Graph, x: Value, channels_last: int, layer: Callable[[Value], Value]) -> Value:
    """Applies a layer that takes its channels first."""
    if not channels_last:
        return layer(x)
    return g.transpose(layer(g.transpose(x, (0, -1, *range(1, x.ndim - 1)))), (0, *range(2, x.ndim), 1))


@extension("QLinearConv", **UP_TO_3D)
@operator("QLinearConv", **UP_TO_3D)
def conv(
    g: Graph, x: Value, x_scale: Value, x_zero_point: Value, w: Value, w_scale: Value, w_zero_point: Value,
    y_scale: Value, y_zero_point: Value, b: Value | None = None, *, kernel_shape: Numbers = None,
    strides: Numbers = None, dilations: Numbers = None, pads: Numbers = None, auto_pad: AutoPad = "NOTSET",
    group: int = 1, channels_last: int = 0,
) -> Value:  # fmt: skip
    def layer(x: Value) -> Value:
        windows, by_channel = (
            convolution_windows(x, w, kernel_shape, strides, dilations, pads, auto_pad),
            [-1],
        )
        by_channel += [1] * len(windows)
        sums = integer_conv(g, x, x_zero_point, w, w_zero_point, windows, group)
        sums = sums if b is None else sums + g.reshape(b, by_channel)
        factor = _number(g, x_scale) * g.reshape(w_scale, by_channel) / _number(g, y_scale)
        return _requantised(g, sums, factor, y_zero_point, y_zero_point.dtype)

    return _in_layout(g, x, channels_last, layer)


@operator("QLinearMatMul")
def mat_mul(
    g: Graph, a: Value, a_scale: Value, a_zero_point: Value, b: Value, b_scale: Value, b_zero_point: Value,
    y_scale: Value, y_zero_point: Value,
) -> Value:  # fmt: skip
    sums = integer_matmul(g, a, a_zero_point, b, b_zero_point)
    factor = product_scale(g, a_scale, b_scale) / _number(g, y_scale)
    return _requantised(g, sums, factor, y_zero_point, y_zero_point.dtype)


@extension("QGemm")
def gemm(
    g: Graph, a: Value, a_scale: Value, a_zero_point: Value, b: Value, b_scale: Value, b_zero_point: Value,
    c: Value | None = None, y_scale: Value | None = None, y_zero_point: Value | None = None,
    *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    """Without `y_scale` its result is float32."""
    a, b = (g.transpose(x, (1, 0) if turns else (0, 1)) for x, turns in ((a, transA), (b, transB)))
    sums = integer_matmul(g, a, a_zero_point, b, b_zero_point)
    sums, factor = sums if c is None else sums + c, product_scale(g, alpha * a_scale, b_scale)
    if y_scale is None:
        return g.cast(sums, FLOAT32) * factor
    return _requantised(g, sums, factor / _number(g, y_scale), y_zero_point, (y_zero_point or a).dtype)


def _register_binary(name: str, function: str) -> None:
    @extension(name)
    def binary(
        g: Graph, a: Value, a_scale: Value, a_zero_point: Value | None, b: Value, b_scale: Value,
        b_zero_point: Value | None, c_scale: Value, c_zero_point: Value | None = None,
    ) -> Value:  # fmt: skip
        terms = dequantize_linear(g, a, a_scale, a_zero_point), dequantize_linear(g, b, b_scale, b_zero_point)
        return _quantised(g, g.apply(function, *terms), c_scale, c_zero_point, a.dtype)


_register_binary("QLinearAdd", "add")
_register_binary("QLinearMul", "mul")


@extension("QLinearSigmoid")
def sigmoid(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y_scale: Value,
    y_zero_point: Value | None = None,
) -> Value:
    real = g.apply("sigmoid", dequantize_linear(g, x, x_scale, x_zero_point))
    return _quantised(g, real, y_scale, y_zero_point, x.dtype)


@extension("QLinearLeakyRelu")
def leaky_relu(
    g: Graph, x: Value, x_scale: Value, x_zero_point: Value | None, y_scale: Value,
    y_zero_point: Value | None = None, *, alpha: float = 0.01,
) -> Value:  # fmt: skip
    real = g.apply("prelu", dequantize_linear(g, x, x_scale, x_zero_point), alpha)
    return _quantised(g, real, y_scale, y_zero_point, x.dtype)


@extension("QLinearSoftmax")
def softmax(
    g: Graph, x: Value, x_scale: Value, x_zero_point: Value | None, y_scale: Value, y_zero_point: Value,
    *, opset: int, axis: int = -1,
) -> Value:  # fmt: skip
    """Here `opset` is an attribute, which says whose Softmax it stands for."""
    real = OPERATORS["Softmax"].build(
        g, dequantize_linear(g, x, x_scale, x_zero_point), axis=axis, opset=opset
    )
    return quantize_linear(g, real, y_scale, y_zero_point)


@extension("QLinearWhere")
def where(
    g: Graph, condition: Value, x: Value, x_scale: Value, x_zero_point: Value, y: Value, y_scale: Value,
    y_zero_point: Value, z_scale: Value, z_zero_point: Value,
) -> Value:  # fmt: skip
    choices = dequantize_linear(g, x, x_scale, x_zero_point), dequantize_linear(g, y, y_scale, y_zero_point)
    return quantize_linear(g, g.where(condition, *choices), z_scale, z_zero_point)


@extension("QLinearConcat")
def concat(g: Graph, y_scale: Value, y_zero_point: Value, *inputs: Value, axis: int) -> Value:
    if len(inputs) % 3:
        raise ArgumentError("each of its tensors must be followed by a scale and a zero point")
    reals = (dequantize_linear(g, *inputs[first : first + 3]) for first in range(0, len(inputs), 3))
    return g.concat([quantize_linear(g, real, y_scale, y_zero_point) for real in reals], axis)


@extension("QLinearGlobalAveragePool")
def global_average_pool(
    g: Graph, x: Value, x_scale: Value, x_zero_point: Value, y_scale: Value, y_zero_point: Value,
    *, channels_last: int = 0,
) -> Value:  # fmt: skip
    def layer(x: Value) -> Value:
        levels = g.cast(centred(g, x, g.reshape(x_zero_point, ())), np.int32)
        factor = _number(g, x_scale) / (_number(g, y_scale) * math.prod(x.shape[2:]))
        return _requantised(g, g.reduce("sum", levels, range(2, x.ndim)), factor, y_zero_point, x.dtype)

    return _in_layout(g, x, channels_last, layer)


@extension("QLinearAveragePool")
def windowed_average_pool(
    g: Graph, x: Value, x_scale: Value, x_zero_point: Value | None, y_scale: Value,
    y_zero_point: Value | None = None, *, kernel_shape: list[int], strides: Numbers = None, pads: Numbers = None,
    auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0, channels_last: int = 0,
) -> Value:  # fmt: skip
    def layer(x: Value) -> Value:
        means = average_pool(
            g, dequantize_linear(g, x, x_scale, x_zero_point), kernel_shape=kernel_shape, strides=strides,
            pads=pads, auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad,
        )  # fmt: skip
        # Means often lie halfway between two levels, and onnxruntime adds the zero point before it rounds them.
        levels = means / _number(g, y_scale) + (0 if y_zero_point is None else _number(g, y_zero_point))
        return saturated(g, g.apply("round", levels), x.dtype)

    return _in_layout(g, x, channels_last, layer)


@extension("NhwcMaxPool")
def channels_last_max_pool(
    g: Graph, x: Value, *, kernel_shape: list[int], strides: Numbers = None, dilations: Numbers = None,
    pads: Numbers = None, auto_pad: AutoPad = "NOTSET", ceil_mode: int = 0,
) -> Value:  # fmt: skip
    def layer(x: Value) -> Value:
        return max_pool(
            g, x, kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad,
            ceil_mode=ceil_mode, outputs=1,
        )[0]  # fmt: skip

    return _in_layout(g, x, True, layer)
