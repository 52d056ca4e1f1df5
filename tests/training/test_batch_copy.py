"""The two ways in which a batch reaches a GPU's staging memory, and the choice between them."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from clconv.runtime.device import pinned_transfers  # noqa: E402
from clconv.torch import accelerate, batch_copy  # noqa: E402
from networks_to_train import assert_close  # noqa: E402
from tensors import with_own_memory  # noqa: E402


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_both_ways_round_alike(dtype, device):
    copy = batch_copy.BatchCopy(pinned_transfers(with_own_memory(device)))
    source = torch.randint(-(2**31), 2**31, (3, 5, 41, 67), dtype=torch.int32).view(torch.float32)
    source = source.contiguous(memory_format=torch.channels_last)[1:]
    for _ in range(5):
        copy(target := torch.zeros_like(source, dtype=dtype), source)
        torch.testing.assert_close(target, source.to(dtype), rtol=0, atol=0, equal_nan=True)
    assert copy._own_seconds


def test_a_source_may_change_its_strides(device):
    """An incoming gradient's do, between the runs of one program."""
    copy = batch_copy.BatchCopy(pinned_transfers(with_own_memory(device)))
    for source in (
        *torch.randn(3, 7, 7),
        torch.randn(7, 7).t(),
        torch.randn(7).expand(7, 7),
        torch.randn(7, 7),
    ):
        copy(target := torch.zeros(7, 7), source)
        assert torch.equal(target, source)


@pytest.mark.thorough
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_a_large_batch_arrives_and_may_then_be_overwritten(order, dtype, device):
    module = torch.nn.Conv2d(3, 2, 1, bias=False)
    model = accelerate(module, device=with_own_memory(device), dtype=dtype, resident=True)
    weight = module.weight.detach().cpu().clone()
    for _ in range(5):
        x = torch.randn(4, 3, 301, 403).contiguous(memory_format=order)[1:]
        expected, found = torch.conv2d(x, weight), model(x)
        x.zero_()
        assert_close(found, expected, 2e-2 if dtype else 1e-5)


def test_the_choice_follows_the_machines_load(monkeypatch):
    """On a clock that only the copies move."""
    now, own = 0, []

    def pytorchs(source):
        nonlocal now
        now += seconds

    def ours(target, origin):
        nonlocal now
        now += 4
        own.append(now)

    monkeypatch.setattr(batch_copy, "time", SimpleNamespace(perf_counter=lambda: now))
    copy, x, shares = batch_copy.BatchCopy(SimpleNamespace(copy_on_host=ours)), torch.zeros(4), []
    x.copy_ = pytorchs
    for seconds, copies in (2, 50), (30, 1), (2, 50), (11, 100), (2, 100):  # noqa: B007
        own.clear()
        for _ in range(copies):
            copy(x, x)
        shares.append(len(own))
    assert shares[:3] == [1, 0, 0]
    assert shares[3] >= 90
    assert shares[4] < 16
