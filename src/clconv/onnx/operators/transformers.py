"""onnxruntime's attention and embeddings"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ...core.errors import ArgumentError
from ...graph.builder import Graph
from ...graph.ir import Value
from .attention import attention, causal_bias, split_heads
from .extensions import extension
from .fused import BERT_EPSILON
from .norms import layer_normalization
from .quantised import dequantize_linear, mat_mul_integer_to_float
from .registry import along

#: What a mask adds to the score of a key that it hides, unless the node says otherwise.
_HIDDEN_SCORE = -10000.0
_LIMIT = "No rotary embedding, and no buffer that is shared between past and present keys."


def _visible(g: Graph, mask: Value, batch: int, keys: int) -> Value:
    """Which keys each query may see, as (batch, 1, queries or 1, keys).

    A mask of one axis has each sequence's end, and then perhaps its start. Any other has a flag for each key.
    """
    if mask.ndim in (2, 3):
        flags = g.apply("greater", mask, 0)
        return g.reshape(flags, (mask.shape[0], 1, mask.shape[1] if mask.ndim == 3 else 1, mask.shape[-1]))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise ArgumentError(f"a mask of shape {mask.shape} does not suit a batch of {batch}")
    bounds, places = g.reshape(mask, (-1, batch, 1, 1, 1)), np.arange(keys, dtype=mask.dtype)
    before_end = g.apply("less", places, g.gather(bounds, 0, 0))
    if mask.size == batch:
        return before_end
    return g.apply("and", before_end, g.apply("greater_equal", places, g.gather(bounds, 1, 0)))


def _attend(
    g: Graph, query: Value, key: Value, value: Value, mask: Value | None, bias: Value | None,
    *, scale: float, hidden_score: float, is_causal: bool,
) -> Value:  # fmt: skip
    """From (batch, heads, length, size) to (batch, length, heads * size). The queries are the last of the keys."""
    (batch, heads, length, _), keys = query.shape, key.shape[2]
    terms = [] if bias is None else [bias]
    if mask is not None:
        terms.append(g.where(_visible(g, mask, batch, keys), 0.0, hidden_score))
    if is_causal:
        terms.append(causal_bias(g, length, keys, keys - length))
    added = g.expand(sum(terms[1:], terms[0]), [keys]) if terms else None
    mixed = attention(g, query, key, value, added, scale=scale or None)
    return g.reshape(g.transpose(mixed, (0, 2, 1, 3)), (batch, length, heads * value.shape[3]))


def _self_attention(
    g: Graph, projected: Value, mask: Value | None, past: Value | None, bias: Value | None, heads: int,
    widths: list[int] | None, *, scale: float, hidden_score: float, is_causal: bool, outputs: int,
) -> list[Value]:  # fmt: skip
    """`projected` has the queries, keys and values side by side. The second result is all keys and values so far."""
    edges = np.cumsum([0, *(widths or [projected.shape[2] // 3] * 3)]).tolist()
    query, key, value = (
        split_heads(g, g.slice(projected, along(2, *edges[n : n + 2])), heads) for n in range(3)
    )
    if past is not None:
        key, value = (g.concat([g.gather(past, n, 0), new], 2) for n, new in enumerate((key, value)))
    y = _attend(g, query, key, value, mask, bias, scale=scale, hidden_score=hidden_score, is_causal=is_causal)
    return [y] if outputs == 1 else [y, g.concat([g.reshape(x, (1, *x.shape)) for x in (key, value)], 0)]


@extension("Attention", outputs=2, ignored=("rotary_embedding_dim",), limit=_LIMIT)
def projected_attention(
    g: Graph, x: Value, weights: Value, bias: Value | None = None, mask_index: Value | None = None,
    past: Value | None = None, attention_bias: Value | None = None, past_sequence_length: Value | None = None,
    *, num_heads: int, qkv_hidden_sizes: list[int] | None = None, scale: float = 0.0, unidirectional: int = 0,
    mask_filter_value: float = _HIDDEN_SCORE, do_rotary: Literal[0] = 0, past_present_share_buffer: Literal[0] = 0,
    outputs: int,
) -> list[Value]:  # fmt: skip
    """`past_sequence_length` has a meaning only for a shared buffer."""
    return _self_attention(
        g, g.linear(x, g.transpose(weights, (1, 0)), bias), mask_index, past, attention_bias, num_heads,
        qkv_hidden_sizes, scale=scale, hidden_score=mask_filter_value, is_causal=bool(unidirectional), outputs=outputs,
    )  # fmt: skip


@extension("QAttention", outputs=2, limit=_LIMIT)
def quantised_attention(
    g: Graph, x: Value, weight: Value, bias: Value, input_scale: Value, weight_scale: Value,
    mask_index: Value | None = None, input_zero_point: Value | None = None, weight_zero_point: Value | None = None,
    past: Value | None = None, *, num_heads: int, scale: float = 0.0, unidirectional: int = 0,
    mask_filter_value: float = _HIDDEN_SCORE, do_rotary: Literal[0] = 0, past_present_share_buffer: Literal[0] = 0,
    outputs: int,
) -> list[Value]:  # fmt: skip
    projected = mat_mul_integer_to_float(
        g, x, weight, input_scale, weight_scale, input_zero_point, weight_zero_point, bias
    )
    return _self_attention(
        g, projected, mask_index, past, None, num_heads, None, scale=scale, hidden_score=mask_filter_value,
        is_causal=bool(unidirectional), outputs=outputs,
    )  # fmt: skip


def _embedded(
    g: Graph, look_up: Callable[[int, Value], Value], words: Value, positions: Value | None, segments: Value | None,
    gamma: Value, beta: Value, mask: Value | None, epsilon: float,
) -> list[Value]:  # fmt: skip
    """The normalised sum of the three tables' rows, the length of each sequence, and the plain sum."""
    batch, length = words.shape
    total = look_up(0, words) + look_up(1, positions or g.constant(np.arange(length)))
    total = total if segments is None else total + look_up(2, segments)
    counted = g.full((batch, 1), 0, np.int32) if mask is None else g.cast(g.apply("equal", mask, 1), np.int32)
    normal = layer_normalization(g, total, gamma, beta, epsilon=epsilon)[0]
    return [normal, g.reduce("sum", counted, 1, keepdims=False), total]


@extension("EmbedLayerNormalization", outputs=3, ignored=("mask_index_type",))
def embed_layer_normalization(
    g: Graph, input_ids: Value, segment_ids: Value | None, word_embedding: Value, position_embedding: Value,
    segment_embedding: Value | None, gamma: Value, beta: Value, mask: Value | None = None,
    position_ids: Value | None = None, *, epsilon: float = BERT_EPSILON,
) -> list[Value]:  # fmt: skip
    def look_up(table: int, ids: Value) -> Value:
        return g.gather(_given((word_embedding, position_embedding, segment_embedding)[table]), ids, 0)

    return _embedded(g, look_up, input_ids, position_ids, segment_ids, gamma, beta, mask, epsilon)


@extension("QEmbedLayerNormalization", outputs=2)
def quantised_embed_layer_normalization(
    g: Graph, input_ids: Value, segment_ids: Value | None, words: Value, positions: Value, segments: Value | None,
    gamma: Value, beta: Value, mask: Value | None, word_scale: Value, position_scale: Value,
    segment_scale: Value | None, gamma_scale: Value, beta_scale: Value, word_zero: Value, position_zero: Value,
    segment_zero: Value | None, gamma_zero: Value, beta_zero: Value, *, epsilon: float = BERT_EPSILON,
) -> list[Value]:  # fmt: skip
    tables = (
        (words, word_scale, word_zero), (positions, position_scale, position_zero),
        (segments, segment_scale, segment_zero),
    )  # fmt: skip

    def look_up(table: int, ids: Value) -> Value:
        levels, scale, zero = tables[table]
        return dequantize_linear(g, g.gather(_given(levels), ids, 0), _given(scale), zero)

    gamma, beta = (
        dequantize_linear(g, gamma, gamma_scale, gamma_zero),
        dequantize_linear(g, beta, beta_scale, beta_zero),
    )
    return _embedded(g, look_up, input_ids, None, segment_ids, gamma, beta, mask, epsilon)


def _given(of_segments: Value | None) -> Value:
    if of_segments is None:
        raise ArgumentError("it has segment_ids, but no table for them")
    return of_segments


@extension(
    "MultiHeadAttention", outputs=3, limit="No packed inputs, no shared buffer, and no scores as an output."
)
def multi_head_attention(
    g: Graph, query: Value, key: Value, value: Value, bias: Value | None = None, key_padding_mask: Value | None = None,
    attention_bias: Value | None = None, past_key: Value | None = None, past_value: Value | None = None,
    *, num_heads: int, scale: float = 0.0, unidirectional: int = 0, mask_filter_value: float = _HIDDEN_SCORE,
) -> list[Value]:  # fmt: skip
    """Keys and values that are split into heads already have had their bias."""
    parts, start = [], 0
    for x, past in (query, None), (key, past_key), (value, past_value):
        if x.ndim == 3:
            biased = x if bias is None else x + g.slice(bias, along(0, start, start + x.shape[2]))
            start, x = start + x.shape[2], split_heads(g, biased, num_heads)
        parts.append(x if past is None else g.concat([past, x], 2))
    query, key, value = parts
    y = _attend(
        g, query, key, value, key_padding_mask, attention_bias, scale=scale, hidden_score=mask_filter_value,
        is_causal=bool(unidirectional),
    )  # fmt: skip
    return [y, key, value]
