"""Dropout and other random operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.errors import UnsupportedError
from ...core.layout import DType, Shape
from ...graph import Graph, Value, randomness
from .bounds import require
from .ordering import insertion_points
from .registry import Site, rule

#: The random operators. Each use of one takes a seed.
RANDOM = frozenset(
    {"native_dropout", "bernoulli", "rand", "rand_like", "uniform", "randn", "randn_like", "normal",
     "normal_functional", "exponential", "randint", "randint_like", "randperm", "multinomial",
     "rrelu_with_noise_functional"}
)  # fmt: skip


def _key(site: Site, options: dict[str, Any]) -> Value:
    if options.get("generator") is not None:
        raise UnsupportedError("with a generator of its own")
    return site.draw()


@rule("rand", "rand_like")
def _rand(site: Site, *_: Any, **options: Any) -> Value:
    return randomness.uniform(site.g, _key(site, options), site.shape, site.dtype)


@rule("uniform")
def _uniform(site: Site, like: Value, low: float = 0, high: float = 1, **options: Any) -> Value:
    return _rand(site, **options) * (high - low) + low


@rule("randn", "randn_like")
def _randn(site: Site, *_: Any, **options: Any) -> Value:
    return randomness.normal(site.g, _key(site, options), site.shape, site.dtype)


@rule("normal")
def _normal(site: Site, mean: Any = 0, std: Any = 1, *_: Any, **options: Any) -> Value:
    if isinstance(std, Value):
        require(site, site.g.apply("greater_equal", std, 0), "all elements of std must be at least 0")
    return site.g.apply("add", _randn(site, **options) * std, mean)


@rule("normal_functional")
def _normal_like(site: Site, like: Value, mean: Any = 0, std: Any = 1, **options: Any) -> Value:
    return _normal(site, mean, std, **options)


def _waits(g: Graph, key: Value, shape: Shape, dtype: DType) -> Value:
    """Exponential with a mean of 1. None is zero, since users take their logarithms."""
    return -g.apply("log", g.apply("max", randomness.uniform(g, key, shape, dtype), 2.0**-25))


@rule("exponential")
def _exponential(site: Site, like: Value, lambd: float = 1, **options: Any) -> Value:
    return _waits(site.g, _key(site, options), site.shape, site.dtype) / lambd


def _whole_numbers(site: Site, bounds: Sequence[int], options: dict[str, Any]) -> Value:
    """`bounds` are the lowest number, which is 0 if it is left out, and the end."""
    if any(isinstance(bound, Value) for bound in bounds):
        raise UnsupportedError("with a tensor as a bound")
    g, (low, end) = site.g, (0, *bounds)[-2:]
    numbers = randomness.whole_numbers(g, _key(site, options), site.shape)
    return g.cast(g.apply("mod", numbers, np.uint64(end - low)), np.int64) + low


@rule("randint")
def _randint(site: Site, *bounds_and_size: Any, **options: Any) -> Value:
    return _whole_numbers(site, bounds_and_size[:-1], options)


@rule("randint_like")
def _randint_like(site: Site, like: Value, *bounds: Any, **options: Any) -> Value:
    return _whole_numbers(site, bounds, options)


@rule("randperm")
def _randperm(site: Site, count: int, **options: Any) -> Value:
    return site.g.top_k(randomness.whole_numbers(site.g, _key(site, options), site.shape), count, 0)[1]


@rule("multinomial")
def _multinomial(site: Site, weights: Value, count: int, replacement: bool = False, **options: Any) -> Value:
    """Without replacement it is an exponential race, in which each class runs at the rate of its weight."""
    g, key, weights = site.g, _key(site, options), site.g.real(weights)
    total = g.reduce("sum", weights, -1)
    is_sound = g.apply("and", g.apply("greater", total, 0), g.apply("less", total, math.inf))
    require(
        site,
        g.apply("and", is_sound, g.apply("greater_equal", weights, 0)),
        "the weights must be finite and not negative, and not all zero",
    )
    if not replacement:
        return g.top_k(weights / _waits(g, key, weights.shape, weights.dtype), count, -1)[1]
    ends = g.cumulative_sum(weights, -1)
    draws = randomness.uniform(g, key, site.shape, weights.dtype) * g.reduce("max", ends, -1)
    return insertion_points(g, ends, draws, right=True)


@rule("rrelu_with_noise_functional")
def _rrelu(
    site: Site, x: Value, noise: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False,
    generator: Any = None,
) -> tuple[Value, Value]:  # fmt: skip
    g, slopes = site.g, _uniform(site, x, lower, upper, generator=generator)
    if not training:
        return g.apply("prelu", x, (lower + upper) / 2), noise
    noise = g.cast(g.where(g.apply("greater", x, 0), 1, slopes), x.dtype)
    return x * noise, noise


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
