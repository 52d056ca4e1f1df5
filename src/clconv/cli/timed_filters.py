"""The filters that `clconv bench --image` checks and times, through their public functions."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import clconv

from ..core.element_types import ELEMENT_TYPES, is_float
from ..core.errors import DeviceError, UnsupportedError
from ..core.layout import Array, Layout
from ..filtering import arguments
from ..ops.filter.axis import sources
from ..runtime.device import Device
from ..runtime.timing import device_seconds

_POINTS = 64
_HOST_ROUNDS = 5
#: The widest square window. The reference holds a whole one for each channel.
_MOST_SIZE = 1001


class TimedFilter(NamedTuple):
    name: str
    #: Takes the image, and the keywords that all filters share.
    call: Callable[..., Any]
    #: The side of its square window.
    size: int
    #: Gives one result from a window in float64.
    reference: Callable[[Array], Any]
    #: Whether it selects one of its window's values, and so rounds nothing.
    selects: bool = False


def chosen_filters(
    sigmas: Sequence[float], radii: Sequence[int], kernels: Sequence[int], medians: Sequence[int],
    maxima: Sequence[int],
) -> list[TimedFilter]:  # fmt: skip
    """Those that the options ask for, or else a small and a large one of each kind."""
    if not (sigmas or radii or kernels or medians or maxima):
        sigmas, radii, kernels, medians, maxima = (1, 8), (2, 25), (5, 63), (3, 15), (5, 51)

    def sizes(flag: str, given: Sequence[int]) -> list[int]:
        return [arguments.bounded(flag, size, 1, _MOST_SIZE) for size in given]

    return [
        *map(_gaussian, sigmas),
        *(_box(arguments.bounded("--box", radius, 0, _MOST_SIZE // 2)) for radius in radii),
        *map(_dense, sizes("--kernel", kernels)),
        *(_rank("median", size, size**2 // 2) for size in sizes("--median", medians)),
        *(_rank("maximum", size, -1) for size in sizes("--maximum", maxima)),
    ]


def _gaussian(sigma: float) -> TimedFilter:
    radius = math.ceil(3 * arguments.non_negative("--sigma", sigma))
    taps = arguments.gaussian(
        sigma, arguments.bounded("3 * --sigma", radius, 0, _MOST_SIZE // 2), "reflect"
    ).taps
    call = partial(clconv.gaussian_blur, sigma=sigma)
    return TimedFilter(
        f"gaussian_blur, sigma {sigma:g}", call, len(taps), lambda window: taps @ window @ taps
    )


def _box(radius: int) -> TimedFilter:
    return TimedFilter(
        f"box_blur, radius {radius}", partial(clconv.box_blur, radius=radius), 2 * radius + 1, np.mean
    )


def _dense(size: int) -> TimedFilter:
    weights = np.random.default_rng(0).random((size, size))
    weights /= weights.sum()
    call = partial(clconv.ndimage.correlate, weights=weights, axes=(0, 1))
    return TimedFilter(f"correlate, {size}x{size}", call, size, partial(np.vdot, weights))


def _rank(kind: str, size: int, rank: int) -> TimedFilter:
    call = partial(getattr(clconv.ndimage, f"{kind}_filter"), size=size, axes=(0, 1))
    return TimedFilter(
        f"{kind}_filter, {size}x{size}", call, size, lambda window: np.sort(window, None)[rank], True
    )


def random_image(layout: Layout) -> Array:
    rng = np.random.default_rng(0)
    if is_float(layout.dtype):
        return rng.random(layout.shape, np.float32).astype(layout.dtype)
    return rng.integers(0, np.iinfo(layout.dtype).max, layout.shape, layout.dtype, endpoint=True)


def measure(
    one: TimedFilter, image: Array, device: Device, precision: str, algorithm: str | None
) -> dict[str, Any]:
    """One row of the report. A result that is wrong gets no time."""
    row: dict[str, Any] = {"name": one.name}
    row |= dict.fromkeys(
        ("seconds", "numpy_seconds", "pixels_per_second", "bytes_per_second", "refusal", "failure")
    )
    summing = {} if one.selects else {"precision": precision}
    call = partial(one.call, mode="reflect", algorithm=algorithm, device=device, **summing)
    try:
        tensor = clconv.asarray(image, device=device)
        _check(one, image, call(tensor).numpy())
        seconds = device_seconds(device, partial(call, tensor))
        times = []
        for _ in range(_HOST_ROUNDS):
            start = time.perf_counter()
            result = call(image)
            times.append(time.perf_counter() - start)
        _check(one, image, result)
    except UnsupportedError as error:
        return row | {"refusal": str(error)}
    except (DeviceError, MemoryError) as error:
        return row | {"failure": str(error)}
    except ValueError as error:  # the algorithm belongs to another kind of filter
        if algorithm is None:
            raise
        return row | {"refusal": str(error)}
    return row | {
        "seconds": seconds,
        "numpy_seconds": float(np.median(times)),
        "pixels_per_second": math.prod(image.shape[:2]) / seconds,
        "bytes_per_second": 2 * image.nbytes / seconds,
    }


def _check(one: TimedFilter, image: Array, result: Array) -> None:
    """Compares the first and last elements and some random ones with the reference."""
    last = np.array(image.shape) - 1
    points = [0 * last, last, *np.random.default_rng(1).integers(0, image.shape, (_POINTS, image.ndim))]
    # Floats lie between 0 and 1.
    allowance = (
        4 * ELEMENT_TYPES[image.dtype].tolerance if is_float(image.dtype) else 0.51 + 1e-5 * image.max()
    )
    for y, x, *channel in points:
        rows, columns = (
            sources(centre - one.size // 2 + np.arange(one.size), length, "reflect")
            for centre, length in zip((y, x), image.shape, strict=False)
        )
        expected = float(one.reference(image[rows[:, None], columns, *channel].astype(np.float64)))
        if not abs((found := float(result[y, x, *channel])) - expected) <= allowance * (not one.selects):
            raise DeviceError(
                f"it gave {found:g} in row {y}, column {x}, where the reference is {expected:g}"
            )
