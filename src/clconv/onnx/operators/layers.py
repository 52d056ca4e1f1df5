"""Convolutions and products"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.element_types import is_float
from ...core.errors import ArgumentError, UnsupportedError
from ...core.layout import Array
from ...core.window import Windows, split_padding
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import operator
from .windows import AutoPad, Numbers, given_windows, ordered, padded


def _too_many_axes(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    count = constants[1].ndim - 2 if 1 in constants else len(attributes.get("kernel_shape", ()))
    return f"a {count}-D kernel_shape" if count > 3 else None


UP_TO_3D: dict[str, Any] = {"objection": _too_many_axes, "limit": "1-D to 3-D."}


def kernel_of(weight: Value, kernel_shape: Numbers) -> tuple[int, ...]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ArgumentError(f"kernel_shape is {kernel_shape}, but the weights have shape {weight.shape}")
    if weight.ndim > 5:
        raise UnsupportedError(f"weights of shape {weight.shape} have over three spatial axes")
    return weight.shape[2:]


def convolution_windows(
    x: Value,
    w: Value,
    kernel_shape: Numbers,
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    auto_pad: AutoPad,
) -> Windows:
    return padded(x, given_windows(x, kernel_of(w, kernel_shape), strides, dilations, pads), auto_pad)


@operator("Conv", **UP_TO_3D)
def conv(
    g: Graph, x: Value, w: Value, b: Value | None = None, *, kernel_shape: Numbers = None, strides: Numbers = None,
    dilations: Numbers = None, pads: Numbers = None, auto_pad: AutoPad = "NOTSET", group: int = 1,
) -> Value:  # fmt: skip
    return g.conv(x, w, b, convolution_windows(x, w, kernel_shape, strides, dilations, pads, auto_pad), group)


@operator("ConvTranspose", **UP_TO_3D)
def conv_transpose(
    g: Graph, x: Value, w: Value, b: Value | None = None, *, kernel_shape: Numbers = None, strides: Numbers = None,
    dilations: Numbers = None, pads: Numbers = None, auto_pad: AutoPad = "NOTSET", group: int = 1,
    output_padding: Numbers = None, output_shape: Numbers = None,
) -> Value:  # fmt: skip
    windows = given_windows(x, kernel_of(w, kernel_shape), strides, dilations, pads)
    count, cropped = len(windows), []
    for axis, (window, extra) in enumerate(zip(windows, output_padding or [0] * count, strict=True)):
        length = x.shape[2 + axis]
        whole = window.extent(length) + extra
        before, after = (0, 0) if auto_pad == "VALID" else window.padding
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[axis - count] if output_shape else min(length * window.stride, whole)
            before = ordered(split_padding(max(whole - size, 0)), auto_pad)[0]
            after = whole - size - before
        cropped.append(window._replace(padding=(before, after - extra)))
    return g.conv_transpose(x, w, b, cropped, group)


@operator("MatMul")
def mat_mul(g: Graph, a: Value, b: Value) -> Value:
    return g.matmul(a, b)


def _times(g: Graph, x: Value, factor: float) -> Value:
    """In a type that holds both: float16 may not hold the factor, nor float32 an integer."""
    if factor == 1:
        return x
    is_whole = not is_float(x.dtype) and float(factor).is_integer() and 0 <= factor <= np.iinfo(x.dtype).max
    return x * int(factor) if is_whole else g.real(x) * factor


@operator("Gemm")
def gemm(
    g: Graph, a: Value, b: Value, c: Value | None = None,
    *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    if b.ndim != 2:
        raise ArgumentError(f"its second input must be a matrix, not of shape {b.shape}")
    left = g.transpose(a, (*range(a.ndim - 2), -1, -2)) if transA and a.ndim > 1 else a
    if is_float(a.dtype):
        product = g.linear(left, b if transB else g.transpose(b, (1, 0)))
    else:
        product = g.matmul(left, g.transpose(b, (1, 0)) if transB else b)
    result = _times(g, product, alpha)
    if c is not None and beta:
        term = _times(g, c, beta)
        result = result + term if result.dtype == term.dtype else g.real(result) + g.real(term)
    if result.shape != product.shape:
        raise ArgumentError(f"its third input does not broadcast to the product's shape {product.shape}")
    return g.cast(result, a.dtype)
