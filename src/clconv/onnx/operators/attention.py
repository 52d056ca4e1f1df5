"""Attention"""

import math
from typing import Literal

import numpy as np

from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import operator


@operator(
    "Attention",
    ignored=("softmax_precision", "qk_matmul_output_mode"),
    outputs=1,
    limit="No cache of past keys, no windows, and only the first output.",
)
def attention(
    g: Graph, query: Value, key: Value, value: Value, mask: Value | None = None, *, q_num_heads: int = 0,
    kv_num_heads: int = 0, scale: float | None = None, softcap: float = 0.0, is_causal: int = 0,
    left_window_size: Literal[-1] = -1, right_window_size: Literal[-1] = -1,
) -> Value:  # fmt: skip
    is_packed = query.ndim == 3
    if is_packed:
        query, key, value = (
            split_heads(g, query, q_num_heads),
            *(split_heads(g, x, kv_num_heads) for x in (key, value)),
        )
    (batch, heads, length, head_size), (_, shared, keys, _) = query.shape, key.shape

    # Grouped-query attention: the heads that share a key become more rows of one matrix product.
    rows = g.reshape(query, (batch, shared, heads // shared * length, head_size))
    scores = g.matmul(rows * (head_size**-0.5 if scale is None else scale), g.transpose(key, (0, 1, 3, 2)))
    scores = g.reshape(scores, (batch, heads, length, keys))
    if softcap > 0:
        scores = softcap * g.apply("tanh", scores / softcap)
    if mask is not None:
        scores = scores + _bias(g, mask, scores)
    if is_causal:
        scores = scores + g.cast(causal_bias(g, length, keys), scores.dtype)
    weights = g.softmax(scores, -1)
    if mask is not None:  # a query that may see nothing gives zeros
        weights = g.where(g.apply("equal", g.reduce("max", scores, -1), -math.inf), 0, weights)
    mixed = g.matmul(g.reshape(weights, (*rows.shape[:3], keys)), value)
    mixed = g.reshape(g.cast(mixed, query.dtype), (batch, heads, length, value.shape[3]))
    if is_packed:
        return g.reshape(g.transpose(mixed, (0, 2, 1, 3)), (batch, length, heads * value.shape[3]))
    return mixed


def causal_bias(g: Graph, queries: int, keys: int, past: int = 0) -> Value:
    """Minus infinity for the keys after each query's own. The first query has `past` keys before its own."""
    own = g.reshape(g.arange(queries) + past, (queries, 1))
    return g.where(g.apply("greater", g.arange(keys), own), -math.inf, 0.0)


def split_heads(g: Graph, x: Value, count: int) -> Value:
    return g.transpose(g.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))


def _bias(g: Graph, mask: Value, scores: Value) -> Value:
    """A mask that is too short hides the last keys."""
    bias = g.cast(g.where(mask, 0.0, -math.inf) if mask.dtype == np.bool_ else mask, scores.dtype)
    return g.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, scores.shape[3] - bias.shape[-1])], fill=-math.inf)
