"""Where rounding, overflow and NaN could show: deep sums, Winograd's transforms, and every width of vector."""

import numpy as np
import pytest

import clconv
from clconv.ops.conv.forward.cpu import ALGORITHMS as CPU_ALGORITHMS
from clconv.ops.conv.forward.cpu.direct import Blocking, Direct
from clconv.ops.conv.forward.gpu import ImplicitGemm
from clconv.runtime.device import capabilities_of, restricted
from convolutions import ROUNDS, Case, check, error, random_choice, torch_conv

ONE = (1, 1), (1, 1)


@pytest.fixture(params=["cpu", "gpu"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.kernels
def test_winograd_keeps_large_halves_finite(either):
    rng = np.random.default_rng(0)
    x = rng.choice([-5000, 5000], (1, 16, 24, 25)).astype(np.float16)
    weight = rng.normal(0, 0.01, (16, 16, 3, 3)).astype(np.float16)
    result = clconv.conv2d(x, weight, padding=1, algorithm="winograd", device=either)
    assert error(result, torch_conv(x, weight, padding=ONE)) < 2e-3


def test_winograd_spreads_a_nan_no_further_than_its_tiles(either):
    x, weight = np.ones((2, 16, 24, 25), np.float32), np.ones((16, 16, 3, 3), np.float32)
    x[1, 3, 12, 11] = np.nan
    spoilt = np.isnan(clconv.conv2d(x, weight, padding=1, algorithm="winograd", device=either))
    assert spoilt[1, :, 11:14, 10:13].all()
    spoilt[1, :, 12 - 6 : 12 + 7, 11 - 6 : 11 + 7] = False
    assert not spoilt.any()


@pytest.mark.thorough
@pytest.mark.parametrize("channels", [512, 40_000])
def test_deep_sums_keep_the_bound_in_every_algorithm(either, channels):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal(shape, np.float32) for shape in ((1, channels, 8, 8), (16, channels, 3, 3))
    )
    expected = torch_conv(x, weight)
    for name in clconv.Conv2d(weight, device=either).algorithms(x):
        assert error(clconv.conv2d(x, weight, algorithm=name, device=either), expected) < 1e-5, name


@pytest.mark.kernels
def test_a_split_depth_in_the_portable_kernel(gpu):
    case = Case(1, 150, 21, (3, 5), residual="full", activation="prelu")
    candidates = ImplicitGemm().candidates(case.problem(), capabilities_of(gpu))
    tile = next(c.parameters for c in candidates if c.parameters.split_k == 3)
    assert len(check(case, ImplicitGemm(), gpu, tile).recipe.launches) == 2


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(2 * ROUNDS))
@pytest.mark.parametrize(("width", "registers"), [(4, 32), (8, 16), (16, 32)], ids=["neon", "avx2", "avx512"])
@pytest.mark.parametrize("algorithm", CPU_ALGORITHMS, ids=lambda algorithm: algorithm.name)
def test_every_width_of_vector(cpu, algorithm, width, registers, seed):
    device = restricted(cpu, vector_width=width, vector_registers=registers, compute_units=5)
    case, candidate = random_choice(np.random.default_rng([width, seed]), algorithm, device)
    check(case, algorithm, device, candidate, seed)


def test_a_long_pointwise_layer_goes_in_slices(cpu):
    """An odd number of pixels also leaves the last one without a partner for its activation."""
    case = Case(
        1, 2120, 53, (3, 7), (1, 1), padding=((0, 0),) * 2, groups=2, residual="out", activation="gelu"
    )
    [launch] = check(case, Direct(), cpu, Blocking(4, 3, along_k=False, staged=False)).recipe.launches
    assert "#define IS_SLICED 1" in launch.source
