"""Attention through `accelerate`, against PyTorch; and what its stand-ins and its graphs come to."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.nn.functional import scaled_dot_product_attention as attend  # noqa: E402

import clconv.torch  # noqa: E402
from clconv.core.element_types import FLOAT32, dtype_named  # noqa: E402
from clconv.graph import attention  # noqa: E402
from clconv.graph.passes.scatters import join_scatters  # noqa: E402
from clconv.torch.attention import STAND_INS  # noqa: E402
from graphs import names, normal, placed, rewritten  # noqa: E402
from networks_to_train import Applying, assert_same_step  # noqa: E402


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def random(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype) for shape in shapes]


def seen(*shape):
    """A bool mask, whose first row sees no key."""
    mask = torch.rand(shape) > 0.4
    mask[..., 0] = True
    mask.view(-1, shape[-1])[0] = False
    return mask


#: The shapes of the query, the key and the value, that of a mask, and further options.
SHAPES = {
    "no batch": ((5, 8), (7, 8), (7, 8), (5, 7), {}),
    "three axes": ((3, 5, 8), (3, 7, 8), (3, 7, 8), (3, 1, 7), {"scale": 0.3}),
    "a mask of three axes": ((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (3, 5, 7), {}),
    "windows": ((2, 4, 3, 5, 8), (2, 4, 3, 7, 8), (2, 4, 3, 7, 8), (4, 1, 5, 7), {}),
    "broadcast keys": ((2, 3, 5, 8), (1, 1, 7, 8), (3, 7, 8), None, {"is_causal": True}),
    "narrow values": ((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 3), None, {}),
    "wide values, grouped": ((4, 5, 3), (2, 7, 3), (2, 7, 8), (5, 7), {"enable_gqa": True}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_stand_in_reaches_flash_attention_and_changes_nothing(name):
    *shapes, mask_shape, options = SHAPES[name]
    operands, mask = (
        [x.mT.contiguous().mT.requires_grad_() for x in random(*shapes)],
        mask_shape and seen(*mask_shape),
    )
    passes = []
    for backend, function in (SDPBackend.FLASH_ATTENTION, STAND_INS[attend]), (SDPBackend.MATH, attend):
        with sdpa_kernel(backend):
            result = function(*operands, mask, **options)
        passes.append([result, *torch.autograd.grad(result.sin().sum(), operands)])
    torch.testing.assert_close(*passes)


def test_the_stand_in_keeps_the_gradients_of_a_row_that_a_finite_mask_hides():
    operands, mask = (
        [x.requires_grad_() for x in random((3, 5, 8), (3, 7, 8), (3, 7, 8))],
        torch.zeros(5, 7).double(),
    )
    mask[1] = torch.finfo(torch.float64).min
    of_value = torch.autograd.grad(STAND_INS[attend](*operands, mask).sum(), operands)[2]
    torch.testing.assert_close(
        of_value.sum(1), torch.full((3, 8), 5.0).double()
    )  # each query's weights sum to 1


@pytest.mark.parametrize("masks", ["", "padding", "causal", "padding causal"])
@pytest.mark.parametrize("norm_first", [False, True])
def test_the_stand_ins_for_the_fast_paths_of_inference(masks, norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        16, 2, 24, 0, activation, batch_first=True, norm_first=norm_first
    ).eval()
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    x, padding = torch.randn(3, 5, 16), torch.arange(5) >= torch.tensor([[5], [2], [4]])
    mask = torch.ones(5, 5, dtype=bool).triu(1) if "causal" in masks else None
    merged, kind = layer.self_attn.merge_masks(mask, padding if "padding" in masks else None, x)
    own = layer.self_attn
    weights = 16, 2, own.in_proj_weight, own.in_proj_bias, own.out_proj.weight, own.out_proj.bias
    others = [
        tensor
        for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
        for tensor in part.parameters()
    ]
    calls = [
        (
            torch._transformer_encoder_layer_fwd,
            x,
            *weights,
            norm_first,
            norm_first,
            1e-3,
            *others,
            merged,
            kind,
        ),
        (torch._native_multi_head_attention, x, x, x, *weights, merged, True, norm_first, kind),
        (torch._native_multi_head_attention, x, 2 * x, -x, *weights, merged, False, True, kind),
    ]
    with torch.no_grad():
        for function, *arguments in calls:
            torch.testing.assert_close(STAND_INS[function](*arguments), function(*arguments))


def packed_gradient(g, packed, gradient):
    """As autograd differentiates `packed[0], packed[1], packed[2]`, with the heads side by side in each row."""
    parts = g.transpose(g.reshape(packed, (2, 5, 3, 4, 8)), (2, 0, 3, 1, 4))
    query, key, value = (g.reshape(g.slice(parts, [slice(i, i + 1)]), (2, 4, 5, 8)) for i in range(3))
    scores = attention.Scores(query, key, 0.5, None, is_causal=False)
    gradient = g.transpose(g.reshape(gradient, (2, 5, 4, 8)), (0, 2, 1, 3))
    found = attention.gradients(g, scores, value, *attention.attend(g, scores, value), gradient)
    a, b, c = (g.pad(g.reshape(x, (1, *x.shape)), [(i, 2 - i)] + [(0, 0)] * 4) for i, x in enumerate(found))
    return g.reshape(g.transpose(c + b + a, (1, 3, 0, 2, 4)), (10, 96))


def test_a_packed_projection_and_its_gradient_are_never_copied(device):
    steps = placed(device, packed_gradient, normal(10, 96), normal(10, 32))
    assert names(steps) == ["attention", "attention_gradient"]


def test_the_log_sum_exp_stays_wide_in_mixed_precision(device):
    steps = placed(device, packed_gradient, normal(10, 96), normal(10, 32), dtype=dtype_named("bfloat16"))
    fused = [node.inputs | node.outputs for node, _ in steps if "attention" in node.op.name]
    assert [(x["query"].dtype.name, x["log_sum_exp"].dtype) for x in fused] == [("bfloat16", FLOAT32)] * 2


def test_inference_writes_no_log_sum_exp_and_an_exact_graph_fuses_nothing(device):
    def network(g, x):
        return attention.attend(g, attention.Scores(x, x, 0.5, None, is_causal=True), x)[0]

    [(node, _)] = placed(device, network, normal(2, 3, 5, 8))
    assert list(node.outputs) == ["output"]
    assert "attention" not in names(placed(device, network, normal(2, 3, 5, 8), is_exact=True))


@pytest.mark.parametrize(
    ("widths", "is_joined"),
    [
        ([(4, 0), (0, 4), (2, 2)], True),
        ([(0, 4), (2, 2)], False),
        ([(0, 4), (1, 3), (4, 0)], False),
        ([(0, 4), (0, 4), (4, 0)], False),
    ],
)
def test_padded_arrays_are_joined_only_if_they_fill_the_axis_once(widths, is_joined):
    def network(g, *parts):
        first, *others = (g.pad(x, [(0, 0), pair]) for x, pair in zip(parts, widths, strict=True))
        return sum(others, first)

    nodes = rewritten([join_scatters], network, *(normal(3, 2, seed=i) for i in range(len(widths))))
    assert ([node.op.name for node in nodes] == ["concat"]) == is_joined


class Packed(nn.Module):
    """timm's attention."""

    def __init__(self):
        super().__init__()
        self.qkv, self.projection = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        parts = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4).unbind()
        return self.projection(attend(*parts).transpose(1, 2).flatten(2))


def grouped_and_masked():
    module = Applying(partial(attend, enable_gqa=True, scale=0.3))
    return module, *random((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)), seen(2, 4, 5, 7)


def with_a_learned_bias():
    return Applying(attend), *random((2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 8), (3, 5, 7))


def causal(size):
    return Applying(partial(attend, is_causal=True)), *random((2, 5, size), (2, 7, size), (2, 7, 4))


def decoder_layer():
    layer = nn.TransformerDecoderLayer(16, 2, 24, 0.0, batch_first=True).double()
    return layer, *random((2, 5, 16), (2, 7, 16)), torch.ones(5, 5, dtype=bool).triu(1)


@pytest.mark.parametrize(
    ("make", "precision"),
    [
        pytest.param(grouped_and_masked, "highest", marks=pytest.mark.thorough),
        pytest.param(grouped_and_masked, "exact", marks=pytest.mark.slow),
        pytest.param(with_a_learned_bias, "highest", marks=pytest.mark.slow),
        pytest.param(partial(causal, 8), "highest", marks=pytest.mark.slow, id="causal"),
        pytest.param(partial(causal, 300), "highest", marks=pytest.mark.slow, id="too wide to fuse"),
        pytest.param(decoder_layer, "highest", marks=pytest.mark.slow),
    ],
)
def test_a_step_matches_pytorch(make, precision):
    assert_same_step(*make(), precision=precision)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), ("float16", 4e-3), ("bfloat16", 3e-2)])
def test_mixed_precision(dtype, tolerance):
    assert_same_step(Packed(), torch.randn(3, 21, 16), dtype=dtype, tolerance=tolerance)


@pytest.mark.slow
def test_an_encoder_in_inference():
    """PyTorch takes its fast path here."""
    layer, x = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True).eval(), torch.randn(3, 5, 16)
    padding = torch.arange(5) >= torch.tensor([[5], [2], [4]])
    with torch.no_grad():
        found = clconv.torch.accelerate(layer)(x, src_key_padding_mask=padding)
        torch.testing.assert_close(found, layer(x, src_key_padding_mask=padding))


@pytest.mark.slow
def test_a_module_in_bfloat16():
    operands = random((2, 3, 21, 8), (2, 3, 30, 8), (2, 3, 30, 8), dtype=torch.bfloat16)
    assert_same_step(Applying(attend), *operands, seen(21, 30), tolerance=2e-2)


@pytest.mark.slow
def test_both_passes_drop_the_same_weights():
    """With the identity for values, the result is the weights, and the values' gradient is their sums."""
    (query, key), value = random((1, 2, 200, 8), (1, 2, 8, 8)), torch.eye(8).double().repeat(1, 2, 1, 1)
    [found] = clconv.torch.accelerate(Applying(partial(attend, dropout_p=0.25)))(
        query, key, value.requires_grad_()
    )
    found.sum().backward()
    found, is_kept = found.detach().cpu(), found.detach().cpu() != 0
    torch.testing.assert_close(found, attend(query, key, value) * is_kept / 0.75)
    torch.testing.assert_close(value.grad[..., 0], found.sum(-2))
    assert is_kept.double().mean().item() == pytest.approx(0.75, abs=0.03)
