"""Computes a part of the full convolution of two arrays, for `clconv.signal`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core.capabilities import Capabilities
from ..core.errors import ArgumentError, UnsupportedError
from ..core.layout import Array, DType, Layout, Shape
from ..ops.filter.axis import sources
from ..ops.filter.elements import accumulator_type
from ..ops.filter.fft.geometry import RANK
from ..ops.filter.fft.launches import Epilogue, Step
from ..ops.filter.fft.problem import SpectralProblem
from ..ops.filter.fft.tilings import tilings
from ..planning.planner import run
from ..runtime.call import Call
from ..runtime.device import Device, DeviceSpec, capabilities_of
from ..runtime.tensor import Tensor, layout_of, offset_of, reinterpret
from . import tiles
from .apply import apply, is_dask
from .executor import ON_DEVICE
from .filters import Dense, Separable
from .routes import axis_order

#: The most elements of the smaller array, along the axes that are convolved: for an FFT, and for direct sums.
MOST_TRANSFORMED, MOST_SUMMED = 2**26, 2**22


class Convolution(NamedTuple):
    """The elements of the full convolution from `starts` on, in `shape`. Along the other axes, the arrays broadcast."""

    axes: Shape
    #: For each of `axes`.
    starts: Shape
    shape: Shape
    result: DType
    #: What lies beyond the first array, as a mode of `clconv.ndimage`.
    mode: str = "constant"
    fill: complex = 0.0

    def window(self, weights: Any) -> int:
        return math.prod(weights.shape[axis] for axis in self.axes)

    def ordered(self, first: Any, second: Any) -> tuple[Any, Any]:
        """The input and the weights. The smaller array is the weights, where the two commute."""
        commutes = self.mode == "constant" and self.fill == 0 and not is_dask(first)
        return (second, first) if commutes and self.window(first) < self.window(second) else (first, second)

    def check_window(self, weights: Any, most: int, method: str, way_out: str) -> None:
        if (count := self.window(weights)) > most:
            raise ArgumentError(
                f"the kernel has {count:,} elements, but the limit for {method} is {most:,}; {way_out}"
            )


def by_fft(what: Convolution, first: Any, second: Any, device: DeviceSpec) -> Any:
    """Overlap-save, with errors in proportion to each tile's magnitude. The first array decides the result's kind."""
    x, weights = what.ordered(first, second)
    what.check_window(weights, MOST_TRANSFORMED, "an FFT", "convolve its parts, and add up the results")
    with Call(first, device, in2=second) as call:
        has_one_kernel = math.prod(weights.shape) == what.window(weights)
        is_lazy = is_dask(x) or (has_one_kernel and _outgrows(what, first, call.device))
        if is_lazy or len(what.axes) > RANK:
            if not has_one_kernel:
                raise UnsupportedError(
                    f"for a Dask array, or along over {RANK} axes, in2 must have a length of 1 outside axes; "
                    "convolve each of its kernels in a call of its own"
                )
            return by_filter(what, first, second, device)
        is_complex = what.result.kind == "c"
        result = np.dtype(np.finfo(what.result).dtype) if is_complex else what.result
        if is_complex:
            x, weights = (np.asarray(array, what.result)[..., None].view(result) for array in (x, weights))
        elif tiles.is_stored(x) or tiles.is_stored(weights):
            x, weights = (array[...] if tiles.is_stored(array) else array for array in (x, weights))
        call.require(dtype := accumulator_type(x.dtype.newbyteorder("="), result))
        order = None if is_complex else axis_order(x.shape, x.strides)
        y = call.write(None, what.shape + (2,) * is_complex, result, order)
        x, weights = call.read(x), call.read(weights, dtype)
        pieces = _pieces(what, layout_of(x), layout_of(weights), layout_of(y), capabilities_of(call.device))
        total = y
        if len(pieces) > 1 and result != dtype:
            total = ON_DEVICE.empty(call.device, y.shape, dtype, order)
            pieces = _pieces(
                what, layout_of(x), layout_of(weights), layout_of(total), capabilities_of(call.device)
            )
        for problem, shift in pieces:
            piece = reinterpret(weights, problem.weight, offset_of(weights) + shift)
            run(problem, call.device, None, {"input": x, "weight": piece, "other": total, "output": total})
        if total is not y:
            Separable(()).run(total, y, None, ON_DEVICE)
        return call.result().view(what.result)[..., 0] if is_complex else call.result()


def _outgrows(what: Convolution, array: Any, device: Device) -> bool:
    """Whether it is a host array that is too large for the device to take at once."""
    nbytes = max(math.prod(array.shape) * array.dtype.itemsize, math.prod(what.shape) * what.result.itemsize)
    room = min(capabilities_of(device).max_buffer, device.memory // 4)
    return not isinstance(array, Tensor) and nbytes > room


@lru_cache(256)
def _pieces(
    what: Convolution, given: Layout, weights: Layout, result: Layout, device: Capabilities
) -> list[tuple[SpectralProblem, int]]:
    """The problems, each with the offset of its weights. A kernel that no transform holds is cut into pieces."""
    before = tuple(
        weights.shape[axis] - 1 - start for axis, start in zip(what.axes, what.starts, strict=True)
    )
    last = sum((weights.shape[axis] - 1) * weights.strides[axis] for axis in what.axes)

    def broadcast(layout: Layout, sign: int) -> Layout:
        axes = [
            (length, sign * stride) if axis in what.axes else (outputs, stride * (length > 1))
            for axis, (length, stride, outputs) in enumerate(
                zip(layout.shape, layout.strides, result.shape, strict=True)
            )
        ]
        return Layout(tuple(n for n, _ in axes), tuple(stride for _, stride in axes), layout.dtype)

    def cut(problem: SpectralProblem, shift: int) -> Iterator[tuple[SpectralProblem, int]]:
        weight = problem.weight
        axis = max(what.axes, key=weight.shape.__getitem__)
        if weight.shape[axis] == 1 or tilings(problem.geometry, weight.dtype, weight.dtype, device):
            yield problem, shift
            return
        half = weight.shape[axis] // 2
        for first, count in (0, half), (half, weight.shape[axis] - half):
            shape = (*weight.shape[:axis], count, *weight.shape[axis + 1 :])
            moved = tuple(n - first * (a == axis) for a, n in zip(what.axes, problem.before, strict=True))
            piece = replace(problem, weight=weight._replace(shape=shape), before=moved)
            yield from cut(piece, shift + first * weight.strides[axis])

    whole = SpectralProblem(
        broadcast(given, 1), broadcast(weights, -1), result, what.axes, before, what.result.kind == "c"
    )
    first, *others = cut(whole, last)
    return [first, *((replace(problem, epilogue=Epilogue(Step.ADD)), shift) for problem, shift in others)]


def by_filter(
    what: Convolution, first: Any, second: Any, device: DeviceSpec, *, plain_sums: bool = False
) -> Any:
    """As a dense filter, whose errors stay within each window. There is one kernel for the whole array."""
    x, weights = what.ordered(first, second)
    what.check_window(weights, MOST_SUMMED, "direct sums", "use fftconvolve on arrays that fit the device")
    if what.result.kind == "c":
        return _by_parts(what, first, second, device, plain_sums)
    weights = np.flip(np.asarray(weights, np.float64))
    before, inside = [0] * weights.ndim, [slice(None)] * weights.ndim
    for axis, start in zip(what.axes, what.starts, strict=True):
        ahead = weights.shape[axis] - 1 - start
        before[axis], inside[axis] = max(ahead, 0), slice(max(-ahead, 0), start + what.shape[axis])
    if x is not first:  # which alone may reach beyond the windows
        x = x[tuple(inside)]
    modes = (what.mode,) * weights.ndim
    dense = Dense(weights.tobytes(), weights.shape, tuple(before), modes, what.fill.real, plain_sums)
    with Call(first, device, in2=second) as call:
        fits = isinstance(x, np.ndarray) and x.size <= tiles.element_limit(
            dense, x, what.result, None, call.device
        )
        if fits or isinstance(first, Tensor) or isinstance(x, Tensor):
            call.require(accumulator_type(x.dtype.newbyteorder("="), what.result))
            y = call.write(None, what.shape, what.result, axis_order(x.shape, x.strides))
            dense.run(call.read(x), y, None, ON_DEVICE)
            return call.result()
    if any(np.greater(what.shape, x.shape)):  # tiles and chunks give results of the input's shape
        x, dense = _extended(x, dense, what), replace(dense, before=(0,) * weights.ndim)
    return apply(dense, x, what.result, None, device, None)[tuple(map(slice, what.shape))]


def _extended(x: Any, dense: Dense, what: Convolution) -> Any:
    """A host or Dask array with all the border that the windows need."""
    x = x if is_dask(x) else np.asarray(x)
    ends = np.add(what.shape, dense.window) - 1 - dense.before
    if what.mode == "constant":
        widths = np.column_stack([dense.before, ends - x.shape]).tolist()
        return np.pad(x.astype(what.result, copy=False), widths, constant_values=dense.cval)
    # Dask's `pad` would cut a border that is wider than the array.
    for axis, (before, end) in enumerate(zip(dense.before, ends, strict=True)):
        x = np.take(x, sources(np.arange(-before, end), x.shape[axis], what.mode), axis)
    return x


def _by_parts(what: Convolution, first: Any, second: Any, device: DeviceSpec, plain_sums: bool) -> Any:
    """A complex convolution, from two or four real ones."""
    real = np.dtype(np.finfo(what.result).dtype)
    first, second = first if is_dask(first) else np.asarray(first), np.asarray(second)
    fills = what.fill.real, what.fill.imag
    sums: list[Any] = [0, 0]
    for ours, x in enumerate((first.real, first.imag)[: 1 + (first.dtype.kind == "c" or fills[1] != 0)]):
        for theirs, weights in enumerate((second.real, second.imag)[: 1 + (second.dtype.kind == "c")]):
            term = by_filter(
                what._replace(result=real, fill=fills[ours]), x, weights, device, plain_sums=plain_sums
            )
            sums[ours ^ theirs] = sums[ours ^ theirs] + (-term if ours & theirs else term)
    if is_dask(first):
        return sums[0].map_blocks(_joined, sums[1], what.result, dtype=what.result)
    return _joined(sums[0], sums[1], what.result)


def _joined(real: Array, imaginary: Array, dtype: DType) -> Array:
    """Multiplying by 1j would turn an infinite imaginary part into a real NaN."""
    result = real.astype(dtype)
    result.imag = imaginary
    return result
