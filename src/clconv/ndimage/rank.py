"""SciPy's rank filters: medians, percentiles, minima and maxima. NaN sorts last, as in `np.sort`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from ..filtering import arguments
from ..filtering.apply import as_input
from ..filtering.errors import RuntimeValueError
from ..filtering.ranks import Rank
from ..runtime.device import DeviceSpec
from . import footprints
from .footprints import Ints, Modes
from .outputs import apply_with_output

# fmt: off


def median_filter(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the median of each window. Of an even number of elements, that is the upper of the middle two."""
    array = as_input("input", input)
    what = _ranked(lambda taps: taps // 2, array.ndim, size, footprint, mode, cval, origin, axes)
    return apply_with_output(what, array, output, algorithm, device)


def rank_filter(
    input: Any, rank: int, size: Ints | None = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes element `rank` of each sorted window. A negative one counts from the greatest."""
    array = as_input("input", input)
    what = _ranked(partial(_counted, rank), array.ndim, size, footprint, mode, cval, origin, axes)
    return apply_with_output(what, array, output, algorithm, device)


def percentile_filter(
    input: Any, percentile: float, size: Ints | None = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes a percentile of each window, without interpolating. A negative one counts from 100."""
    array = as_input("input", input)
    what = _ranked(partial(_at_percentile, percentile), array.ndim, size, footprint, mode, cval, origin, axes)
    return apply_with_output(what, array, output, algorithm, device)


def minimum_filter(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the least element of each window. It is NaN only if all are."""
    array = as_input("input", input)
    what = _extreme(array.ndim, size, footprint, mode, cval, origin, axes, is_maximum=False)
    return apply_with_output(what, array, output, algorithm, device)


def maximum_filter(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, output: Any = None,
    mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the greatest element of each window. It is NaN if any is."""
    array = as_input("input", input)
    what = _extreme(array.ndim, size, footprint, mode, cval, origin, axes, is_maximum=True)
    return apply_with_output(what, array, output, algorithm, device)


def minimum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: float = 0.0,
    origin: int = 0, *, algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`minimum_filter` along one axis."""
    array = as_input("input", input)
    what = _along(array.ndim, size, axis, mode, cval, origin, is_maximum=False)
    return apply_with_output(what, array, output, algorithm, device)


def maximum_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: float = 0.0,
    origin: int = 0, *, algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`maximum_filter` along one axis."""
    array = as_input("input", input)
    what = _along(array.ndim, size, axis, mode, cval, origin, is_maximum=True)
    return apply_with_output(what, array, output, algorithm, device)


# fmt: on


def _extreme(
    ndim: int, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any, *, is_maximum: bool
) -> Rank:
    return footprints.extremes(ndim, size, footprint, None, mode, cval, origin, axes)[is_maximum]


def _along(ndim: int, size: Any, axis: Any, mode: Any, cval: Any, origin: Any, *, is_maximum: bool) -> Rank:
    axis, size = (
        arguments.axis(axis, ndim),
        arguments.bounded("size", size, 1, footprints.MAX_SIDE, RuntimeValueError),
    )
    origin = arguments.origin(origin, size)
    return _extreme(ndim, size, None, [mode], cval, origin, axis, is_maximum=is_maximum)


def _ranked(
    rank_among: Callable[[int], int],
    ndim: int,
    size: Any,
    footprint: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Rank:
    """`rank_among` gives the rank for a footprint's number of elements."""
    chosen = arguments.axes(axes, ndim)
    footprints.warn_if_both(size, footprint, stacklevel=3)
    if footprint is not None:
        marks = footprints.array_of("footprint", footprint)
        found = footprints.footprint_of("footprint", marks, ndim, mode, cval, origin, chosen)
    elif size is None:
        raise RuntimeValueError("give a size or a footprint")
    else:
        found = footprints.window_of(ndim, size, mode, cval, origin, chosen)
    if not found.taps:
        raise RuntimeValueError("footprint must have at least one true element")
    what = Rank(found, rank_among(found.taps))
    if not what.is_separable:
        footprints.one_mode(mode)
    return what


def _counted(rank: Any, taps: int) -> int:
    return (
        arguments.bounded(f"rank, among {taps:,} elements,", rank, -taps, taps - 1, RuntimeValueError) % taps
    )


def _at_percentile(percentile: Any, taps: int) -> int:
    share = arguments.real("percentile", percentile)
    if not -100 <= share <= 100:
        raise RuntimeValueError(f"percentile must be from -100 to 100, not {percentile!r}")
    return min(int(taps * (share + 100 * (share < 0)) / 100), taps - 1)
