"""Divides a transform into stages, each of which is one launch that does many FFTs in local memory.

A transform that fits there is one stage. A longer one has Stockham's autosort algorithm between its stages, whose
"butterflies" are those FFTs. A length that is not smooth becomes a convolution, by Bluestein's algorithm, and so two
longer transforms.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.layout import Array, DType
from .passes import Resources, fast_length, small_factors, unit_roots

#: The host makes tables of this length.
LONGEST = 2**26

#: A GPU's work-group takes at least this many neighbouring FFTs of a long transform, to fill its memory accesses.
_NEIGHBOURS = 8

#: "real" has no imaginary parts. "hermitian" is the first half of a real signal's spectrum. "paired" is a real signal
#: read as a complex one of half the length, and "half" is the spectrum that belongs to such a transform.
Form: TypeAlias = Literal["complex", "real", "hermitian", "paired", "half"]


class Transform(NamedTuple):
    length: int
    is_inverse: bool
    #: "complex", "real" or "hermitian"
    source: Form
    #: The same. Only a hermitian source has a real result, and only a real source a hermitian one.
    result: Form


@dataclass(frozen=True)
class Stage:
    """FFT j reads the positions j, j + hop, j + 2 hop, ... of its transform, of which there are `length`.

    It writes its element t to (j // span * length + t) * span + j % span.
    """

    length: int
    hop: int = 1
    #: The product of the earlier stages' lengths.
    span: int = 1
    source: Form = "complex"
    result: Form = "complex"
    conjugates_source: bool = False
    conjugates_result: bool = False
    scale: float = 1.0
    #: Complex factors by position, for what is read after it is conjugated, and for what is written before it is.
    #: They hold all real parts, and then all imaginary ones.
    before: bytes = b""
    after: bytes = b""


@lru_cache(maxsize=8)
def stages_of(transform: Transform, dtype: DType, resources: Resources) -> tuple[Stage, ...]:
    n, is_inverse, source, result = transform
    scale, is_smooth = 1 / n if is_inverse else 1.0, small_factors(n) is not None
    if is_smooth and n % 2 == 0 and n // 2 <= resources.capacity and source != "complex":
        forms: tuple[Form, Form] = ("half", "paired") if source == "hermitian" else ("paired", "half")
        stages, (source, result) = [Stage(n // 2)], forms
        scale /= 2 if result == "half" else 1
    else:
        stages = _cooley_tukey(n, dtype, resources) if is_smooth else _bluestein(n, dtype, resources)
    stages[0] = replace(stages[0], source=source, conjugates_source=is_inverse and source != "paired")
    conjugates = stages[-1].conjugates_result != is_inverse
    stages[-1] = replace(stages[-1], result=result, conjugates_result=conjugates, scale=scale)
    return tuple(stages)


def _cooley_tukey(n: int, dtype: DType, resources: Resources) -> list[Stage]:
    """The forward transform of a smooth length."""
    stages, span = [], 1
    for length in [n] if n <= resources.capacity else _balanced_factors(n, resources):
        stage = Stage(length, n // length, span)
        if span > 1:
            twiddles = unit_roots(np.outer(np.arange(length), np.arange(span)), span * length)
            stage = replace(stage, before=_planar(np.tile(twiddles, n // (span * length)), dtype))
        stages.append(stage)
        span *= length
    return stages


def _balanced_factors(n: int, resources: Resources) -> list[int]:
    primes = small_factors(n)
    assert primes is not None
    limit = max(resources.capacity // (_NEIGHBOURS if resources.width == 1 else 1), primes[-1])
    factors = [n]
    while max(factors) > limit:
        factors = [1] * (len(factors) + 1)
        for prime in reversed(primes):
            factors[factors.index(min(factors))] *= prime
    return sorted(factors, reverse=True)


def _bluestein(n: int, dtype: DType, resources: Resources) -> list[Stage]:
    """With c[k] = exp(-pi i k² / n), the transform of x is c times the convolution of cx with c's conjugate."""
    size = fast_length(2 * n - 1)
    chirp = np.zeros(size, complex)
    chirp[:n] = unit_roots(np.arange(n, dtype=np.int64) ** 2, 2 * n)
    kernel = chirp.conj()
    kernel[size - n + 1 :] = kernel[n - 1 : 0 : -1]
    forward = _cooley_tukey(size, dtype, resources)
    inverse = list(forward)
    forward[0] = replace(forward[0], before=_planar(chirp, dtype))
    inverse[0] = replace(
        inverse[0], conjugates_source=True, before=_planar(np.fft.fft(kernel).conj() / size, dtype)
    )
    inverse[-1] = replace(inverse[-1], conjugates_result=True, after=_planar(chirp.conj(), dtype))
    return forward + inverse


def _planar(factors: Array, dtype: DType) -> bytes:
    return np.array([factors.real, factors.imag], dtype).tobytes()
