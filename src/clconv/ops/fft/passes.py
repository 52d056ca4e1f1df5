"""The source of `passes.cl`, and what it needs for a length: its radices, its roots of unity and its order."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import Array, DType
from ...core.recipe import Table

#: The primes that have a butterfly. A length is *smooth* if it has no other factor.
PRIMES = 2, 3, 5, 7, 11, 13

#: More would leave a CPU's cache, or leave a GPU's core too few work-groups.
_MOST_ELEMENTS = {"cpu": 2048, "gpu": 4096}
_GPU_THREADS = 256


class Resources(NamedTuple):
    """What one work-group has for its transforms."""

    #: The transforms in one vector.
    width: int
    threads: int
    #: The most elements in local memory. It is a power of two.
    capacity: int


class Passes(NamedTuple):
    #: A byte for each, with the first pass in the lowest. No length that fits local memory has over seven.
    radices: np.uint64
    #: exp(-2 pi i k / length) for k below length, and then exp(-pi i k / length) for k up to it, for `real_butterfly`.
    roots: Table
    #: Of int32.
    order: Table


def resources_of(device: Capabilities, dtype: DType) -> Resources:
    if device.kind == "cpu":
        width, threads, room = max(device.vector_width * 4 // dtype.itemsize, 2), 1, device.usable_local_bytes
    else:
        width, threads = 1, min(_GPU_THREADS, device.max_group)
        # An eighth is left for the gaps of SLOT.
        room = min(device.usable_local_bytes, device.standard_local_bytes) * 7 // 8
    fitting = room // (2 * width * dtype.itemsize)
    return Resources(width, threads, min(1 << fitting.bit_length() - 1, _MOST_ELEMENTS[device.kind]))


def passes_source(dtype: DType, resources: Resources) -> str:
    """For float32 or float64. It also defines WIDTH and CAPACITY."""
    width, threads, capacity = resources
    constants = source.defines(lanes_t=c_name(dtype, width), WIDTH=width, THREADS=threads, CAPACITY=capacity)
    return access.float_types(dtype) + constants + source.include(__file__, "passes.cl")


@lru_cache(maxsize=64)
def passes_of(length: int, dtype: DType) -> Passes:
    """For a smooth length."""
    primes = small_factors(length)
    assert primes is not None
    eights, twos = divmod(primes.count(2), 3)
    radices = [8] * eights + [2**twos] * (twos > 0)
    if radices[-2:] == [8, 2]:  # two passes of 4 take less work
        radices[-2:] = 4, 4
    radices += [prime for prime in primes if prime > 2]
    roots = np.concatenate(
        [unit_roots(np.arange(length), length), unit_roots(np.arange(length + 1), 2 * length)]
    )
    return Passes(
        np.uint64(sum(radix << 8 * place for place, radix in enumerate(radices))),
        Table(roots.view(np.float64).astype(dtype).tobytes()),
        Table(np.arange(length, dtype=np.int32).reshape(radices).transpose().tobytes()),
    )


def small_factors(length: int) -> list[int] | None:
    """Its prime factors in rising order, if it is smooth."""
    found = []
    for prime in PRIMES:
        while length % prime == 0:
            found.append(prime)
            length //= prime
    return found if length == 1 else None


def fast_length(least: int) -> int:
    """The first length from `least` on that has only the factors 2, 3 and 5."""
    bits = least.bit_length()
    odd: list[int] = [3**threes * 5**fives for threes in range(bits + 1) for fives in range(bits // 2 + 1)]
    return min(factor << ((least - 1) // factor).bit_length() for factor in odd)


def unit_roots(powers: Array, n: int) -> Array:
    """exp(-2 pi i powers / n), for int64 powers. Quarter turns are exact."""
    quarters, rest = np.divmod(4 * (powers % n), n)
    roots: Array = np.exp(rest * (-0.5j * np.pi / n)) * np.array([1, -1j, -1, 1j])[quarters]
    return roots
