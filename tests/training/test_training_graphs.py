"""What the passes make of a training step: it matches PyTorch's, and saves and launches no more than it must."""

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from clconv.graph import ProgramCache  # noqa: E402
from clconv.runtime.trust import needs_checks  # noqa: E402
from clconv.torch import accelerate  # noqa: E402
from networks_to_train import assert_close, assert_same_step  # noqa: E402

pytestmark = pytest.mark.thorough


@pytest.fixture
def programs(monkeypatch):
    """The programs that the test builds, in order."""
    built, build = [], ProgramCache.compiled
    monkeypatch.setattr(ProgramCache, "compiled", lambda *given: built.append(build(*given)) or built[-1])
    return built


class Block(nn.Module):
    """ConvNeXt's: a depthwise layer on an image, and then a norm and a perceptron on its pixels as rows."""

    def __init__(self, width):
        super().__init__()
        self.depthwise, self.scale = (
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.Parameter(torch.rand(width, 1, 1)),
        )
        self.rows = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, x):
        return x + self.scale * self.rows(self.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def with_random_norms(module):
    for layer in module.modules():
        if "Norm" in type(layer).__name__ and layer.weight is not None:
            nn.init.normal_(layer.weight)
            nn.init.normal_(layer.bias, 0, 2)
    return module


def test_a_gpu_fuses_across_views_and_packs_all_weights_at_once(gpu, programs):
    torch.manual_seed(0)
    module = with_random_norms(nn.Sequential(Block(32), Block(32)))
    x = torch.randn(2, 32, 5, 6).contiguous(memory_format=torch.channels_last)
    assert_same_step(module, x, tolerance=1e-4, device=gpu)
    forward, backward = ([layer.operator for layer in program.layers] for program in programs)
    assert backward.count("weight_gradient") == 6
    assert sum("gelu_gradient+reduce_sum" in name for name in backward) == 2
    assert sum("reduce_mean" in name and "sub" in name for name in forward) == 2
    if not needs_checks(gpu._handle):
        products = [y for program in programs for y in program.layers if y.operator.startswith("linear")]
        assert [layer.launches for layer in products] == [1] * 8


@pytest.mark.parametrize(
    ("norm", "activation"),
    [
        (nn.BatchNorm2d(4), nn.Hardswish()),
        (nn.GroupNorm(2, 4), nn.SiLU()),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (nn.BatchNorm2d(4, affine=False), nn.ReLU()),
                (nn.BatchNorm2d(4), nn.ReLU6(inplace=True)),
                (nn.BatchNorm2d(4, track_running_stats=False), nn.GELU("tanh")),
                (nn.GroupNorm(1, 4), nn.GELU()),
                (nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.1, inplace=True)),
            ]
        ),
    ],
)
def test_the_input_of_an_activation_after_a_norm_is_not_saved(norm, activation, programs):
    torch.manual_seed(0)
    layers = [nn.Conv2d(4, 4, 1, bias=False), norm, activation, nn.Conv2d(4, 4, 1)]
    x = torch.randn(3, 4, 5, 6, dtype=torch.float64)
    assert_same_step(with_random_norms(nn.Sequential(*layers)).double(), x)
    # The result, and the inputs of the norm and of the last layer.
    assert sum(layout.size == x.numel() for layout in programs[0].outputs) == 3


@pytest.mark.slow
@pytest.mark.parametrize("channels", [6, 130])
def test_group_norm_on_a_gpu_with_narrow_and_wide_groups(gpu, channels):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, channels, 1), nn.GroupNorm(2, channels), nn.SiLU(), nn.GroupNorm(2, channels)]
    assert_same_step(
        with_random_norms(nn.Sequential(*layers)), torch.randn(2, 3, 5, 6), tolerance=1e-4, device=gpu
    )


class Autocast(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x).float()


@pytest.mark.slow
def test_autocast_launches_no_more_than_dtype_and_both_give_float32_gradients(gpu, programs):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(8, 32, 1, bias=False),
        nn.BatchNorm2d(32),
        nn.Hardswish(),
        Block(32),
        nn.Conv2d(32, 8, 1),
    )
    module, x, upstream = nn.Sequential(*layers), torch.randn(4, 8, 9, 10), torch.randn(4, 8, 9, 10)
    expected = torch.autograd.grad(module(x), list(module.parameters()), upstream)
    for model in accelerate(module, device=gpu, dtype="bfloat16"), accelerate(Autocast(*layers), device=gpu):
        found = torch.autograd.grad(model(x), list(module.parameters()), upstream)
        for (name, _), ours, theirs in zip(module.named_parameters(), found, expected, strict=True):
            assert_close(ours, theirs, 3e-2, name)
        assert (found[0] != found[0].bfloat16()).any()
    launches = [sum(layer.launches for layer in program.layers) for program in programs]
    assert launches[2] <= launches[0]
    assert launches[3] <= launches[1]


class Peak(nn.Conv2d):
    def forward(self, x):
        y = super().forward(x).permute(0, 2, 3, 1)
        return (y * y + y).amax((1, 2)), y


def test_a_maximum_in_mixed_precision_finds_its_element_among_the_saved_ones():
    torch.manual_seed(0)
    module, x = Peak(4, 4, 1), torch.randn(2, 4, 2, 3)
    found, expected = (
        torch.autograd.grad(model(x)[0].sum(), module.weight)[0]
        for model in (accelerate(module, dtype="float16"), module)
    )
    assert_close(found, expected, 1e-2)
