"""The linear filters of `clconv.ndimage`: SciPy's arguments in, a `Filter` out."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array
from ..filtering import arguments
from ..filtering.apply import apply, as_input
from ..filtering.filters import Combined, Dense, Filter, Separable
from ..ops.filter.axis import SCIPY_MODES, AxisFilter
from ..runtime.device import DeviceSpec
from ..runtime.tensor import element_type

_Floats: TypeAlias = float | Sequence[float]
_Ints: TypeAlias = int | Sequence[int]
_Modes: TypeAlias = str | Sequence[str]
_Radii: TypeAlias = int | Sequence[int | None] | None

# fmt: off


def gaussian_filter(
    input: Any, sigma: _Floats, order: _Ints = 0, output: Any = None, mode: _Modes = "reflect",
    cval: float = 0.0, truncate: float = 4.0, *, radius: _Radii = None, axes: _Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Smooths with a Gaussian, or with its derivative of the given `order` along each axis."""
    array = as_input("input", input)
    chosen = arguments.axes(axes, array.ndim)
    orders = [arguments.order(one) for one in arguments.per_axis("order", order, len(chosen))]
    what = _gaussian(chosen, sigma, orders, mode, cval, truncate, radius)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=any(orders))


def gaussian_filter1d(
    input: Any, sigma: float, axis: int = -1, order: int = 0, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, truncate: float = 4.0, *, radius: int | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`gaussian_filter` along one axis."""
    array, order = as_input("input", input), arguments.order(order)
    what = _gaussian([arguments.axis(axis, array.ndim)], sigma, [order], mode, cval, truncate, radius)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=order > 0)


def uniform_filter(
    input: Any, size: _Ints = 3, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0,
    origin: _Ints = 0, *, axes: _Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the mean of each window. A NaN spoils only the windows that hold it."""
    array = as_input("input", input)
    what = _uniform(arguments.axes(axes, array.ndim), size, mode, cval, origin, smallest=0)
    return _apply(what, array, output, precision, algorithm, device)


def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: float = 0.0,
    origin: int = 0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`uniform_filter` along one axis."""
    array = as_input("input", input)
    what = _uniform([arguments.axis(axis, array.ndim)], size, mode, cval, origin, smallest=1)
    return _apply(what, array, output, precision, algorithm, device)


def correlate(
    input: Any, weights: ArrayLike, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0,
    origin: _Ints = 0, *, axes: _Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Correlates with `weights`, which has one axis for each of `axes`, in ascending order."""
    array = as_input("input", input)
    what, is_derivative = _dense(array.ndim, weights, mode, cval, origin, axes, flipped=False)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=is_derivative)


def convolve(
    input: Any, weights: ArrayLike, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0,
    origin: _Ints = 0, *, axes: _Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`correlate` with the weights reversed along every axis."""
    array = as_input("input", input)
    what, is_derivative = _dense(array.ndim, weights, mode, cval, origin, axes, flipped=True)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=is_derivative)


def correlate1d(
    input: Any, weights: ArrayLike, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: int = 0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Correlates with `weights` along one axis."""
    array, taps = as_input("input", input), arguments.weights("weights", weights, 1)
    what = _along(arguments.axis(axis, array.ndim), taps, mode, cval, arguments.origin(origin, len(taps)))
    return _apply(what, array, output, precision, algorithm, device, is_derivative=arguments.is_derivative(taps))


def convolve1d(
    input: Any, weights: ArrayLike, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: int = 0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`correlate1d` with the weights reversed."""
    array, taps = as_input("input", input), arguments.weights("weights", weights, 1)
    origin = _flipped(arguments.origin(origin, len(taps)), len(taps))
    what = _along(arguments.axis(axis, array.ndim), taps[::-1], mode, cval, origin)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=arguments.is_derivative(taps))


def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The difference of the two neighbours along `axis`, smoothed by (1, 2, 1) along every other axis."""
    array = as_input("input", input)
    what = _edges(array.ndim, axis, np.array([1, 2, 1]), mode, cval)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=True)


def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The difference of the two neighbours along `axis`, smoothed by (1, 1, 1) along every other axis."""
    array = as_input("input", input)
    what = _edges(array.ndim, axis, np.ones(3), mode, cval)
    return _apply(what, array, output, precision, algorithm, device, is_derivative=True)


def laplace(
    input: Any, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0, *,
    axes: _Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The sum of the second differences along `axes`."""
    array = as_input("input", input)
    chosen = arguments.axes(axes, array.ndim)
    what = _cross(array.ndim, chosen, mode, cval) if chosen else Separable(())
    return _apply(what, array, output, precision, algorithm, device, is_derivative=bool(chosen))


def gaussian_laplace(
    input: Any, sigma: _Floats, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0, *,
    axes: _Ints | None = None, truncate: float = 4.0, radius: _Radii = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The sum of a Gaussian's second derivatives along `axes`."""
    array = as_input("input", input)
    chosen = arguments.axes(axes, array.ndim)
    if np.iterable(radius) and len(radii := list(radius)) == array.ndim:
        radius = [radii[axis] for axis in chosen]
    parts = _derivatives(2, chosen, chosen, sigma, mode, cval, truncate, radius)
    what = Combined("add", parts) if parts else Separable(())
    return _apply(what, array, output, precision, algorithm, device, is_derivative=bool(parts))


def gaussian_gradient_magnitude(
    input: Any, sigma: _Floats, output: Any = None, mode: _Modes = "reflect", cval: float = 0.0, *,
    axes: _Ints | None = None, truncate: float = 4.0, radius: _Radii = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The length of the vector of a Gaussian's first derivatives along `axes`.

    As in SciPy, every axis is smoothed, unless `sigma` has one value for each of fewer `axes`.
    """
    array = as_input("input", input)
    chosen = arguments.axes(axes, array.ndim)
    is_partial = np.ndim(sigma) == 1 and np.size(sigma) == len(chosen) < array.ndim
    parts = _derivatives(1, chosen, chosen if is_partial else range(array.ndim), sigma, mode, cval, truncate, radius)
    what = Combined("magnitude", parts) if parts else Separable(())
    return _apply(what, array, output, precision, algorithm, device)


# fmt: on


def _modes(mode: Any, count: int) -> list[str]:
    return [arguments.mode(one, SCIPY_MODES) for one in arguments.per_axis("mode", mode, count)]


def _gaussian(
    axes: Sequence[int], sigma: Any, orders: Sequence[int], mode: Any, cval: Any, truncate: Any, radius: Any
) -> Separable:
    truncate, passes = arguments.non_negative("truncate", truncate), []
    sigmas, radii = (
        arguments.per_axis("sigma", sigma, len(axes)),
        arguments.per_axis("radius", radius, len(axes)),
    )
    for axis, width, order, border, given in zip(
        axes, sigmas, orders, _modes(mode, len(axes)), radii, strict=True
    ):
        width = arguments.non_negative("sigma", width)
        pixels = (
            int(arguments.sigma_radius(width, truncate * width) + 0.5)
            if given is None
            else arguments.radius(given)
        )
        passes.append((axis, arguments.gaussian(width, pixels, border, order)))
    return Separable.of(passes, arguments.real("cval", cval))


def _derivatives(
    order: int, axes: Sequence[int], smoothed: Sequence[int], sigma: Any, mode: Any, cval: Any, truncate: Any,
    radius: Any,
) -> tuple[Filter, ...]:  # fmt: skip
    """As in SciPy, an axis's mode holds for all the passes of that axis's term, which go in ascending order."""
    sigmas = dict(zip(smoothed, arguments.per_axis("sigma", sigma, len(smoothed)), strict=True))
    radii = dict(zip(smoothed, arguments.per_axis("radius", radius, len(smoothed)), strict=True))
    ascending = sorted(smoothed)
    sigma, radius = [sigmas[axis] for axis in ascending], [radii[axis] for axis in ascending]
    return tuple(
        _gaussian(
            ascending, sigma, [order * (one == axis) for one in ascending], border, cval, truncate, radius
        )
        for axis, border in zip(axes, _modes(mode, len(axes)), strict=True)
    )


def _uniform(axes: Sequence[int], size: Any, mode: Any, cval: Any, origin: Any, smallest: int) -> Separable:
    passes = []
    sizes, origins = (
        arguments.per_axis("size", size, len(axes)),
        arguments.per_axis("origin", origin, len(axes)),
    )
    for axis, given, border, shift in zip(axes, sizes, _modes(mode, len(axes)), origins, strict=True):
        if isinstance(given, float | np.floating) and np.isfinite(given):  # SciPy truncates it
            given = int(given)
        length = arguments.bounded("size", given, smallest, 2 * arguments.MAX_RADIUS + 1)
        if length > 1:
            passes.append((axis, arguments.box(length, border, arguments.origin(shift, length))))
    # The mean of an odd number of integers is never a tie, so box_blur's rounding half up gives the same result.
    is_whole_mean = all(one.before == one.after for _, one in passes)
    return Separable.of(passes, arguments.real("cval", cval), is_whole_mean)


def _flipped(origin: int, size: int) -> int:
    """The origin that keeps a window in place once its weights are reversed."""
    return -origin - (size % 2 == 0)


def _dense(
    ndim: int, weights: Any, mode: Any, cval: Any, origin: Any, axes: Any, *, flipped: bool
) -> tuple[Dense, bool]:
    """The filter, and whether it is a derivative."""
    chosen = arguments.axes(axes, ndim)
    chosen = chosen if len(chosen) < ndim else tuple(range(ndim))  # SciPy ignores their order then
    others = tuple(axis for axis in range(ndim) if axis not in chosen)
    window = np.expand_dims(arguments.weights("weights", weights, len(chosen)), others)
    origins, modes = [0] * ndim, ["nearest"] * ndim
    shifts = arguments.per_axis("origin", origin, len(chosen))
    for axis, shift, border in zip(chosen, shifts, _modes(mode, len(chosen)), strict=True):
        shift = arguments.origin(shift, window.shape[axis])
        origins[axis], modes[axis] = _flipped(shift, window.shape[axis]) if flipped else shift, border
    window = np.flip(window) if flipped else window
    return Dense.of(window, origins, modes, arguments.real("cval", cval)), arguments.is_derivative(window)


def _along(axis: int, taps: Array, mode: Any, cval: Any, origin: int) -> Separable:
    one = AxisFilter.of(taps, arguments.mode(mode, SCIPY_MODES), origin)
    return Separable.of([(axis, one)], arguments.real("cval", cval))


def _edges(ndim: int, axis: Any, smoothing: Array, mode: Any, cval: Any) -> Separable:
    axis, modes = arguments.axis(axis, ndim), _modes(mode, ndim)
    passes = [(axis, AxisFilter.of(np.array([-1, 0, 1]), modes[axis]))]
    passes += [(other, AxisFilter.of(smoothing, modes[other])) for other in range(ndim) if other != axis]
    return Separable.of(passes, arguments.real("cval", cval))


def _cross(ndim: int, axes: Sequence[int], mode: Any, cval: Any) -> Dense:
    """The Laplacian's cross-shaped stencil: the second differences along all `axes`, in one dense window."""
    window = np.zeros([3 if axis in axes else 1 for axis in range(ndim)])
    modes = ["nearest"] * ndim
    for axis, border in zip(axes, _modes(mode, len(axes)), strict=True):
        line = tuple(slice(None) if other == axis else size // 2 for other, size in enumerate(window.shape))
        window[line] += 1, -2, 1
        modes[axis] = border
    return Dense.of(window, [0] * ndim, modes, arguments.real("cval", cval))


def _apply(
    what: Filter,
    array: Any,
    output: Any,
    precision: str,
    algorithm: str | None,
    device: DeviceSpec,
    *,
    is_derivative: bool = False,
) -> Any:
    """`output` is None, a type or an array."""
    is_array = hasattr(output, "shape") and not isinstance(output, type | np.dtype)
    try:
        result = element_type(array.dtype if output is None else output.dtype if is_array else output)
    except (ArgumentTypeError, AttributeError, ValueError) as error:
        raise ArgumentTypeError(f"output must be an array or a type of real numbers: {error}") from None
    if is_array and tuple(output.shape) != tuple(array.shape):
        raise ArgumentError(f"output has shape {output.shape}, but the input has shape {array.shape}")
    if is_derivative:
        arguments.warn_if_unsigned(result, "pass output=np.float32", stacklevel=3)
    return apply(what.at(precision), array, result, output if is_array else None, device, algorithm)
