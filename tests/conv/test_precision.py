"""What each `precision=` promises: exact zeros by default, and plain sums with "exact"."""

import pickle

import numpy as np
import pytest

import clconv
from clconv import grad
from clconv.ops.conv.forward.cpu.winograd import CpuWinograd, Tiles, ToomCook
from clconv.ops.conv.forward.gpu.winograd import GpuWinograd
from clconv.ops.conv.transposed.shuffled import Shuffled
from clconv.runtime.device import capabilities_of
from convolutions import Case, check, data_for, torch_conv
from gradients import check_gradient, torch_gradients
from hard_data import draw

ONE = (1, 1), (1, 1)
thorough = pytest.mark.thorough
both_kinds = pytest.mark.parametrize("kind", ["cpu", "gpu"])


def islands(rng, shape, dtype="float32"):
    """Zeros, but for single values in one channel each, and a solid block. Tiles hold every mix of the two."""
    x = rng.uniform(1, 300, shape) * (rng.random(shape) < 0.03 / shape[1])
    x[:, :, 5:14, 7:19] = rng.uniform(1, 300, x[:, :, 5:14, 7:19].shape)
    return np.where(x == 0, rng.choice([0.0, -0.0], shape), x).astype(dtype)


def assert_zeros_stay(result, expected):
    """For positive data and weights, where only a window of zeros gives zero."""
    assert 0.05 < (expected == 0).mean() < 0.95
    np.testing.assert_array_equal(result == 0, expected == 0)


@pytest.mark.kernels
@both_kinds
@pytest.mark.parametrize(
    ("channels", "taps", "stride", "dilation", "groups", "dtype"),
    [
        (37, 3, 1, 1, 1, "float32"),
        pytest.param(3, 3, 1, 2, 2, "float16", marks=thorough),
        pytest.param(20, 5, 1, 1, 1, "float32", marks=thorough),
        pytest.param(3, 7, 2, 1, 1, "float32", marks=thorough),
    ],
)
def test_a_window_of_zeros_gives_zero_in_every_algorithm(
    each_kind, channels, taps, stride, dilation, groups, dtype
):
    rng, geometry = np.random.default_rng(0), (stride, ONE, dilation, groups)
    x = islands(rng, (2, channels * groups, 41, 47), dtype)
    weight = rng.uniform(0.01, 0.1, (8 * groups, channels, taps, taps)).astype(dtype)
    expected = torch_conv(x, weight, None, *geometry)
    for name in clconv.Conv2d(weight, None, *geometry, device=each_kind).algorithms(x):
        assert_zeros_stay(
            clconv.conv2d(x, weight, None, *geometry, algorithm=name, device=each_kind), expected
        )


@thorough
@pytest.mark.parametrize("side", range(2, 7))
@pytest.mark.parametrize(
    ("algorithm", "case"),
    [
        (CpuWinograd(), Case(2, 19, 5, (31, 33), bias=False)),
        (ToomCook(), Case(2, 3, 5, (41, 43), (5, 4), (2, 2), bias=False, input_layout="nchw")),
    ],
    ids=["winograd", "toom_cook"],
)
def test_every_tile_of_a_cpu(cpu, algorithm, case, side):
    check(case, algorithm, cpu, Tiles(side, side, 12), seed=side)


@thorough
@pytest.mark.parametrize("outputs", [2, 4])
@pytest.mark.parametrize("taps", [3, 5])
def test_every_tile_of_a_gpu(gpu, taps, outputs):
    case = Case(2, 11, 5, (31, 33), (taps, taps), groups=2, dtype="float16", bias=False)
    candidates = GpuWinograd().candidates(case.problem(), capabilities_of(gpu))
    check(case, GpuWinograd(), gpu, next(c.parameters for c in candidates if c.parameters.outputs == outputs))


@pytest.mark.kernels
@both_kinds
@pytest.mark.parametrize(
    ("channels", "taps", "stride"),
    [(3, 7, 2), pytest.param(32, 3, 1, marks=thorough), pytest.param(3, 11, 4, marks=thorough)],
)
def test_a_window_of_zeros_gives_a_zero_input_gradient(each_kind, channels, taps, stride):
    rng, side = np.random.default_rng(0), 39 * stride + taps - 2
    upstream, weight = islands(rng, (2, 32, 40, 40)), rng.uniform(0.01, 0.1, (32, channels, taps, taps))
    x = np.zeros((2, channels, side, side))
    expected, _ = torch_gradients(x, weight, upstream, stride, ONE)
    name = "shuffled" if stride > 1 else "winograd"
    found = grad.conv2d_input(x.shape, weight, upstream, stride, 1, algorithm=name, device=each_kind)
    assert_zeros_stay(found, expected)


@thorough
def test_phases_with_fewer_taps_than_the_merged_window_keep_their_zeros(cpu):
    case = Case(2, 3, 32, (61, 67), (7, 5), (2, 2), ((3, 3), (0, 1)))
    check_gradient(
        "input", case, Shuffled(), cpu, lambda found: next(p for p in found if p.algorithm == "toom_cook")
    )


@both_kinds
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=thorough)])
@pytest.mark.parametrize("data", ["whole", "non-finite"])
@pytest.mark.parametrize(
    ("outputs", "inputs", "taps", "stride"),
    [
        (40, 32, 3, 1),
        pytest.param(32, 3, 3, 2, marks=thorough),
        pytest.param(32, 3, 7, 2, marks=pytest.mark.slow),
    ],
)
def test_exact_gives_the_plain_sums(each_kind, dtype, data, outputs, inputs, taps, stride):
    rng, options = np.random.default_rng(0), {"precision": "exact", "device": each_kind}
    weight = draw(rng, (outputs, inputs, taps, taps), "whole", dtype)
    x = data_for(rng, (2, inputs, 23, 25), data, dtype)
    y = torch_conv(x, weight, None, stride, ONE)
    np.testing.assert_array_equal(clconv.conv2d(x, weight, None, stride, 1, **options), y)

    upstream = data_for(rng, y.shape, data, dtype)
    expected, _ = torch_gradients(np.zeros(x.shape), weight, upstream, stride, ONE)
    np.testing.assert_array_equal(
        grad.conv2d_input(x.shape, weight, upstream, stride, 1, **options), expected
    )
    np.testing.assert_array_equal(
        clconv.conv_transpose2d(upstream, weight, None, stride, 1, **options), expected
    )

    upstream = draw(rng, y.shape, "whole", dtype)
    _, expected = torch_gradients(x, weight, upstream, stride, ONE)
    np.testing.assert_array_equal(
        grad.conv2d_weight(x, weight.shape, upstream, stride, 1, **options), expected
    )


@both_kinds
def test_exact_keeps_every_bit_of_large_whole_numbers(each_kind):
    """TF32 with its correction holds about 19 bits of each factor, and these have 22."""
    rng = np.random.default_rng(0)
    x, weight = rng.integers(2**21, 2**22, (64, 64)), np.zeros((64, 64), int)
    weight[np.arange(64), rng.permutation(64)] = 3
    found = clconv.linear(x.astype(np.float32), weight, precision="exact", device=each_kind)
    np.testing.assert_array_equal(found, x @ weight.T)


@both_kinds
def test_exact_refuses_other_methods_and_survives_pickling(each_kind):
    x, weight = np.ones((1, 16, 12, 12), np.float32), np.ones((16, 16, 3, 3), np.float32)
    assert "winograd" in clconv.Conv2d(weight, device=each_kind).algorithms(x)
    layer = clconv.Conv2d(weight, precision="exact")
    assert not {"winograd", "wgmma", "stem"} & set(pickle.loads(pickle.dumps(layer)).algorithms(x))
    with pytest.raises(clconv.Error, match="winograd does not form plain sums"):
        clconv.conv2d(x, weight, precision="exact", algorithm="winograd", device=each_kind)
