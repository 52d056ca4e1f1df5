"""SciPy's convolutions of two arrays, with SciPy's arguments: `from clconv import signal`.

Each also takes `precision` and `device`. The first array may be a `Tensor`, a Zarr array or a Dask array, and decides
the kind of the result. Arrays may be complex, unless the first is a `Tensor`.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from .core.element_types import FLOAT32, FLOAT64, is_float
from .core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from .core.layout import DType, Shape
from .core.precision import precision_named
from .filtering import arguments, tiles
from .filtering.apply import apply, as_real_or_complex, is_dask
from .filtering.convolution import Convolution, by_fft, by_filter
from .filtering.deconvolution import RichardsonLucy
from .filtering.errors import ValueTypeError
from .ops.filter.elements import INT64, limits
from .ops.filter.fft.geometry import RANK
from .runtime.call import asarray
from .runtime.device import DeviceSpec
from .runtime.tensor import Tensor

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "oaconvolve",
    "richardson_lucy",
]

_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap",
    "symm": "reflect", "symmetric": "reflect",
}  # fmt: skip
#: method="auto" keeps errors within their windows up to this many weights, and this many a side. Beyond them the
#: direct sums that this may take would be far slower than SciPy's FFT.
_MOST_GUARDED, _LONGEST_GUARDED = 2**15, 4096
#: The bits of whole sums that float64 keeps exact, in direct sums and in an FFT.
_SUMMED_BITS, _TRANSFORMED_BITS = 53, 46

# fmt: off


def convolve(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", *,
    precision: str = "highest", device: DeviceSpec = None,
) -> Any:
    """Convolves two arrays with equally many axes.

    `method` is "direct" for plain sums, "fft" for `fftconvolve`, or "auto" for the fastest way.
    """
    return _convolved(*_operands(in1, in2), mode, method, precision, device)


def correlate(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", *,
    precision: str = "highest", device: DeviceSpec = None,
) -> Any:
    """`convolve` with `in2` reversed and conjugated."""
    first, second = _operands(in1, in2)
    return _convolved(first, _reversed_conjugate(second), mode, method, precision, device)


def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0, *,
    precision: str = "highest", device: DeviceSpec = None,
) -> Any:
    """Convolves two images. `boundary` is "fill", "wrap" or "symm". A NaN reaches only its own windows."""
    first, second = _operands(in1, in2, images_for="convolve2d")
    return _filtered(_with_boundary(first, second, mode, boundary, fillvalue), first, second, precision, device)


def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0, *,
    precision: str = "highest", device: DeviceSpec = None,
) -> Any:
    """`convolve2d` with `in2` reversed and conjugated. Mode "same" centres an even size as SciPy's does."""
    first, second = _operands(in1, in2, images_for="correlate2d")
    what = _with_boundary(first, second, mode, boundary, fillvalue)
    if mode == "same":
        what = what._replace(starts=tuple(second.shape[axis] // 2 for axis in what.axes))
    found = _filtered(what, first, _reversed_conjugate(second), precision, device)
    # SciPy swaps the arrays then, and conjugates the other one.
    is_swapped = mode == "valid" and math.prod(second.shape) > math.prod(first.shape)
    return found.conj() if is_swapped and what.result.kind == "c" else found


def fftconvolve(
    in1: Any, in2: Any, mode: str = "full", axes: Any = None, *,
    precision: str = "highest", device: DeviceSpec = None,
) -> Any:
    """Convolves along `axes` by FFT, in tiles, and broadcasts along the others.

    As in SciPy, the error is in proportion to the largest values nearby, and a NaN spreads beyond its windows.
    """
    first, second = _operands(in1, in2)
    _refuse_exact(precision)
    if not (math.prod(first.shape) and math.prod(second.shape)):
        return asarray([], device=first.device) if isinstance(first, Tensor) else np.array([])
    chosen = tuple(range(first.ndim)) if axes is None or not first.ndim else _axes(axes, first.ndim)
    what = _convolution(first.shape, second.shape, mode, chosen, _common_type(first, second), broadcasts=True)
    if what.axes:
        what = what._replace(result=np.result_type(_transform_type(first.dtype), _transform_type(second.dtype)))
    return _transformed(what, first, second, device)


def oaconvolve(
    in1: Any, in2: Any, mode: str = "full", axes: Any = None, *,
    precision: str = "highest", device: DeviceSpec = None,
) -> Any:
    """The same as `fftconvolve`, which already works in tiles."""
    return fftconvolve(in1, in2, mode, axes, precision=precision, device=device)


def richardson_lucy(
    image: Any, psf: Any, num_iter: int = 50, clip: bool = True, filter_epsilon: float | None = None, *,
    device: DeviceSpec = None,
) -> Any:
    """Undoes a blur by the point spread function `psf`, as scikit-image's `restoration.richardson_lucy` does.

    The result is float32 for an image of float32 or a narrower float, and otherwise float64. `clip` limits it to
    [-1, 1]. Where the blurred estimate is below `filter_epsilon`, the image's ratio to it counts as zero.
    """
    array = _operand("image", image)
    if array.dtype.kind == "c":
        raise ValueTypeError("image must be real, not complex")
    if not array.ndim:
        raise ArgumentError("image must have at least one axis")
    weights = arguments.weights("psf", psf, array.ndim)
    if sum(size > 1 for size in weights.shape) > RANK:
        raise UnsupportedError(f"psf may spread along at most {RANK} axes, but has shape {weights.shape}")
    least = arguments.real("filter_epsilon", filter_epsilon) if filter_epsilon else -math.inf
    iterations = max(arguments.whole("num_iter", num_iter), 0)
    what = RichardsonLucy(weights.tobytes(), weights.shape, iterations, bool(clip), least)
    return apply(what, array, _transform_type(array.dtype), None, device, None)


# fmt: on


def _operand(name: str, value: Any) -> Any:
    """`as_real_or_complex`, with the type of error that `scipy.signal` raises."""
    try:
        return as_real_or_complex(name, value)
    except ArgumentTypeError as error:
        raise ValueTypeError(str(error).replace("real numbers", "real or complex numbers")) from None


def _operands(in1: Any, in2: Any, images_for: str | None = None) -> tuple[Any, Any]:
    first, second = _operand("in1", in1), _operand("in2", in2)
    if images_for and not first.ndim == second.ndim == 2:
        raise ArgumentError(
            f"{images_for} inputs must both be 2-D arrays, not {first.ndim}-D and {second.ndim}-D"
        )
    if first.ndim != second.ndim:
        raise ArgumentError(
            f"in1 and in2 should have the same dimensionality, but have {first.ndim} and {second.ndim} axes"
        )
    if isinstance(first, Tensor) and second.dtype.kind == "c":
        raise ArgumentTypeError(
            "a Tensor cannot hold a complex result; convolve with in2's real and imaginary parts"
        )
    if is_dask(first) and any(map(math.isnan, first.shape)):
        raise ArgumentError("the Dask array's chunk sizes are unknown; call its compute_chunk_sizes() first")
    return first, second if isinstance(second, Tensor) else np.asarray(second)


def _axes(axes: Any, ndim: int) -> Shape:
    try:
        found = arguments.axes(axes, ndim)
    except ArgumentTypeError as error:
        raise ValueTypeError(str(error)) from None
    if not found:
        raise ArgumentError("when provided, axes cannot be empty")
    return tuple(sorted(found))


def _reversed_conjugate(array: Any) -> Any:
    flipped = array[(*[slice(None, None, -1)] * array.ndim, ...)]
    return flipped.conj() if array.dtype.kind == "c" else flipped


def _common_type(first: Any, second: Any) -> DType:
    try:
        return np.result_type(first.dtype, second.dtype)
    except TypeError:  # bfloat16 has none with some types
        return np.result_type(_transform_type(first.dtype), _transform_type(second.dtype))


def _transform_type(dtype: DType) -> DType:
    if dtype.kind == "c":
        return dtype.newbyteorder("=")
    return FLOAT32 if is_float(dtype.newbyteorder("=")) and dtype.itemsize <= 4 else FLOAT64


def _refuse_exact(precision: str) -> None:
    if precision_named(precision).is_exact:
        raise ArgumentError("precision='exact' allows no FFT; use convolve with method='direct' or 'auto'")


def _convolution(
    ours: Shape, theirs: Shape, mode: Any, axes: Shape, result: DType, *, broadcasts: bool = False
) -> Convolution:
    """With `broadcasts`, an axis along which either array has one element is not convolved, as in `fftconvolve`."""
    if not isinstance(mode, str) or mode not in ("full", "same", "valid"):
        raise ArgumentError(f"acceptable mode flags are 'valid', 'same', or 'full', not {mode!r}")
    if not (math.prod(ours) and math.prod(theirs)):
        raise ArgumentError(f"in1 and in2 cannot be empty, but have shapes {ours} and {theirs}")
    if broadcasts:
        axes = tuple(axis for axis in axes if ours[axis] != 1 and theirs[axis] != 1)
    if any(
        1 != n != k != 1 for axis, (n, k) in enumerate(zip(ours, theirs, strict=True)) if axis not in axes
    ):
        raise ArgumentError(f"incompatible shapes for in1 and in2: {ours} and {theirs}")
    excess = [ours[axis] - theirs[axis] for axis in axes]
    if mode == "valid" and min(excess, default=0) < 0 < max(excess):
        raise ArgumentError(
            "For 'valid' mode, one must be at least as large as the other in every dimension, "
            f"but the shapes are {ours} and {theirs}"
        )
    shape, starts = list(ours if mode == "same" else map(max, ours, theirs)), []
    for axis in axes:
        n, k = ours[axis], theirs[axis]
        shape[axis] = n + k - 1 if mode == "full" else n if mode == "same" else abs(n - k) + 1
        starts.append((n + k - 1 - shape[axis]) // 2)
    return Convolution(axes, tuple(starts), tuple(shape), result)


def _with_boundary(first: Any, second: Any, mode: Any, boundary: Any, fillvalue: Any) -> Convolution:
    what = _convolution(first.shape, second.shape, mode, (0, 1), _common_type(first, second))
    if not isinstance(boundary, str) or boundary not in _BOUNDARIES:
        raise ArgumentError(
            "acceptable boundary flags are 'fill', 'circular' (or 'wrap'), and 'symmetric' (or 'symm'), "
            f"not {boundary!r}"
        )
    if _BOUNDARIES[boundary] != "constant":
        return what if mode == "valid" else what._replace(mode=_BOUNDARIES[boundary])
    fill = np.asarray(fillvalue)
    if (
        fill.size != 1
        or fill.dtype.kind not in "buifc"
        or (fill.dtype.kind == "c" and what.result.kind != "c")
    ):
        raise ArgumentError(f"fillvalue must be one number that {what.result} can hold, not {fillvalue!r}")
    return what if mode == "valid" else what._replace(fill=complex(fill.astype(what.result).item()))


def _convolved(first: Any, second: Any, mode: Any, method: Any, precision: str, device: DeviceSpec) -> Any:
    what = _convolution(
        first.shape, second.shape, mode, tuple(range(first.ndim)), _common_type(first, second)
    )
    if not isinstance(method, str) or method not in ("auto", "direct", "fft"):
        raise ArgumentError(f"acceptable method flags are 'auto', 'direct', or 'fft', not {method!r}")
    is_exact = precision_named(precision).is_exact
    if method == "auto" and what.result.kind not in "biu" and not is_exact:
        window = what.ordered(first, second)[1].shape
        is_small = math.prod(window) <= _MOST_GUARDED and max(window, default=1) <= _LONGEST_GUARDED
        method = "auto" if is_small else "fft"
    if method != "fft":
        return _filtered(what, first, second, "exact" if method == "direct" else precision, device)
    _refuse_exact(precision)
    # Along an axis where in2 has one element, the convolution is a product.
    axes = tuple(axis for axis in what.axes if second.shape[axis] > 1)
    what = what._replace(axes=axes, starts=tuple(what.starts[axis] for axis in axes))
    return _transformed(what, first, second, device)


def _transformed(what: Convolution, first: Any, second: Any, device: DeviceSpec) -> Any:
    if not first.ndim:
        return _filtered(what, first, second, "exact", device)
    for axis, (length, outputs) in enumerate(zip(second.shape, what.shape, strict=True)):
        if axis not in what.axes and length > outputs:  # mode "same" keeps its middle
            second = second[(*[slice(None)] * axis, slice((length - 1) // 2, (length + 1) // 2))]
    if not what.axes:
        return _narrowed(_product(first, second), what)
    first = _within_exact_range(what, first, second, _TRANSFORMED_BITS)
    return _narrowed(by_fft(_widened(what), first, second, device), what)


def _product(first: Any, second: Any) -> Any:
    """A convolution along no axis, where the first array lies."""
    if isinstance(first, Tensor):
        return first * asarray(second, device=first.device)
    return (first[...] if tiles.is_stored(first) and not is_dask(first) else first) * np.asarray(second)


def _filtered(what: Convolution, first: Any, second: Any, precision: str, device: DeviceSpec) -> Any:
    plain_sums = precision_named(precision).is_exact
    if not first.ndim:
        return _filtered(what._replace(shape=(1,)), first[None], second[None], precision, device)[0]
    first = _within_exact_range(what, first, second, _SUMMED_BITS)
    return _narrowed(by_filter(_widened(what), first, second, device, plain_sums=plain_sums), what)


def _widened(what: Convolution) -> Convolution:
    """Integers are summed into int64, and then wrap as SciPy's do, where a kernel's own store would saturate."""
    return what._replace(result=INT64) if what.result.kind in "iub" else what


def _narrowed(found: Any, what: Convolution) -> Any:
    return found if found.dtype == what.result else found.astype(what.result)


def _within_exact_range(what: Convolution, first: Any, second: Any, bits: int) -> Any:
    """`first`, unless integer sums might need more than `bits`. A Dask array's chunks are checked as they come."""
    if what.result.kind not in "iu":
        return first
    gain = float(np.abs(np.asarray(second), dtype=np.float64).sum())
    if gain * max(*map(abs, limits(first.dtype)), abs(what.fill)) <= 2**bits:
        return first
    checked = partial(_checked, gain=gain, least=abs(what.fill), bits=bits)
    if is_dask(first):
        return first.map_blocks(checked, meta=np.empty((0,) * first.ndim, first.dtype))
    return checked(first[...] if tiles.is_stored(first) else first)


def _checked(array: Any, gain: float, least: float, bits: int) -> Any:
    largest = max(abs(int(array.min())), abs(int(array.max())), least) if array.size else 0
    if gain * largest > 2**bits:
        raise UnsupportedError(
            f"these integers' sums may reach {gain * largest:.3g}, and are exact only up to 2**{bits}; "
            f"{'leave method= out, or ' * (bits < _SUMMED_BITS)}convert the arrays to float64"
        )
    return array
