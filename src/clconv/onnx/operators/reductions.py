"""Reductions and softmax"""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from ...core.element_types import FLOAT32, accumulator_type, is_float
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import Known, Sized, axes_of, axis_of, operator, whole_numbers

_Reduction: TypeAlias = Callable[[Graph, Value, list[int]], Value]


def wide(g: Graph, x: Value) -> Value:
    """`x` in a type that can hold its squares and sums, which soon overflow float16."""
    return g.cast(x, accumulator_type(x.dtype)) if is_float(x.dtype) else x


def p_norm(g: Graph, x: Value, axes: list[int], p: int) -> Value:
    return root(g, g.reduce("sum", magnitude(g, x if p == 1 else g.real(x), p), axes), p)


def magnitude(g: Graph, x: Value, p: int) -> Value:
    """|x| to the power `p`."""
    x = wide(g, x)
    return x * x if p == 2 else g.apply("abs", x) if p == 1 else g.apply("pow", g.apply("abs", x), p)


def root(g: Graph, x: Value, p: int) -> Value:
    return g.apply("sqrt", x) if p == 2 else x if p == 1 else g.apply("pow", x, 1 / p)


def _log_sum_exp(g: Graph, x: Value, axes: list[int]) -> Value:
    x = g.real(x)
    largest = g.reduce("max", x, axes)
    largest = g.where(g.apply("isinf", largest), 0, largest)
    return g.apply("log", g.reduce("sum", g.apply("exp", x - largest), axes)) + largest


def _saturating(reduction: _Reduction) -> _Reduction:
    """An integer result that its type cannot hold becomes the nearest that it can, as in onnxruntime.

    Integer arithmetic is exact up to a multiple of 2**bits, so a float32 estimate suffices to see an overflow.
    """

    def saturated(g: Graph, x: Value, axes: list[int]) -> Value:
        result = reduction(g, x, axes)
        if x.dtype.kind not in "iu":
            return result
        limits, estimate = np.iinfo(x.dtype), reduction(g, g.cast(x, FLOAT32), axes)
        is_wrapped = g.apply("greater", g.apply("abs", estimate - result), 2.0 ** (limits.bits - 1))
        ends = (g.constant(end, x.dtype) for end in (limits.min, limits.max))
        return g.where(is_wrapped, g.where(g.apply("less", estimate, 0), *ends), result)

    return saturated


def _l2_norm(g: Graph, x: Value, axes: list[int]) -> Value:
    norm = p_norm(g, x, axes, 2)
    if x.dtype.kind not in "iu":
        return norm
    largest = np.iinfo(x.dtype).max
    return g.where(g.apply("less", norm, float(largest)), g.cast(norm, x.dtype), g.constant(largest, x.dtype))


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceSum": _saturating(lambda g, x, axes: g.reduce("sum", x, axes)),
    "ReduceMean": lambda g, x, axes: g.reduce("mean", x, axes),
    "ReduceProd": _saturating(lambda g, x, axes: g.reduce("prod", x, axes)),
    "ReduceMax": lambda g, x, axes: g.reduce("max", x, axes),
    "ReduceMin": lambda g, x, axes: g.reduce("min", x, axes),
    "ReduceL1": _saturating(lambda g, x, axes: p_norm(g, x, axes, 1)),
    "ReduceL2": _l2_norm,
    "ReduceSumSquare": _saturating(lambda g, x, axes: g.reduce("sum", magnitude(g, x, 2), axes)),
    "ReduceLogSum": lambda g, x, axes: g.apply("log", g.reduce("sum", g.real(x), axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _register_reduction(name: str, reduction: _Reduction) -> None:
    @operator(name)
    def reduce(
        g: Graph, data: Value, axes: Known | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        chosen = [] if axes is None else axes_of(axes, data.ndim)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(data.ndim))
        result = g.narrow(reduction(g, data, chosen), data.dtype)
        kept = [length for axis, length in enumerate(data.shape) if axis not in chosen]
        return result if keepdims else g.reshape(result, kept)


def _register_arg(name: str, kind: Literal["max", "min"]) -> None:
    @operator(name)
    def arg(g: Graph, data: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        return g.arg_reduce(kind, data, axis, bool(keepdims), last=bool(select_last_index))


def _register_softmax(name: str, function: Callable[[Graph, Value, int], Value]) -> None:
    @operator(name)
    def softmax(g: Graph, input: Value, *, axis: int | None = None, opset: int) -> Value:
        first = axis_of((-1 if opset >= 13 else 1) if axis is None else axis, input.ndim)
        if opset >= 13 or math.prod(input.shape[first + 1 :]) == 1:
            return function(g, input, first)
        # Older opsets take all the axes from `axis` on as one.
        rows = g.reshape(input, (*input.shape[:first], math.prod(input.shape[first:])))
        return g.reshape(function(g, rows, first), input.shape)


def _log_softmax(g: Graph, x: Value, axis: int) -> Value:
    """The largest term, 1, stays out of the sum, so that a probability next to 1 keeps its logarithm."""
    shifted = wide(g, x) - g.reduce("max", x, axis)
    is_largest = g.apply("equal", shifted, 0)
    others = g.reduce("sum", g.where(is_largest, 0, g.apply("exp", shifted)), axis)
    ties = g.reduce("sum", g.cast(is_largest, shifted.dtype), axis) - 1
    return g.cast(shifted - g.apply("log1p", others + ties), x.dtype)


def _hardmax(g: Graph, x: Value, axis: int) -> Value:
    places = g.reshape(g.arange(x.shape[axis]), (x.shape[axis], *[1] * (x.ndim - axis - 1)))
    return g.cast(g.apply("equal", g.arg_reduce("max", x, axis), places), x.dtype)


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)
_register_arg("ArgMax", "max")
_register_arg("ArgMin", "min")
_register_softmax("Softmax", lambda g, x, axis: g.softmax(x, axis))
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)


@operator("CumSum")
def cumulative_sum(g: Graph, x: Value, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return g.cumulative_sum(x, int(axis.item()), exclusive=bool(exclusive), reverse=bool(reverse))


@operator("TopK", ignored=("sorted",))
def top_k(g: Graph, x: Value, k: Sized, *, axis: int = -1, largest: int = 1) -> list[Value]:
    (count,) = whole_numbers(k)
    return list(g.top_k(x, count, axis, largest=bool(largest)))
