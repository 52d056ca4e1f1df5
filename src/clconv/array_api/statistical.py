"""The standard's statistical functions, and the other reductions: `any`, `all` and `count_nonzero`."""

import builtins
import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import FLOAT64, is_float
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import DType, Shape
from ..graph.ops.selections import PrefixProduct, PrefixSum
from ..ops.pointwise import types
from ..ops.pointwise.tracing import Term, apply
from ..runtime.tensor import Axes, Tensor, element_type, empty, layout_of
from .arguments import axes_of, axis_of, takes_arrays
from .assignment import write
from .evaluation import Operation, evaluate, run
from .promotion import BOOL, INT32, INT64, UINT64


@takes_arrays()
def sum(x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The sum. That of bools or integers has 64 bits, unless `dtype` says otherwise."""
    return reduce(_plain("sum", _summed_type(x, dtype)), x, axis, keepdims)


@takes_arrays()
def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product, in the type that `sum` has."""
    return reduce(_plain("prod", _summed_type(x, dtype)), x, axis, keepdims)


@takes_arrays()
def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least element, or NaN if there is one."""
    return extreme("min", x, axis, keepdims)


@takes_arrays()
def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest element, or NaN if there is one."""
    return extreme("max", x, axis, keepdims)


@takes_arrays()
def mean(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The mean. That of bools or integers is a float64, unless `dtype` names another float."""
    return reduce(_mean(_averaged_type(x, dtype)), x, axis, keepdims)


@takes_arrays()
def var(
    x: Tensor,
    /,
    *,
    axis: Axes = None,
    correction: float = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The squared deviations from the mean, summed and divided by their number less `correction`."""
    return reduce(_spread("var", _averaged_type(x, dtype), _real(correction)), x, axis, keepdims)


@takes_arrays()
def std(
    x: Tensor,
    /,
    *,
    axis: Axes = None,
    correction: float = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`."""
    return reduce(_spread("std", _averaged_type(x, dtype), _real(correction)), x, axis, keepdims)


@takes_arrays()
def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element is other than zero."""
    return reduce(_ANY, x, axis, keepdims)


@takes_arrays()
def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduce(_ALL, x, axis, keepdims)


@takes_arrays()
def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The number of elements other than zero."""
    return reduce(_COUNT, x, axis, keepdims)


@takes_arrays()
def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sums along an axis, in the type that `sum` has. `include_initial` puts a zero in front."""
    return _cumulative("sum", x, axis, dtype, include_initial)


@takes_arrays()
def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running products along an axis, in the type that `sum` has. `include_initial` puts a one in front."""
    return _cumulative("prod", x, axis, dtype, include_initial)


def reduce(operation: Operation, x: Tensor, axis: Axes, keepdims: bool, *others: Any) -> Tensor:
    """An operation whose totals reduce these axes of `x`. Other operands broadcast to `x`."""
    if not isinstance(keepdims, int | np.bool_):
        raise ArgumentTypeError(f"{operation.name}: keepdims must be True or False, not {keepdims!r}")
    axes = tuple(sorted(axes_of(operation.name, axis, x.ndim)))
    return evaluate(operation, (x, *others), axes=axes, keepdims=bool(keepdims))


def extreme(kind: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    if not x.size and builtins.any(x.shape[index] == 0 for index in axes_of(kind, axis, x.ndim)):
        raise ArgumentError(f"{kind}: an empty axis of a tensor of shape {x.shape} has no such element")
    return reduce(_plain(kind, x.dtype), x, axis, keepdims)


def _summed_type(x: Tensor, dtype: DTypeLike | None) -> DType:
    if dtype is not None:
        return element_type(dtype)
    return x.dtype if is_float(x.dtype) else UINT64 if x.dtype.kind == "u" else INT64


def _averaged_type(x: Tensor, dtype: DTypeLike | None) -> DType:
    if dtype is None:
        return x.dtype if is_float(x.dtype) else FLOAT64
    if not is_float(found := element_type(dtype)):
        raise ArgumentTypeError(f"the dtype of a mean or a variance must be a float, not {found}")
    return found


def _real(correction: float) -> float:
    if not isinstance(correction, int | float | np.integer | np.floating):
        raise ArgumentTypeError(f"the correction (ddof) must be a number, not {correction!r}")
    return float(correction)


def _count(x: Term) -> Term:
    """The true elements. Narrow accumulators are faster, and serve wherever they cannot overflow."""
    return x.to(BOOL).to(INT32 if x.trace.count < 2**31 else INT64).total("sum").to(INT64)


_COUNT = Operation("count_nonzero", _count)
_ANY = Operation("any", lambda x: x.to(BOOL).to(INT32).total("max") > 0)
_ALL = Operation("all", lambda x: x.to(BOOL).to(INT32).total("min") > 0)


@cache
def _plain(kind: str, dtype: DType) -> Operation:
    def body(x: Term) -> Term:
        if (kind, x.dtype, dtype) == ("sum", BOOL, INT64):
            return _count(x)
        return x.to(dtype).to(dtype if dtype == BOOL else types.computed(dtype)).total(kind).to(dtype)

    return Operation(kind, body)


def _averaging(name: str, dtype: DType, body: Callable[[Term], Term]) -> Operation:
    return Operation(name, lambda x: body(x.to(types.computed(dtype))).to(dtype))


@cache
def _mean(dtype: DType) -> Operation:
    return _averaging("mean", dtype, lambda x: x.total("sum") / x.trace.count)


@lru_cache(maxsize=64)
def _spread(name: str, dtype: DType, correction: float) -> Operation:
    def body(x: Term) -> Term:
        variance = x.total("squares") / builtins.max(x.trace.count - correction, 0)
        return apply("sqrt", variance) if name == "std" else variance

    return _averaging(name, dtype, body)


def _cumulative(
    kind: str, x: Tensor, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Tensor:
    name, wanted = f"cumulative_{kind}", _summed_type(x, dtype)
    if axis is None and x.ndim > 1:
        raise ArgumentError(f"{name} needs an axis for a tensor of shape {x.shape}")
    x = x if x.shape else x[None]
    axis = axis_of(name, axis or 0, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis] + bool(include_initial), x.shape[axis + 1 :]
    shape: Shape = math.prod(before), length, math.prod(after)
    if include_initial or x.dtype != wanted or not layout_of(x).is_dense():
        terms = empty(x.device, (*before, length, *after), wanted)
        along = (slice(None),) * axis
        write(terms[(*along, slice(length - x.shape[axis]))], int(kind == "prod"))
        write(terms[(*along, slice(length - x.shape[axis], None))], x)
        x = terms
    result = empty(x.device, shape, wanted)
    if result.size:
        op = PrefixProduct() if kind == "prod" else PrefixSum(is_exclusive=False, is_reversed=False)
        run(op, {"input": x.reshape(shape)}, {"output": result})
    return result.reshape(x.shape)
