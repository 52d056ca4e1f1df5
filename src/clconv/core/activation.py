"""An activation is one record, from which kernels, references and front ends all draw."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .errors import ArgumentError, ArgumentTypeError
from .expression import ExpressionError, translate
from .layout import Array
from .source import literal


@dataclass(frozen=True)
class Activation:
    """A function applied to each output, written as an OpenCL C expression in the scalar `x`.

    The expression may use numbers, arithmetic, comparisons, `?:` and OpenCL's math functions:
    `Activation("x > 0 ? x : x * x")`.
    """

    expression: str

    def __post_init__(self) -> None:
        if not isinstance(self.expression, str):
            raise ArgumentTypeError(f"an Activation takes a string such as 'x * x', not {self.expression!r}")
        try:
            translate(self.expression)
        except ExpressionError as fault:
            raise ArgumentError(f"the activation {self.expression[:80]!r} {fault}") from None


@dataclass(frozen=True, repr=False)
class BuiltIn(Activation):
    """An activation whose expression also holds for vectors, and that has a NumPy form."""

    name: str
    numpy: Callable[[Array], Array] | None = field(default=None, compare=False)
    #: One value for each output channel, or for all, which the expression calls `slope`.
    slopes: tuple[float, ...] | None = None
    #: A cheaper expression for float32 arithmetic. It calls the functions of ops/common/activations.cl, whose names end
    #: in the type `T` of `x`, and IS_ROUGH says whether the result is rounded to 16 bits.
    fast: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        """Our own expressions need no check."""

    def __repr__(self) -> str:
        return self.name

    def apply(self, x: Array, slope: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            return self.numpy(x) if self.numpy else np.where(x < 0, x * slope, x)


def scalar_expression(activation: Activation) -> str:
    """The expression on one line, with a user's decimal numbers in the type of `x`."""
    return activation.expression if isinstance(activation, BuiltIn) else translate(activation.expression)


def _leaky(slope: float, x: Array) -> Array:
    return np.where(x < 0, x * slope, x)


def _clip(low: float, high: float, x: Array) -> Array:
    return np.clip(x, low, high)


def _elu(alpha: float, x: Array) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _hardsigmoid(x: Array) -> Array:
    return np.clip(x / 6 + 0.5, 0, 1)


def _normal_share(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2)


def _gated(gate: Callable[[Array], Array], x: Array) -> Array:
    return np.asarray(x * gate(x))


# Comparisons keep a NaN, where fmax, fmin and clamp would turn it into a number.
def leaky_relu(slope: float) -> BuiltIn:
    return BuiltIn(f"x < 0 ? x * {literal(slope)} : x", f"leaky_relu({slope})", partial(_leaky, slope))


def clip(low: float, high: float, name: str | None = None) -> BuiltIn:
    upper = "x" if high == math.inf else f"x > {literal(high)} ? {literal(high)} : x"
    expression = f"x < {literal(low)} ? {literal(low)} : {upper}"
    capped = "x" if high == math.inf else f"at_most_T(x, {literal(high)})"
    fast = capped if low == -math.inf else f"at_least_T({capped}, {literal(low)})"
    return BuiltIn(expression, name or f"clip({low}, {high})", partial(_clip, low, high), fast=fast)


def elu(alpha: float) -> BuiltIn:
    expression, fast = f"x < 0 ? {literal(alpha)} * expm1(x) : x", f"elu_T(x, {literal(alpha)}, IS_ROUGH)"
    return BuiltIn(expression, f"elu({alpha})", partial(_elu, alpha), fast=fast)


def prelu(slopes: tuple[float, ...]) -> BuiltIn:
    return BuiltIn("x < 0 ? x * slope : x", "prelu", None, slopes)


IDENTITY = BuiltIn("x", "identity", np.positive)
#: Only graphs use it, as in Mish.
SOFTPLUS = BuiltIn(
    "(x > 0 ? x : REAL(0.0)) + log1p(exp(-fabs(x)))",
    "softplus",
    partial(np.logaddexp, 0),
    fast="softplus_T(x, IS_ROUGH)",
)

_LINE = f"x * {literal(1 / 6)} + REAL(0.5)"
_RAMP = f"(x < -3 ? REAL(0.0) : x > 3 ? REAL(1.0) : {_LINE})"
NAMED = {
    "relu": clip(0.0, math.inf, "relu"),
    "relu6": clip(0.0, 6.0, "relu6"),
    "leaky_relu": leaky_relu(0.01),
    "elu": elu(1.0),
    "sigmoid": BuiltIn("1 / (1 + exp(-x))", "sigmoid", _sigmoid, fast="sigmoid_T(x, IS_ROUGH)"),
    "tanh": BuiltIn("tanh(x)", "tanh", np.tanh, fast="tanh_T(x, IS_ROUGH)"),
    "silu": BuiltIn(
        "x / (1 + exp(-x))", "silu", partial(_gated, _sigmoid), fast="x * sigmoid_T(x, IS_ROUGH)"
    ),
    "gelu": BuiltIn(
        f"x * (REAL(0.5) * erfc(x * {literal(-math.sqrt(0.5))}))",
        "gelu",
        partial(_gated, _normal_share),
        fast="gelu_T(x, IS_ROUGH)",
    ),
    "hardswish": BuiltIn(
        f"x * {_RAMP}", "hardswish", partial(_gated, _hardsigmoid), fast=f"x * saturate_T({_LINE})"
    ),
    "hardsigmoid": BuiltIn(_RAMP, "hardsigmoid", _hardsigmoid, fast=f"at_least_T(at_most_T({_LINE}, 1), 0)"),
}


def resolve(activation: object) -> Activation:
    """The record for what a user passed as `activation=`."""
    if activation is None:
        return IDENTITY
    if isinstance(activation, Activation):
        return activation
    if not isinstance(activation, str):
        raise ArgumentTypeError(f"activation must be a name or a clconv.Activation, not {activation!r}")
    if activation not in NAMED:
        raise ArgumentError(
            f"activation {activation!r} is unknown; use one of {', '.join(NAMED)}, "
            "or clconv.Activation(expression)"
        )
    return NAMED[activation]
