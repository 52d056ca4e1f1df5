"""Each operator that `accelerate` covers, forward and backward, against PyTorch in float64."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.utils.parametrizations import spectral_norm, weight_norm  # noqa: E402

import clconv.torch  # noqa: E402
from networks_to_train import Applying, assert_same_step, each_case  # noqa: E402

VOLUMES, IMAGES, SIGNALS, ROWS = (2, 4, 5, 6, 9), (2, 4, 7, 10), (2, 4, 11), (3, 6)


def overwrite(x):
    y = x * 2
    y[:, 1] = x[:, 0]
    y[1:, ::2].mul_(3)
    return y


def resized(**options):
    return partial(functional.interpolate, **options)


#: What CI runs.
COMMON = {
    "convolution": lambda: (
        SIGNALS, nn.Conv1d(4, 6, 3, 2, 2, 2, groups=2, padding_mode="reflect"), nn.ConvTranspose1d(4, 2, 3, 2, 1, 1),
    ),
    "volumes": lambda: (
        VOLUMES, nn.Conv3d(4, 6, (2, 3, 4), (3, 1, 2), (1, 0, 2), (2, 2, 1), groups=2),
        nn.MaxPool3d((2, 3, 4), (1, 2, 3), (1, 0, 2), (3, 2, 1), ceil_mode=True),
    ),
    "norms": lambda: (IMAGES, nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm(10)),
    "moves": lambda: (IMAGES, nn.PixelShuffle(2), nn.ZeroPad2d((1, 2, 0, -1)), resized(scale_factor=1.7)),
    "activations": lambda: (ROWS, nn.GELU(), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.PReLU(6), nn.Softmax(1)),
}  # fmt: skip
RARE = {
    "convolutions": lambda: (
        IMAGES, nn.Conv2d(4, 5, (2, 4), padding="same", dilation=(2, 1)), nn.Conv2d(4, 8, (3, 2), (3, 4), groups=4),
        nn.Conv2d(4, 3, 3, padding=(1, 2), padding_mode="circular"),
    ),
    "transposed": lambda: (
        IMAGES, nn.ConvTranspose2d(4, 6, (3, 2), (2, 3), (1, 0), (1, 2), groups=2),
        nn.ConvTranspose2d(4, 3, 1, 1, 0, 2, dilation=3),
    ),
    "layers of volumes": lambda: (
        VOLUMES, nn.ConvTranspose3d(4, 3, (2, 3, 1), (2, 1, 3), (0, 1, 0), (1, 0, 2), dilation=(1, 2, 1)),
        nn.Conv3d(4, 3, (1, 3, 3), padding="same", padding_mode="replicate"), nn.Conv3d(4, 4, (3, 1, 1), groups=4),
    ),
    "norms of volumes": lambda: (
        VOLUMES, nn.BatchNorm3d(4), nn.InstanceNorm3d(4), nn.GroupNorm(2, 4), nn.Dropout3d().eval(),
        lambda x: functional.instance_norm(x, weight=x[0, :, 0, 0, 0]),
    ),
    "pools of volumes": lambda: (
        VOLUMES, nn.AvgPool3d((2, 3, 4), (1, 2, 3), (1, 0, 2), True, False), nn.AvgPool3d(2, divisor_override=3),
        nn.AdaptiveAvgPool3d((2, 4, 5)), nn.AdaptiveMaxPool3d((1, 2, 3)), lambda x: functional.max_pool3d(x[0], 2),
        lambda x: functional.adaptive_avg_pool3d(x.contiguous(memory_format=torch.channels_last_3d), 1),
    ),
    "interpolation of volumes": lambda: (
        (1, 8, 3, 4, 5), resized(scale_factor=2, mode="trilinear"), resized(scale_factor=(2, 1.5, 0.7)),
        resized(size=(7, 3, 11), mode="trilinear", align_corners=True), resized(size=(2, 3, 2), mode="area"),
        nn.ReflectionPad3d((1, 2, 0, 3, 2, 1)), nn.ConstantPad3d((1, 0, 2, 1, 0, 1), 2.5),
    ),
    "unbatched": lambda: (IMAGES[1:], nn.Conv2d(4, 3, 3), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.InstanceNorm2d(4)),
    "products": lambda: (
        SIGNALS, nn.Linear(11, 5), nn.Linear(11, 2, False), lambda x: x @ x.mT, lambda x: x[0] @ x[1, 0],
    ),
    "batch norms": lambda: (
        SIGNALS, nn.BatchNorm1d(4, affine=False), nn.BatchNorm1d(4, track_running_stats=False),
        nn.BatchNorm1d(4).eval(), nn.InstanceNorm1d(4, track_running_stats=True), nn.GroupNorm(1, 4, affine=False),
        nn.RMSNorm(11),
    ),
    "recurrent": lambda: ((3, 2, 4), nn.LSTM(4, 3, bidirectional=True), nn.GRU(4, 3)),
    "parametrised": lambda: (ROWS, weight_norm(nn.Linear(6, 4)), spectral_norm(nn.Linear(6, 4))),
    "batch norm of rows": lambda: (
        ROWS, *[nn.BatchNorm1d(6, momentum=0.3), nn.BatchNorm1d(6, momentum=None)] * 2,
        nn.LayerNorm(6, elementwise_affine=False),
    ),
    "max pools": lambda: (
        IMAGES, nn.MaxPool2d((3, 2), (2, 3), 1, ceil_mode=True), nn.MaxPool2d(2, 1, dilation=(2, 3)),
        nn.AdaptiveMaxPool2d((1, 5)), lambda x: functional.max_pool2d(x.round(), 3, 1, 1) + 0 * x,
        lambda x: functional.max_pool2d(x.relu(), 2) + functional.max_pool2d(x.clamp(max=0.0), 2),
    ),
    "average pools": lambda: (
        IMAGES, nn.AvgPool2d(3, 2, 1, True, False), nn.AvgPool2d((2, 3), 2, 1, True), nn.AdaptiveAvgPool2d((3, 4)),
        nn.AvgPool2d(2, divisor_override=3), nn.LPPool2d(2, 2), nn.LocalResponseNorm(3, 0.5),
    ),
    "pools of signals": lambda: (
        SIGNALS, nn.MaxPool1d(3, 2), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(4), nn.AdaptiveMaxPool1d(1),
    ),
    "padding": lambda: (
        IMAGES, nn.ReflectionPad2d((3, 1, 0, 2)), nn.ReplicationPad2d(2), nn.CircularPad2d(1), nn.ConstantPad2d(1, 2.5),
    ),
    "interpolation": lambda: (
        (1, 2, 37, 50), resized(size=(9, 111), mode="bilinear"), resized(scale_factor=(2, 0.6), mode="bicubic"),
        resized(size=(5, 70), mode="bicubic", antialias=True), resized(size=(20, 13), mode="area"),
        resized(scale_factor=1.3, mode="nearest-exact"), nn.UpsamplingBilinear2d(size=(3, 1)), nn.Upsample((37, 64)),
        resized(scale_factor=0.77, mode="bilinear", recompute_scale_factor=True),
    ),
    "interpolation of signals": lambda: (SIGNALS, resized(scale_factor=2.5, mode="linear"), resized(size=4)),
    "more activations": lambda: (
        ROWS, nn.GELU("tanh"), nn.Mish(), nn.SELU(), nn.CELU(2), nn.Softplus(2), nn.Hardtanh(), nn.LogSigmoid(),
        nn.Softsign(), nn.Tanhshrink(), nn.Softshrink(), nn.Hardshrink(), nn.Threshold(0.1, 2), nn.GLU(), nn.Softmin(0),
    ),
    "arithmetic": lambda: (
        ROWS, lambda x: (2 - x) / (x * x + 1) - x.abs().sqrt() + x**3 + 2**x, lambda x: x.exp().log1p().rsqrt(),
        lambda x: torch.where(x > 0, x.sin(), -x).clamp(-0.5, 0.7), lambda x: torch.maximum(x, x.flip(1)),
        lambda x: torch.add(x, x[0], alpha=2) * torch.tensor([1.0, 2, 3])[:, None], lambda x: x.masked_fill(x < 0, 2),
        lambda x: torch.lerp(x, x.erf(), 0.3) + torch.arange(6), lambda x: x % 0.7 + x.detach() // 0.3,
    ),
    "reductions": lambda: (
        SIGNALS, lambda x: x.sum(), lambda x: x.mean((0, 2), True), lambda x: x.var(1), lambda x: x.std(),
        lambda x: x.amax(2), lambda x: x.max(1), lambda x: x.min(), lambda x: x.argmax(-1), lambda x: x.logsumexp(0),
        functional.normalize, lambda x: functional.mse_loss(x, x.flip(0)),
    ),
    "shapes": lambda: (
        IMAGES, lambda x: x.permute(0, 3, 1, 2).reshape(4, -1), lambda x: x[:, -1, 1::2, None], lambda x: x.chunk(3, 2),
        lambda x: torch.stack([x, -x], 2).unbind(1), lambda x: x[:, :1].expand(-1, 3, -1, -1).repeat(2, 1, 1, 2),
        overwrite, nn.ChannelShuffle(2), lambda x: functional.pixel_unshuffle(x[:, :, 1:], 2), lambda x: x,
        lambda x: functional.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1),
    ),
}  # fmt: skip


@each_case(COMMON, RARE)
def test_operators_match_pytorch(name):
    torch.manual_seed(0)
    shape, *parts = (COMMON | RARE)[name]()
    module = Applying(*parts).double()
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    assert_same_step(module, torch.randn(shape, dtype=torch.float64))


@pytest.mark.thorough
def test_dropout_draws_fresh_independent_masks_that_a_seed_repeats():
    model = clconv.torch.accelerate(Applying(nn.Dropout(0.25), nn.Dropout(0.25)))
    x = torch.ones(200, 300, requires_grad=True)
    torch.manual_seed(0)
    first, second = model(x)
    later = model(x)[0]
    first.sum().backward()
    assert torch.equal(x.grad, first)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])

    kept = first > 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.01)
    for other in second > 0, later > 0, kept.roll(1, 0), kept.roll(1, 1):
        assert (kept & other).float().mean().item() == pytest.approx(0.75**2, abs=0.01)
    torch.manual_seed(0)
    assert torch.equal(model(x)[0], first)
    assert torch.equal(model.eval()(x)[0], x)


@pytest.mark.slow
def test_other_random_operators_have_their_distributions():
    model = clconv.torch.accelerate(Applying(nn.Dropout2d(0.5), torch.randn_like, torch.rand_like))
    torch.manual_seed(0)
    channels, normal, uniform = model(torch.ones(100, 100, 2, 3))
    assert torch.equal(channels.amin((2, 3)), channels.amax((2, 3)))
    measured = [
        channels.mean(),
        normal.mean(),
        normal.std(),
        (normal**4).mean() / 3,
        uniform.mean(),
        uniform.std(),
    ]
    assert list(map(float, measured)) == pytest.approx([1, 0, 1, 1, 0.5, 12**-0.5], abs=0.04)


@pytest.mark.slow
def test_draws_of_whole_numbers_and_of_classes_have_their_distributions():
    weights = torch.tensor([1.0, 0, 3, 4]).expand(20000, 4)
    model = clconv.torch.accelerate(
        Applying(
            lambda x: torch.randint(-1, 3, x.shape) + 1, lambda x: torch.multinomial(x, 3, replacement=True),
            lambda x: torch.multinomial(x, 3), lambda x: torch.randperm(1000), lambda x: torch.normal(x, 2.0) - x,
            lambda x: torch.empty_like(x).exponential_(4),
        )
    )  # fmt: skip
    torch.manual_seed(0)
    whole, replaced, distinct, order, normal, waits = model(weights)
    for drawn, shares in (whole, [2, 2, 2, 2]), (replaced, [1, 0, 3, 4]), (distinct[:, 0], [1, 0, 3, 4]):
        assert (8 * drawn.flatten().bincount() / drawn.numel()).tolist() == pytest.approx(shares, abs=0.1)
    assert (distinct.sort().values == torch.tensor([0, 2, 3])).all()
    assert sorted(order.tolist()) == list(range(1000))
    assert (order.diff() > 0).float().mean().item() == pytest.approx(0.5, abs=0.04)
    measured = [normal.mean(), normal.std(), waits.mean(), waits.std()]
    assert list(map(float, measured)) == pytest.approx([0, 2, 0.25, 0.25], abs=0.02)
