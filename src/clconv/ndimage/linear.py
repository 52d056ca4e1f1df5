"""The linear filters of `clconv.ndimage`: SciPy's arguments in, a `Filter` out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..core.layout import Array
from ..filtering import arguments
from ..filtering.apply import apply, is_complex
from ..filtering.errors import RuntimeValueError
from ..filtering.filters import Combined, Dense, Filter, Separable
from ..ops.filter.axis import SCIPY_MODES, AxisFilter
from ..runtime.device import DeviceSpec
from .complex_filters import ComplexFilter, as_operand, as_weights, complex_result
from .footprints import Ints, Modes
from .outputs import output_array, result_type

_Floats: TypeAlias = float | Sequence[float]
_Radii: TypeAlias = int | Sequence[int | None] | None

# fmt: off


def gaussian_filter(
    input: Any, sigma: _Floats, order: Ints = 0, output: Any = None, mode: Modes = "reflect",
    cval: float = 0.0, truncate: float = 4.0, *, radius: _Radii = None, axes: Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Smooths with a Gaussian, or with its derivative of the given `order` along each axis."""
    array = as_operand("input", input)
    chosen = arguments.axes(axes, array.ndim)
    orders = [arguments.order(one) for one in arguments.per_axis("order", order, len(chosen))]
    build = partial(_gaussian, chosen, sigma, orders, mode, truncate, radius)
    return _linear(build, array, cval, output, precision, algorithm, device, is_derivative=any(orders))


def gaussian_filter1d(
    input: Any, sigma: float, axis: int = -1, order: int = 0, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, truncate: float = 4.0, *, radius: int | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`gaussian_filter` along one axis."""
    array, order = as_operand("input", input), arguments.order(order)
    build = partial(_gaussian, [arguments.axis(axis, array.ndim)], sigma, [order], mode, truncate, radius)
    return _linear(build, array, cval, output, precision, algorithm, device, is_derivative=order > 0)


def uniform_filter(
    input: Any, size: Ints = 3, output: Any = None, mode: Modes = "reflect", cval: float = 0.0,
    origin: Ints = 0, *, axes: Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the mean of each window. A NaN spoils only the windows that hold it."""
    array = as_operand("input", input)
    build = partial(_uniform, arguments.axes(axes, array.ndim), size, mode, origin, smallest=0)
    return _linear(build, array, cval, output, precision, algorithm, device)


def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: float = 0.0,
    origin: int = 0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`uniform_filter` along one axis."""
    array = as_operand("input", input)
    build = partial(_uniform, [arguments.axis(axis, array.ndim)], size, mode, origin, smallest=1)
    return _linear(build, array, cval, output, precision, algorithm, device)


def correlate(
    input: Any, weights: ArrayLike, output: Any = None, mode: Modes = "reflect", cval: float = 0.0,
    origin: Ints = 0, *, axes: Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Correlates with `weights`, which has one axis for each of `axes`, in ascending order.

    Complex weights are conjugated.
    """
    array = as_operand("input", input)
    chosen = arguments.axes(axes, array.ndim)
    build, window = partial(_dense, array.ndim, chosen, mode, origin, flipped=False), as_weights(weights, len(chosen))
    return _linear(build, array, cval, output, precision, algorithm, device, weights=window.conj())


def convolve(
    input: Any, weights: ArrayLike, output: Any = None, mode: Modes = "reflect", cval: float = 0.0,
    origin: Ints = 0, *, axes: Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`correlate` with the weights reversed along every axis, and not conjugated."""
    array = as_operand("input", input)
    chosen = arguments.axes(axes, array.ndim)
    build, window = partial(_dense, array.ndim, chosen, mode, origin, flipped=True), as_weights(weights, len(chosen))
    return _linear(build, array, cval, output, precision, algorithm, device, weights=window)


def correlate1d(
    input: Any, weights: ArrayLike, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: int = 0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Correlates with `weights` along one axis. Complex weights are conjugated."""
    array, taps = as_operand("input", input), as_weights(weights, 1)
    build = partial(_along, arguments.axis(axis, array.ndim), mode, arguments.origin(origin, len(taps)))
    return _linear(build, array, cval, output, precision, algorithm, device, weights=taps.conj())


def convolve1d(
    input: Any, weights: ArrayLike, axis: int = -1, output: Any = None, mode: str = "reflect",
    cval: float = 0.0, origin: int = 0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`correlate1d` with the weights reversed, and not conjugated."""
    array, taps = as_operand("input", input), as_weights(weights, 1)
    origin = _flipped(arguments.origin(origin, len(taps)), len(taps))
    build = partial(_along, arguments.axis(axis, array.ndim), mode, origin)
    return _linear(build, array, cval, output, precision, algorithm, device, weights=taps[::-1])


def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: float = 0.0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The difference of the two neighbours along `axis`, smoothed by (1, 2, 1) along every other axis."""
    array = as_operand("input", input)
    build = partial(_edges, array.ndim, axis, np.array([1, 2, 1]), mode)
    return _linear(build, array, cval, output, precision, algorithm, device, is_derivative=True)


def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: float = 0.0, *,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The difference of the two neighbours along `axis`, smoothed by (1, 1, 1) along every other axis."""
    array = as_operand("input", input)
    build = partial(_edges, array.ndim, axis, np.ones(3), mode)
    return _linear(build, array, cval, output, precision, algorithm, device, is_derivative=True)


def laplace(
    input: Any, output: Any = None, mode: Modes = "reflect", cval: float = 0.0, *,
    axes: Ints | None = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The sum of the second differences along `axes`."""
    array = as_operand("input", input)
    chosen = arguments.axes(axes, array.ndim)
    build = partial(_cross, array.ndim, chosen, mode)
    return _linear(build, array, cval, output, precision, algorithm, device, is_derivative=bool(chosen))


def gaussian_laplace(
    input: Any, sigma: _Floats, output: Any = None, mode: Modes = "reflect", cval: float = 0.0, *,
    axes: Ints | None = None, truncate: float = 4.0, radius: _Radii = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The sum of a Gaussian's second derivatives along `axes`."""
    array = as_operand("input", input)
    chosen = arguments.axes(axes, array.ndim)
    if np.iterable(radius) and len(radii := list(radius)) == array.ndim:
        radius = [radii[axis] for axis in chosen]
    build = partial(_derivatives, "add", 2, chosen, chosen, sigma, mode, truncate, radius)
    return _linear(build, array, cval, output, precision, algorithm, device, is_derivative=bool(chosen))


def gaussian_gradient_magnitude(
    input: Any, sigma: _Floats, output: Any = None, mode: Modes = "reflect", cval: float = 0.0, *,
    axes: Ints | None = None, truncate: float = 4.0, radius: _Radii = None,
    precision: str = "highest", algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The length of the vector of a Gaussian's first derivatives along `axes`.

    As in SciPy, every axis is smoothed, unless `sigma` has one value for each of fewer `axes`.
    """
    array = as_operand("input", input)
    chosen = arguments.axes(axes, array.ndim)
    is_partial = np.ndim(sigma) == 1 and np.size(sigma) == len(chosen) < array.ndim
    smoothed = chosen if is_partial else range(array.ndim)
    build = partial(_derivatives, "magnitude", 1, chosen, smoothed, sigma, mode, truncate, radius)
    return _linear(build, array, cval, output, precision, algorithm, device)


# fmt: on


def _modes(mode: Any, count: int) -> list[str]:
    return [arguments.mode(one, SCIPY_MODES) for one in arguments.per_axis("mode", mode, count)]


def _gaussian(
    axes: Sequence[int], sigma: Any, orders: Sequence[int], mode: Any, truncate: Any, radius: Any, cval: float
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
    return Separable.of(passes, cval)


def _derivatives(
    step: Literal["add", "magnitude"], order: int, axes: Sequence[int], smoothed: Sequence[int], sigma: Any,
    mode: Any, truncate: Any, radius: Any, cval: float,
) -> Filter:  # fmt: skip
    """As in SciPy, an axis's mode holds for all the passes of that axis's term, which go in ascending order."""
    sigmas = dict(zip(smoothed, arguments.per_axis("sigma", sigma, len(smoothed)), strict=True))
    radii = dict(zip(smoothed, arguments.per_axis("radius", radius, len(smoothed)), strict=True))
    ascending = sorted(smoothed)
    sigma, radius = [sigmas[axis] for axis in ascending], [radii[axis] for axis in ascending]
    parts = tuple(
        _gaussian(
            ascending, sigma, [order * (one == axis) for one in ascending], border, truncate, radius, cval
        )
        for axis, border in zip(axes, _modes(mode, len(axes)), strict=True)
    )
    return Combined(step, parts) if parts else Separable(())


def _uniform(axes: Sequence[int], size: Any, mode: Any, origin: Any, cval: float, smallest: int) -> Separable:
    passes = []
    sizes, origins = (
        arguments.per_axis("size", size, len(axes)),
        arguments.per_axis("origin", origin, len(axes)),
    )
    for axis, given, border, shift in zip(axes, sizes, _modes(mode, len(axes)), origins, strict=True):
        if isinstance(given, float | np.floating) and np.isfinite(given):  # SciPy truncates it
            given = int(given)
        length = arguments.bounded("size", given, smallest, 2 * arguments.MAX_RADIUS + 1, RuntimeValueError)
        if length > 1:
            passes.append((axis, arguments.box(length, border, arguments.origin(shift, length))))
    # The mean of an odd number of integers is never a tie, so box_blur's rounding half up gives the same result.
    is_whole_mean = all(one.before == one.after for _, one in passes)
    return Separable.of(passes, cval, is_whole_mean)


def _flipped(origin: int, size: int) -> int:
    """The origin that keeps a window in place once its weights are reversed."""
    return -origin - (size % 2 == 0)


def _dense(
    ndim: int, axes: Sequence[int], mode: Any, origin: Any, weights: Array, cval: float, *, flipped: bool
) -> Dense:
    chosen = axes if len(axes) < ndim else tuple(range(ndim))  # SciPy ignores their order then
    others = tuple(axis for axis in range(ndim) if axis not in chosen)
    window = np.expand_dims(weights, others) if others else weights
    origins, modes = [0] * ndim, ["nearest"] * ndim
    shifts = arguments.per_axis("origin", origin, len(chosen))
    for axis, shift, border in zip(chosen, shifts, _modes(mode, len(chosen)), strict=True):
        shift = arguments.origin(shift, window.shape[axis])
        origins[axis], modes[axis] = _flipped(shift, window.shape[axis]) if flipped else shift, border
    window = np.flip(window) if flipped else window
    return Dense.of(window, origins, modes, cval)


def _along(axis: int, mode: Any, origin: int, taps: Array, cval: float) -> Separable:
    one = AxisFilter.of(taps, arguments.mode(mode, SCIPY_MODES), origin)
    return replace(Separable.of([(axis, one)], cval), may_transform=bool(taps.all()))


def _edges(ndim: int, axis: Any, smoothing: Array, mode: Any, cval: float) -> Separable:
    axis, modes = arguments.axis(axis, ndim), _modes(mode, ndim)
    passes = [(axis, AxisFilter.of(np.array([-1, 0, 1]), modes[axis]))]
    passes += [(other, AxisFilter.of(smoothing, modes[other])) for other in range(ndim) if other != axis]
    return Separable.of(passes, cval)


def _cross(ndim: int, axes: Sequence[int], mode: Any, cval: float) -> Filter:
    """The Laplacian's cross-shaped stencil: the second differences along all `axes`, in one dense window."""
    if not axes:
        return Separable(())
    window = np.zeros([3 if axis in axes else 1 for axis in range(ndim)])
    modes = ["nearest"] * ndim
    for axis, border in zip(axes, _modes(mode, len(axes)), strict=True):
        line = tuple(slice(None) if other == axis else size // 2 for other, size in enumerate(window.shape))
        window[line] += 1, -2, 1
        modes[axis] = border
    return Dense.of(window, [0] * ndim, modes, cval)


def _linear(
    build: Callable[..., Filter], array: Any, cval: Any, output: Any, precision: str, algorithm: str | None,
    device: DeviceSpec, *, weights: Array | None = None, is_derivative: bool = False,
) -> Any:  # fmt: skip
    """Runs the real filter that `build` makes of the weights, if there are any, and `cval`."""
    out = output_array(output, array)
    if is_complex(array) or is_complex(weights):
        parts = ComplexFilter.of(build, weights, cval, is_complex(array), precision)
        return parts.apply(
            array, complex_result(array.dtype, output, out is not None), out, device, algorithm
        )
    cval, result = arguments.real("cval", cval), result_type(output, array)
    what = build(cval) if weights is None else build(weights, cval)
    if result.kind == "u" and (is_derivative if weights is None else arguments.is_derivative(weights)):
        arguments.warn_if_unsigned(result, "pass output=np.float32", stacklevel=3)
    return apply(what.at(precision), array, result, out, device, algorithm)
