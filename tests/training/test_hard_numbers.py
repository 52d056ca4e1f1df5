"""Large integers, step functions and hard data under `accelerate`, against PyTorch."""

import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from accelerated import only_partition  # noqa: E402
from clconv.torch import accelerate  # noqa: E402
from hard_data import KINDS, draw  # noqa: E402

thorough = pytest.mark.thorough


class Calling(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *x):
        return self.function(self, *x)


def assert_identical(module, *inputs, **options):
    with torch.no_grad():
        torch.testing.assert_close(accelerate(module, **options)(*inputs), module(*inputs), rtol=0, atol=0)


INTEGERS = {
    "powers": lambda _, a, b: (a**5, a**70, a ** (b % 40), 3 ** (b % 70), (a % 3 - 1) ** (b % 5 - 2)),
    "scalars": lambda _, a, b: (
        a > 300, a == 300, a > -1, a <= 2**31, a > b.long().sum(), a + 300, a * 2**33, a & -2, a.clamp(min=-1),
        a.masked_fill(a > b, -1), torch.sub(a, b, alpha=-3), a.relu(),
    ),
    "quotients": lambda _, a, b: (a // b, a // -7, a % b, a.fmod(b), torch.div(a, b, rounding_mode="trunc"), a / b),
    "reductions": lambda _, a, b: (a.sum(), a.prod(1), a.cumsum(1), a.any(1), a.all(1), a @ b.transpose(1, 2)),
    "pools": lambda _, a, b: (
        functional.max_pool2d(a, 3, 1, 1), functional.avg_pool2d(a.long() // 64, 3, 2, 1, count_include_pad=False),
        functional.max_pool2d(a, 3, 2, 1, return_indices=True),
    ),
}  # fmt: skip
QUICK = ("powers", "int64"), ("scalars", "uint8")


@pytest.mark.parametrize(
    ("group", "dtype"),
    [
        pytest.param(group, dtype, marks=() if (group, dtype) in QUICK else thorough)
        for group in INTEGERS
        for dtype in ("uint8", "int32", "int64")
    ],
)
def test_integers_of_any_size_match_pytorch(group, dtype):
    limits = np.iinfo(dtype)
    a, b = torch.tensor(np.random.default_rng(0).integers(limits.min, limits.max, (2, 2, 4, 6), dtype))
    a[0, 0, :3], b[0, 0, :3] = torch.tensor([limits.max, limits.min + 1, 44]), 7
    assert_identical(Calling(INTEGERS[group]), a, b | 1)


@pytest.mark.parametrize("dtype", [None, pytest.param("float16", marks=thorough)])
@pytest.mark.parametrize("hold", [nn.Parameter, pytest.param(torch.clone, marks=thorough)])
def test_a_designed_filter_reaches_a_floor_exactly(hold, dtype):
    module = Calling(
        lambda s, x: (functional.conv2d(x, s.ones) / 41).floor(), ones=hold(torch.ones(1, 1, 1, 41))
    )
    assert_identical(
        module, torch.arange(4001.0, 4100, 3)[:, None].expand(1, 1, -1, 49).contiguous(), dtype=dtype
    )


@thorough
def test_learned_weights_stay_in_float16_before_an_arg_max():
    torch.manual_seed(0)
    module = accelerate(Calling(lambda s, x: s.conv(x).argmax(1), conv=nn.Conv2d(8, 8, 3)), dtype="float16")
    module(torch.ones(1, 8, 6, 6))
    partition = only_partition(module)
    assert [(problem.is_exact, problem.dtype) for problem in partition.forward.problems] == [
        (False, np.float16)
    ]


@pytest.mark.parametrize("precision", ["exact", pytest.param("highest", marks=thorough)])
def test_only_exact_precision_divides_a_convolution_as_written(precision):
    module = Calling(lambda s, x: functional.conv2d(x, s.ones) / 41, ones=torch.ones(1, 1, 1, 41))
    x = torch.arange(1.0, 34)[:, None].expand(1, 1, -1, 49).contiguous()
    assert torch.equal(accelerate(module, precision=precision)(x), module(x)) == (precision == "exact")


@thorough
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_step_functions_of_reals_match_pytorch(dtype):
    def steps(_, x):
        pooled = (
            functional.avg_pool2d(x, (1, 7), 1, divisor_override=41),
            functional.adaptive_avg_pool2d(x, (4, 3)),
        )
        return (
            x * 0.1 == 0.3, (x / 10 * 10).floor(), x // 0.7, torch.div(x, 0.1, rounding_mode="trunc"),
            (x * 50).round(decimals=-2), (x * x) ** 0.5 == x, *(mean.floor() for mean in pooled),
        )  # fmt: skip

    assert_identical(Calling(steps), torch.arange(84.0).reshape(1, 1, 4, 21).to(dtype))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.BatchNorm2d(4),
        pytest.param(lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True), marks=thorough),
        pytest.param(lambda: nn.GroupNorm(2, 4), marks=thorough),
        pytest.param(lambda: nn.LayerNorm([96, 97]), marks=thorough),
        pytest.param(
            lambda: Calling(lambda _, x: x.std((2, 3), keepdim=True).add(x.var()).expand_as(x)),
            marks=thorough,
        ),
    ],
)
def test_norms_and_their_gradients_hold_on_hard_data(make):
    module, rng, shape = make(), np.random.default_rng(0), (2, 4, 96, 97)
    twin, ours = copy.deepcopy(module).double(), accelerate(module)
    spot = draw(rng, shape, "normal") / 100
    spot[:, :, 48, 48] = 100
    upstream = torch.tensor(draw(rng, shape, "normal"))
    for array in spot, *(draw(rng, shape, kind) for kind in KINDS):
        sides = []
        for network, dtype in (ours, torch.float32), (twin, torch.float64):
            x = torch.tensor(array, dtype=dtype, requires_grad=True)
            y = network(x)
            gradients = torch.autograd.grad(y, [x, *network.parameters()], upstream.to(dtype))
            sides.append([y.detach(), *gradients, *network.buffers()])
        for found, wanted in zip(*sides, strict=True):
            typical = wanted.double().abs().mean().item()
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-4 * typical)


@thorough
def test_the_gradient_of_a_maximum_finds_it_in_float16():
    torch.manual_seed(0)
    module = Calling(lambda s, x: (s.conv(x).flip(1) * 0.3).amax(1), conv=nn.Conv2d(8, 8, 1))
    accelerate(module, dtype="float16")(torch.randn(1, 8, 6, 6)).sum().backward()
    assert module.conv.bias.grad.sum().item() == pytest.approx(36 * 0.3, 2e-3)


@thorough
def test_a_cumulative_sum_has_its_gradient():
    x = torch.arange(10.0, requires_grad=True)
    accelerate(Calling(lambda _, x: x.cumsum(0)))(x).sum().backward()
    assert x.grad.tolist() == list(range(10, 0, -1))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_eight_bit_images_are_resized_as_pytorch_rounds_them(mode):
    targets = {"size": (9, 111)}, {"scale_factor": 0.37}, {"size": (37, 20), "align_corners": True}
    cases = [target | {"antialias": antialias} for target in targets for antialias in (False, True)]
    x = torch.randint(256, (2, 3, 37, 50), dtype=torch.uint8)
    x[0] = (x[0] > 127) * 255  # bicubic weights overshoot at these edges
    assert_identical(
        Calling(lambda _, x: [functional.interpolate(x, mode=mode, **case) for case in cases]), x
    )
