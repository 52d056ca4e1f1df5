"""What `scaled_dot_product_attention` traces to: the CPU's flash attention, and its backward operator.

Both need rules. PyTorch's decomposition of the first returns the weights where the second expects a log-sum-exp.
"""

import math
from functools import partial
from typing import Any

from ...core.errors import UnsupportedError
from ...graph import Graph, Value, attention
from .registry import Site, rule


def _grouped(g: Graph, x: Value, query: Value, key: Value) -> Value:
    """Where heads share a key, (batch, heads, ...) as (batch, keys' heads, heads of a key, ...)."""
    (batch, heads, *rest), groups = x.shape, key.shape[1]
    if groups == query.shape[1]:
        return x
    return g.reshape(x, (batch, *((groups, heads // groups) if heads > 1 else (1, 1)), *rest))


def _scores(
    g: Graph, query: Value, key: Value, dropout_p: float, is_causal: bool, attn_mask: Value | None = None,
    scale: float | None = None,
) -> attention.Scores:  # fmt: skip
    if dropout_p:
        raise UnsupportedError("with dropout")
    grouped, bias = partial(_grouped, g, query=query, key=key), attn_mask
    if bias is not None:
        bias = grouped(g.reshape(bias, (1,) * (4 - bias.ndim) + bias.shape))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else float(scale)
    return attention.Scores(grouped(query), grouped(key), scale, bias, is_causal)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    site: Site, query: Value, key: Value, value: Value, dropout_p: float = 0, is_causal: bool = False,
    **options: Any,
) -> tuple[Value, Value]:  # fmt: skip
    g = site.g
    scores = _scores(g, query, key, dropout_p, is_causal, **options)
    output, log_sum_exp = attention.attend(g, scores, _grouped(g, value, query, key))
    return g.reshape(output, site.shape), g.reshape(log_sum_exp, query.shape[:-1])


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    site: Site, gradient: Value, query: Value, key: Value, value: Value, output: Value, log_sum_exp: Value,
    dropout_p: float, is_causal: bool, **options: Any,
) -> tuple[Value, ...]:  # fmt: skip
    g = site.g
    scores = _scores(g, query, key, dropout_p, is_causal, **options)
    others = value, output, g.reshape(log_sum_exp, (*log_sum_exp.shape, 1)), gradient
    gradients = attention.gradients(g, scores, *(_grouped(g, x, query, key) for x in others))
    return tuple(g.reshape(found, x.shape) for found, x in zip(gradients, (query, key, value), strict=True))
