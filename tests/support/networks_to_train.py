"""Small forms of four classic networks, and a comparison of any module with its accelerated copy."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils import _pytree as pytree

import clconv.torch
from torch_resnet import ResNet


def lenet():
    return nn.Sequential(
        nn.Conv2d(3, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(16 * 3 * 4, 24), nn.Sigmoid(), nn.Linear(24, 10), nn.LogSoftmax(1),
    )  # fmt: skip


def resnet():
    """A stem, a plain block, a strided block and a head."""
    network = ResNet((1, 1, 0, 0), (3, 3))
    network.fc = nn.Linear(128, 10)
    return network


class InvertedResidual(nn.Module):
    """MobileNetV3's block, with squeeze and excitation."""

    def __init__(self, channels, outputs, stride):
        super().__init__()
        wide, self.has_shortcut = 3 * channels, stride == 1 and channels == outputs
        self.expand = nn.Sequential(
            nn.Conv2d(channels, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU6(inplace=True),
            nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False), nn.BatchNorm2d(wide), nn.Hardswish(),
        )  # fmt: skip
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Sigmoid())
        self.project = nn.Sequential(nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = self.expand(x)
        y = self.project(y * self.excite(y))
        return x + y if self.has_shortcut else y


def mobilenet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.SiLU(), InvertedResidual(8, 8, 1),
        InvertedResidual(8, 8, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10),
    )  # fmt: skip


class UNet(nn.Module):
    """One way up is learnt, and one interpolates."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(self.block(*channels) for channels in ((3, 8), (8, 8), (8, 8)))
        self.up = nn.ConvTranspose2d(8, 8, 2, 2)
        self.join = nn.ModuleList(self.block(16, 8) for _ in range(2))
        self.head = nn.Conv2d(8, 10, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
        )

    def forward(self, x):
        top = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(top, 2))
        y = self.up(self.down[2](functional.max_pool2d(middle, 2)))
        y = self.join[0](torch.cat([middle, y], 1))
        y = functional.interpolate(y, scale_factor=2, mode="bilinear", align_corners=True)
        return self.head(self.join[1](torch.cat([top, y], 1)))


NETWORKS = {"lenet": lenet, "resnet": resnet, "mobilenet": mobilenet, "unet": UNet}
INPUT_SHAPE = 4, 3, 20, 24


class Applying(nn.Module):
    """Several modules or functions side by side, which then share a capture and many kernels."""

    def __init__(self, *parts):
        super().__init__()
        self.parts, self.modules_among_them = (
            parts,
            nn.ModuleList(p for p in parts if isinstance(p, nn.Module)),
        )

    def forward(self, *inputs):
        return [part(*inputs) for part in self.parts]


def pair(module, **options):
    """The module, and an accelerated copy."""
    return module, clconv.torch.accelerate(copy.deepcopy(module), **options)


def assert_close(found, expected, tolerance, what=""):
    assert (found is None) == (expected is None), what
    if expected is not None:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), what
        miss, size = (found.double() - expected.double()).norm(), expected.double().norm()
        assert miss <= tolerance * (size + 1e-3), f"{what}: {miss:.2e} off {size:.2e}"


def assert_same_state(found, expected, tolerance):
    """Parameters, buffers and gradients, name by name."""
    ours, theirs = found.state_dict(keep_vars=True), expected.state_dict(keep_vars=True)
    assert list(ours) == list(theirs)
    for name, tensor in theirs.items():
        assert_close(ours[name], tensor, tolerance, name)
        assert_close(ours[name].grad, tensor.grad, tolerance, f"the gradient of {name}")


def assert_same_step(module, *inputs, tolerance=1e-9, **options):
    """One pass each way, with random upstream gradients."""
    passes = []
    for model in pair(module, **options):
        own = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        results, generator = pytree.tree_leaves(model(*own)), torch.Generator().manual_seed(1)
        sum(
            (y * torch.randn(y.shape, generator=generator)).sum() for y in results if y.requires_grad
        ).backward()
        passes.append((model, results + [x.grad for x in own]))
    (original, expected), (accelerated, found) = passes
    for index, tensors in enumerate(zip(found, expected, strict=True)):
        assert_close(*tensors, tolerance, f"result or input gradient {index}")
    assert_same_state(accelerated, original, tolerance)


def each_case(common, rare):
    """Gives a test the `name` of each case. CI runs the common ones, and the rare ones are slow."""
    marks = dict.fromkeys(common, pytest.mark.thorough) | dict.fromkeys(rare, pytest.mark.slow)
    return pytest.mark.parametrize("name", [pytest.param(name, marks=mark) for name, mark in marks.items()])
