"""Whatever Python a forward pass runs, both doors give PyTorch's answer."""

import dataclasses
import random
import types
import warnings

import numpy as np
import pytest

import clconv

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from accelerated import (  # noqa: E402
    Forward,
    assert_alike,
    compiled,
    images,
    loss_of,
    only_partition,
    original_of,
    rows,
    scaling,
    small,
)
from clconv.torch import accelerate  # noqa: E402
from clconv.torch.device_tensor import DeviceTensor  # noqa: E402
from clconv.torch.eager import on_host  # noqa: E402
from networks_to_train import assert_close  # noqa: E402

both_doors = pytest.mark.parametrize(
    "door", ["accelerate", pytest.param("compile", marks=pytest.mark.thorough)]
)


@dataclasses.dataclass(slots=True)
class Slotted:
    value: float = 1.0


SETTINGS = types.ModuleType("settings")
TABLE = {"loss": {}}
OUTSIDE = torch.ones(6)


@pytest.mark.thorough
def test_a_change_anywhere_in_the_settings_is_seen():
    def forward(self, x):
        c = self.config
        return x * (
            c.inner.value
            + 2 * c.values[0]
            + 4 * c.slotted.value
            + 8 * SETTINGS.value
            + TABLE["loss"]["value"]
        )

    module, x = Forward(forward), rows()
    module.config = c = types.SimpleNamespace(
        inner=types.SimpleNamespace(value=1.0), values=[1.0], slotted=Slotted()
    )
    SETTINGS.value = TABLE["loss"]["value"] = 1.0
    model = accelerate(module)
    for change in (
        lambda: None, lambda: setattr(c.inner, "value", 3.0), lambda: c.values.insert(0, 5.0),
        lambda: setattr(c.slotted, "value", np.float64(7)), lambda: setattr(SETTINGS, "value", 2.0),
        lambda: TABLE["loss"].update(value=9.0),
    ):  # fmt: skip
        change()
        assert_close(model(x), module(x), 1e-6)


def hooking(self, x):
    y = x * self.weight
    y.register_hook(lambda gradient: gradient * 3)
    return y * self.other


def counting(self, x):
    self.factor += 1
    self.steps = getattr(self, "steps", 0) + 1
    return x * self.weight * self.factor * self.steps


def keeping(self, x):
    earlier = getattr(self, "last", x)
    self.last = (x * self.weight).detach()
    return earlier * self.other


def replacing(self, x):
    self.weight.data = self.weight.data * 0.5
    return x * self.weight


def clamping(self, x):
    self.weight.data.clamp_(-0.5, 0.5)
    with torch.no_grad():
        self.other.mul_(0.5)
    return x * self.weight * self.other


def writing_through_a_view(self, x):
    y = x * self.weight
    first, rest = y[:1], y[1:]
    torch._dynamo.graph_break()
    first.mul_(3)
    torch._dynamo.graph_break()
    return y * self.other + rest.sum(0)


def checkpointed_between_breaks(self, x):
    def region(y):
        torch._dynamo.graph_break()
        return nn.functional.dropout(y * self.weight, 0.5) * self.other

    for _ in range(2):
        x = checkpoint(region, x, use_reentrant=False)
    return x


def writing_after_a_use(self, x):
    y = x * self.weight
    torch._dynamo.graph_break()
    z = y * 2 + self.other
    torch._dynamo.graph_break()
    return z * y.relu_()


def looping(self, x):
    for _ in range(2):
        x = x * self.weight if x.sum().item() > 0 else x + self.other
    return x


PYTHON = {
    "a branch": lambda self, x: x * self.weight if (x * self.weight).sum() > 0 else x * self.other,
    "item": lambda self, x: x * self.weight * (x * self.other).max().item(),
    "a mask": lambda self, x: (x * self.weight)[x > 0].sum(),
    "random numbers": lambda self, x: x * self.weight * random.random() * np.random.rand(),  # noqa: NPY002
    "a global tensor": lambda self, x: x * self.weight * OUTSIDE.mul_(-1),
    **{
        function.__name__: function
        for function in (
            hooking, counting, keeping, replacing, clamping, writing_through_a_view, writing_after_a_use, looping,
            checkpointed_between_breaks,
        )
    },
}  # fmt: skip
QUICK = "a branch", "counting"


def four_steps(model):
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    results = []
    for sign in 1, -1, 1, -1:
        results.append(model(x := (sign * rows().abs()).requires_grad_()))
        loss_of(results[-1]).backward()
        results.append(x.grad)
    return results


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[] if c in QUICK else pytest.mark.thorough) for c in PYTHON]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            pytest.param(o, marks=pytest.mark.slow, id=str(o))
            for o in ({"resident": True}, {"door": "compile"})
        ),
    ],
)
def test_python_in_the_forward_pass(case, options):
    assert_alike(four_steps, Forward(PYTHON[case]), **options)


@pytest.mark.thorough
def test_hooks_run_even_if_they_come_after_the_capture():
    def routine(model):
        x, seen = rows().requires_grad_(), []
        before = model(x)
        model[0].register_forward_hook(lambda module, inputs, y: (seen.append(y), y * 2)[1])
        model[0].register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
        model.register_forward_hook(lambda module, inputs, y: y + 3)
        after = model(x)
        assert type(seen[0]) is torch.Tensor
        model[0].register_full_backward_hook(lambda module, given, taken: seen.extend(taken))
        loss_of(model(x)).backward()
        return before, after, x.grad, *seen

    assert_alike(routine, nn.Sequential(scaling()))


@pytest.mark.thorough
@pytest.mark.parametrize("breaks", [False, True])
def test_inputs_that_share_memory(breaks):
    def forward(self, whole, part):
        if breaks:
            torch._dynamo.graph_break()
        whole.add_(1)
        return part * self.weight

    def routine(model):
        x = rows()
        return model(x, x[1:]), x

    assert_alike(routine, Forward(forward))


@pytest.mark.thorough
def test_a_broken_call_writes_to_its_callers_containers():
    def forward(self, batch):
        torch._dynamo.graph_break()
        batch["results"].append(batch["pair"][0] * self.weight)
        batch["last"] = batch["x"] * self.other

    def routine(model):
        model(batch := {"x": (x := rows()), "pair": (x, 1), "results": []})
        assert batch["x"] is batch["pair"][0] is x
        return *batch["results"], batch["last"]

    assert_alike(routine, Forward(forward))


@pytest.mark.thorough
def test_layers_after_a_mask_run_on_the_device(monkeypatch):
    module = nn.Sequential(Forward(lambda self, x: x[x[:, 0] != 0]), nn.Linear(6, 6))
    kinds, linear = [], nn.functional.linear
    spy = torch.compiler.disable(lambda x, *rest: kinds.append(type(x)) or linear(x, *rest))
    monkeypatch.setattr(nn.functional, "linear", spy)
    model = assert_alike(lambda model: loss_of(model(rows())).backward(), module)
    assert kinds == [torch.Tensor, DeviceTensor]
    assert type(model[1].weight.grad) is torch.Tensor


class Reversal(torch.autograd.Function):
    strength = 1.0

    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -Reversal.strength * gradient


@pytest.mark.thorough
def test_a_custom_backward_whose_factor_changes():
    def routine(model):
        for Reversal.strength in 0.1, 0.9, 0.4:
            loss_of(model(rows())).backward()

    assert_alike(routine, Forward(lambda self, x: Reversal.apply(x * self.weight) * self.other))


@pytest.mark.thorough
def test_a_gradient_penalty_on_the_original_before_the_accelerated_pass():
    def routine(model):
        original, x = original_of(model), images().requires_grad_()
        [slope] = torch.autograd.grad(loss_of(original(x)), x, create_graph=True)
        (slope.square().sum() + loss_of(model(x))).backward()

    assert_alike(routine)


@pytest.mark.thorough
def test_cumulative_batch_norm_is_one_graph(traffic):
    module = small()
    module[1].momentum = None
    assert_alike(lambda model: [model(images()) for _ in range(4)], module)
    assert traffic["captures"] == 1


@both_doors
def test_changing_numbers_are_inputs(door, traffic):
    def forward(self, x, step, weight):
        return x * self.weight * (1 - weight**2) + torch.tensor([step]) / 1000 + step % 3

    assert_alike(lambda model: [model(rows(), 2**24 + t, t / 7) for t in range(9)], Forward(forward), door)
    assert traffic["captures"] == 2


@pytest.mark.thorough
def test_a_number_that_decides_a_shape_is_fixed_alone(traffic):
    def routine(model):
        return [model(rows(), count, step * 0.25) for step, count in enumerate([2, 3] * 4)]

    assert_alike(routine, Forward(lambda self, x, count, shift: x[:, :count] + shift))
    assert traffic["captures"] == 3


@pytest.mark.thorough
def test_a_graph_break_leaves_the_work_and_the_tensors_on_the_device(traffic, monkeypatch):
    def reading(self, x):
        self.factor = x.max().item()
        return x

    def refuse(func, *args, **kwargs):
        assert "_local_scalar_dense" in func.name()
        return on_host(func, *args, **kwargs)

    monkeypatch.setattr("clconv.torch.eager.on_host", refuse)
    model = assert_alike(
        lambda model: loss_of(model(images())).backward(), nn.Sequential(*small(), Forward(reading), small())
    )
    x = images()
    with torch.no_grad():
        model(x)
        traffic.clear()
        model(x)
    statistics = 2 * 2 * 256
    assert traffic["down"] <= x.nbytes + statistics + 4
    assert traffic["up"] > sum(parameter.nbytes for parameter in model.parameters() if parameter.ndim == 4)


def lacking(self, x):
    spectrum = torch.fft.rfft(x * self.weight)
    return (torch.fft.irfft(spectrum * spectrum).square() + 1).lgamma() * self.other


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"fallback": True}, {"door": "compile"}], ids=str)
def test_a_missing_operator_runs_in_pytorch_with_one_warning(options, traffic):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_alike(four_steps, Forward(lacking), **options)
    [message] = [str(warning.message) for warning in caught if "clconv" in str(warning.message)]
    assert "aten.lgamma" in message
    assert "aten._fft_r2c" in message
    assert traffic["captures"] == 1


@pytest.mark.thorough
def test_a_missing_operator_between_graphs_is_refused_too():
    def forward(self, x):
        for _ in range(2):
            x = x.lgamma() * x.max().item()
        return x

    with pytest.raises(clconv.Error, match=r"aten\.lgamma"):
        accelerate(Forward(forward))(rows())


@pytest.mark.thorough
def test_a_frame_on_which_dynamo_fails_still_runs_on_the_device(monkeypatch, traffic):
    monkeypatch.setattr("torch._dynamo.output_graph.OutputGraph.compile_subgraph", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="Dynamo fails on .*ZeroDivisionError"):
        assert_alike(lambda model: [model(rows())], Forward(lambda self, x: (x * self.weight).tanh()))
    assert traffic["launches"] >= 2


def test_the_backends_options_are_checked():
    with pytest.raises(Exception, match="options are device, dtype, precision, not 'devise'"):
        compiled(scaling(), devise="gpu")(rows())


class Tower(nn.Module):
    def __init__(self, reentrant, dropout=0.0):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Dropout(dropout), nn.Linear(64, 8))
            for _ in range(6)
        )
        self.reentrant = reentrant

    def forward(self, x):
        for block in self.blocks:
            x = x + (
                block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
            )
        return x


@pytest.mark.thorough
def test_checkpointing_saves_memory_and_draws_the_same_masks(device):
    passes = []
    for reentrant in None, False, True:
        torch.manual_seed(0)
        model, x = accelerate(Tower(reentrant, 0.25)), torch.randn(256, 8, requires_grad=True)
        loss_of(model(x)).backward()
        [backward] = only_partition(model)._backward.values()
        passes.append((backward.program.peak_bytes, [x.grad, *(p.grad for p in model.parameters())]))
    (unchecked, expected), *others = passes
    for peak, gradients in others:
        assert peak < 0.7 * unchecked
        for found, wanted in zip(gradients, expected, strict=True):
            assert_close(found, wanted, 1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 3e-2), (torch.float16, 4e-3)])
def test_autocast(dtype, tolerance):
    module, x = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Tanh()), images()
    expected = module(x)
    wanted = torch.autograd.grad(loss_of(expected), list(module.parameters()))
    with torch.autocast("cpu", dtype):
        y = accelerate(module)(x)
    assert y.dtype == dtype
    assert_close(y.float(), expected, tolerance)
    for found, exact in zip(torch.autograd.grad(loss_of(y), list(module.parameters())), wanted, strict=True):
        assert_close(found, exact, tolerance)
