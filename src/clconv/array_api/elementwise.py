"""The standard's element-wise functions. Each gives NumPy's type, but for `round`, which keeps a bool."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..core.element_types import is_float
from ..core.errors import ArgumentError
from ..ops.pointwise import ufuncs
from ..ops.pointwise.functions import Function
from ..ops.pointwise.tracing import Term, apply
from ..runtime.tensor import Tensor
from .arguments import NumberRangeError, Scalar, on_one_device, takes_arrays
from .evaluation import Operation, evaluate
from .promotion import TypeRule, all_in_common, as_bools, as_ufunc, unchanged

#: A function's formula: a name in `FUNCTIONS`, a `Function`, or an expression of terms.
_Body: TypeAlias = str | Function | Callable[..., Term]
#: Takes tensors and numbers, and perhaps `out`, as `evaluate` does.
Implementation: TypeAlias = Callable[..., Tensor]

#: That of each function of two operands, by its name. The operators call these.
IMPLEMENTATIONS: dict[str, Implementation] = {}


def _operation(name: str, body: _Body, types: TypeRule | None = None) -> Operation:
    formula = partial(apply, body) if isinstance(body, str | Function) else body
    return Operation(name, formula, types or as_ufunc(name, getattr(np, name)))


def _named(function: Callable[..., Tensor], name: str, doc: str) -> Callable[..., Tensor]:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def _unary(
    name: str, doc: str, body: _Body | None = None, types: TypeRule | None = None
) -> Callable[[Tensor], Tensor]:
    operation = _operation(name, body or name, types)

    def function(x: Tensor, /) -> Tensor:
        return evaluate(operation, (x,))

    return takes_arrays()(_named(function, name, doc))


def _binary(
    name: str,
    doc: str,
    body: _Body | None = None,
    types: TypeRule | None = None,
    special_cases: Callable[..., Tensor] = evaluate,
) -> Callable[["Tensor | Scalar", "Tensor | Scalar"], Tensor]:
    """`special_cases` takes the place of `evaluate`, for a function whose kernel depends on a number's value."""
    implementation = IMPLEMENTATIONS[name] = partial(special_cases, _operation(name, body or name, types))

    def function(x1: "Tensor | Scalar", x2: "Tensor | Scalar", /) -> Tensor:
        return implementation((x1, x2))

    return takes_arrays(2)(_named(function, name, doc))


def _compare(operation: Operation, operands: Sequence[Any]) -> Tensor:
    """A Python integer beyond the tensor's type is no error here. It is beyond every element, as an infinity is."""
    try:
        return evaluate(operation, operands)
    except NumberRangeError:
        if any(is_float(x.dtype) for x in operands if isinstance(x, Tensor)):
            raise
    # The elements no longer matter, and as bools they need no float64 beside a float32.
    stand_ins = [
        x.astype(bool) if isinstance(x, Tensor) else np.float32(math.inf if x > 0 else -math.inf)
        for x in operands
    ]
    return evaluate(operation, stand_ins)


def _comparison(name: str, sign: str) -> Callable[["Tensor | Scalar", "Tensor | Scalar"], Tensor]:
    return _binary(name, f"x1 {sign} x2.", ufuncs.comparison(name), special_cases=_compare)


def _ignoring_exponent(body: Callable[[Term], Term]) -> Operation:
    return _operation("pow", lambda x, _: body(x))


#: As in NumPy, these exponents give correctly rounded results. They are also many times faster than `pow`.
_SIMPLE_POWERS = {
    1: _ignoring_exponent(ufuncs.identity),
    2: _ignoring_exponent(ufuncs.square),
    0.5: _ignoring_exponent(partial(apply, "sqrt")),
    -1: _ignoring_exponent(ufuncs.reciprocal),
}


def _power(operation: Operation, operands: Sequence[Any], out: Tensor | None = None) -> Tensor:
    base, exponent = operands
    if not isinstance(exponent, Tensor):
        if isinstance(exponent, int | np.integer) and exponent < 0 and not is_float(base.dtype):
            raise ArgumentError(f"integers cannot be raised to a negative integer; write {float(exponent)}")
        operation = _SIMPLE_POWERS.get(float(exponent), operation) if -1 <= exponent <= 2 else operation
    return evaluate(operation, operands, out=out)


abs = _unary("abs", "The absolute value.")
acos = _unary("acos", "The inverse cosine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
add = _binary("add", "x1 + x2.")
asin = _unary("asin", "The inverse sine.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
atan = _unary("atan", "The inverse tangent.")
atan2 = _binary("atan2", "The angle of the point (x2, x1), from −π to π.", ufuncs.ATAN2)
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
bitwise_and = _binary("bitwise_and", "x1 & x2.", "and")
bitwise_invert = _unary("bitwise_invert", "~x.", ufuncs.invert)
bitwise_left_shift = _binary("bitwise_left_shift", "x1 << x2.", "shift_left")
bitwise_or = _binary("bitwise_or", "x1 or x2, bit by bit.", "or")
bitwise_right_shift = _binary("bitwise_right_shift", "x1 >> x2.", ufuncs.shift_right)
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2.", "xor")
ceil = _unary("ceil", "Rounds up.")
conj = _unary("conj", "A copy, since tensors are real.", ufuncs.identity)
copysign = _binary("copysign", "The size of x1 with the sign of x2.", ufuncs.COPYSIGN)
cos = _unary("cos", "The cosine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
divide = _binary("divide", "x1 / x2.", "div")
equal = _comparison("equal", "==")
exp = _unary("exp", "The exponential.")
expm1 = _unary("expm1", "exp(x) − 1, accurate near zero.")
floor = _unary("floor", "Rounds down.")
floor_divide = _binary("floor_divide", "x1 // x2.", ufuncs.floor_divide)
greater = _comparison("greater", ">")
greater_equal = _comparison("greater_equal", ">=")
hypot = _binary("hypot", "The square root of the sum of the squares.", ufuncs.HYPOT)
imag = _unary("imag", "Zeros, since tensors are real.", lambda x: x.trace.number(0, x.dtype), unchanged)
isfinite = _unary("isfinite", "Whether x is neither infinite nor NaN.", ufuncs.ISFINITE)
isinf = _unary("isinf", "Whether x is infinite.")
isnan = _unary("isnan", "Whether x is NaN.")
less = _comparison("less", "<")
less_equal = _comparison("less_equal", "<=")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near zero.")
log2 = _unary("log2", "The logarithm to base 2.", ufuncs.LOG2)
log10 = _unary("log10", "The logarithm to base 10.", ufuncs.LOG10)
logaddexp = _binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow.", ufuncs.logaddexp)
logical_and = _binary("logical_and", "Whether both are other than zero.", "and", as_bools)
logical_not = _unary("logical_not", "Whether x is zero.", "not")
logical_or = _binary("logical_or", "Whether either is other than zero.", "or", as_bools)
logical_xor = _binary("logical_xor", "Whether just one is zero.", "xor", as_bools)
maximum = _binary("maximum", "The greater, or NaN if either is.", "max")
minimum = _binary("minimum", "The lesser, or NaN if either is.", "min")
multiply = _binary("multiply", "x1 * x2.", "mul")
negative = _unary("negative", "−x.", "neg")
nextafter = _binary("nextafter", "The float next to x1 in the direction of x2.", ufuncs.nextafter)
not_equal = _comparison("not_equal", "!=")
positive = _unary("positive", "A copy.", ufuncs.identity)
pow = _binary("pow", "x1 ** x2.", "pow", special_cases=_power)
real = _unary("real", "A copy, since tensors are real.", ufuncs.identity, unchanged)
reciprocal = _unary("reciprocal", "1 / x, in the type of x.", ufuncs.reciprocal)
remainder = _binary("remainder", "x1 % x2, which has the sign of x2.", ufuncs.remainder)
round = _unary("round", "Rounds to the nearest whole number, and halves to the even one.", "round", unchanged)
sign = _unary("sign", "−1, 0 or 1, or NaN.")
signbit = _unary("signbit", "Whether the sign bit is set, as that of −0.0 is.", ufuncs.SIGNBIT)
sin = _unary("sin", "The sine.")
sinh = _unary("sinh", "The hyperbolic sine.")
sqrt = _unary("sqrt", "The square root.")
square = _unary("square", "x * x.", ufuncs.square)
subtract = _binary("subtract", "x1 − x2.", "sub")
tan = _unary("tan", "The tangent.")
tanh = _unary("tanh", "The hyperbolic tangent.", ufuncs.TANH)
trunc = _unary("trunc", "Rounds toward zero.")

_CLIP = Operation("clip", lambda x, low, high: apply("min", apply("max", x, low), high), all_in_common)


@takes_arrays()
def clip(x: Tensor, /, min: "Tensor | Scalar | None" = None, max: "Tensor | Scalar | None" = None) -> Tensor:
    """x within the bounds, which are arrays, numbers or None. A NaN in any of them gives NaN."""
    if x.dtype.kind in "iu":  # a bound beyond the type holds anyway
        limits = np.iinfo(x.dtype)
        min = None if isinstance(min, int) and min <= limits.min else min
        max = None if isinstance(max, int) and max >= limits.max else max
    if min is None:
        return x.copy() if max is None else minimum(x, max)
    if max is None:
        return maximum(x, min)
    return evaluate(_CLIP, on_one_device("clip", (x, min, max))[0])
