"""Dropout and other random operators."""

from typing import Any

from ...core.errors import UnsupportedError
from ...graph import Value, randomness
from .registry import Site, rule

#: The random operators. Each use of one takes a seed.
RANDOM = frozenset({"native_dropout", "bernoulli", "rand", "rand_like", "uniform", "randn", "randn_like"})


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
