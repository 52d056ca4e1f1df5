"""Stand-ins that lead PyTorch's functions for attention to the one operator that has fused kernels.

That is the CPU's flash attention. It takes only four axes, contiguous rows, and values as wide as the keys. For
anything else PyTorch would spell attention out, and the backward pass would store the scores.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

#: The `mask_type` of a mask of shape (batch, keys). The others broadcast against the scores as they are.
_KEY_PADDING = 1
_FLASH_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    operands = query, key, value
    # An additive mask keeps PyTorch's own choice: fused gradients are wrong for a row that huge finite numbers hide.
    is_plain = not dropout_p and (attn_mask is None or (attn_mask.dtype == torch.bool and not is_causal))
    has_shapes = all(x.ndim >= 2 + enable_gqa and x.numel() for x in operands)
    if not (is_plain and has_shapes and query.size(-1) == key.size(-1)):
        return functional.scaled_dot_product_attention(
            *operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    kept = 2 + enable_gqa
    stack = torch.broadcast_shapes(*(x.shape[:-kept] for x in operands))  # type: ignore[no-untyped-call]
    query, key, value = (x.expand(*stack, *x.shape[-kept:]) for x in operands)
    shape, width = (*query.shape[:-1], value.size(-1)), max(key.size(-1), value.size(-1))
    if attn_mask is not None:
        attn_mask = _as_four_axes(attn_mask, (*shape[:-1], key.size(-2)))
    scale = key.size(-1) ** -0.5 if scale is None else scale
    query, key, value = (_as_four_axes(_widened(x, width), x.shape) for x in (query, key, value))
    result = functional.scaled_dot_product_attention(
        query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return result[..., : shape[-1]].reshape(shape)


def _flash_attention(query: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    """The operator itself, outside a module. PyTorch 2.11 traces its log-sum-exp as float32 even for float64."""
    output, log_sum_exp = _FLASH_ATTENTION(query, *args, **kwargs)
    return output, log_sum_exp.to(torch.promote_types(query.dtype, torch.float32))


def _widened(x: Tensor, width: int) -> Tensor:
    """With contiguous rows of that length. Zeros in the query and the key change no score."""
    x = functional.pad(x, (0, width - x.size(-1))) if x.size(-1) < width else x
    return x if x.stride(-1) == 1 else x.contiguous()


def _as_four_axes(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Merges the axes before the heads, or adds some. `x` broadcasts against `shape`, and stays so if it can."""
    if x.ndim > len(shape):
        raise RuntimeError(
            f"a mask of shape {tuple(x.shape)} does not broadcast to the scores' shape {shape}"
        )
    x = x[(None,) * (4 - x.ndim)]
    if len(shape) > 4 and x.shape[:-3].numel() > 1:
        x = x.expand(*shape[:-3], *x.shape[-3:])
    return x.flatten(0, -4)


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, embed_dim: int, num_head: int, qkv_weight: Tensor, qkv_bias: Tensor,
    proj_weight: Tensor, proj_bias: Tensor, mask: Tensor | None = None, need_weights: bool = True,
    average_attn_weights: bool = True, mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """The fast path of `nn.MultiheadAttention`, for inference. Whatever in its mask is not zero hides a key."""
    if query is key is value:
        projected = functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        projected = tuple(map(functional.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3)))
    query, key, value = (torch.unflatten(x, -1, (num_head, -1)).transpose(1, 2) for x in projected)
    is_seen = weights = None
    if mask is not None:
        # PyTorch has expanded it to every image and head.
        mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
        is_seen = (mask[:, None, None] if mask_type == _KEY_PADDING else mask) == 0
    if need_weights:
        scores = query @ key.mT * query.size(-1) ** -0.5
        weights = (scores if is_seen is None else scores.where(is_seen, -torch.inf)).softmax(-1)
        attended, weights = weights @ value, weights.mean(1) if average_attn_weights else weights
    else:
        attended = _attention(query, key, value, is_seen)
    return functional.linear(attended.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


def _encoder_layer(
    src: Tensor, embed_dim: int, num_heads: int, qkv_weight: Tensor, qkv_bias: Tensor, proj_weight: Tensor,
    proj_bias: Tensor, use_gelu: bool, norm_first: bool, eps: float, norm_weight_1: Tensor, norm_bias_1: Tensor,
    norm_weight_2: Tensor, norm_bias_2: Tensor, ffn_weight_1: Tensor, ffn_bias_1: Tensor, ffn_weight_2: Tensor,
    ffn_bias_2: Tensor, mask: Tensor | None = None, mask_type: int | None = None,
) -> Tensor:  # fmt: skip
    """The fast path of `nn.TransformerEncoderLayer`, for inference."""

    def attend(x: Tensor) -> Tensor:
        parameters = embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias
        return _multi_head_attention(x, x, x, *parameters, mask, need_weights=False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, ffn_weight_1, ffn_bias_1)
        return functional.linear(functional.gelu(x) if use_gelu else x.relu(), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + block(functional.layer_norm(x, (embed_dim,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (embed_dim,), weight, bias, eps)
    return x


STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.scaled_dot_product_attention: _attention,
    _FLASH_ATTENTION: _flash_attention,
    torch._native_multi_head_attention: _multi_head_attention,
    torch.ops.aten._native_multi_head_attention.default: _multi_head_attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
