"""Activations, arithmetic, logic and casts"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, Literal

import numpy as np

from ...core import activation
from ...core.element_types import FLOAT64, accumulator_type, is_float
from ...core.errors import UnsupportedError
from ...core.layout import Array
from ...graph.builder import Graph
from ...graph.ir import Value
from ..files import TYPES, type_name
from .registry import operator

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p Neg Not "
    "Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh Add And Div Equal Greater Less Mul Or Sub Xor"
)
_RENAMED = {
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "BitwiseNot": "invert",
    "GreaterOrEqual": "greater_equal", "LessOrEqual": "less_equal",
}  # fmt: skip


def _register_plain(name: str, function: str) -> None:
    @operator(name)
    def plain(g: Graph, *arguments: Value) -> Value:
        return g.apply(function, *arguments)


def _register_variadic(name: str, function: str) -> None:
    @operator(name)
    def variadic(g: Graph, *arguments: Value) -> Value:
        return reduce(lambda x, y: g.apply(function, x, y), arguments)


for _name, _function in ({name: name.lower() for name in _SAME_NAME.split()} | _RENAMED).items():
    _register_plain(_name, _function)
for _name, _function in {"Max": "max", "Min": "min", "Sum": "add"}.items():
    _register_variadic(_name, _function)


@operator("Mean")
def mean(g: Graph, first: Value, *others: Value) -> Value:
    return sum(others, first) / (1 + len(others))


@operator("Reciprocal")
def reciprocal(g: Graph, x: Value) -> Value:
    return 1 / x


@operator("Mod")
def mod(g: Graph, a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return g.apply("fmod" if fmod else "mod", a, b)


@operator("Pow")
def power(g: Graph, x: Value, y: Value) -> Value:
    known = y.array
    if is_float(x.dtype):
        if is_float(y.dtype) or (known is not None and (known.astype(x.dtype) == known).all()):
            return g.apply("pow", x, g.cast(y, x.dtype))
        # A float may round an odd exponent to an even one, so the sign comes from the integer.
        size = g.apply("pow", g.apply("abs", x), g.cast(y, accumulator_type(x.dtype)))
        is_odd = g.cast(g.apply("and", y, 1), np.bool_)
        is_negative = g.apply("or", g.apply("less", x, 0), g.apply("less", 1 / x, 0))  # -0 too
        return g.cast(g.where(g.apply("and", is_odd, is_negative), -size, size), x.dtype)
    is_signed = x.dtype.kind == "i"
    wide = x.dtype if y.dtype == x.dtype else np.dtype(np.int64 if is_signed else np.uint64)
    whole = g.cast(g.apply("pow", g.cast(x, wide), g.cast(y, wide)), x.dtype)
    if not is_float(y.dtype) or (known is not None and (known == np.trunc(known)).all()):
        return whole
    fractional = g.cast(g.apply("pow", g.cast(x, FLOAT64), g.cast(y, FLOAT64)), x.dtype)
    return g.where(g.apply("equal", y, g.apply("trunc", y)), whole, fractional)


@operator("BitShift")
def bit_shift(g: Graph, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    if direction == "RIGHT" and x.dtype.kind == "i":  # a shift past the width leaves the sign
        last = 8 * x.dtype.itemsize - 1
        y = g.where(g.apply("less", y, 0), last, g.apply("min", y, last))
    return g.apply(f"shift_{direction.lower()}", x, y)


@operator("IsInf")
def is_inf(g: Graph, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    wanted = g.where(g.apply("less", x, 0), np.bool_(detect_negative), np.bool_(detect_positive))
    return g.apply("and", g.apply("isinf", x), wanted)


@operator("Where")
def where(g: Graph, condition: Value, x: Value, y: Value) -> Value:
    return g.where(condition, x, y)


@operator("Clip")
def clip(g: Graph, input: Value, min: Value | None = None, max: Value | None = None) -> Value:
    low, high = (None if bound is None else g.cast(bound, input.dtype) for bound in (min, max))
    return g.clip(input, low, high)


@operator("Relu")
def relu(g: Graph, x: Value) -> Value:
    return g.apply("relu", x) if is_float(x.dtype) else g.apply("max", x, 0)


@operator("LeakyRelu")
def leaky_relu(g: Graph, x: Value, *, alpha: float = 0.01) -> Value:
    return g.apply("prelu", x, alpha)


@operator("PRelu")
def prelu(g: Graph, x: Value, slope: Value) -> Value:
    return g.apply("prelu", x, slope) if is_float(x.dtype) else g.where(g.apply("less", x, 0), x * slope, x)


@operator("Elu")
def elu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return g.apply(activation.elu(alpha), x)


@operator("Selu")
def selu(
    g: Graph, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return gamma * elu(g, x, alpha=alpha)


@operator("Celu")
def celu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return g.apply("max", x, 0) + g.apply("min", alpha * g.apply("expm1", x / alpha), 0)


@operator("ThresholdedRelu")
def thresholded_relu(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return g.where(g.apply("greater", x, alpha), x, 0)


@operator("HardSigmoid")
def hard_sigmoid(g: Graph, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.clip(x * alpha + beta, 0, 1)


@operator("Softsign")
def softsign(g: Graph, x: Value) -> Value:
    return x / (1 + g.apply("abs", x))


@operator("Shrink")
def shrink(g: Graph, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = g.real(x)
    positive = g.where(g.apply("greater", real, lambd), real - bias, 0)
    return g.cast(g.where(g.apply("less", real, -lambd), real + bias, positive), x.dtype)


@operator("Mish")
def mish(g: Graph, x: Value) -> Value:
    return x * g.apply("tanh", g.apply("softplus", x))


@operator("Swish")
def swish(g: Graph, x: Value, *, alpha: float = 1.0) -> Value:
    return g.apply("silu", x) if alpha == 1 else x * g.apply("sigmoid", x * alpha)


@operator("Gelu")
def gelu(g: Graph, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    if approximate == "none":
        return g.apply("gelu", x)
    wide = g.cast(x, accumulator_type(x.dtype))
    inner = wide * (1 + 0.044715 * wide * wide)
    return g.cast(wide * g.apply("sigmoid", math.sqrt(8 / math.pi) * inner), x.dtype)


@operator("SwiGLU")
def swi_glu(g: Graph, a: Value, b: Value, *, alpha: float = 1.0) -> Value:
    return swish(g, a, alpha=alpha) * b


@operator("GeGLU")
def ge_glu(g: Graph, a: Value, b: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return gelu(g, a, approximate=approximate) * b


def _trains(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    drops = 1 not in constants or constants[1].any()
    return "training_mode" if 2 in constants and constants[2].any() and drops else None


@operator("Dropout", ignored=("seed",), objection=_trains, limit="Not in training mode.")
def dropout(
    g: Graph, data: Value, ratio: Value | None = None, training_mode: Value | None = None
) -> list[Value]:
    terms = [term.array for term in (ratio, training_mode) if term is not None]
    if training_mode is not None and not any(term is not None and not term.any() for term in terms):
        raise UnsupportedError("Dropout in training mode is not supported; export the model for inference")
    return [data, g.full(data.shape, True, np.bool_)]


def unknown_type(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    """The attributes that name a type."""
    for name in ("to", "dtype", "output_dtype"):
        number = attributes.get(name)
        if number is not None and number not in TYPES and (number or name == "to"):
            return f"{name}={type_name(number)}"
    return None


@operator("Cast", ignored=("saturate", "round_mode"), objection=unknown_type)
def cast(g: Graph, input: Value, *, to: int) -> Value:
    return g.cast(input, TYPES[to])


@operator("CastLike", ignored=("saturate", "round_mode"))
def cast_like(g: Graph, input: Value, target_type: Value) -> Value:
    return g.cast(input, target_type.dtype)
