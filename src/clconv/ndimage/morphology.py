"""SciPy's grey and binary morphology."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array
from ..filtering import arguments
from ..filtering.apply import as_input
from ..filtering.filters import Filter
from ..filtering.masks import with_mask
from ..filtering.morphology import BOOL, Binary, BinaryStep, Grey, Operation
from ..runtime.device import DeviceSpec
from . import footprints
from .footprints import Ints, Modes
from .outputs import apply_with_output, output_array

_ERODE, _DILATE = False, True

# fmt: off


def grey_erosion(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the minimum of each window, less `structure`."""
    return _grey("erosion", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def grey_dilation(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Takes the maximum of each window, plus `structure`. The footprint and the structure are mirrored."""
    return _grey("dilation", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def grey_opening(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Erodes and then dilates, which removes bright details that are smaller than the footprint."""
    return _grey("opening", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def grey_closing(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Dilates and then erodes, which fills dark details that are smaller than the footprint."""
    return _grey("closing", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def white_tophat(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The input less its opening: the small bright details."""
    return _grey("white_tophat", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def black_tophat(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The closing less the input: the small dark details."""
    return _grey("black_tophat", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def morphological_gradient(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The dilation less the erosion. As in SciPy, only an array as `output` changes the result's type."""
    return _grey("gradient", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def morphological_laplace(
    input: Any, size: Ints | None = None, footprint: ArrayLike | None = None, structure: ArrayLike | None = None,
    output: Any = None, mode: Modes = "reflect", cval: float = 0.0, origin: Ints = 0, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """The dilation plus the erosion, less twice the input. Only an array as `output` changes the result's type."""
    return _grey("laplace", input, size, footprint, structure, output, mode, cval, origin, axes, algorithm, device)


def binary_erosion(
    input: Any, structure: ArrayLike | None = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Ints = 0, brute_force: bool = False, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Erodes the non-zero elements where `mask` is true. `iterations` below 1 means until nothing changes."""
    steps = [_ERODE]
    return _binary(steps, input, structure, iterations, mask, output, border_value, origin, axes, algorithm, device)


def binary_dilation(
    input: Any, structure: ArrayLike | None = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Ints = 0, brute_force: bool = False, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """Dilates the non-zero elements where `mask` is true. `iterations` below 1 means until nothing changes."""
    steps = [_DILATE]
    return _binary(steps, input, structure, iterations, mask, output, border_value, origin, axes, algorithm, device)


def binary_opening(
    input: Any, structure: ArrayLike | None = None, iterations: int = 1, output: Any = None, origin: Ints = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`binary_erosion` and then `binary_dilation`, each `iterations` times."""
    steps = [_ERODE, _DILATE]
    return _binary(steps, input, structure, iterations, mask, output, border_value, origin, axes, algorithm, device)


def binary_closing(
    input: Any, structure: ArrayLike | None = None, iterations: int = 1, output: Any = None, origin: Ints = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Ints | None = None,
    algorithm: str | None = None, device: DeviceSpec = None,
) -> Any:
    """`binary_dilation` and then `binary_erosion`, each `iterations` times."""
    steps = [_DILATE, _ERODE]
    return _binary(steps, input, structure, iterations, mask, output, border_value, origin, axes, algorithm, device)


def _grey(
    operation: Operation | Literal["erosion", "dilation"], input: Any, size: Any, footprint: Any, structure: Any,
    output: Any, mode: Any, cval: Any, origin: Any, axes: Any, algorithm: str | None, device: DeviceSpec,
) -> Any:
    if size is None and footprint is None and structure is None:
        raise ArgumentError("give a size, a footprint or a structure")
    array = as_input("input", input)
    erosion, maximum = footprints.extremes(array.ndim, size, footprint, structure, mode, cval, origin, axes)
    heights = np.frombuffer(maximum.heights)[::-1].tobytes()
    dilation = replace(maximum, footprint=maximum.footprint.mirrored(), heights=heights)
    what: Filter
    if operation == "erosion":
        what = erosion
    elif operation == "dilation":
        what = dilation
    else:
        what = Grey(operation, erosion, dilation)
    if operation in ("gradient", "laplace"):
        output = output_array(output, array)
        if array.dtype == BOOL and (output is None or output.dtype == BOOL):
            raise ArgumentTypeError(f"a morphological {operation} subtracts, which bool cannot; convert to uint8")
    return apply_with_output(what, array, output, algorithm, device)


def _binary(
    dilates: Sequence[bool], input: Any, structure: Any, iterations: Any, mask: Any, output: Any, border_value: Any,
    origin: Any, axes: Any, algorithm: str | None, device: DeviceSpec,
) -> Any:
    count, array = max(arguments.whole("iterations", iterations), 0), as_input("input", input)
    chosen = arguments.axes(axes, array.ndim)
    marks = _cross(len(chosen)) if structure is None else footprints.array_of("structure", structure)
    border = arguments.real("border_value", border_value) != 0
    found = footprints.footprint_of("structure", marks, array.ndim, "constant", border, origin, chosen)
    steps = tuple(BinaryStep(found.mirrored() if one else found, one) for one in dilates)
    out = output_array(output, array)
    if out is not None and out.dtype.kind == "c":
        raise ArgumentTypeError(f"output must be an array of real numbers, not of {out.dtype}")
    if mask is not None:
        array = with_mask(array, as_input("mask", mask))
    what = Binary(steps, count, mask is not None)
    return apply_with_output(what, array, BOOL if out is None else out, algorithm, device)


# fmt: on


def _cross(ndim: int) -> Array:
    """An element and its neighbours along each axis, as `generate_binary_structure(ndim, 1)` gives them."""
    footprints.require_within_limit("the default structure", (3,) * ndim)
    return np.asarray(sum(abs(index - 1) for index in np.indices((3,) * ndim, sparse=True)) <= 1)
