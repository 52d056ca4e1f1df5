"""Translates calls of SciPy's C routines into filters with the same results, for `patching`.

Each function here has the parameters of the routine of its name in `scipy.ndimage._nd_image`. SciPy's Python code
has already checked them, made the weights and the output, and split a separable filter into its passes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, Shape
from ..filtering.filters import Filter
from ..filtering.ordered import Ordered
from ..ops.filter.elements import holds
from ..ops.filter.ordered import Form, form_of_line, summed_taps

#: SciPy's codes for the border modes.
_MODES = dict(enumerate(("nearest", "wrap", "reflect", "mirror", "constant")))
#: Kernels fill their vectors along rows, and a GPU runs a running sum's lines side by side.
_LEAST_ROW, _LEAST_LINES = 16, 16
_SAMPLE_LENGTH = 21


class LeftToSciPyError(Exception):
    """A call stays with SciPy. Its one argument is the reason, a key of `Patch.counts`."""


class Work(NamedTuple):
    """What one call of a routine comes down to."""

    what: Filter
    input: Array
    output: Array
    #: Makes the arguments of a small call with the same kernel and loop, on which clconv is compared with SciPy.
    sample: Callable[[], tuple[Any, ...]] | None = None


class Routine(NamedTuple):
    translate: Callable[..., Work]
    #: SciPy's time for each element, and for each of its taps, on a fast processor.
    nanoseconds: float
    tap_nanoseconds: float = 0.0
    #: Which argument holds the taps.
    taps_at: int = 1

    def seconds(self, arguments: Sequence[Any]) -> float:
        """A low estimate of SciPy's time."""
        taps = np.count_nonzero(arguments[self.taps_at])
        return float(arguments[0].size * (self.nanoseconds + self.tap_nanoseconds * taps) * 1e-9)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise LeftToSciPyError(reason)


def correlate1d(x: Array, weights: Array, axis: int, y: Array, mode: int, cval: float, origin: int) -> Work:
    def sample() -> tuple[Any, ...]:
        given, result = _sample(x, y)
        return given, weights, axis, result, mode, cval, origin

    window, origins = _along(axis, x.ndim, len(weights), origin)
    return _sum(form_of_line(weights), x, weights.reshape(window), y, mode, cval, origins, sample)


def uniform_filter1d(x: Array, size: int, axis: int, y: Array, mode: int, cval: float, origin: int) -> Work:
    def sample() -> tuple[Any, ...]:
        given, result = _sample(x, y)
        return given, 7, axis, result, mode, cval, 0

    require(x.size >= _LEAST_LINES * x.shape[axis] and size <= x.size, "shape")
    window, origins = _along(axis, x.ndim, size, origin)
    return _sum("mean", x, np.full(window, 1 / size), y, mode, cval, origins, sample)


def correlate(x: Array, weights: Array, y: Array, mode: int, cval: float, origins: Sequence[int]) -> Work:
    def sample() -> tuple[Any, ...]:
        # SciPy's table of offsets grows with the square of the window, so this has a small one.
        window = np.random.default_rng(1).random(np.minimum(weights.shape, 3))
        given, result = _sample(x, y)
        return given, window / window.sum(), result, mode, cval, [0] * x.ndim

    _require_fitting(weights.shape, x)
    require(summed_taps("dense", weights.ravel()).size, "weights")
    return _sum("dense", x, weights, y, mode, cval, origins, sample)


def _sum(
    form: Form, x: Array, weights: Array, y: Array, mode: int, cval: float, origins: Sequence[int],
    sample: Callable[[], tuple[Any, ...]],
) -> Work:  # fmt: skip
    x, (border, cval) = _numbers(x), _border(mode, cval)
    require(y.dtype.kind != "b" and _numbers(y).shape == x.shape, "type")
    require(weights.size > 1 and weights.dtype == np.float64 and np.isfinite(weights).all(), "weights")
    if y.dtype.kind != "f":
        # What C makes of a float beyond an integer's range depends on the processor. An average stays within it.
        is_average = weights.min() >= 0 and weights.sum() < 1 + 1e-12 and holds(y.dtype, cval)
        require(is_average and np.can_cast(x.dtype, y.dtype) and y.itemsize <= 4, "type")
    what = Ordered(form, weights.tobytes(), weights.shape, _before(weights.shape, origins), border, cval)
    *_, length, channels = what.merged(x.shape)[0]
    require(length * channels >= _LEAST_ROW, "shape")
    return Work(what, x, y, sample)


def _numbers(array: Array) -> Array:
    """The array as SciPy reads it. It takes a bool for a byte, which in a picture from Pillow may be 255."""
    require(array.dtype.kind in "biu" or array.dtype.char in "fd", "type")
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _border(mode: int, cval: float) -> tuple[str, float]:
    require(mode in _MODES, "mode")
    cval = cval + 0.0  # as C's parser does, this refuses what is no number
    require(not np.iscomplexobj(cval) and cval == cval, "NaN")
    return _MODES[mode], float(cval) if _MODES[mode] == "constant" else 0.0


def _along(axis: int, ndim: int, size: int, origin: int) -> tuple[Shape, Shape]:
    """The window and the origins of a filter along one axis."""
    window, origins = [1] * ndim, [0] * ndim
    window[axis], origins[axis] = operator.index(size), origin
    return tuple(window), tuple(origins)


def _before(window: Shape, origins: Sequence[int]) -> Shape:
    before = tuple(size // 2 + operator.index(origin) for size, origin in zip(window, origins, strict=True))
    require(all(0 <= count < size for count, size in zip(before, window, strict=True)), "shape")
    return before


def _require_fitting(window: Shape, x: Array) -> None:
    """SciPy's dense routines misread an axis that is much shorter than the window."""
    require(all(0 < size <= length for size, length in zip(window, x.shape, strict=True)), "shape")


def _sample(x: Array, y: Array) -> tuple[Array, Array]:
    """A small seeded input like `x`, and an output like `y`."""
    shape = [min(length, _SAMPLE_LENGTH) for length in x.shape]
    return (100 * np.random.default_rng(0).random(shape)).astype(x.dtype), np.zeros(shape, y.dtype)


ROUTINES = {
    "correlate1d": Routine(correlate1d, 4, 0.25),
    "uniform_filter1d": Routine(uniform_filter1d, 4),
    "correlate": Routine(correlate, 3, 0.6),
}
