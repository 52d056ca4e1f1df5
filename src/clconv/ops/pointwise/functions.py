"""The pointwise functions. Each has its OpenCL C for kernels, and its NumPy form for constant folding."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.activation import NAMED, SOFTPLUS, BuiltIn
from ...core.element_types import is_float
from ...core.layout import Array, DType
from ...core.source import without_numbers


@dataclass(frozen=True)
class Function:
    """Each form is OpenCL C in `x`, `y`, `z` and `w`, which all have the type `T`: a scalar or a vector.

    So a comparison may only be the condition of `?:`, or the result of a test. Write a real number as `REAL(0.5)`.
    A form is None where the function does not take that kind of number.
    """

    name: str
    real: str | None
    numpy: Callable[..., Any] = field(compare=False, repr=False)
    signed: str | None = None
    #: Where it differs from `signed`. Bools are the unsigned numbers 0 and 1.
    unsigned: str | None = None
    #: Whether the result is a bool.
    is_test: bool = False
    #: A correctly rounded form, which fused loops use in place of `real`. It calls ops/common/rounding.py's
    #: functions.
    rounded: str | None = None
    #: Whether it is a step function, such as floor, whose result can jump with the last bit of a real argument.
    is_step: bool = False
    #: The activation that it came from, which a convolution may know a faster way to apply.
    activation: BuiltIn | None = field(default=None, compare=False)
    #: A form for float32 arithmetic, as a `BuiltIn`'s `fast` is, for a function that is no activation.
    fast_form: str | None = None

    @property
    def is_cheap(self) -> bool:
        """Whether it neither divides nor calls a function."""
        return not re.search(r"\w\(|[/%]", (self.real or self.signed or "").replace("REAL(", "("))

    @property
    def fast(self) -> str | None:
        """Its form for float32 arithmetic, if it has one."""
        return self.activation.fast if self.activation else self.fast_form

    def form(self, dtype: DType) -> str | None:
        if is_float(dtype):
            return self.real
        return self.signed if dtype.kind == "i" else self.unsigned or self.signed


def of_activation(activation: BuiltIn) -> Function:
    return Function(activation.name, activation.expression, activation.apply, activation=activation)


def with_numbers_as_arguments(function: Function) -> tuple[Function, tuple[float, ...]]:
    """A cheap activation, such as a clip, with its numbers as further arguments, and their values."""
    if not (function.activation and function.is_cheap and function.real):
        return function, ()
    form, numbers = without_numbers(function.real, "yzw")
    return replace(
        function, real=form, numpy=lambda x, *_: function.numpy(x)
    ) if numbers else function, numbers


def _any_type(
    name: str, form: str, numpy: Callable[..., Any], *, is_test: bool = False, is_step: bool = False
) -> Function:
    return Function(name, form, numpy, form, is_test=is_test, is_step=is_step)


def _divide(x: Array, y: Array) -> Any:
    return x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    if is_float(x.dtype):
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _whole(rounding: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: rounding(x) if is_float(x.dtype) else x


def _shifted(shift: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda x, y: np.where((y >= 0) & (y < 8 * x.itemsize), shift(x, y), 0)


#: Its first argument is a bool, and the others have the result's type.
WHERE = _any_type("where", "x ? y : z", np.where)
#: Its argument has any type. Reals are cut toward zero to make integers.
CAST = _any_type("cast", "x", np.asarray)
#: Kernels compute 16-bit floats as float32, so only this rounds one before it is stored. It keeps the type.
ROUND_TO_STORAGE = Function("round_to_storage", "x", np.asarray)

# A CPU traps on division by zero, and on that of the lowest number by -1.
_DIVISOR = "((y == (T)0) | (y == (T)-1) ? (T)1 : y)"
_UNSIGNED_DIVISOR = "max(y, (T)1)"
_QUOTIENT = f"y == (T)0 ? (T)0 : y == (T)-1 ? -x : x / {_DIVISOR}"
_UNSIGNED_QUOTIENT = f"y == (T)0 ? (T)0 : x / {_UNSIGNED_DIVISOR}"
_FLOORED = "({0} != (T)0) & (({0} < (T)0) != (y < (T)0)) ? {0} + y : {0}"
_SHIFT = "(y >= (T)0) & (y < (T)(8 * sizeof(acc_t))) ? x {} y : (T)0"
_SIGN = "x > (T)0 ? (T)1 : x < (T)0 ? (T)-1 : x"
_LIBRARY: dict[str, Callable[..., Any]] = {
    "exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "sin": np.sin,
    "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "sinh": np.sinh,
    "cosh": np.cosh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
}  # fmt: skip
_COMPARISONS = {
    "equal": ("==", np.equal), "not_equal": ("!=", np.not_equal), "less": ("<", np.less),
    "less_equal": ("<=", np.less_equal), "greater": (">", np.greater), "greater_equal": (">=", np.greater_equal),
}  # fmt: skip

FUNCTIONS = {
    function.name: function
    for function in (
        _any_type("add", "x + y", np.add),
        _any_type("sub", "x - y", np.subtract),
        _any_type("mul", "x * y", np.multiply),
        _any_type("neg", "-x", np.negative),
        Function("div", "x / y", _divide, _QUOTIENT, _UNSIGNED_QUOTIENT, rounded="divide_T(x, y)"),
        Function("sqrt", "sqrt(x)", np.sqrt, rounded="sqrt_T(x)"),
        Function("rsqrt", "rsqrt(x)", lambda x: 1 / np.sqrt(x), rounded="divide_T((T)1, sqrt_T(x))"),
        Function("fmod", "fmod(x, y)", np.fmod, f"x % {_DIVISOR}", f"x % {_UNSIGNED_DIVISOR}", is_step=True),
        Function(
            "mod", _FLOORED.format("fmod(x, y)"), np.mod, _FLOORED.format(f"(x % {_DIVISOR})"),
            f"x % {_UNSIGNED_DIVISOR}", is_step=True,
        ),
        Function("pow", "pow(x, y)", _power, "power_T(x, y)"),
        # Comparisons keep a NaN, where fmax and fmin would drop it.
        Function("max", "(x > y) | (x != x) ? x : y", np.maximum, "max(x, y)"),
        Function("min", "(x < y) | (x != x) ? x : y", np.minimum, "min(x, y)"),
        Function("abs", "fabs(x)", np.abs, "x < (T)0 ? -x : x"),
        _any_type("sign", _SIGN, np.sign, is_step=True),
        Function("floor", "floor(x)", _whole(np.floor), "x", is_step=True),
        Function("ceil", "ceil(x)", _whole(np.ceil), "x", is_step=True),
        Function("trunc", "trunc(x)", _whole(np.trunc), "x", is_step=True),
        Function("round", "rint(x)", _whole(np.rint), "x", is_step=True),
        of_activation(SOFTPLUS),
        Function("prelu", "x < 0 ? x * y : x", lambda x, y: np.where(x < 0, x * y, x)),
        Function("and", None, np.bitwise_and, "x & y"),
        Function("or", None, np.bitwise_or, "x | y"),
        Function("xor", None, np.bitwise_xor, "x ^ y"),
        Function("invert", None, np.invert, "~x"),
        Function("shift_left", None, _shifted(np.left_shift), _SHIFT.format("<<")),
        Function("shift_right", None, _shifted(np.right_shift), _SHIFT.format(">>")),
        _any_type("not", "x == (T)0", np.logical_not, is_test=True, is_step=True),
        _any_type("isnan", "x != x", np.isnan, is_test=True),
        Function("isinf", "isinf(x)", np.isinf, "x != x", is_test=True),
        *(Function(name, f"{name}(x)", numpy) for name, numpy in _LIBRARY.items()),
        *(
            _any_type(name, f"x {sign} y", numpy, is_test=True, is_step=True)
            for name, (sign, numpy) in _COMPARISONS.items()
        ),
    )
} | {name: of_activation(activation) for name, activation in NAMED.items()}  # fmt: skip

#: How each kind of reduction combines two values.
REDUCTIONS = {
    "sum": FUNCTIONS["add"],
    "prod": FUNCTIONS["mul"],
    "max": FUNCTIONS["max"],
    "min": FUNCTIONS["min"],
}


def neutral(kind: str, dtype: DType) -> Any:
    """The identity element of a reduction, which is also its result for no elements."""
    if kind in ("sum", "prod"):
        return dtype.type(kind == "prod")
    if is_float(dtype) or dtype.kind == "b":
        low, high = (-math.inf, math.inf) if is_float(dtype) else (False, True)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(low if kind == "max" else high)
