"""Translates calls of SciPy's C routines into filters with the same results, for `patching`.

Each function here has the parameters of the routine of its name in `scipy.ndimage._nd_image`. SciPy's Python code
has already checked them, made the weights and the output, and split a separable filter into its passes.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, Shape
from ..filtering import arguments
from ..filtering.filters import Filter
from ..filtering.ordered import Ordered
from ..filtering.ranks import Footprint, Rank
from ..ops.filter.elements import holds
from ..ops.filter.ordered import Form, WindowSum, form_of_line, summed_taps
from .footprints import MAX_ELEMENTS

#: SciPy's codes for the border modes.
_MODES = dict(enumerate(("nearest", "wrap", "reflect", "mirror", "constant")))
_CONSTANT = 4
#: Kernels fill their vectors along rows, and a GPU runs a running sum's lines side by side.
_LEAST_ROW, _LEAST_LINES = 16, 16
_SAMPLE_LENGTH = 21
#: SciPy passes elements through float64, which holds the integers up to this.
_MOST_EXACT = 2**53


class LeftToSciPyError(Exception):
    """A call stays with SciPy. Its one argument is the reason, a key of `Patch.counts`."""


class Work(NamedTuple):
    """What one call of a routine comes down to."""

    what: Filter
    input: Array
    output: Array
    #: Makes the arguments of a small call with the same kernel and loop, on which clconv is compared with SciPy.
    sample: Callable[[], tuple[Any, ...]] | None = None
    #: Gives the routine's return value, once the output is written.
    returns: Callable[[], object] = lambda: None


class Routine(NamedTuple):
    translate: Callable[..., Work]
    #: SciPy's time for each element, and for each of its taps, on a fast processor.
    nanoseconds: float
    tap_nanoseconds: float = 0.0
    #: Which argument holds the taps.
    taps_at: int = 1

    def seconds(self, given: Sequence[Any]) -> float:
        """A low estimate of SciPy's time."""
        taps = np.count_nonzero(given[self.taps_at])
        return float(given[0].size * (self.nanoseconds + self.tap_nanoseconds * taps) * 1e-9)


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
        window = np.random.default_rng(1).random([min(size, 3) for size in weights.shape])
        given, result = _sample(x, y)
        return given, window / window.sum(), result, mode, cval, [0] * x.ndim

    _require_fitting(weights.shape, x)
    require(summed_taps("dense", weights.ravel()).size, "weights")
    return _sum("dense", x, weights, y, mode, cval, origins, sample)


def min_or_max_filter1d(
    x: Array, size: int, axis: int, y: Array, mode: int, cval: float, origin: int, is_minimum: int
) -> Work:
    require(size <= 2 * x.shape[axis], "shape")
    window, origins = _along(axis, x.ndim, size, origin)
    return _selection(x, np.ones(window, np.bool_), 0 if is_minimum else -1, y, mode, cval, origins)


def min_or_max_filter(
    x: Array, footprint: Array, structure: Array | None, y: Array, mode: int, cval: float, origins: Sequence[int],
    is_minimum: int,
) -> Work:  # fmt: skip
    require(structure is None, "unsupported")
    return rank_filter(x, 0 if is_minimum else -1, footprint, y, mode, cval, origins)


def rank_filter(
    x: Array, rank: int, footprint: Array, y: Array, mode: int, cval: float, origins: Sequence[int]
) -> Work:
    _require_fitting(footprint.shape, x)
    return _selection(x, footprint, rank, y, mode, cval, origins)


def binary_erosion(
    x: Array, structure: Array, mask: Array | None, y: Array, border_value: int, origins: Sequence[int],
    dilates: int, has_centre: int, lists_changes: int,
) -> Work:  # fmt: skip
    """One erosion or dilation, which returns whether it changed anything.

    To repeat one, SciPy asks for a list of the changed elements, and then visits only their neighbours.
    """
    require(mask is None and not lists_changes, "unsupported")
    require(y.dtype.kind == "b", "type")
    given, border = _numbers(x) != 0, float(operator.index(border_value) != 0)
    work = rank_filter(given, -1 if dilates else 0, structure, y, _CONSTANT, border, origins)
    return work._replace(returns=lambda: int((given != y).any()))


def _selection(
    x: Array, footprint: Array, rank: int, y: Array, mode: int, cval: float, origins: Sequence[int]
) -> Work:
    x, y, (border, cval) = _numbers(x), _numbers(y), _border(mode, cval)
    require(x.dtype.name == y.dtype.name and x.shape == y.shape and holds(x.dtype, cval), "type")
    require(footprint.size <= MAX_ELEMENTS and footprint.any(), "unsupported")
    last = max((axis for axis, size in enumerate(footprint.shape) if size > 1), default=0)
    require(math.prod(x.shape[last:]) >= _LEAST_ROW, "shape")
    if x.dtype.kind == "f":
        require(not np.isnan(x.min()), "NaN")  # where SciPy puts one depends on the order of its comparisons
    elif x.itemsize == 8:
        require(max(-int(x.min()), int(x.max()), abs(cval)) <= _MOST_EXACT, "type")
    found = Footprint.of(footprint, _origins(footprint.shape, origins), [border] * x.ndim, cval)
    return Work(Rank(found, operator.index(rank) % found.taps), x, y)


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
    pairs = zip(weights.shape, _origins(weights.shape, origins), strict=True)
    before = tuple(size // 2 + origin for size, origin in pairs)
    what = Ordered(WindowSum(form, weights.tobytes(), weights.shape, before, border, cval))
    *_, length, channels = what.merged(x.shape)[0]
    require(length * channels >= _LEAST_ROW, "shape")
    return Work(what, x, y, sample)


def _numbers(array: Array) -> Array:
    """The array as SciPy reads it. It takes a bool for a byte, which in a picture from Pillow may be 255."""
    require(array.dtype.kind in "biu" or array.dtype.char in "fd", "type")
    return array.view(np.uint8) if array.dtype.kind == "b" else array


def _border(mode: int, cval: float) -> tuple[str, float]:
    require(mode in _MODES, "unsupported")
    cval = cval + 0.0  # as C's parser does, this refuses what is no number
    require(not np.iscomplexobj(cval) and cval == cval, "NaN")
    return _MODES[mode], float(cval) if _MODES[mode] == "constant" else 0.0


def _along(axis: int, ndim: int, size: int, origin: int) -> tuple[Shape, Shape]:
    """The window and the origins of a filter along one axis."""
    window, origins = [1] * ndim, [0] * ndim
    window[axis], origins[axis] = operator.index(size), origin
    return tuple(window), tuple(origins)


def _origins(window: Shape, origins: Sequence[Any]) -> Shape:
    """As Python's integers, each within its window."""
    return tuple(arguments.origin(origin, size) for size, origin in zip(window, origins, strict=True))


def _require_fitting(window: Shape, x: Array) -> None:
    """SciPy's dense routines misread an axis that is much shorter than the window."""
    require(all(0 < size <= length for size, length in zip(window, x.shape, strict=True)), "shape")


def _sample(x: Array, y: Array) -> tuple[Array, Array]:
    """A small seeded input like `x`, and an output like `y`."""
    shape = [min(length, _SAMPLE_LENGTH) for length in x.shape]
    return (100 * np.random.default_rng(0).random(shape)).astype(x.dtype), np.zeros(shape, y.dtype)


SUMS_OF_PRODUCTS = {"correlate1d", "correlate"}
ROUTINES = {
    "correlate1d": Routine(correlate1d, 2.5, 0.3),
    "uniform_filter1d": Routine(uniform_filter1d, 2.5),
    "correlate": Routine(correlate, 3, 0.7),
    "min_or_max_filter1d": Routine(min_or_max_filter1d, 6),
    "min_or_max_filter": Routine(min_or_max_filter, 3, 0.7),
    "rank_filter": Routine(rank_filter, 3, 3, taps_at=2),
    "binary_erosion": Routine(binary_erosion, 4, 0.1),
}
