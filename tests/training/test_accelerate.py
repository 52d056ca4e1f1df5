"""An accelerated module behaves as the original does, or says why it cannot."""

import copy
import gc
import io
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import clconv

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from clconv.torch import accelerate  # noqa: E402
from networks_to_train import assert_close, assert_same_state, assert_same_step, pair  # noqa: E402

TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def small():
    """Most tests share this one's kernels."""
    return nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU())


def images(count=4):
    return torch.randn(count, 8, 5, 6)


def loss_of(y):
    return (y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum()


def assert_alike(routine, module=None):
    """`routine` does something with a model, and returns tensors."""
    original, accelerated = pair(module or small())
    results = []
    for model in original, accelerated:
        torch.manual_seed(1)
        results.append(routine(model) or [])
    for expected, found in zip(*results, strict=True):
        assert_close(found, expected, TOLERANCE)
    assert_same_state(accelerated, original, TOLERANCE)


class Forward(nn.Module):
    """A weight, a buffer and any forward."""

    def __init__(self, forward):
        super().__init__()
        self.weight, self.other = nn.Parameter(torch.randn(6)), nn.Parameter(torch.randn(6))
        self.register_buffer("total", torch.zeros(6))
        self.function, self.factor = forward, 2.0

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def scaling():
    return Forward(lambda self, x: x * self.weight * self.factor)


def test_training_evaluation_and_a_shorter_last_batch():
    def routine(model):
        for count in 4, 4, 3:  # the gradients accumulate
            loss_of(model(images(count))).backward()
        with torch.no_grad():
            counted = model(images())
        model.eval()
        with torch.inference_mode():
            frozen = model(images())
        assert not counted.requires_grad
        assert not model.training
        return counted, frozen

    assert_alike(routine)


def test_two_forward_passes_before_one_backward():
    assert_alike(lambda model: loss_of(model(images()) * model(images())).backward())


@pytest.mark.thorough
def test_frozen_parameters_and_frozen_statistics():
    def routine(model):
        loss_of(model(images())).backward()
        model.zero_grad()
        model.get_submodule("0").requires_grad_(False)
        model.get_submodule("1").eval()
        loss_of(model(images())).backward()
        assert model.get_parameter("0.weight").grad is None

    assert_alike(routine)


def test_shared_parameters_add_their_gradients():
    first, second = scaling(), scaling()
    second.weight = first.weight
    assert_same_step(nn.Sequential(first, second, first), torch.randn(3, 6), tolerance=TOLERANCE)


@pytest.mark.parametrize("channels", [8, pytest.param(64, marks=pytest.mark.slow)])
def test_the_device_never_has_stale_parameters(channels):
    def routine(model):
        x, weight = torch.randn(4, channels, 5, 6), next(model.parameters())
        optimiser = torch.optim.SGD(model.parameters(), 0.01, fused=True)
        loss_of(model(x)).backward()
        optimiser.step()
        seen = [model(x)]
        weight.data[0] *= -1
        seen.append(model(x))
        weight.data = torch.randn_like(weight)
        seen.append(model(x))
        model.get_submodule("0").weight = nn.Parameter(torch.randn_like(weight))
        return [*seen, model(x)]

    wide = nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
    )
    assert_alike(routine, wide)


def test_it_has_the_originals_parameters_and_keys():
    original = small()
    model = accelerate(original)
    assert list(map(id, model.parameters())) == list(map(id, original.parameters()))
    nested = nn.Sequential(model)
    assert list(nested.state_dict()) == list(nn.Sequential(original).state_dict())

    checkpoint, other = io.BytesIO(), small()
    torch.save(nn.Sequential(other).state_dict(), checkpoint)
    checkpoint.seek(0)
    nested.load_state_dict(torch.load(checkpoint))
    assert_same_state(original, other, 0)
    assert accelerate(nn.BatchNorm2d(3)).state_dict()._metadata == nn.BatchNorm2d(3).state_dict()._metadata


def test_copies_are_independent_and_work():
    model, x = accelerate(small()), images()
    expected = model(x)
    for other in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(x), expected)
        assert other.get_parameter("0.weight") is not model.get_parameter("0.weight")


def test_threads_share_a_module():
    original, model = pair(scaling())
    inputs = torch.randn(8, 3, 6)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: torch.autograd.grad(loss_of(model(x)), model.weight)[0], inputs))
    for x, gradient in zip(inputs, found, strict=True):
        assert_close(gradient, torch.autograd.grad(loss_of(original(x)), original.weight)[0], TOLERANCE)


def test_changed_attributes_and_variables_are_followed():
    def routine(model):
        x = torch.randn(3, 6)
        before = model(x)
        model.factor = 5.0
        changed = model(x)
        outside["factor"] = -1.0
        return before, changed, model(x), outside.update(factor=1.0)

    outside = {"factor": 1.0}
    assert_alike(routine, Forward(lambda self, x: x * self.weight * (self.factor * outside["factor"])))


def test_structured_arguments_and_results_and_unused_gradients():
    def forward(self, x, *, extra):
        return {"main": x * self.weight * extra["factor"], "side": (x * self.other, None, 3)}

    def routine(model):
        result = model(torch.randn(3, 6), extra={"factor": 2.0})
        assert result["side"][1:] == (None, 3)
        loss_of(result["main"]).backward()
        assert model.other.grad is None
        return result["main"], result["side"][0]

    assert_alike(routine, Forward(forward))


@pytest.mark.thorough
def test_writes_to_buffers_and_inputs_are_kept():
    def forward(self, x):
        self.total = self.total + x.detach()[0]
        self.total.data.mul_(0.5)
        return x.relu_() * self.weight

    def routine(model):
        leaf = torch.randn(3, 6, requires_grad=True)
        x, plain = leaf * 2, torch.randn(3, 6)
        loss_of(model(x) + model(plain) + x).backward()
        return x, plain, leaf.grad

    assert_alike(routine, Forward(forward))


def test_autograd_keeps_its_own_rules():
    model, x = accelerate(scaling()), torch.randn(3, 6, requires_grad=True)
    loss = loss_of(model(x))
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    loss.backward()
    assert torch.equal(x.grad, 2 * once)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()

    loss = loss_of(model(x))
    with torch.no_grad():
        model.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(clconv.Error, match="double backward"):
        torch.autograd.grad(loss_of(model(x)), x, create_graph=True)


def test_an_unsupported_operator_is_named_and_submodules_work_around_it():
    def build():
        torch.manual_seed(0)
        return nn.Sequential(small(), Forward(lambda self, x: x.cumprod(1).sort().values))

    with pytest.raises(clconv.Error, match=r"aten\.cumprod.*aten\.sort.*submodules"):
        accelerate(build())(images())
    original, mixed, x = build(), build(), images()
    mixed[0] = accelerate(mixed[0])
    for model in original, mixed:
        loss_of(model(x)).backward()
    assert_same_state(mixed, original, TOLERANCE)


def test_an_accelerated_module_may_hold_another():
    original, x = scaling(), torch.randn(3, 6)
    assert_close(accelerate(nn.Sequential(accelerate(original)))(x), original(x), TOLERANCE)


OUTSIDE = torch.ones(6)


def hooking(self, x):
    y = x * self.weight
    y.register_hook(print)
    return y


def counting(self, x):
    self.factor += 1
    return x


def keeping(self, x):
    self.last = x * self.weight
    return x


def replacing(self, x):
    self.weight.data = self.weight.data.clamp(-1, 1)
    return x * self.weight


def clamping(self, x):
    self.weight.data.clamp_(-1, 1)
    return x * self.weight


UNCAPTURABLE = {
    "branch on data": lambda self, x: x if x.sum() > 0 else -x,
    "shapes or Python numbers": lambda self, x: x[x > 0] * self.weight.max(),
    "by item": lambda self, x: x * x.max().item(),
    "Python's or NumPy's random": lambda self, x: x * random.random(),
    "NumPy's random": lambda self, x: x * np.random.rand(),  # noqa: NPY002
    "register it as a buffer": lambda self, x: x * OUTSIDE,
    "takes a gradient": lambda self, x: torch.autograd.grad((x * self.weight).sum(), self.weight)[0],
    "returns a object": lambda self, x: (x, object()),
    "return_indices": lambda self, x: nn.functional.max_pool2d(x[None], 2, return_indices=True),
    "other processes": lambda self, x: torch.distributed.all_reduce(x),
    "register_hook": hooking,
    "changes factor": counting,
    "keeps a new tensor in last": keeping,
    r"\.data": replacing,
    "writes to a parameter": clamping,
}


@pytest.mark.parametrize("message", UNCAPTURABLE)
def test_what_capture_cannot_follow_is_refused(message):
    original = Forward(UNCAPTURABLE[message])
    before, weight = dict(vars(original)), original.weight
    with pytest.raises(clconv.Error, match=message):
        accelerate(original)(torch.randn(3, 6))
    assert vars(original) == before
    assert original.weight is weight


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_a_hook_is_refused_even_after_capture_but_runs_on_the_outside(kind):
    original, x, calls = nn.Sequential(scaling()), torch.randn(3, 6, requires_grad=True), []
    model = accelerate(original)
    getattr(model, f"register_{kind}")(lambda *_: calls.append(1))
    model(x).sum().backward()
    assert calls == [1]
    with (
        getattr(original[0], f"register_{kind}")(print),
        pytest.raises(clconv.Error, match=r"0 \(Forward\) has a hook"),
    ):
        model(x)


def test_bad_arguments_are_refused():
    with pytest.raises(clconv.Error, match="not builtin_function"):
        accelerate(torch.relu)
    with pytest.raises(clconv.Error, match="not 'float8_e5m2'"):
        accelerate(scaling(), dtype=torch.float8_e5m2)
    with pytest.raises(clconv.Error, match=r"an input has type torch\.complex64"):
        accelerate(scaling())(torch.ones(6, dtype=torch.complex64))
    with pytest.raises(clconv.Error, match=r"weight is .* on meta"):
        accelerate(scaling().to("meta"))(torch.ones(6))
    with torch.autocast("cpu"), pytest.raises(clconv.Error, match="autocast"):
        accelerate(scaling())(torch.ones(6))
    with pytest.raises(RuntimeError, match="channels"):
        accelerate(small())(torch.ones(1, 3, 5, 6))


@pytest.mark.thorough
def test_device_memory_is_flat_over_a_thousand_steps(device):
    model, x, memory = accelerate(small()), images(), device._backend.memory
    optimiser, losses, used = torch.optim.SGD(model.parameters(), 1e-4), [], []
    gc.collect()
    gc.disable()  # nothing may wait for the collector
    try:
        for _ in range(1000):
            optimiser.zero_grad()
            losses.append(loss_of(model(x)))  # with its graph, as careless loops keep it
            losses[-1].backward()
            optimiser.step()
            model(x)  # never followed by a backward pass
            used.append((memory.held_bytes, memory._pool.active_bytes))
    finally:
        gc.enable()
    assert len(set(used[2:])) == 1


@pytest.mark.thorough
def test_two_processes_give_the_gradients_of_the_joint_batch(tmp_path):
    from distributed_step import batch, network

    script = Path(__file__).parents[1] / "support" / "distributed_step.py"
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, "--nproc-per-node=2", script, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-3000:]
    joint = network(seed=0)
    joint(batch()).square().mean().backward()
    for rank in range(2):
        for found, parameter in zip(torch.load(tmp_path / f"{rank}.pt"), joint.parameters(), strict=True):
            assert_close(found, parameter.grad, 1e-5)
