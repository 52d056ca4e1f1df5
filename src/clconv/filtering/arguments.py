"""Checks the arguments of the filters, and makes their taps."""

import math
import numbers
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, DType
from ..ops.filter.axis import AxisFilter
from ..runtime.call import as_array
from .errors import AxisError, RuntimeTypeError, RuntimeValueError, ValueTypeError

MAX_RADIUS = 100_000
_MAX_ORDER = 32
#: Below this a Gaussian changes nothing, as in SciPy.
NO_SIGMA = 1e-15
_ALIASES = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}
_SCALARS = frozenset({int, float, str, type(None)})
T = TypeVar("T")


def memoised(read: Callable[..., T]) -> Callable[..., T]:
    """Caches a function that reads arguments, since that can take longer than a GPU's filter.

    Only Python's own numbers and strings, None and tuples of integers are looked up. Other values may change, or may
    equal one of those and yet be read differently.
    """
    cached = lru_cache(256, typed=True)(read)

    @wraps(read)
    def lookup(*values: Any) -> T:
        for value in values:
            if type(value) not in _SCALARS and not (type(value) is tuple and set(map(type, value)) <= {int}):
                return read(*values)
        return cached(*values)

    return lookup


def per_axis(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """One value for each of `count` axes, from one for all or from a sequence."""
    if isinstance(value, int | float | str) or value is None or not np.iterable(value):
        return (value,) * count
    values = tuple(value)
    if len(values) != count:
        raise RuntimeValueError(f"{name} must be one value or {count}, one for each axis, not {value!r}")
    return values


def real(name: str, value: Any) -> float:
    if isinstance(value, np.ndarray | np.bool_) and not value.shape:
        value = value.item()
    if not isinstance(value, float | numbers.Real):
        kind = "real number" if isinstance(value, numbers.Complex) else "number"
        raise ValueTypeError(f"{name} must be a {kind}, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"{name} is too large for a float") from None


def nodata(value: Any) -> float:
    """A number. An integer stays one, since a float cannot hold every value of a 64-bit type."""
    number = real("nodata", value)
    return int(value) if np.asarray(value).dtype.kind in "iu" else number


def non_negative(name: str, value: Any) -> float:
    number = real(name, value)
    if not 0 <= number < math.inf:
        raise ArgumentError(f"{name} must be finite and zero or more, not {value!r}")
    return number


def whole(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ValueTypeError(f"{name} must be an integer, not {value!r}") from None


def bounded(name: str, value: Any, low: int, high: int, error: type[ArgumentError] = ArgumentError) -> int:
    number = whole(name, value)
    if not low <= number <= high:
        raise error(f"{name} must be from {low:,} to {high:,}, not {value!r}")
    return number


def radius(value: Any) -> int:
    return bounded("radius", value, 0, MAX_RADIUS)


def order(value: Any) -> int:
    return bounded("order", value, 0, _MAX_ORDER)


def origin(value: Any, size: int) -> int:
    return bounded(f"origin, for a filter of size {size},", value, -(size // 2), (size - 1) // 2)


def sigma_radius(sigma: float, pixels: float) -> float:
    """`pixels`, the radius that `sigma` asks for, if it is within the limit."""
    if pixels > MAX_RADIUS:
        raise ArgumentError(
            f"sigma {sigma:g} needs a radius of {pixels:.6g}, but the limit is {MAX_RADIUS:,}; "
            "use a smaller sigma, or give a radius"
        )
    return pixels


def mode(value: Any, known: Sequence[str]) -> str:
    if not isinstance(value, str):
        raise RuntimeTypeError(f"mode must be one of {', '.join(known)}, not {value!r}")
    name = _ALIASES.get(value, value)
    if name not in known:
        raise RuntimeValueError(f"mode {value!r} is unknown; use one of {', '.join(known)}")
    return name


def axis(value: Any, ndim: int) -> int:
    number = whole("axis", value)
    if not -ndim <= number < ndim:
        raise AxisError(f"axis {number} is out of range for an array of {ndim} axes")
    return number % ndim


def axes(value: Any, ndim: int) -> tuple[int, ...]:
    if value is None:
        return tuple(range(ndim))
    found = tuple(axis(one, ndim) for one in (value if np.iterable(value) else (value,)))
    if len(set(found)) != len(found):
        raise ArgumentError(f"axes must not repeat, but are {value!r}")
    return found


def weights(name: str, value: Any, ndim: int) -> Array:
    found = as_array(name, value)
    if found.ndim != ndim or not found.size:
        raise RuntimeValueError(
            f"{name} must be a non-empty array of {ndim} axes, not one of shape {found.shape}"
        )
    if max(found.shape, default=1) > 2 * MAX_RADIUS + 1:
        raise ArgumentError(f"{name} has shape {found.shape}, but the limit is {2 * MAX_RADIUS + 1:,} a side")
    array: Array = np.asarray(found, np.float64)
    if not np.isfinite(array).all():
        raise ArgumentError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array


@lru_cache(256)
def gaussian(sigma: float, radius: int, mode: str, order: int = 0) -> AxisFilter:
    """A sampled Gaussian that sums to one, or its derivative."""
    if sigma <= NO_SIGMA:
        return box(1, mode)
    scaled = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * scaled**2)
    # The n-th derivative at -x is the bell times the n-th Hermite polynomial of x / sigma, over sigma^n.
    slope = np.polynomial.hermite_e.hermeval(scaled, [0] * order + [1]) * (1 / sigma) ** order
    return AxisFilter.of(slope * bell / bell.sum(), mode)


@lru_cache(256)
def box(size: int, mode: str, origin: int = 0) -> AxisFilter:
    return AxisFilter.box(size, mode, origin)


def is_derivative(taps: Array) -> bool:
    """Whether the taps sum to zero, as a derivative's do."""
    return bool(taps.any() and abs(taps.sum()) <= 1e-7 * np.abs(taps).sum())


def warn_if_unsigned(result: DType, way_out: str, stacklevel: int) -> None:
    """Warns that an unsigned result loses a derivative's negative values. `stacklevel` counts from the caller."""
    if result.kind == "u":
        warnings.warn(
            f"this filter is a derivative, and a result of type {result} turns its negative values into zero; "
            f"{way_out}",
            stacklevel=stacklevel + 1,
        )
