"""Activations with parameters, for any operator's `activation=`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .core import activation as _records
from .core.activation import Activation
from .core.errors import ArgumentError, ArgumentTypeError

__all__ = ["Activation", "clip", "elu", "leaky_relu", "prelu"]


def leaky_relu(negative_slope: float = 0.01) -> Activation:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _records.leaky_relu(_number("negative_slope", negative_slope))


def elu(alpha: float = 1.0) -> Activation:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _records.elu(_number("alpha", alpha))


def clip(low: float | None = None, high: float | None = None) -> Activation:
    """`x` held between `low` and `high`. None leaves that side open."""
    low = -math.inf if low is None else _number("low", low)
    high = math.inf if high is None else _number("high", high)
    if low > high:
        raise ArgumentError(f"clip needs low <= high, but low is {low} and high is {high}")
    return _records.clip(low, high)


def prelu(slopes: ArrayLike) -> Activation:
    """A leaky ReLU with one slope for each output channel, or one for all."""
    try:
        values = np.asarray(slopes, dtype=np.float64)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"slopes must be numbers, not {slopes!r}") from None
    if not values.size or values.squeeze().ndim > 1:
        raise ArgumentError(f"slopes must hold one value for each channel, but has shape {values.shape}")
    return _records.prelu(tuple(values.ravel().tolist()))


def _number(name: str, value: float) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}") from None
    if math.isnan(number):
        raise ArgumentError(f"{name} must be a number, not NaN")
    return number
