"""What the tests of accelerated modules share."""

import copy

import torch
from torch import nn

from clconv.torch import Accelerated
from networks_to_train import assert_close, assert_same_state, pair

TOLERANCE = 1e-4


def small():
    """Most tests share this one's kernels."""
    return nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU())


def images(count=4):
    return torch.randn(count, 8, 5, 6)


def rows():
    return torch.randn(3, 6)


def loss_of(y):
    return (y * torch.linspace(-1, 2, y.numel()).view(y.shape)).sum()


class Forward(nn.Module):
    """Two weights, a buffer and any forward."""

    def __init__(self, forward):
        super().__init__()
        self.weight, self.other = nn.Parameter(torch.randn(6)), nn.Parameter(torch.randn(6))
        self.register_buffer("total", torch.zeros(6))
        self.function, self.factor = forward, 2.0

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def scaling():
    return Forward(lambda self, x: x * self.weight * self.factor)


def original_of(model):
    return model._clconv_forward.module if isinstance(model, Accelerated) else model


def only_partition(model):
    [(partition, *_)] = model._clconv_forward.runner.captures.values()
    return partition


def compiled(module, **options):
    """The other door. Dynamo forgets earlier tests, whose graphs would count toward its limit."""
    torch.compiler.reset()
    return torch.compile(module, backend="clconv", options=options)


def assert_alike(routine, module=None, door="accelerate", **options):
    """`routine` does something with a model, and returns tensors."""
    original = small() if module is None else module
    if door == "accelerate":
        _, twin = pair(original, **options)
        model = twin
    else:
        model = compiled(twin := copy.deepcopy(original), **options)
    results = []
    for each in original, model:
        torch.manual_seed(1)
        results.append(routine(each) or [])
    for index, (expected, found) in enumerate(zip(*results, strict=True)):
        assert_close(found, expected, TOLERANCE, f"result {index}")
    assert_same_state(twin, original, TOLERANCE)
    return model
