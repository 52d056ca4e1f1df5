"""The gradients of smooth and hard activations. Each is one function, which a loop can recompute cheaply.

`x` is the activation's input, and `y` the gradient of its result.
"""

import math
from typing import Any

import numpy as np

from ...core.activation import NAMED
from ...core.layout import Array
from ...core.source import literal
from ...graph import Value
from ...ops.pointwise.functions import FUNCTIONS, Function
from .registry import Site, rule

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
#: GELU's approximation is x * sigmoid(x * (_LINEAR + _CUBIC * x²)).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _gelu_slope(x: Array) -> Any:
    return (1 + FUNCTIONS["erf"].numpy(x / math.sqrt(2))) / 2 + x * np.exp(x * x / -2) * _NORMAL_PEAK


def _silu_slope(x: Array) -> Any:
    sigmoid = NAMED["sigmoid"].apply
    return sigmoid(x) * (1 + x * sigmoid(-x))


_GELU = Function(
    "gelu_gradient",
    f"y * (REAL(0.5) * erfc(x * {literal(-math.sqrt(0.5))}) + x * exp(x * x * REAL(-0.5)) * {literal(_NORMAL_PEAK)})",
    lambda x, y: y * _gelu_slope(x),
    fast_form="y * gelu_slope_T(x, IS_ROUGH)",
)
_SILU = Function(
    "silu_gradient",
    "y / (1 + exp(-x)) * (1 + x / (1 + exp(x)))",
    lambda x, y: y * _silu_slope(x),
    fast_form="y * silu_slope_T(x, IS_ROUGH)",
)
_HARDSWISH = Function(
    "hardswish_gradient",
    f"x <= -3 ? (T)0 : x < 3 ? y * (x * {literal(1 / 3)} + REAL(0.5)) : y",
    lambda x, y: np.where(x <= -3, 0, np.where(x < 3, y * (x / 3 + 0.5), y)),
)
_HARDSIGMOID = Function(
    "hardsigmoid_gradient",
    f"(x > -3) & (x < 3) ? y * {literal(1 / 6)} : (T)0",
    lambda x, y: np.where(abs(x) < 3, y / 6, 0),
)


@rule("gelu_backward")
def _gelu_backward(site: Site, gradient: Value, x: Value, approximate: str = "none") -> Value:
    g = site.g
    if approximate == "none":
        return g.apply(_GELU, x, gradient)
    x = g.real(x)
    square = x * x
    gate = g.apply("sigmoid", x * (_LINEAR + _CUBIC * square))
    return g.real(gradient) * gate * (1 + (1 - gate) * x * (_LINEAR + 3 * _CUBIC * square))


@rule("silu_backward")
def _silu_backward(site: Site, gradient: Value, x: Value) -> Value:
    return site.g.apply(_SILU, x, gradient)


@rule("hardswish_backward")
def _hardswish_backward(site: Site, gradient: Value, x: Value) -> Value:
    return site.g.apply(_HARDSWISH, x, gradient)


@rule("hardsigmoid_backward")
def _hardsigmoid_backward(site: Site, gradient: Value, x: Value) -> Value:
    return site.g.apply(_HARDSIGMOID, x, gradient)
