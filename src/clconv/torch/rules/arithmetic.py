"""Pointwise operators and reductions."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx

from ...core import activation
from ...core.element_types import FLOAT32, STORAGE_ONLY, is_float
from ...core.errors import UnsupportedError
from ...core.layout import DType
from ...graph import Value
from ...ops.pointwise.functions import Function
from ..element_types import numpy_type
from .indexing import with_an_axis
from .registry import RULES, Site, converted, rule

_SAME_NAME = (
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "erf", "exp", "expm1", "floor",
    "fmod", "hardsigmoid", "hardswish", "log", "log1p", "mul", "neg", "pow", "rsqrt", "sigmoid", "silu",
    "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
)  # fmt: skip
_RENAMED = {
    "maximum": "max", "minimum": "min", "remainder": "mod", "_prelu_kernel": "prelu",
    "logical_not": "not", "logical_and": "and", "logical_or": "or", "logical_xor": "xor", "bitwise_not": "invert",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "bitwise_left_shift": "shift_left",
    "__lshift__": "shift_left",
}  # fmt: skip
_TESTS = {
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "isnan": "isnan", "isinf": "isinf",
}  # fmt: skip

#: ReLU's gradient. As one function and not a `where`, it fuses into the convolution that makes the gradient `y`.
_ABOVE = Function("gate", "x <= z ? (T)0 : y", lambda x, y, z: np.where(x <= z, 0, y))
_BETWEEN = Function(
    "gate", "(x <= z) | (x >= w) ? (T)0 : y", lambda x, y, z, w: np.where((x <= z) | (x >= w), 0, y)
)
_LEAKING = Function("gate", "x > 0 ? y : y * z", lambda x, y, z: np.where(x > 0, y, y * z))

_COPYSIGN = Function("copysign", "copysign(x, y)", np.copysign, is_step=True)
#: The functions that only PyTorch has.
_OWN = (
    Function("atan2", "atan2(x, y)", np.arctan2),
    _COPYSIGN,
    Function("erfc", "erfc(x)", np.vectorize(math.erfc, otypes=[float])),
    Function("exp2", "exp2(x)", np.exp2),
    Function("log2", "log2(x)", np.log2),
    Function("log10", "log10(x)", np.log10),
    Function("hypot", "hypot(x, y)", np.hypot),
    Function("fmax", "(x > y) | (y != y) ? x : y", np.fmax, "max(x, y)"),
    Function("fmin", "(x < y) | (y != y) ? x : y", np.fmin, "min(x, y)"),
)


def typed(site: Site, *arguments: Any) -> list[Value]:
    """The arguments in the result's type. A scalar beside a 16-bit float stays in float32."""
    is_narrow = site.dtype in STORAGE_ONLY
    return [
        converted(site.g, x, FLOAT32 if is_narrow and not _is_array(x, site.dtype) else site.dtype)
        for x in arguments
    ]


def _is_array(x: Any, dtype: DType) -> bool:
    return isinstance(x, Value) and (x.ndim > 0 or x.dtype == dtype)


def _apply(function: str | Function, site: Site, *arguments: Any) -> Value:
    return site.g.apply(function, *typed(site, *arguments))


def _test(name: str, site: Site, *arguments: Any) -> Value:
    """PyTorch compares in the arguments' common type, even where that wraps a number round or rounds it."""
    examples: Any = fx.node.map_arg(site.node.args, lambda node: node.meta["val"])
    dtype = numpy_type(torch.result_type(examples[0], examples[-1]))
    return site.g.apply(name, *(converted(site.g, x, dtype) for x in arguments))


RULES |= {name: partial(_apply, _RENAMED.get(name, name)) for name in (*_SAME_NAME, *_RENAMED)}
RULES |= {name: partial(_test, ours) for name, ours in _TESTS.items()}
RULES |= {function.name: partial(_apply, function) for function in _OWN}


@rule("bitwise_right_shift", "__rshift__")
def _shift_right(site: Site, x: Any, bits: Any) -> Value:
    """A negative number gives -1 when it is shifted by more bits than it has, where the engine's shift gives 0."""
    g, (x, bits) = site.g, typed(site, x, bits)
    if site.dtype.kind == "i":
        most = 8 * site.dtype.itemsize - 1
        bits = g.where(g.apply("less", bits, 0), most, g.apply("min", bits, most))
    return g.apply("shift_right", x, bits)


@rule("sign", "sgn")
def _sign(site: Site, x: Value) -> Value:
    """It is 0 for a NaN, where NumPy's and the engine's is a NaN."""
    return site.g.where(site.g.apply("isnan", x), 0, site.g.apply("sign", x))


@rule("signbit")
def _signbit(site: Site, x: Value) -> Value:
    return site.g.apply("less", site.g.apply(_COPYSIGN, 1, x) if is_float(x.dtype) else x, 0)


@rule("add")
def _add(site: Site, x: Any, y: Any, alpha: float = 1) -> Value:
    x, y, factor = typed(site, x, y, alpha)
    return site.g.apply("or" if site.dtype.kind == "b" else "add", x, y if alpha == 1 else y * factor)


@rule("sub")
def _sub(site: Site, x: Any, y: Any, alpha: float = 1) -> Value:
    x, y, factor = typed(site, x, y, alpha)
    return site.g.apply("sub", x, y if alpha == 1 else y * factor)


@rule("div")
def _div(site: Site, x: Any, y: Any, rounding_mode: str | None = None) -> Value:
    g, (x, y) = site.g, typed(site, x, y)
    if rounding_mode is None:
        return g.apply("div", x, y)
    if rounding_mode == "trunc":
        return g.apply("trunc", g.cast(x / y, site.dtype))
    if not is_float(site.dtype):
        rest = g.apply("fmod", x, y)
        is_rounded_up = g.apply("less", g.apply("sign", rest) * g.apply("sign", y), 0)
        return g.apply("div", x, y) - g.cast(is_rounded_up, site.dtype)
    x, y = g.real(x), g.real(y)
    floored = g.apply("round", (x - g.apply("mod", x, y)) / y)
    return g.where(g.apply("equal", y, 0), x / y, floored)


@rule("floor_divide")
def _floor_divide(site: Site, x: Any, y: Any) -> Value:
    return _div(site, x, y, "floor")


@rule("reciprocal")
def _reciprocal(site: Site, x: Value) -> Value:
    return 1 / typed(site, x)[0]


@rule("round")
def _round(site: Site, x: Value, decimals: int = 0) -> Value:
    g, power = site.g, 10.0 ** abs(decimals)
    if not decimals:
        return g.apply("round", x)
    x = g.real(x)
    return g.apply("round", x * power) / power if decimals > 0 else g.apply("round", x / power) * power


@rule("where")
def _where(site: Site, condition: Value, x: Any, y: Any) -> Value:
    return site.g.where(condition, *typed(site, x, y))


@rule("clamp", "clamp_min")
def _clamp(site: Site, x: Value, min: Any = None, max: Any = None) -> Value:
    low, high = (None if bound is None else converted(site.g, bound, site.dtype) for bound in (min, max))
    return site.g.clip(site.g.cast(x, site.dtype), low, high)


@rule("clamp_max")
def _clamp_max(site: Site, x: Value, max: Any) -> Value:
    return _clamp(site, x, None, max)


@rule("hardtanh")
def _hardtanh(site: Site, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return _clamp(site, x, min_val, max_val)


@rule("relu")
def _relu(site: Site, x: Value) -> Value:
    return site.g.apply("relu", x) if is_float(x.dtype) else site.g.apply("max", x, 0)


@rule("leaky_relu")
def _leaky_relu(site: Site, x: Value, negative_slope: float = 0.01) -> Value:
    return site.g.apply(activation.leaky_relu(negative_slope), x)


@rule("gelu")
def _gelu(site: Site, x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return site.g.apply("gelu", x)
    x = site.g.real(x)
    return 0.5 * x * (1 + site.g.apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@rule("threshold_backward")
def _threshold_backward(site: Site, gradient: Value, x: Value, threshold: float) -> Value:
    return site.g.apply(_ABOVE, x, gradient, threshold)


@rule("hardtanh_backward")
def _hardtanh_backward(site: Site, gradient: Value, x: Value, low: float, high: float) -> Value:
    return site.g.apply(_BETWEEN, x, gradient, low, high)


@rule("leaky_relu_backward")
def _leaky_relu_backward(site: Site, gradient: Value, x: Value, slope: float, is_result: bool) -> Value:
    return site.g.apply(_LEAKING, x, gradient, slope)


@rule("hardshrink_backward", "softshrink_backward")
def _shrink_backward(site: Site, gradient: Value, x: Value, lambd: float) -> Value:
    return site.g.apply(_ABOVE, site.g.apply("abs", x), gradient, lambd)


def _axes(x: Value, dim: int | Sequence[int] | None) -> Any:
    """PyTorch takes no axes to mean all, and lets a scalar have one."""
    return None if not x.ndim or dim is None or (not isinstance(dim, int) and not dim) else dim


def _reduce(
    kind: Any, site: Site, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return site.g.reduce(kind, site.g.cast(x, site.dtype), _axes(x, dim), keepdim)


def _quantifier(kind: Any, site: Site, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    """`any` or `all`. For a uint8 input the result is uint8 too, but still 0 or 1."""
    return site.g.reduce(kind, site.g.cast(x, np.bool_), _axes(x, dim), keepdim)


_REDUCTIONS = {"sum": "sum", "mean": "mean", "prod": "prod", "amax": "max", "amin": "min"}
RULES |= {name: partial(_reduce, kind) for name, kind in _REDUCTIONS.items()}
RULES |= {"any": partial(_quantifier, "max"), "all": partial(_quantifier, "min")}


def _place_of(kind: Any, site: Site, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    flat = site.g.reshape(x, (x.size,)) if _axes(x, dim) is None else x
    return site.g.reshape(site.g.arg_reduce(kind, flat, dim or 0), site.shape)


def _extreme(kind: Any, site: Site, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Value):
        return _apply(kind, site, x, dim)
    value = _reduce(kind, site, x, dim, keepdim)
    return value if dim is None else (value, _place_of(kind, site, x, dim))


RULES |= {f"arg{kind}": partial(_place_of, kind) for kind in ("max", "min")}
RULES |= {kind: partial(_extreme, kind) for kind in ("max", "min")}


@rule("var_mean")
def _var_mean(
    site: Site, x: Value, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Value, ...]:
    correction = 1 if correction is None else correction
    mean, variance = site.g.moments(x, _axes(x, dim), correction)
    if (count := x.size // max(mean.size, 1)) <= correction:
        raise UnsupportedError(f"over only {count} values")
    return tuple(site.g.narrow(site.g.reshape(v, site.shape), x.dtype) for v in (variance, mean))


@rule("var")
def _var(site: Site, *args: Any, **kwargs: Any) -> Value:
    return _var_mean(site, *args, **kwargs)[0]


@rule("_softmax")
def _softmax(site: Site, x: Value, dim: int, half_to_float: bool) -> Value:
    return site.g.reshape(site.g.softmax(with_an_axis(site.g, x), dim), site.shape)


@rule("_log_softmax")
def _log_softmax(site: Site, x: Value, dim: int, half_to_float: bool) -> Value:
    return site.g.reshape(site.g.softmax(with_an_axis(site.g, x), dim, log=True), site.shape)
