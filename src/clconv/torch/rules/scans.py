"""Running sums, products and extremes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...core.element_types import is_float
from ...graph import Graph, Value
from ...graph.indexing import counting
from .registry import RULES, Site, rule


@rule("cumsum")
def _cumsum(site: Site, x: Value, dim: int, dtype: Any = None) -> Value:
    return site.g.cumulative_sum(site.g.cast(x, site.dtype), dim) if x.ndim else x


def _scanned(g: Graph, combine: Callable[..., list[Value]], parts: list[Value], dim: int) -> list[Value]:
    """Hillis and Steele's scan: each step combines every element with one twice as far back as before."""
    if parts[0].size < 2:
        return parts
    before, length = [slice(None)] * (dim % parts[0].ndim), parts[0].shape[dim]
    for step in (1 << bit for bit in range((length - 1).bit_length())):
        done, earlier, later = (
            [g.slice(part, [*before, taken]) for part in parts]
            for taken in (slice(step), slice(-step), slice(step, None))
        )
        parts = [g.concat(pair, dim) for pair in zip(done, combine(*earlier, *later), strict=True)]
    return parts


@rule("cumprod")
def _cumprod(site: Site, x: Value, dim: int, dtype: Any = None) -> Value:
    factors = site.g.cast(x, site.dtype)
    factors = site.g.real(factors) if is_float(site.dtype) else factors
    return _scanned(site.g, lambda earlier, later: [earlier * later], [factors], dim)[0]


@rule("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(site: Site, x: Value, dim: int) -> Value:
    g = site.g

    def combine(earlier: Value, later: Value) -> list[Value]:
        high, low = (g.apply(kind, earlier, later) for kind in ("max", "min"))
        total = high + g.apply("log1p", g.apply("exp", low - high))
        return [g.where(g.apply("isinf", high), high, total)]

    return _scanned(g, combine, [g.real(x)], dim)[0]


def _running_extreme(test: str, site: Site, x: Value, dim: int) -> list[Value]:
    """Of equal elements the last counts, and a NaN beats any number."""
    g = site.g

    def combine(best: Value, its_place: Value, value: Value, place: Value) -> list[Value]:
        wins = g.apply("or", g.apply(test, value, best), g.apply("isnan", value))
        return [g.where(wins, value, best), g.where(wins, place, its_place)]

    places = counting(g, x.shape[dim], x.ndim - dim % x.ndim) if x.ndim else g.constant(0, np.int64)
    return _scanned(g, combine, [x, g.expand(places, x.shape)], dim)


RULES |= {
    "cummax": partial(_running_extreme, "greater_equal"),
    "cummin": partial(_running_extreme, "less_equal"),
}
