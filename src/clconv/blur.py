"""Blurs and separable filters for images of shape (H, W) or (H, W, C)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .core.errors import ArgumentError
from .core.layout import Layout
from .core.problem import Problem
from .filtering import arguments
from .filtering.apply import apply, as_input
from .filtering.filters import Filter, Premultiplied, Separable
from .filtering.nodata import WithoutNodata, border_without
from .ops.filter.axis import MODES, AxisFilter
from .ops.filter.elements import holds
from .ops.filter.nodata import as_element
from .runtime.device import Device, DeviceSpec
from .runtime.tensor import element_type

__all__ = ["box_blur", "gaussian_blur", "separable_filter"]


def gaussian_blur(
    image: Any,
    sigma: float | Sequence[float],
    *,
    radius: int | Sequence[int | None] | None = None,
    mode: str = "renormalize",
    cval: float = 0.0,
    premultiply: bool = False,
    nodata: float | None = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """Blurs with a Gaussian. `sigma` and `radius` are one value or (y, x); `radius` defaults to ceil(3 sigma).

    `mode` says what lies beyond the border: one of SciPy's five, with `cval` for "constant", or
    "renormalize", which drops those taps and scales the rest. `premultiply` treats the last channel as
    alpha, so that hidden colour does not bleed. Integers are rounded once, with ties to even.

    Values equal to `nodata`, which may be NaN, take no part and stay as they are, each channel on its own.
    No other value becomes `nodata` through rounding. `precision="exact"` allows only plain sums.
    """
    image = _image(image)
    blur = _gaussian(sigma, radius, mode, cval, axes=2).at(precision)
    return _apply(_weighed(blur, image, premultiply, nodata, axes=2), image, out, device, algorithm)


def box_blur(
    image: Any,
    radius: int | Sequence[int],
    *,
    mode: str = "renormalize",
    cval: float = 0.0,
    premultiply: bool = False,
    nodata: float | None = None,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """Takes the mean of each window of 2 * radius + 1 pixels a side. `radius` is one value or (y, x).

    On integers of up to 16 bits the result is exactly (sum + n // 2) // n. The keywords are `gaussian_blur`'s.
    """
    image = _image(image)
    blur = _box(radius, mode, cval, image.shape[:2]).at(precision)
    if blur.cval and image.dtype.kind in "iu" and not holds(image.dtype, blur.cval):
        raise ArgumentError(f"cval must be a value that {image.dtype} can hold, not {cval!r}")
    return _apply(_weighed(blur, image, premultiply, nodata, axes=2), image, out, device, algorithm)


def separable_filter(
    image: Any,
    taps_y: ArrayLike,
    taps_x: ArrayLike | None = None,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
    precision: str = "highest",
    algorithm: str | None = None,
    out: Any = None,
    device: DeviceSpec = None,
) -> Any:
    """Correlates each column with `taps_y`, then each row with `taps_x`, which defaults to `taps_y`.

    Both have odd lengths. Integer results are rounded once and saturated. The keywords are `gaussian_blur`'s.
    """
    image, mode = _image(image), arguments.mode(mode, MODES)
    passes = []
    for axis, (name, given) in enumerate(
        (("taps_y", taps_y), ("taps_x", taps_y if taps_x is None else taps_x))
    ):
        taps = arguments.weights(name, given, 1)
        if len(taps) % 2 == 0:
            raise ArgumentError(f"{name} must have an odd length, not {len(taps)}; add a zero at one end")
        passes.append((axis, AxisFilter.of(taps, mode)))
        if mode == "renormalize":
            _check_renormalizable(name, passes[-1][1], image.shape[axis])
    if any(arguments.is_derivative(one.taps) for _, one in passes):
        way_out = "convert the image to float32, or use clconv.ndimage with output=np.float32"
        arguments.warn_if_unsigned(image.dtype, way_out, stacklevel=2)
    what = Separable.of(passes, arguments.real("cval", cval)).at(precision)
    return _apply(what, image, out, device, algorithm)


def blur_volume(
    volume: Any,
    *,
    sigma: float | Sequence[float] | None = None,
    box_radius: int | Sequence[int] | None = None,
    mode: str = "renormalize",
    premultiply: bool = False,
    nodata: float | None = None,
    precision: str = "highest",
    device: DeviceSpec = None,
) -> Any:
    """Internal: blurs (Z, H, W, C) by a Gaussian or a box, given for (z, y, x), and rounds once."""
    volume = as_input("volume", volume)
    if volume.ndim != 4:
        raise ArgumentError(f"volume must have shape (Z, H, W, C), not {volume.shape}")
    blur = _gaussian_or_box(sigma, box_radius, mode, volume.shape[:3]).at(precision)
    return _apply(_weighed(blur, volume, premultiply, nodata, axes=3), volume, None, device, None)


def problems_of_blur(
    image: Layout,
    device: Device,
    *,
    sigma: float | None = None,
    box_radius: int | None = None,
    nodata: float | None = None,
    precision: str = "highest",
) -> list[Problem]:
    """Internal: the problems of a Gaussian or a box blur of a dense image, for the tuner. Nothing runs."""
    blur = _gaussian_or_box(sigma, box_radius, "renormalize", image.shape[:2]).at(precision)
    return _weighed(blur, image, False, nodata, axes=2).problems(image, image, device)


def _gaussian_or_box(sigma: Any, box_radius: Any, mode: str, lengths: Sequence[int]) -> Separable:
    if (sigma is None) == (box_radius is None):
        raise ArgumentError("give either sigma or box_radius")
    if sigma is None:
        return _box(box_radius, mode, 0, lengths)
    return _gaussian(sigma, None, mode, 0, axes=len(lengths))


def _image(value: Any) -> Any:
    image = as_input("image", value)
    if image.ndim not in (2, 3):
        raise ArgumentError(
            f"image must have shape (H, W) or (H, W, C), not {image.shape}; clconv.ndimage takes other shapes"
        )
    return image


def _gaussian(sigma: Any, radius: Any, mode: Any, cval: Any, axes: int) -> Separable:
    mode, passes = arguments.mode(mode, MODES), []
    sigmas, radii = arguments.per_axis("sigma", sigma, axes), arguments.per_axis("radius", radius, axes)
    for axis, given in enumerate(radii):
        width = arguments.non_negative("sigma", sigmas[axis])
        pixels = (
            math.ceil(arguments.sigma_radius(width, 3 * width)) if given is None else arguments.radius(given)
        )
        passes.append((axis, arguments.gaussian(width, pixels, mode)))
    return Separable.of(passes, arguments.real("cval", cval))


def _box(radius: Any, mode: Any, cval: Any, lengths: Sequence[int]) -> Separable:
    mode, boxes = arguments.mode(mode, MODES), []
    for given, length in zip(arguments.per_axis("radius", radius, len(lengths)), lengths, strict=True):
        pixels = arguments.radius(given)
        if mode == "renormalize" and pixels > length:  # taps beyond the image are dropped anyway
            pixels = length
        boxes.append(arguments.box(2 * pixels + 1, mode))
    return Separable.of(enumerate(boxes), arguments.real("cval", cval), is_whole_mean=True)


def _weighed(blur: Separable, image: Any, premultiply: bool, nodata: Any, axes: int) -> Filter:
    """Wraps `blur` in the filter that `nodata` or `premultiply` asks for. `axes` counts the spatial axes."""
    if premultiply and (image.ndim == axes or image.shape[-1] < 2):
        raise ArgumentError(
            f"premultiply needs colour and then alpha along the last axis, but the image has shape {image.shape}"
        )
    if nodata is not None:
        nodata, dtype = arguments.nodata(nodata), element_type(image.dtype)
        blur, element = border_without(blur, nodata, dtype), as_element(nodata, dtype)
        if element is not None and blur.passes:  # otherwise no pixel is nodata, or none changes
            return WithoutNodata(blur, element.tobytes(), axes if premultiply else None)
    return Premultiplied(blur, axes) if premultiply and blur.passes else blur


def _check_renormalizable(name: str, one: AxisFilter, length: int) -> None:
    noise = 1e-7 * np.abs(one.taps).sum()
    if abs(one.taps.sum()) <= noise:
        raise ArgumentError(f"{name} sums to zero, so mode 'renormalize' cannot scale it; use another mode")
    if length > 0 and np.abs(one.kept(length)).min() <= noise:
        raise ArgumentError(
            f"the part of {name} that stays inside the image sums to zero at a border, so mode 'renormalize' "
            "cannot scale it; use another mode"
        )


def _apply(what: Filter, image: Any, out: Any, device: DeviceSpec, algorithm: str | None) -> Any:
    return apply(what, image, element_type(image.dtype), out, device, algorithm)
