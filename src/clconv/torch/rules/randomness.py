"""Dropout and other random operators.

The generator is counter-based: each number is a hash of its index and a seed, so it fuses into the loop that reads it.
"""

import math
from typing import Any

import numpy as np

from ...core.element_types import accumulator_type
from ...core.errors import UnsupportedError
from ...graph import Graph, Value
from ...ops.pointwise.functions import Function
from .registry import Site, rule

#: The random operators. Each use of one takes a seed.
RANDOM = frozenset({"native_dropout", "bernoulli", "rand", "rand_like", "uniform", "randn", "randn_like"})

# The rounds of MurmurHash3's finaliser, which is in the public domain: (shift, factor).
_ROUNDS = (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)
_ROUND = Function("hash", None, lambda x, y, z: (x ^ (x >> y)) * z, "(x ^ (x >> y)) * z")
#: A float32 holds this many of a hash's bits.
_BITS = 24


def _mixed(g: Graph, x: Value) -> Value:
    for shift, factor in _ROUNDS:
        x = g.apply(_ROUND, x, np.uint32(shift), np.uint32(factor))
    return x


def _hashes(site: Site, options: dict[str, Any]) -> Value:
    """A 32-bit hash for each element of the result.

    The index along the channels is mixed with one word of the seed, and that over all other axes with the other. So no
    table of indices need be as large as the result.
    """
    if options.get("generator") is not None:
        raise UnsupportedError("with a generator of its own")
    g, shape, seed = site.g, site.shape, site.draw()
    own = min(1, len(shape) - 1)
    keys = []
    for word in 0, 1:
        part = [length if (axis == own) == word else 1 for axis, length in enumerate(shape)]
        places = _mixed(g, g.constant(np.arange(math.prod(part), dtype=np.uint32).reshape(part)))
        keys.append(_mixed(g, places + g.reshape(g.slice(seed, [slice(None), slice(word, word + 1)]), ())))
    return _mixed(g, keys[0] + keys[1])


def _fractions(site: Site, hashes: Value) -> Value:
    """Uniform in [0, 1)."""
    return (
        site.g.cast(site.g.apply("shift_right", hashes, np.uint32(32 - _BITS)), accumulator_type(site.dtype))
        * 2.0**-_BITS
    )


@rule("rand", "rand_like")
def _rand(site: Site, *_: Any, **options: Any) -> Value:
    return _fractions(site, _hashes(site, options))


@rule("uniform")
def _uniform(site: Site, like: Value, low: float = 0, high: float = 1, **options: Any) -> Value:
    return _rand(site, **options) * (high - low) + low


@rule("randn", "randn_like")
def _randn(site: Site, *_: Any, **options: Any) -> Value:
    """By the method of Box and Muller."""
    g, hashes = site.g, _hashes(site, options)
    radius = g.apply("sqrt", -2 * g.apply("log", 1 - _fractions(site, hashes)))
    return radius * g.apply("cos", 2 * math.pi * _fractions(site, _mixed(g, hashes + np.uint32(1))))


@rule("bernoulli")
def _bernoulli(site: Site, x: Value, p: Any = None, **options: Any) -> Value:
    return site.g.apply("less", _rand(site, **options), x if p is None else p)


@rule("native_dropout")
def _dropout(site: Site, x: Value, p: float, is_training: bool | None) -> tuple[Value, Value]:
    p = 0.0 if is_training is False else float(p)
    is_kept = site.g.apply("greater_equal", _rand(site), p)
    return _dropout_backward(site, x, is_kept, 1 / (1 - p) if p < 1 else 0.0), is_kept


@rule("native_dropout_backward")
def _dropout_backward(site: Site, gradient: Value, is_kept: Value, scale: float) -> Value:
    # Multiplying by zero keeps a dropped NaN, as PyTorch does. `where` keeps the mask from changing the type.
    return site.g.where(is_kept, gradient * scale, gradient * 0.0)
