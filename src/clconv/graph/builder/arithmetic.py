"""Pointwise work and reductions. Those over one shape share a loop when the graph is compiled."""

import math
from typing import Literal

import numpy as np

from ...core import activation
from ...core.activation import BuiltIn
from ...core.element_types import FLOAT32, STORAGE_ONLY, accumulator_type, is_bfloat16, is_float
from ...core.errors import ArgumentError, ArgumentTypeError
from ...core.layout import Shape
from ...ops.pointwise.functions import FUNCTIONS, WHERE, Function, neutral, of_activation
from ..ir import Value
from ..ops.elementwise import Reduce
from .checks import BOOL, INT32, INT64, Axes, Like, checked_axes, checked_axis
from .shaping import Shaping

#: Whole exponents up to this become products.
_LARGEST_PLAIN_POWER = 4


class Arithmetic(Shaping):
    def apply(self, function: str | BuiltIn | Function, *arguments: Like) -> Value:
        """A name from `ops.pointwise.functions.FUNCTIONS`, an activation, or a `Function` of the caller's own.

        Arguments broadcast. Types are promoted as in PyTorch: integers and Python numbers never widen a float.
        Integers become float32 for a function that takes only floats; "div" of integers truncates.
        """
        if not isinstance(function, Function):
            function = FUNCTIONS[function] if isinstance(function, str) else of_activation(function)
        dtype = self._common_type(arguments)
        if function.form(dtype) is None:
            if is_float(dtype):
                raise ArgumentTypeError(f"{function.name} takes integers or bools, not {dtype}")
            dtype = FLOAT32
        if function is FUNCTIONS["invert"] and dtype == BOOL:
            function = FUNCTIONS["not"]
        # Rounded to bfloat16, a factor such as SELU's would shift every result by as much as the type's whole bound.
        keeps_numbers = is_bfloat16(dtype) and function.name in ("add", "sub", "mul", "div", "prelu")
        values = [
            self.constant(x, FLOAT32 if keeps_numbers and type(x) in (int, float) else dtype)
            for x in arguments
        ]
        if function is FUNCTIONS["pow"] and (plain := self._plain_power(*values)):
            return plain
        return self._pointwise(function, values, BOOL if function.is_test else dtype)

    def _plain_power(self, base: Value, exponent: Value) -> Value | None:
        """The usual powers by products, quotients and roots, which are exact where a library's `pow` need not be."""
        if exponent.size != 1 or exponent.ndim > base.ndim or exponent.array is None:
            return None
        number = exponent.array.item()
        if number in range(1, _LARGEST_PLAIN_POWER + 1):
            return math.prod([base] * (int(number) - 1), start=base)
        if is_float(base.dtype) and number in (0.5, -0.5, -1):
            return 1 / base if number == -1 else self.apply("sqrt" if number > 0 else "rsqrt", base)
        return None

    def where(self, condition: Like, x: Like, y: Like) -> Value:
        dtype = self._common_type((x, y))
        values = [self.constant(condition, BOOL), self.constant(x, dtype), self.constant(y, dtype)]
        return self._pointwise(WHERE, values, dtype)

    def clip(self, x: Like, low: Like | None, high: Like | None) -> Value:
        value = self.constant(x)
        bounds = [-math.inf if low is None else low, math.inf if high is None else high]
        known = [self.constant(bound, value.dtype).array for bound in bounds if is_float(value.dtype)]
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
        """The result has the input's type. Float16 is summed as float32, and a mean of integers is truncated."""
        value = self.constant(x)
        axes = checked_axes(axes, value.ndim)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(value.shape))
        if kind == "mean" and not is_float(value.dtype):
            value = self._integer_mean(value, axes)
        elif kind == "mean":
            total = self.reduce(
                "sum", self.cast(value, FLOAT32) if value.dtype in STORAGE_ONLY else value, axes
            )
            value = self.narrow(total / math.prod(value.shape[axis] for axis in axes), value.dtype)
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

    def _integer_mean(self, x: Value, axes: Shape) -> Value:
        count = max(math.prod(x.shape[axis] for axis in axes), 1)
        if x.dtype.itemsize < 8:
            wide = self.cast(x, np.uint64 if x.dtype.kind == "u" else INT64)
            return self.cast(self.reduce("sum", wide, axes) / count, x.dtype)
        # No type is wider, so the quotients and the remainders are summed apart.
        quotients = x / count
        remainders = self.reduce("sum", x - quotients * count, axes)
        mean, rest = (
            self.reduce("sum", quotients, axes) + remainders / count,
            self.apply("fmod", remainders, count),
        )
        if x.dtype.kind == "u":
            return mean
        direction = self.apply("sign", rest)
        return self.where(self.apply("less", self.apply("sign", mean) * direction, 0), mean + direction, mean)

    def moments(self, x: Like, axes: Axes, correction: float = 0) -> tuple[Value, Value]:
        """The mean and the variance from one pass, as float32 or float64, with the axes kept.

        The variance divides by the count less `correction`.
        """
        value = self.real(x)
        axes = tuple(axis for axis in checked_axes(axes, value.ndim) if value.shape[axis] != 1)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(value.shape))
        if not value.size:
            return self.full(shape, math.nan, value.dtype), self.full(shape, math.nan, value.dtype)
        if not axes:
            return value, value - value
        mean, squares = (
            self.add(Reduce(kind, axes), {"input": value}, shape, value.dtype) for kind in ("mean", "squares")
        )
        return mean, squares / (math.prod(value.shape[axis] for axis in axes) - correction)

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
        dtype = accumulator_type(value.dtype)

        def term(values: Like) -> Value:
            return self.reshape(self.constant(values, dtype), (-1, *[1] * (value.ndim - 2)))

        factor = (1 if scale is None else term(scale)) / self.apply("sqrt", term(variance) + float(eps))
        result = (value - term(mean)) * factor
        return self.cast(result if shift is None else result + term(shift), value.dtype)

    def arg_reduce(
        self, kind: Literal["max", "min"], x: Like, axis: int, keepdims: bool = True, *, last: bool = False
    ) -> Value:
        """The int64 index of the first, or the last, maximum or minimum. A NaN counts as the extreme."""
        value = self.constant(x)
        axis = checked_axis(axis, value.ndim)
        length = value.shape[axis]
        if not length:
            raise ArgumentError(f"an array of shape {value.shape} has no {kind} along axis {axis}")
        places = self.arange(length, INT32 if length < 2**31 else INT64)
        places = self.reshape(places, (length, *[1] * (value.ndim - axis - 1)))
        is_best = self.apply("equal", value, self.reduce(kind, value, axis))
        found = self.where(
            self.apply("or", is_best, self.apply("isnan", value)), places, 0 if last else length
        )
        return self.cast(self.reduce("max" if last else "min", found, axis, keepdims), INT64)

    def softmax(self, x: Like, axis: int, *, log: bool = False) -> Value:
        value = self._real(x, "softmax")
        largest = self.reduce("max", value, axis)
        shifted = self.cast(value, accumulator_type(value.dtype)) - largest
        powers = self.apply("exp", shifted)
        total = self.reduce("sum", powers, axis)
        if log:
            return self.cast(shifted - self.apply("log", total), value.dtype)
        return self.cast(powers / total if self.is_exact else powers * (1 / total), value.dtype)
