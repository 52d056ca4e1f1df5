"""Random numbers in a graph, from a key of two uint32 words that the front end draws anew for each use and each run.

The generator is counter-based: each number is a hash of its index and the key, so it fuses into the loop that reads it.
"""

import math

import numpy as np

from ..core.element_types import accumulator_type
from ..core.layout import DType, Shape
from ..ops.pointwise.functions import Function
from .builder import Graph
from .ir import Value

# The rounds of MurmurHash3's finaliser, which is in the public domain: (shift, factor).
_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)
_ROUND = Function("hash", None, lambda x, y, z: (x ^ (x >> y)) * z, "(x ^ (x >> y)) * z")
#: A float32 holds this many of a hash's bits.
_BITS = 24


def uniform(g: Graph, key: Value, shape: Shape, dtype: DType) -> Value:
    """Uniform in [0, 1), in the type in which `dtype` is summed."""
    return _fractions(g, _hashes(g, key, shape), dtype)


def normal(g: Graph, key: Value, shape: Shape, dtype: DType) -> Value:
    """Standard normal, by the method of Box and Muller, in the type in which `dtype` is summed."""
    hashes = _hashes(g, key, shape)
    radius = g.apply("sqrt", -2 * g.apply("log", 1 - _fractions(g, hashes, dtype)))
    return radius * g.apply("cos", 2 * math.pi * _fractions(g, _mixed(g, hashes + np.uint32(1)), dtype))


def whole_numbers(g: Graph, key: Value, shape: Shape) -> Value:
    """Uniform uint64 numbers, each made of two hashes."""
    hashes = _hashes(g, key, shape)
    high, low = (g.cast(word, np.uint64) for word in (hashes, _mixed(g, hashes + np.uint32(1))))
    return g.apply("shift_left", high, np.uint64(32)) + low


def _mixed(g: Graph, x: Value) -> Value:
    for shift, factor in _ROUNDS:
        x = g.apply(_ROUND, x, np.uint32(shift), np.uint32(factor))
    return x


def _hashes(g: Graph, key: Value, shape: Shape) -> Value:
    """A 32-bit hash for each element.

    The index along the channels is mixed with one word of the key, and that over all other axes with the other. So no
    table of indices need be as large as the result.
    """
    own, halves = min(1, len(shape) - 1), []
    for word in 0, 1:
        part = [length if (axis == own) == word else 1 for axis, length in enumerate(shape)]
        places = _mixed(g, g.reshape(g.arange(math.prod(part), np.uint32), part))
        halves.append(_mixed(g, places + g.gather(g.reshape(key, (2,)), word, 0)))
    return _mixed(g, halves[0] + halves[1])


def _fractions(g: Graph, hashes: Value, dtype: DType) -> Value:
    high_bits = g.apply("shift_right", hashes, np.uint32(32 - _BITS))
    return g.cast(high_bits, accumulator_type(dtype)) * 2.0**-_BITS
