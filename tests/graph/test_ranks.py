"""The builder's convolutions and pools over one to three axes, and the ranks that algorithms take."""

import numpy as np
import pytest

import clconv
from clconv.core.layout import Layout
from clconv.core.window import Window
from clconv.ops.conv.problem import ConvProblem
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of
from convolutions import error
from graphs import normal, run, steps

WINDOWS = Window(2, stride=2, padding=(1, 1)), Window(3, dilation=2), Window(3, stride=2, padding=(1, 1))
LENGTHS = 5, 6, 7


def in_torch(name, windows, *arrays, **options):
    import torch

    _, stride, dilation, padding = zip(*windows, strict=True)
    function = getattr(torch.nn.functional, f"{name}{len(windows)}d")
    options |= {"stride": stride, "dilation": dilation, "padding": [before for before, _ in padding]}
    return function(*(torch.tensor(a, dtype=torch.float64) for a in arrays), **options).numpy()


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_convolutions_of_other_ranks_are_pytorchs(device, name, rank):
    windows, x = WINDOWS[:rank], normal(2, 4, *LENGTHS[:rank])
    weight, bias = normal(4, 2, *(window.size for window in windows)), normal(4)
    [y] = run(device, lambda g, x: getattr(g, name)(x, weight, bias, windows, groups=2), x)
    assert error(y, in_torch(name, windows, x, weight, bias, groups=2)) < 1e-5


@pytest.mark.parametrize("rank", [1, 3])
def test_max_pools_of_other_ranks_are_pytorchs(device, rank):
    windows, x = WINDOWS[:rank], normal(2, 4, *LENGTHS[:rank])
    [y] = run(device, lambda g, x: g.pool("max", x, windows, ceil_mode=True), x)
    size = [window.size for window in windows]
    np.testing.assert_array_equal(y, in_torch("max_pool", windows, x, kernel_size=size, ceil_mode=True))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda g, x: g.conv(x, normal(4, 4, 3), windows=[Window(2)]), "do not suit weights"),
        (lambda g, x: g.conv(x, normal(4, 4, 3, 3)), "cannot convolve"),
        (lambda g, x: g.pool("max", x, [Window(2), Window(2)]), "do not suit an input"),
    ],
)
def test_windows_must_suit_the_arrays(device, network, message):
    with pytest.raises(clconv.Error, match=message):
        steps(device, network, normal(1, 4, 8))


def test_no_algorithm_is_given_a_rank_that_it_does_not_take(device):
    x, weight, y = (Layout.dense(shape, np.dtype(np.float32)) for shape in ((1, 4, 8), (4, 4, 3), (1, 4, 6)))
    with pytest.raises(clconv.Error, match=r"conv1d.*direct takes only 2-D and 3-D layers"):
        choices(ConvProblem(x, weight, y, (Window(3),)), capabilities_of(device))
