"""With `resident=True` nothing crosses the bus that need not, and nothing is ever stale."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.optim import swa_utils  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from accelerated import (  # noqa: E402
    TOLERANCE,
    assert_alike,
    images,
    loss_of,
    original_of,
    rows,
    scaling,
    small,
)
from clconv.torch import accelerate, optim  # noqa: E402
from clconv.torch.device_tensor import DeviceTensor  # noqa: E402
from networks_to_train import assert_close, assert_same_state, pair  # noqa: E402


def step(model, optimiser, x):
    optimiser.zero_grad()
    loss = loss_of(model(x))
    loss.backward()
    optimiser.step()
    return loss.detach()


def sgd(model):
    return optim.SGD(model.parameters(), 0.01)


def test_a_step_uploads_only_the_batch_and_downloads_nothing(traffic):
    model, x, labels = accelerate(small(), resident=True), images(), torch.randint(8, (4, 5, 6))
    optimiser = optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=9)
    for _ in range(3):
        traffic.clear()
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        before = traffic["launches"]
        optimiser.step()
        schedule.step()
    assert (traffic["down"], traffic["captures"], traffic["launches"] - before) == (0, 0, 1)
    # A GPU counts a small upload twice.
    assert traffic["up"] <= 2 * (x.nbytes + 2 * labels.nbytes + 512)
    assert f"{loss:.3f}" == f"{loss.item():.3f}"
    assert traffic["down"] <= 8


def through_numpy(weight):
    weight.detach().numpy()[1:3] = 7


def assigning(weight):
    weight.data = torch.arange(6.0)


WRITES = {
    "data": lambda weight: weight.data.mul_(2),
    "an element": lambda weight: weight.data.__setitem__(2, 5.0),
    "a strided view": lambda weight: weight.detach().view(2, 3).t()[1].add_(1),
    "a mask": lambda weight: weight.data.__setitem__(weight > 0, 0.5),
    "an initialiser": nn.init.normal_,
    "out": lambda weight: torch.add(torch.ones(6), weight.data, out=weight.data),
    "overlapping itself": lambda weight: weight.data[1:].copy_(weight.data[:-1].clone()),
    "a plain tensor's values": lambda weight: weight.data.copy_(torch.arange(6)),
    "a function": lambda weight: weight.data.apply_(abs),
    "NumPy": through_numpy,
    "DLPack": lambda weight: np.from_dlpack(weight.detach()).fill(3),
    "the storage": lambda weight: weight.untyped_storage().fill_(0),
    "an assignment": assigning,
}


def test_every_kind_of_write_is_seen():
    def routine(model):
        optimiser, seen = sgd(model), []
        for write in WRITES.values():
            step(model, optimiser, rows())
            write(model.weight)
            seen += [model(rows()), model.weight.detach().clone()]
        return seen

    assert_alike(routine, scaling(), resident=True)


@pytest.mark.filterwarnings("ignore:a plain tensor or a NumPy array shares")
def test_aliases_stay_coherent_while_they_live(traffic):
    def routine(model):
        optimiser, seen = sgd(model), []
        array, view, plain = model.weight.detach().numpy(), model.weight.data[2:], torch.zeros(6)
        plain.data = model.weight.data
        for alias in array, view, plain:
            step(model, optimiser, rows())
            seen.append(torch.tensor(alias.tolist()))
            alias[0] += 1
            seen.append(model(rows()))
        return seen

    model = assert_alike(routine, scaling(), resident=True)
    step(model, sgd(model), rows())
    traffic.clear()
    step(model, sgd(model), rows())
    assert not traffic["down"]


def test_what_was_made_before_residency_stays_attached():
    original, calls = scaling(), []
    optimiser, view = sgd(original), original.weight.data[:2]
    original.weight.register_hook(calls.append)
    model, before = accelerate(original, resident=True), view.clone()
    with pytest.warns(UserWarning, match="shares a resident parameter's memory"):
        step(model, optimiser, rows())
    assert len(calls) == 1
    assert_close(view, before - 0.01 * original.weight.grad[:2], 1e-6)


def test_a_parameter_keeps_the_gradient_of_a_graph_from_before_it_was_resident():
    def routine(model):
        model.weight = nn.Parameter(torch.randn(6))
        penalty = (model.weight * 100).sum()
        (loss_of(model(rows())) + penalty).backward()
        given = torch.randn(6, requires_grad=True)
        loss_of(torch.func.functional_call(model, {"weight": given}, rows())).backward()
        assert type(given) is torch.Tensor
        return [given.grad]

    assert_alike(routine, scaling(), resident=True)


def test_a_thread_that_reads_undoes_no_write():
    weight, is_done = accelerate(scaling(), resident=True).weight.data.zero_(), threading.Event()

    def read():
        while not is_done.is_set():
            weight.tolist()

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for _ in range(300):
                weight.add_(1)
        finally:
            is_done.set()
        reading.result()
    assert weight.tolist() == [300] * 6


@pytest.mark.thorough
def test_results_act_as_numbers():
    def routine(model):
        first, second, *_ = model(rows()).detach().flatten()
        scaled = first.half() * torch.tensor(2.0**20)
        return (
            torch.tensor([first, second]),
            scaled / 2**20,
            torch.stack([first] * 2 + [second + n for n in range(40)]),
        )

    assert_alike(routine, scaling(), resident=True)


def test_cpu_makes_a_module_plain_until_its_next_call():
    model = accelerate(original := scaling(), resident=True)
    optimiser, weight = sgd(model), original.weight
    step(model, optimiser, rows())
    expected = weight.detach().clone()
    with pytest.raises(RuntimeError, match="Cannot access data pointer"):
        torch.utils.dlpack.to_dlpack(weight.data)
    assert model.cpu().weight is weight
    assert [type(x) for x in (weight, weight.grad, model.total)] == [nn.Parameter, torch.Tensor, torch.Tensor]
    assert_close(weight, expected, 0)
    step(model, optimiser, rows())
    assert isinstance(weight, DeviceTensor)


@pytest.mark.thorough
def test_a_checkpoint_around_the_module_frees_its_activations(device):
    def routine(model):
        x, pool = images().requires_grad_(), device._backend.memory._pool
        losses, used = [], []
        for call in model, partial(checkpoint, model, use_reentrant=False):
            gc.collect()  # or earlier tests' memory may be freed during the call
            before = pool.active_bytes
            losses.append(call(x).sum())
            used.append(pool.active_bytes - before)
        assert used[1] < used[0] or not isinstance(losses[0], DeviceTensor)
        with torch.autograd.graph.save_on_cpu():
            losses.append(loss_of(model(x)))
        sum(losses).backward()
        return [x.grad]

    assert_alike(
        routine, small().eval(), resident=True
    )  # PyTorch would update the statistics as it recomputes


def test_checkpoints_hold_plain_tensors():
    def routine(model):
        optimiser, file = optim.AdamW(model.parameters()), io.BytesIO()
        step(model, optimiser, images())
        torch.save({"model": model.state_dict(), "optimiser": optimiser.state_dict()}, file)
        step(model, optimiser, images())
        assert b"clconv" not in file.getvalue()
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        assert {type(tensor) for tensor in loaded["model"].values()} == {torch.Tensor}
        model.load_state_dict(loaded["model"])
        optimiser.load_state_dict(loaded["optimiser"])
        losses = [step(model, optimiser, images())]
        model.load_state_dict(copy.deepcopy(loaded["model"]), assign=True)
        return [*losses, step(model, sgd(model), images())]

    model = assert_alike(routine, resident=True)
    assert isinstance(model[0].weight, DeviceTensor)


def test_safetensors(tmp_path):
    from safetensors.torch import load_file, load_model, save_file, save_model

    def routine(model):
        step(model, sgd(model), images())
        save_file(model.state_dict(), tmp_path / "first")
        step(model, sgd(model), images())
        save_model(model, tmp_path / "second")
        load_model(model, tmp_path / "first")
        return [*load_file(tmp_path / "second").values(), model(images())]

    assert_alike(routine, resident=True)


@pytest.mark.thorough
def test_copies_are_independent_and_resident():
    def routine(model):
        step(model, sgd(model), images())
        copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        step(model, sgd(model), images())
        assert {type(each[0].weight) for each in copies} == {type(model[0].weight)}
        return [step(each, sgd(each), images()) for each in (*copies, *copies)]

    assert_alike(routine, resident=True)


@pytest.mark.thorough
def test_moving_averages():
    def routine(model):
        stock = swa_utils.AveragedModel(
            model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.7), use_buffers=True
        )
        by_state, on_host = copy.deepcopy(model), small()
        for _ in range(3):
            step(model, sgd(model), images())
            stock.update_parameters(model)
            for average, new in zip(by_state.state_dict().values(), model.state_dict().values(), strict=True):
                average.copy_(0.9 * average + 0.1 * new)
            for average, new in zip(on_host.parameters(), model.parameters(), strict=True):
                average.data = average.data * 0.9 + new.data * 0.1
        x = images()
        return [each.eval()(x) for each in (stock, by_state, on_host)]

    assert_alike(routine, resident=True)


@pytest.mark.thorough
def test_the_original_and_conversions_still_work():
    def routine(model):
        step(model, sgd(model), x := rows())
        direct = original_of(model)(x)
        with torch.inference_mode():
            frozen = model(x).reshape(2, 9).t().contiguous().softmax(1)
        model.cpu().half().float().to("cpu")
        model.zero_grad(set_to_none=False)
        for _ in range(2):
            loss_of(model(x)).backward()
        return direct, frozen

    assert_alike(routine, scaling(), resident=True)


def test_an_input_may_change_before_the_backward_pass_but_a_parameter_may_not():
    model = accelerate(scaling(), resident=True)
    x = model(rows()).detach()
    expected, y = 2 * x.sum(0).cpu(), model(x)
    x.zero_()
    y.sum().backward()
    assert_close(model.weight.grad, expected, TOLERANCE)
    for optimiser in sgd(model), torch.optim.SGD(model.parameters(), foreach=True):
        y = model(x.requires_grad_())
        optimiser.step()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@pytest.mark.thorough
def test_a_label_out_of_range_is_reported_when_the_loss_is_read():
    logits = accelerate(scaling(), resident=True)(rows())
    with pytest.raises(IndexError):
        nn.functional.cross_entropy(logits, torch.tensor([0, 6, 1])).item()
    labels = torch.tensor([0, 5, 1])
    assert_close(
        nn.functional.cross_entropy(logits, labels), nn.functional.cross_entropy(logits.cpu(), labels), 1e-5
    )


@pytest.mark.thorough
def test_another_backend_never_reads_a_resident_tensors_address():
    y = accelerate(scaling(), resident=True)(rows())
    graphs = []
    doubled = torch.compile(lambda x: x * 2, backend=lambda gm, _: graphs.append(gm) or gm)(y)
    assert not graphs
    assert_close(doubled, y.cpu() * 2, 0)


class Shapes(nn.Module):
    """Parameters of several chunks, of part of a vector, of no axes, and with their channels last."""

    def __init__(self):
        super().__init__()
        shapes = (40_003,), (7,), (), (4, 3, 2, 5)
        self.parts = nn.ParameterList(torch.randn(shape) for shape in shapes)
        self.to(memory_format=torch.channels_last)


SETTINGS = [
    ("AdamW", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    *(
        pytest.param(*setting, marks=pytest.mark.thorough)
        for setting in (
            ("SGD", {"maximize": True}),
            ("SGD", {"momentum": 0.8, "nesterov": True}),
            ("SGD", {"momentum": 0.8, "dampening": 0.3}),
            ("Adam", {"weight_decay": 0.1, "betas": (0.3, 0.9), "fused": True}),
            ("AdamW", {"amsgrad": True, "maximize": True, "eps": 1e-3}),
        )
    ),
]


def track(kinds, options, device, steps=20, dtype=torch.float32):
    """Steps a plain and a resident module with the same gradients, some of them sparse or missing."""
    modules = pair(Shapes().to(dtype), resident=True, device=device)
    optimisers = [
        kind([{"params": list(m.parts[:2])}, {"params": list(m.parts[2:]), "lr": 0.003}], lr=0.01, **options)
        for kind, m in zip(kinds, modules, strict=True)
    ]
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps) for optimiser in optimisers]
    for count in range(steps):
        for index, (plain, resident) in enumerate(zip(*(m.parts for m in modules), strict=True)):
            is_unused = index == 1 and count % 3 == 0
            plain.grad = (
                None if is_unused else (torch.randn_like(plain) + index) * (torch.rand_like(plain) < 0.7)
            )
            resident.grad = None if is_unused else torch.zeros_like(resident).copy_(plain.grad)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
    for plain, resident in zip(*(m.parts for m in modules), strict=True):
        torch.testing.assert_close(resident.detach().cpu(), plain.detach(), rtol=1e-5, atol=1e-6)
    return modules, optimisers


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_twenty_steps_track_pytorchs(name, options, each_kind):
    _, (stock, ours) = track((getattr(torch.optim, name), getattr(optim, name)), options, each_kind)
    expected, found = copy.deepcopy(stock.state_dict()), ours.state_dict()
    assert found["param_groups"] == expected["param_groups"]
    stock.load_state_dict(found)
    torch.testing.assert_close(stock.state_dict()["state"], expected["state"], rtol=1e-5, atol=1e-5)
    assert {type(x) for state in stock.state.values() for x in state.values()} <= {torch.Tensor}


def assign_step(model, optimiser):
    for state in optimiser.state.values():
        state.get("step", torch.zeros(())).data = torch.tensor(50.0)


def replace_state(model, optimiser):
    state = optimiser.state[model[0].weight]
    state.update({name: x + 1 for name, x in state.items()})


def swap_gradients(model, optimiser):
    model[0].bias.grad, model[1].bias.grad = model[1].bias.grad, model[0].bias.grad


def swap_values(model, optimiser):
    model[0].weight.data, model[1].weight.data = model[1].weight.data, model[0].weight.data


#: What a program may do between a backward pass and a step.
CHANGES = (
    assign_step, replace_state, swap_gradients, swap_values,
    lambda model, _: setattr(model[0].bias, "grad", model[0].bias.grad * 3),
    lambda model, _: setattr(model[0].bias, "grad", torch.ones(6)),
    lambda model, _: setattr(model[1].weight, "grad", None),
    lambda model, _: model[1].weight.grad.t_(),
    lambda model, _: model[0].bias.grad.numpy().fill(2),
    lambda model, _: model[0].bias.detach().numpy().fill(0.5),
    lambda model, optimiser: optimiser.state[model[0].bias].clear(),
    lambda model, optimiser: [x.mul_(2) for x in optimiser.state[model[1].bias].values()],
    lambda _, optimiser: optimiser.load_state_dict(optimiser.state_dict()),
    lambda _, optimiser: optimiser.param_groups[0]["params"].reverse(),
)  # fmt: skip


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "options"), [("AdamW", {}), ("SGD", {"momentum": 0.9})])
def test_a_step_sees_every_change_since_the_last(name, options):
    def routine(model):
        kind = getattr(optim if type(model[0].bias) is DeviceTensor else torch.optim, name)
        optimiser, seen = kind(model.parameters(), 0.01, **options), []
        for change in CHANGES:
            for _ in range(2):  # the second finds all as the first has left it
                step(model, optimiser, rows())
            optimiser.zero_grad()
            loss_of(model(rows())).backward()
            change(model, optimiser)
            optimiser.step()
            seen += [parameter.detach().clone() for parameter in model.parameters()]
        return seen

    assert_alike(routine, nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6)), resident=True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("AdamW", {"amsgrad": True}), ("Adam", {"foreach": True}), ("AdamW", {"fused": True}),
        ("SGD", {"momentum": 0.9, "foreach": True}), ("RMSprop", {"centered": True}),
        *(pytest.param(name, {}, marks=pytest.mark.slow) for name in ("Adagrad", "Adamax", "NAdam", "RAdam", "Rprop")),
    ],
)  # fmt: skip
def test_stock_optimisers_stay_right(name, options, device):
    track([getattr(torch.optim, name)] * 2, options, device, steps=8)


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("order", [2, *(pytest.param(o, marks=pytest.mark.thorough) for o in (1, np.inf))])
def test_clipping(order, each_kind):
    modules, _ = track((torch.optim.SGD, optim.SGD), {}, each_kind, steps=2)
    expected, found = (nn.utils.clip_grad_norm_(module.parameters(), 0.5, order) for module in modules)
    assert_close(found, expected, 1e-5)
    assert_same_state(modules[1], modules[0], 1e-5)
    modules[1].parts[0].grad[-2] = np.nan
    assert nn.utils.clip_grad_norm_(modules[1].parameters(), 0.5, order).cpu().isnan()


def test_a_gradient_scaler_skips_overflows_and_fetches_only_its_flag(traffic):
    def routine(model):
        optimiser, scaler = (
            optim.AdamW(model.parameters(), 0.1),
            torch.amp.GradScaler("cpu", 4.0, growth_interval=2),
        )
        for factor in 1, 1, np.inf, 1, np.nan, 1:
            traffic.clear()
            optimiser.zero_grad()
            scaler.scale(loss_of(model(rows() * factor))).backward()
            scaler.step(optimiser)
            scaler.update()
            assert traffic["down"] <= 4
        return [torch.tensor(scaler.get_scale())]

    assert_alike(routine, scaling(), resident=True)


@pytest.mark.thorough
def test_two_processes_follow_the_joint_batch(tmp_path):
    from distributed_step import batch, network, train

    script = Path(__file__).parents[1] / "support" / "distributed_step.py"
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, "--nproc-per-node=2", script, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-3000:]
    expected = train(network(seed=0), batch())
    for rank in range(2):
        for results in torch.load(tmp_path / f"{rank}.pt"):
            torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-6)
