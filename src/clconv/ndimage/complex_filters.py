"""Linear filters of complex numbers, from real filters of their two parts. A `Tensor` holds no complex type."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.element_types import STORAGE_ONLY
from ..core.errors import ArgumentTypeError
from ..core.layout import Array, DType
from ..filtering import arguments, chunks, tiles
from ..filtering.apply import apply, as_real_or_complex, is_complex, is_dask
from ..filtering.errors import RuntimeTypeError
from ..filtering.filters import Combined, Filter
from ..runtime.device import DeviceSpec
from ..runtime.device import device as find_device
from ..runtime.tensor import Tensor

_TYPES = np.dtype(np.complex64), np.dtype(np.complex128)
#: How many real arrays' worth of memory a complex tile takes: its two parts, and their results.
_REAL_ARRAYS = 4


class Term(NamedTuple):
    """A real filter of one part of the input. Its result is multiplied by `i` to the power of `turns`."""

    what: Filter
    reads_imaginary: bool
    turns: int


@dataclass(frozen=True)
class ComplexFilter:
    """The sum of its terms."""

    terms: tuple[Term, ...]

    @classmethod
    def of(
        cls,
        build: Callable[..., Filter],
        weights: Array | None,
        cval: Any,
        has_complex_input: bool,
        precision: str,
    ) -> Self:
        """A term for each pair of a part of the input and a part of the weights. `build` makes its real filter."""
        fills = [cval]
        if has_complex_input:
            fills = [np.real(cval), np.imag(cval)] if np.iscomplexobj(cval) else [cval, 0]
        builds = [build]
        if weights is not None:
            builds = [
                partial(build, part) for part in (weights.real, weights.imag)[: 1 + is_complex(weights)]
            ]
        return cls(
            tuple(
                Term(one(arguments.real("cval", fill)).at(precision), of_input == 1, of_input + of_weights)
                for of_input, fill in enumerate(fills)
                for of_weights, one in enumerate(builds)
            )
        )

    def of_block(self, block: Array, result: DType, device: DeviceSpec, algorithm: str | None) -> Array:
        first = self.terms[0].what
        if not (isinstance(first, Combined) and first.step == "magnitude"):
            return self._sum(block, result, device, algorithm)
        # As in SciPy, this is the root of a sum of complex squares, and not of squared moduli.
        squares = np.zeros(block.shape, result)
        for axis in range(len(first.parts)):
            along = tuple(term._replace(what=term.what.parts[axis]) for term in self.terms)  # type: ignore[attr-defined]
            squares += ComplexFilter(along)._sum(block, result, device, algorithm) ** 2
        return np.sqrt(squares, out=squares)

    def _sum(self, block: Array, result: DType, device: DeviceSpec, algorithm: str | None) -> Array:
        total = np.zeros_like(block, result, subok=False)
        for what, reads_imaginary, turns in self.terms:
            part = block.imag if reads_imaginary else block.real
            filtered = apply(what, part, total.real.dtype, None, device, algorithm)
            target = total.imag if turns == 1 else total.real
            (np.subtract if turns == 2 else np.add)(target, filtered, out=target)
        return total

    def apply(self, array: Any, result: DType, out: Any, device: DeviceSpec, algorithm: str | None) -> Any:
        """As `filtering.apply.apply`. Every term has the same window, so the first gives the halo."""
        if isinstance(array, Tensor):
            raise ArgumentTypeError(
                "a Tensor cannot hold the result of complex weights; filter it with their real and imaginary parts"
            )
        first = self.terms[0].what
        on_block = partial(self.of_block, result=result, device=device, algorithm=algorithm)
        if is_dask(array):
            return chunks.map_chunks(on_block, first, array, result, out)
        if isinstance(array, np.ndarray) and out is None:
            return on_block(array)
        limit = tiles.element_limit(first, array, result, out, find_device(device))
        return tiles.map_tiles(on_block, first, array, result, out, max(limit // _REAL_ARRAYS, 1))


def as_operand(name: str, value: Any) -> Any:
    """`as_real_or_complex`, with the type of error that `scipy.ndimage` raises."""
    try:
        return as_real_or_complex(name, value)
    except ArgumentTypeError as error:
        raise RuntimeTypeError(str(error)) from None


def as_weights(value: Any, ndim: int) -> Array:
    """As `arguments.weights`, but they may be complex."""
    if not is_complex(found := as_operand("weights", value)):
        return arguments.weights("weights", found, ndim)
    found = np.asarray(found)
    real, imaginary = (arguments.weights("weights", part, ndim) for part in (found.real, found.imag))
    return real + 1j * imaginary


def complex_result(given: DType, output: Any, is_array: bool) -> DType:
    """SciPy's rule: the input's type or `output`, made complex."""
    try:
        asked = given if output is None else np.dtype(output.dtype if is_array else output)
        result = np.promote_types(np.float32 if asked in STORAGE_ONLY else asked, np.complex64)
    except (TypeError, ValueError, AttributeError) as error:
        raise RuntimeTypeError(f"output must be an array or a type of complex numbers: {error}") from None
    if result not in _TYPES or (asked.kind != "c" and (is_array or isinstance(output, str))):
        raise RuntimeTypeError(
            f"the result is complex, so output must be complex64 or complex128, not {asked}"
        )
    if output is not None and asked.kind != "c":
        warnings.warn(f"promoting specified output dtype to complex: {result}", stacklevel=4)
    return result
