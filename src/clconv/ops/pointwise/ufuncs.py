"""The formulas of those NumPy ufuncs that are not one of `FUNCTIONS` as it stands, with NumPy's special cases."""

import math
from collections.abc import Callable

import numpy as np

from ...core.element_types import STORAGE_ONLY, finfo, is_float
from .functions import Function
from .tracing import BOOL, Term, apply, where

ATAN2 = Function("atan2", "atan2(x, y)", np.arctan2)
COPYSIGN = Function("copysign", "copysign(x, y)", np.copysign)
HYPOT = Function("hypot", "hypot(x, y)", np.hypot)
LOG2 = Function("log2", "log2(x)", np.log2)
LOG10 = Function("log10", "log10(x)", np.log10)
SIGNBIT = Function("signbit", "signbit(x)", np.signbit, is_test=True)
ISFINITE = Function("isfinite", "isfinite(x)", np.isfinite, "x == x", is_test=True)
#: The library's. That in `FUNCTIONS` is the activation, which is only as exact as a network needs.
TANH = Function("tanh", "tanh(x)", np.tanh)
_NEXTAFTER = Function("nextafter", "nextafter(x, y)", np.nextafter)


def identity(x: Term) -> Term:
    return x


def square(x: Term) -> Term:
    return x * x


def reciprocal(x: Term) -> Term:
    return apply("div", 1, x)


def invert(x: Term) -> Term:
    return apply("not" if x.dtype == BOOL else "invert", x)


def shift_right(x: Term, y: Term) -> Term:
    """A negative number that is shifted too far keeps its sign."""
    if x.dtype.kind != "i":
        return apply("shift_right", x, y)
    most = 8 * x.dtype.itemsize - 1
    return apply("shift_right", x, where((y < 0) | (y > most), most, y))


def remainder(x: Term, y: Term) -> Term:
    """It has the divisor's sign, even where it is zero."""
    rest = apply("mod", x, y)
    return apply(COPYSIGN, rest, y) if is_float(x.dtype) else rest


def floor_divide(x: Term, y: Term) -> Term:
    """For floats it follows Python's `divmod`, since floor(x / y) is wrong where the quotient rounds up: 1 // 0.1."""
    if x.dtype.kind == "u":
        return x / y
    rest = apply("fmod", x, y)
    borrow = (rest.differs(0) & ((rest < 0) ^ (y < 0))).to(x.dtype)
    if not is_float(x.dtype):
        return x / y - borrow
    nearly = (x - rest) / y - borrow
    below, quotient = apply("floor", nearly), x / y
    whole = where(nearly - below > 0.5, below + 1, below)
    return where(y.equals(0), quotient, apply(COPYSIGN, whole, quotient))


def logaddexp(x: Term, y: Term) -> Term:
    """Equal infinities have no difference, so equal arguments are a case of their own."""
    excess = apply("log1p", apply("exp", apply("neg", apply("abs", x - y))))
    return where(x.equals(y), x + math.log(2), apply("max", x, y) + excess)


def nextafter(x: Term, y: Term) -> Term:
    """A 16-bit float is moved by just over half its spacing, and the store rounds that to its neighbour."""
    if x.dtype not in STORAGE_ONLY:
        return apply(_NEXTAFTER, x, y)
    limits = finfo(x.dtype)
    eps, size = float(limits.eps), apply("abs", x)
    step = apply("max", size * (eps / 2 * (1 + eps)), float(limits.smallest_subnormal))
    moved = where(apply("isinf", x), apply(COPYSIGN, float(limits.max), x), x + apply(COPYSIGN, step, y - x))
    moved = where(moved.equals(0), apply(COPYSIGN, 0, x), moved)
    return where(x.equals(y) | apply("isnan", y), y, moved)


def comparison(name: str) -> Callable[[Term, Term], Term]:
    """The comparison of this name, also between int64 and uint64, which no type holds together."""

    def compare(x: Term, y: Term) -> Term:
        if x.dtype == y.dtype:
            return apply(name, x, y)
        # Where the signed one is negative, it compares as 0 does with 1.
        signed, unsigned = (x, y) if x.dtype.kind == "i" else (y, x)
        is_negative = signed < 0
        low, high = where(is_negative, 0, signed.to(unsigned.dtype)), where(is_negative, 1, unsigned)
        return apply(name, low, high) if signed is x else apply(name, high, low)

    return compare
