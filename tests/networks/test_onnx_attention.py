"""Attention as PyTorch's exporter and the fused operators write it runs as one kernel, and matches onnxruntime."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import exported_networks
from clconv.onnx import InferenceSession
from onnx_models import normal, one_node, peer, serialized

slow, thorough = pytest.mark.slow, pytest.mark.thorough
HEADS = [normal(2, 4, 6, 8, seed=seed) for seed in range(3)]
TOKENS, IS_PADDING = normal(2, 6, 16), np.arange(6) >= [[4], [6]]
#: It hides every key from one query.
IS_SEEN = normal(2, 1, 6, 6) > np.reshape([-9, 9, 0, 0, -1, -1], (6, 1))


def check(model, feed, operators=None):
    session = InferenceSession(serialized(model))
    for found, wanted in zip(session.run(None, feed), peer(model).run(None, feed), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)
    found = [layer.operator for layer in session.profile(feed)]
    assert found.count("attention") == 1
    assert found == (operators or found)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.heads = function, nn.MultiheadAttention(16, 2, dropout=0.5, batch_first=True)

    def forward(self, *inputs):
        return self.function(self.heads, *inputs)


def with_einsum(_, q, k, v):
    return torch.einsum("bhsl,bhsd->bhld", (torch.einsum("bhld,bhsd->bhsl", q, k) / 3).softmax(2), v)


def multi_head(heads, x, is_padding):
    return x + heads(x, x, x, key_padding_mask=is_padding)[0]


@pytest.mark.parametrize(
    ("function", "arrays", "opset", "operators"),
    [
        (lambda _, *x: functional.scaled_dot_product_attention(*x), HEADS, 14, ["attention"]),
        (with_einsum, HEADS, 12, ["attention"]),
        pytest.param(
            lambda _, *x: functional.scaled_dot_product_attention(*x, is_causal=True), HEADS, 17, ["attention"],
            marks=slow,
        ),
        pytest.param(
            lambda _, *x: functional.scaled_dot_product_attention(*x), [*HEADS, IS_SEEN], 20, None, marks=thorough
        ),
        pytest.param(
            multi_head, [TOKENS, IS_PADDING], 13, ["where", "linear", "attention", "linear+residual"], marks=slow
        ),
    ],
)  # fmt: skip
def test_exported_attention(function, arrays, opset, operators):
    torch.manual_seed(0)
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    check(exported_networks.exported(Function(function), feed, opset), feed, operators)


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        ("Attention", [HEADS[0], HEADS[1][:, :2], HEADS[2][:, :2]], {"opset": 23, "fed": 3}),
        ("com.microsoft.MultiHeadAttention", [TOKENS, TOKENS[::-1], -TOKENS], {"num_heads": 2, "fed": 3}),
        pytest.param(
            "Attention",
            [*HEADS, IS_SEEN | np.eye(6, dtype=bool)],
            {"opset": 23, "fed": 4, "is_causal": 1},
            marks=slow,
        ),
    ],
)
def test_attention_operators(operator, inputs, options):
    check(*one_node(operator, inputs, **options))
