"""An accelerated module behaves as the original does, or says why it cannot."""

import copy
import gc
import inspect
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import clconv

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from accelerated import TOLERANCE, Forward, assert_alike, images, loss_of, rows, scaling, small  # noqa: E402
from clconv.torch import accelerate  # noqa: E402
from networks_to_train import assert_close, assert_same_state, assert_same_step, pair  # noqa: E402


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
        return nn.Sequential(small(), Forward(lambda self, x: torch.special.i0e((x + 3).lgamma())))

    with pytest.raises(clconv.Error, match=r"aten\.lgamma.*aten\.special_i0e.*fallback=True.*submodules"):
        accelerate(build())(images())
    original, mixed, x = build(), build(), images()
    mixed[0] = accelerate(mixed[0])
    for model in original, mixed:
        loss_of(model(x)).backward()
    assert_same_state(mixed, original, TOLERANCE)


def test_an_accelerated_module_may_hold_another():
    original, x = scaling(), torch.randn(3, 6)
    assert_close(accelerate(nn.Sequential(accelerate(original)))(x), original(x), TOLERANCE)


def test_bad_arguments_are_refused():
    with pytest.raises(clconv.Error, match="not builtin_function"):
        accelerate(torch.relu)
    with pytest.raises(clconv.Error, match="not 'float8_e5m2'"):
        accelerate(scaling(), dtype=torch.float8_e5m2)
    with pytest.raises(clconv.Error, match=r"an input has type torch\.complex64"):
        accelerate(scaling())(torch.ones(6, dtype=torch.complex64))
    with pytest.raises(clconv.Error, match=r"weight is .* on meta"):
        accelerate(scaling().to("meta"))(torch.ones(6))
    with pytest.raises(clconv.Error, match="resident must be True or False"):
        accelerate(scaling(), resident="gpu")
    with pytest.raises(RuntimeError, match="channels"):
        accelerate(small())(torch.ones(1, 3, 5, 6))
    with pytest.raises(IndexError, match="Dimension out of range"):
        accelerate(Forward(lambda self, x: x.sum(3)))(rows())


@pytest.mark.thorough
@pytest.mark.parametrize("resident", [False, True])
def test_device_memory_is_flat_over_a_thousand_steps(device, resident):
    model, x, memory = accelerate(small(), resident=resident), images(), device._backend.memory
    optimiser, losses, used = clconv.torch.optim.AdamW(model.parameters(), 1e-4), [], []
    gc.collect()
    gc.disable()  # nothing may wait for the collector
    try:
        for _ in range(1000):
            optimiser.zero_grad()
            loss = loss_of(model(x))
            loss.backward()
            losses.append(loss.grad_fn)  # careless loops keep the graph
            optimiser.step()
            model(x)  # never followed by a backward pass
            used.append((memory.held_bytes, memory._pool.active_bytes))
    finally:
        gc.enable()
    assert len(set(used[3:])) == 1


def test_the_wrapper_is_transparent(traffic):
    class Detector(nn.Sequential):
        threshold = 0.5

        def __init_subclass__(cls, *, name):
            raise AssertionError("a registry would now hold the wrapper's class")

        def forward(self, x, scale=1):
            return super().forward(x)

        def loss(self, x):
            return loss_of(self.forward(x))

    original, x = Detector(*small()), images()
    original.threshold = 0.25
    model = accelerate(original)
    assert isinstance(model, Detector)
    assert (len(model), model[1], list(model), model.threshold) == (3, original[1], list(original), 0.25)
    assert list(inspect.signature(model.forward).parameters) == ["x", "scale"]
    model.label = "set on the wrapper"
    assert original.label == "set on the wrapper"

    assert_close(model.loss(x), original.loss(x), TOLERANCE)
    assert traffic["captures"] == 1
    for _ in range(2):
        assert_close(model[2:](x), x.relu(), 0)
    assert traffic["captures"] == 2


def test_results_are_plain_new_tensors_in_c_order():
    x = rows()
    same, turned = accelerate(Forward(lambda self, x: (x, (x * self.weight).t())))(x)
    assert type(same) is type(turned) is torch.Tensor
    assert turned.is_contiguous()
    assert torch.equal(same, x)
    assert same.data_ptr() != x.data_ptr()


def test_a_tensor_subclass_gets_results_of_its_kind():
    class Labelled(torch.Tensor):
        pass

    def routine(model):
        y = model(rows().as_subclass(Labelled))
        assert type(y) is Labelled
        loss_of(y).backward()
        return [y]

    assert_alike(routine, scaling(), resident=True)


def test_an_untested_pytorch_that_breaks_capture_is_named(monkeypatch):
    monkeypatch.delattr("clconv.torch.capture.aot_function")
    with pytest.raises(NameError):
        accelerate(scaling())(rows())
    monkeypatch.setattr(torch, "__version__", "3.1.0")
    with pytest.raises(clconv.Error, match=r"PyTorch 3\.1\.0, which is newer.*NameError"):
        accelerate(scaling())(rows())
