"""Whole networks train as they do in PyTorch."""

import pytest

torch = pytest.importorskip("torch")

from clconv.graph.ops.attention import Attention  # noqa: E402
from clconv.torch import accelerate  # noqa: E402
from networks_to_train import INPUT_SHAPE, NETWORKS, assert_close, assert_same_state, pair  # noqa: E402

NAMES = ["lenet", *(pytest.param(name, marks=pytest.mark.thorough) for name in NETWORKS if name != "lenet")]


def batch_for(name, dtype=torch.float32):
    labels = torch.randint(10, (INPUT_SHAPE[0], *INPUT_SHAPE[2:]) if name == "unet" else INPUT_SHAPE[:1])
    return torch.randn(INPUT_SHAPE, dtype=dtype), labels


def loss_of(model, batch):
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])


@pytest.mark.parametrize("name", NAMES)
def test_one_step_in_float64_matches(name):
    torch.manual_seed(0)
    models, batch = pair(NETWORKS[name]().double()), batch_for(name, torch.float64)
    expected, found = (loss_of(model, batch) for model in models)
    expected.backward()
    found.backward()
    assert_close(found, expected, 1e-9)
    assert_same_state(*models[::-1], 1e-9)


def losses_of(model, batches, scaler=None):
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for batch in batches:
        optimiser.zero_grad()
        losses.append(loss_of(model, batch))
        scaler.scale(losses[-1]).backward()
        scaler.step(optimiser)
        scaler.update()
    return torch.stack(losses).detach()


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.thorough if n == "resnet" else pytest.mark.slow) for n in NETWORKS],
)
def test_twenty_steps_in_float32_track_the_loss(name):
    torch.manual_seed(0)
    batches = [batch_for(name) for _ in range(2)] * 10
    expected, found = (losses_of(model, batches) for model in pair(NETWORKS[name]()))
    assert expected[-2] < expected[0]
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.thorough if n == "lenet" else pytest.mark.slow) for n in NETWORKS],
)
def test_mixed_precision_works_with_a_scaler(name):
    torch.manual_seed(0)
    batches = [batch_for(name) for _ in range(2)] * 5
    original, mixed = pair(NETWORKS[name](), dtype="float16")

    # A scale that overflows float16 must skip the step, and be cut.
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-30)
    losses_of(mixed, batches[:1], scaler)
    assert scaler.get_scale() == 2.0**10
    assert all(map(torch.equal, mixed.parameters(), original.parameters()))

    expected, found = losses_of(original, batches), losses_of(mixed, batches, scaler)
    assert {tensor.dtype for p in mixed.parameters() for tensor in (p, p.grad)} == {torch.float32}
    assert not torch.equal(found, expected)
    torch.testing.assert_close(found, expected, rtol=5e-2, atol=2e-2)


@pytest.mark.slow
def test_attention_is_fused_where_no_gradient_is_wanted(monkeypatch):
    lowered, lower = [], Attention.lower
    monkeypatch.setattr(Attention, "lower", lambda *arguments: lowered.append(1) or lower(*arguments))
    layer, x = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 6, 16)
    is_padding = torch.arange(6) >= torch.tensor([[4], [6]])
    with torch.no_grad():
        wanted = layer(x, src_key_padding_mask=is_padding)
        found = accelerate(layer)(x, src_key_padding_mask=is_padding)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5)
    assert lowered
