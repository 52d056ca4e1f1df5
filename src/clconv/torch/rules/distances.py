"""The distances between all pairs of two sets of points, and their gradient."""

import math
from typing import Any

from ...graph import Graph, Value
from .registry import Site, rule


def _differences(g: Graph, x: Value, y: Value) -> Value:
    """(..., points of x, points of y, coordinates). The sum that reads them is fused, so they are never stored."""
    rows = g.reshape(g.real(x), (*x.shape[:-1], 1, x.shape[-1]))
    return rows - g.reshape(g.real(y), (*y.shape[:-2], 1, *y.shape[-2:]))


@rule("_cdist_forward")
def _cdist(site: Site, x: Value, y: Value, p: float, compute_mode: Any = None) -> Value:
    g = site.g
    sizes = g.apply("abs", _differences(g, x, y))
    if p == math.inf and sizes.size:
        return g.reduce("max", sizes, -1, keepdims=False)
    total = g.reduce("sum", g.apply("pow", sizes, p) if p else g.apply("sign", sizes), -1, keepdims=False)
    return g.apply("pow", total, 1 / p) if 0 < p < math.inf else total


@rule("_cdist_backward")
def _cdist_backward(site: Site, gradient: Value, x: Value, y: Value, p: float, distances: Value) -> Value:
    """The gradient of `x`. PyTorch gets that of `y` by swapping the two."""
    g = site.g
    if not p or not distances.size:
        return g.full(site.shape, 0, site.dtype)
    differences = _differences(g, x, y)
    gradient, distances = (g.reshape(term, (*term.shape, 1)) for term in (gradient, distances))
    sizes, slopes = g.apply("abs", differences), g.apply("sign", differences)
    if p == math.inf:
        slopes = g.where(g.apply("equal", sizes, distances), slopes, 0)
    elif p != 1:
        slopes = g.where(g.apply("equal", sizes, 0), 0, slopes * g.apply("pow", sizes / distances, p - 1))
    return g.reshape(g.reduce("sum", gradient * slopes, -2, keepdims=False), site.shape)
