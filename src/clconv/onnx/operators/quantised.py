"""Quantisation, and products of integers"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ...core.element_types import FLOAT32
from ...core.errors import ArgumentError, UnsupportedError
from ...core.layout import Array, DType, ceil_div
from ...graph.builder import Graph
from ...graph.ir import Value
from ...ops.pointwise.functions import Function
from ..files import TYPES
from .extensions import extension
from .integer_products import by_column, by_row, integer_conv, integer_matmul
from .layers import UP_TO_3D, convolution_windows
from .pointwise import unknown_type
from .recurrent import TRAITS, Direction, Names, Reals, cell_of, recur
from .registry import along, axis_of, operator
from .windows import AutoPad, Numbers

_BIT_FIELD = Function("bit_field", None, lambda x, shift, mask: x >> shift & mask, "x >> y & z")


def saturated(g: Graph, levels: Value, dtype: DType) -> Value:
    """Whole numbers as the integer type, with those beyond its range at its ends."""
    return g.cast(g.clip(levels, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)), dtype)


@extension("QuantizeLinear", objection=unknown_type)
@operator("QuantizeLinear", ignored=("saturate",), objection=unknown_type)
def quantize_linear(
    g: Graph, x: Value, y_scale: Value, y_zero_point: Value | None = None,
    *, axis: int = 1, block_size: int = 0, output_dtype: int = 0, precision: Literal[0, 1] = 0,
) -> Value:  # fmt: skip
    dtype = TYPES.get(output_dtype, np.dtype(np.uint8)) if y_zero_point is None else y_zero_point.dtype
    scale, zero = (_per_element(g, term, x, axis, block_size) for term in (y_scale, y_zero_point))
    return saturated(g, g.apply("round", g.cast(x, FLOAT32) / scale) + zero, dtype)


@extension("DequantizeLinear", objection=unknown_type)
@operator("DequantizeLinear", objection=unknown_type)
def dequantize_linear(
    g: Graph, x: Value, x_scale: Value, x_zero_point: Value | None = None,
    *, axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Value:  # fmt: skip
    scale, zero = (_per_element(g, term, x, axis, block_size) for term in (x_scale, x_zero_point))
    return g.cast((g.cast(x, FLOAT32) - zero) * scale, TYPES.get(output_dtype, x_scale.dtype))


def _per_element(g: Graph, term: Value | None, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, for the whole tensor, for each slice or for each block, that broadcasts to `x`."""
    term = g.constant(0 if term is None else term, FLOAT32)
    if term.size == 1:
        return g.reshape(term, ())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return g.gather(term, np.arange(x.shape[axis]) // block_size, axis)
    return g.reshape(term, (x.shape[axis], *[1] * (x.ndim - axis - 1)))


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Graph, x: Value) -> list[Value]:
    """A tensor of zeros gets a scale of 1, as in onnxruntime."""
    real = g.cast(x, FLOAT32)
    low, high = (g.apply(kind, g.reduce(kind, real, keepdims=False), 0) for kind in ("min", "max"))
    scale = g.where(g.apply("equal", low, high), 1, (high - low) / 255)
    zero = saturated(g, g.apply("round", -low / scale), np.dtype(np.uint8))
    return [quantize_linear(g, real, scale, zero), scale, zero]


@operator("MatMulInteger")
def mat_mul_integer(
    g: Graph, a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    return integer_matmul(g, a, a_zero_point, b, b_zero_point)


@operator("ConvInteger", **UP_TO_3D)
def conv_integer(
    g: Graph, x: Value, w: Value, x_zero_point: Value | None = None, w_zero_point: Value | None = None,
    *, kernel_shape: Numbers = None, strides: Numbers = None, dilations: Numbers = None, pads: Numbers = None,
    auto_pad: AutoPad = "NOTSET", group: int = 1,
) -> Value:  # fmt: skip
    windows = convolution_windows(x, w, kernel_shape, strides, dilations, pads, auto_pad)
    return integer_conv(g, x, x_zero_point, w, w_zero_point, windows, group)


def product_scale(g: Graph, a_scale: Value, b_scale: Value) -> Value:
    """The scale of the sums of a matrix product."""
    return by_row(g, g.cast(a_scale, FLOAT32)) * by_column(g, g.cast(b_scale, FLOAT32))


@extension("MatMulIntegerToFloat")
def mat_mul_integer_to_float(
    g: Graph, a: Value, b: Value, a_scale: Value, b_scale: Value, a_zero_point: Value | None = None,
    b_zero_point: Value | None = None, bias: Value | None = None,
) -> Value:  # fmt: skip
    sums = g.cast(integer_matmul(g, a, a_zero_point, b, b_zero_point), FLOAT32)
    # onnxruntime fuses this from a Mul, so a vector of either's scales runs along the last axis.
    scaled = sums * (by_column(g, g.cast(a_scale, FLOAT32)) * by_column(g, g.cast(b_scale, FLOAT32)))
    return g.cast(scaled if bias is None else scaled + bias, a_scale.dtype)


@extension("DynamicQuantizeMatMul")
def dynamic_quantize_mat_mul(
    g: Graph, a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    levels, scale, zero = dynamic_quantize_linear(g, a)
    return mat_mul_integer_to_float(g, levels, b, scale, b_scale, zero, b_zero_point, bias)


@extension("DynamicQuantizeLSTM", outputs=3, **TRAITS)
def dynamic_quantize_lstm(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None, sequence_lens: Value | None, initial_h: Value | None,
    initial_c: Value | None, peepholes: Value | None, w_scale: Value, w_zero_point: Value, r_scale: Value,
    r_zero_point: Value, *, direction: Direction = "forward", activations: Names = None,
    activation_alpha: Reals = None, activation_beta: Reals = None, clip: float = np.inf, input_forget: int = 0,
) -> list[Value]:  # fmt: skip
    """Its weights are the transposes of LSTM's, with a scale for each direction or for each column."""

    def weights(levels: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (g.reshape(g.cast(term, FLOAT32), (levels.shape[0], 1, -1)) for term in (scale, zero))
        return g.transpose((g.cast(levels, FLOAT32) - zero) * scale, (0, 2, 1))

    cell = cell_of(
        "lstm", direction, activations, activation_alpha, activation_beta, clip, couples_gates=bool(input_forget),
        quantises_state=True,
    )  # fmt: skip
    rounded = dequantize_linear(g, *dynamic_quantize_linear(g, x))
    w, r = weights(w, w_scale, w_zero_point), weights(r, r_scale, r_zero_point)
    return recur(g, cell, rounded, w, r, b, sequence_lens, [initial_h, initial_c], peepholes)


def _reordered_blocks(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    return "the input g_idx" if 4 in constants else None


@extension("MatMulNBits", ignored=("accuracy_level",), objection=_reordered_blocks, limit="No `g_idx`.")
def mat_mul_n_bits(
    g: Graph, a: Value, b: Value, scales: Value, zero_points: Value | None = None, g_idx: Value | None = None,
    bias: Value | None = None, *, K: int, N: int, block_size: int, bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Value:  # fmt: skip
    """Only the weights are quantised, in blocks along K. They are widened once."""
    if g_idx is not None:
        raise UnsupportedError("it has the input g_idx; quantise the model without reordering its blocks")
    if min(K, N, block_size) < 1:
        raise ArgumentError("K, N and block_size must be positive")
    blocks = ceil_div(K, block_size)

    def unpacked(packed: Value, shape: tuple[int, int, int]) -> Value:
        """The first number of each byte is in its lowest bits."""
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        fields = g.apply(_BIT_FIELD, g.reshape(packed, (-1, 1)), shifts, np.uint8(2**bits - 1))
        return g.cast(g.slice(g.reshape(fields, shape), along(1, 0, blocks)), FLOAT32)

    if zero_points is None:
        zero = g.constant(2 ** (bits - 1), FLOAT32)
    elif zero_points.dtype == np.uint8:
        zero = unpacked(zero_points, (N, -1, 1))
    else:
        zero = g.reshape(zero_points, (N, blocks, 1))
    weight = (unpacked(b, (N, blocks, block_size)) - zero) * g.reshape(scales, (N, blocks, 1))
    return g.linear(a, g.slice(g.reshape(weight, (N, -1)), along(1, 0, K)), bias)
