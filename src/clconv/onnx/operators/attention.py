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
    bias = None if mask is None else _bias(g, mask, scores)
    if is_causal:
        future = np.triu(np.full((length, keys), -np.inf, scores.dtype), 1)
        bias = g.constant(future) if bias is None else bias + future
    weights = g.softmax(scores if bias is None else scores + bias, -1)
    if mask is not None:  # a query that may see nothing gives zeros
        weights = g.where(g.apply("equal", g.reduce("max", bias, -1), -math.inf), 0, weights)
    mixed = g.matmul(g.reshape(weights, (*rows.shape[:3], keys)), value)
    mixed = g.reshape(g.cast(mixed, query.dtype), (batch, heads, length, value.shape[3]))
    if is_packed:
        return g.reshape(g.transpose(mixed, (0, 2, 1, 3)), (batch, length, heads * value.shape[3]))
    return mixed


def split_heads(g: Graph, x: Value, count: int) -> Value:
    return g.transpose(g.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))


def _bias(g: Graph, mask: Value, scores: Value) -> Value:
    """A mask that is too short hides the last keys."""
    bias = g.cast(g.where(mask, 0.0, -math.inf) if mask.dtype == np.bool_ else mask, scores.dtype)
    return g.pad(bias, [*[(0, 0)] * (bias.ndim - 1), (0, scores.shape[3] - bias.shape[-1])], fill=-math.inf)
