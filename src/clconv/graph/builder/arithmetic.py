"""Pointwise work and reductions. Those over one shape share a loop when the graph is compiled."""

import math
from typing import Literal

import numpy as np

from ...core import activation
from ...core.activation import BuiltIn
from ...core.errors import ArgumentError, ArgumentTypeError
from ...core.source import FLOAT16, FLOAT32, sum_type
from ...ops.pointwise.functions import FUNCTIONS, WHERE, Function, neutral, of_activation
from ..elementwise import Reduce
from ..ir import Value
from .checks import BOOL, INT32, INT64, Axes, Like, checked_axes, checked_axis
from .shaping import Shaping

#: Whole exponents up to this become products.
_LARGEST_PLAIN_POWER = 4


class Arithmetic(Shaping):
    def apply(self, function: str | BuiltIn | Function, *arguments: Like) -> Value:
        """A name from `ops.pointwise.functions.FUNCTIONS`, an activation, or a `Function` of the caller's own.

        Arguments broadcast. They meet in one type as in PyTorch: Python numbers and lower kinds give way.
        Integers become float32 for a function of reals alone; "div" of integers cuts toward zero.
        """
        if not isinstance(function, Function):
            function = FUNCTIONS[function] if isinstance(function, str) else of_activation(function)
        dtype = self._common_type(arguments)
        if function.form(dtype) is None:
            if dtype.kind == "f":
                raise ArgumentTypeError(f"{function.name} takes integers or bools, not {dtype}")
            dtype = FLOAT32
        if function is FUNCTIONS["invert"] and dtype == BOOL:
            function = FUNCTIONS["not"]
        values = [self.constant(argument, dtype) for argument in arguments]
        if function is FUNCTIONS["pow"] and values[1].size == 1 and values[1].ndim <= values[0].ndim:
            exponent = values[1].array
            if exponent is not None and exponent.item() in range(1, _LARGEST_PLAIN_POWER + 1):
                return math.prod([values[0]] * (int(exponent.item()) - 1), start=values[0])
        return self._pointwise(function, values, BOOL if function.is_test else dtype)

    def where(self, condition: Like, x: Like, y: Like) -> Value:
        dtype = self._common_type((x, y))
        values = [self.constant(condition, BOOL), self.constant(x, dtype), self.constant(y, dtype)]
        return self._pointwise(WHERE, values, dtype)

    def clip(self, x: Like, low: Like | None, high: Like | None) -> Value:
        value = self.constant(x)
        bounds = [-math.inf if low is None else low, math.inf if high is None else high]
        known = [self.constant(bound, value.dtype).array for bound in bounds if value.dtype.kind == "f"]
        numbers = [float(bound.item()) for bound in known if bound is not None and not bound.ndim]
        if len(numbers) == 2 and numbers[0] <= numbers[1]:
            is_relu = numbers == [0, math.inf]
            return self.apply("relu" if is_relu else activation.clip(numbers[0], numbers[1]), value)
        value = value if low is None else self.apply("max", value, low)
        return value if high is None else self.apply("min", value, high)

    def reduce(
        self,
        kind: Literal["sum", "mean", "prod", "max", "min"],
        x: Like,
        axes: Axes = None,
        keepdims: bool = True,
    ) -> Value:
        """The result has the input's type. Float16 is summed as float32; cast first to keep that type."""
        value = self.constant(x)
        axes = checked_axes(axes, value.ndim)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(value.shape))
        if kind == "mean":
            total = self.reduce("sum", self.cast(value, FLOAT32) if value.dtype == FLOAT16 else value, axes)
            value = self.cast(total / math.prod(value.shape[axis] for axis in axes), value.dtype)
        elif not value.size:
            value = self.full(shape, neutral(kind, value.dtype), value.dtype)
        elif shape != value.shape:
            long_axes = tuple(axis for axis in axes if value.shape[axis] > 1)
            value = self.add(Reduce(kind, long_axes), {"input": value}, shape, value.dtype)
        return (
            value
            if keepdims
            else self.reshape(value, [n for axis, n in enumerate(shape) if axis not in axes])
        )

    def moments(self, x: Like, axes: Axes) -> tuple[Value, Value]:
        """The mean and the biased variance from one pass, as float32 or float64, with the axes kept."""
        value = self.constant(x)
        axes, dtype = checked_axes(axes, value.ndim), sum_type(value.dtype)
        # Sums of differences from a typical element do not cancel, as those of the elements would.
        middle = [
            slice(n // 2, n // 2 + 1) if axis in axes else slice(None) for axis, n in enumerate(value.shape)
        ]
        typical = self.slice(value, middle) if value.size else self.constant(0, dtype)
        difference = self.cast(value, dtype) - self.cast(typical, dtype)
        shift, square = (
            self.reduce("mean", difference, axes),
            self.reduce("mean", difference * difference, axes),
        )
        return shift + typical, self.apply("max", square - shift * shift, 0)

    def normalize(self, x: Like, axes: Axes, eps: float) -> Value:
        """(x - mean) / sqrt(variance + eps), the heart of layer, instance and group norm."""
        value = self.constant(x)
        mean, variance = self.moments(value, axes)
        return self.cast((value - mean) * self.apply("rsqrt", variance + float(eps)), value.dtype)

    def batch_norm(
        self, x: Like, mean: Like, variance: Like, scale: Like | None, shift: Like | None, eps: float
    ) -> Value:
        """With given statistics, each of shape (C,). Constant ones fold into the convolution before."""
        value = self.constant(x)
        dtype = sum_type(value.dtype)

        def term(values: Like) -> Value:
            return self.reshape(self.constant(values, dtype), (-1, *[1] * (value.ndim - 2)))

        factor = (1 if scale is None else term(scale)) / self.apply("sqrt", term(variance) + float(eps))
        result = (value - term(mean)) * factor
        return self.cast(result if shift is None else result + term(shift), value.dtype)

    def arg_reduce(
        self, kind: Literal["max", "min"], x: Like, axis: int, keepdims: bool = True, *, last: bool = False
    ) -> Value:
        """The int64 place of the first, or the last, extreme. A NaN counts as one."""
        value = self.constant(x)
        axis = checked_axis(axis, value.ndim)
        length = value.shape[axis]
        if not length:
            raise ArgumentError(f"an array of shape {value.shape} has no {kind} along axis {axis}")
        places = np.arange(length, dtype=INT32 if length < 2**31 else INT64)
        places = places.reshape(-1, *[1] * (value.ndim - axis - 1))
        is_best = self.apply("equal", value, self.reduce(kind, value, axis))
        found = self.where(
            self.apply("or", is_best, self.apply("isnan", value)), places, 0 if last else length
        )
        return self.cast(self.reduce("max" if last else "min", found, axis, keepdims), INT64)

    def softmax(self, x: Like, axis: int, *, log: bool = False) -> Value:
        value = self._real(x, "softmax")
        largest = self.reduce("max", value, axis)
        shifted = self.cast(value, sum_type(value.dtype)) - largest
        powers = self.apply("exp", shifted)
        total = self.reduce("sum", powers, axis)
        return self.cast(shifted - self.apply("log", total) if log else powers * (1 / total), value.dtype)
