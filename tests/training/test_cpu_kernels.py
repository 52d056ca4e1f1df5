"""What random cases seldom reach in a CPU's training step: stems, depthwise gradients, and arrays beyond the caches."""

from dataclasses import replace

import numpy as np
import pytest

import clconv
from clconv.ops.conv.forward.cpu import winograd
from clconv.ops.conv.transposed.cpu.polyphase import CpuPolyphase
from clconv.ops.conv.weight_gradient.cpu import winograd as gradient
from clconv.ops.conv.weight_gradient.cpu.depthwise import CpuDepthwise
from clconv.ops.pointwise import nest
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.plan import Plan
from convolutions import Case, check, random_choice, torch_conv
from gradients import check_gradient
from graphs import channels_last, normal, run

pytestmark = pytest.mark.thorough
slow = pytest.mark.slow

STEM = Case(2, 3, 20, (37, 101), (7, 7), (2, 2), ((3, 3), (3, 2)), input_layout="nchw", bias=False)
STEMS = [
    STEM,
    pytest.param(replace(STEM, in_channels=4, taps=(6, 5), dtype="float64", input_layout="nhwc"), marks=slow),
    pytest.param(replace(STEM, in_channels=2, taps=(5, 8), dilation=(2, 3), groups=2), marks=slow),
    pytest.param(replace(STEM, in_channels=1, taps=(9, 7), dtype="float16"), marks=slow),
]


@pytest.mark.parametrize("case", STEMS)
def test_a_stem_takes_its_phases_as_segments(cpu, case):
    check(case, winograd.ToomCook(), cpu, winograd.Tiles(4, 4, 12))
    check_gradient("weight", case, gradient.Winograd(), cpu, lambda _: gradient.Tiles(4, 4, 64, 64, 2))


def _stem_of(x, weight, device):
    hosts = {"input": x, "weight": weight, "output": channels_last(np.ones(STEM.output_shape, np.float32))}
    operands = {name: clconv.asarray(array, device=device) for name, array in hosts.items()}
    problem = STEM.problem(**{name: tensor._layout for name, tensor in operands.items()})
    recipe = winograd.ToomCook().recipe(problem, capabilities_of(device), winograd.Tiles(4, 4, 12))
    Plan(recipe, device).run(operands)
    return operands["output"].numpy(), torch_conv(x, weight, None, *STEM.geometry)


def test_a_stem_keeps_zeros_and_confines_a_nan(cpu):
    """An odd filter's second phase is filled up with a tap of zero, which must read nothing."""
    rng = np.random.default_rng(0)
    weight = rng.uniform(0.01, 0.1, STEM.weight_shape).astype(np.float32)
    x = np.float32(rng.uniform(1, 300, STEM.input_shape) * (rng.random(STEM.input_shape) < 0.005))
    found, expected = _stem_of(x, weight, cpu)
    assert 0.1 < (expected == 0).mean() < 0.9
    np.testing.assert_array_equal(found == 0, expected == 0)

    x[0, 1, 10, 10] = np.nan  # just beyond the last window of the first tile, along both axes
    found, expected = _stem_of(x, weight, cpu)
    assert np.isnan(found[np.isnan(expected)]).all()
    assert not np.isnan(found[:, :, :4]).any()
    assert not np.isnan(found[:, :, :, :4]).any()


DEPTHWISE = Case(3, 1, 1, (11, 39), (5, 3), (2, 2), ((2, 1), (1, 2)), groups=48, precision="exact")
VOLUME = Case(2, 1, 1, (5, 6, 15), (3, 2, 5), (2, 1, 2), ((1, 1), (0, 1), (2, 2)), (1, 1, 1), groups=16)


@pytest.mark.parametrize(
    "case",
    [
        DEPTHWISE,
        pytest.param(
            replace(DEPTHWISE, size=(3, 301), taps=(3, 7), stride=(1, 1), dtype="float16"), marks=slow
        ),
        pytest.param(
            replace(DEPTHWISE, size=(7, 7), stride=(1, 1), input_layout="aligned inside"), marks=slow
        ),
        pytest.param(VOLUME, marks=slow),
    ],
)
def test_a_depthwise_weight_gradient_in_place(cpu, case):
    plan = check_gradient("weight", case, CpuDepthwise(), cpu, min)
    assert "depthwise_strips.cl" in plan.recipe.launches[0].source


@pytest.mark.parametrize(
    "case",
    [
        replace(DEPTHWISE, groups=19),
        pytest.param(replace(DEPTHWISE, taps=(1, 2), stride=(2, 3), dtype="float64"), marks=slow),
        pytest.param(replace(DEPTHWISE, input_layout="nchw", output_layout="reversed"), marks=slow),
        pytest.param(replace(VOLUME, dtype="bfloat16"), marks=slow),
    ],
)
def test_all_phases_of_a_depthwise_input_gradient(cpu, case):
    check_gradient("input", case, CpuPolyphase(), cpu, min)


def test_weights_packed_with_non_temporal_stores(cpu, monkeypatch):
    monkeypatch.setattr(winograd, "outgrows_caches", lambda *_: True)
    check(STEM, winograd.ToomCook(), cpu, winograd.Tiles(4, 4, 12))


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(5, 1048, 11, 19), (7, 24, 83, 79)], ids=["long rows", "many splits"])
def test_a_norm_of_an_array_beyond_the_caches(cpu, monkeypatch, shape):
    def norm(g, x):
        mean, variance = g.moments(x, (0, 2, 3))
        return [(x - mean) * variance, mean]

    monkeypatch.setattr(nest, "outgrows_caches", lambda *_: True)
    x = channels_last(normal(*shape) + np.arange(shape[1], dtype=np.float32)[:, None, None] % 7)
    result, mean = run(restricted(cpu, compute_units=3), norm, x)
    exact = x.mean((0, 2, 3), np.float64, keepdims=True)
    np.testing.assert_allclose(mean, exact, atol=1e-6)
    np.testing.assert_allclose(result, (x - exact) * x.var((0, 2, 3), np.float64, keepdims=True), atol=1e-5)


@pytest.mark.kernels
def test_packing_the_widest_vectors_fits_a_threads_stack(cpu):
    """PoCL keeps the private arrays of all a group's work-items on one stack."""
    algorithm, wide = winograd.CpuWinograd(), restricted(cpu, vector_width=16, vector_registers=32)
    case, candidate = random_choice(np.random.default_rng(0), algorithm, wide)
    check(case, algorithm, wide, candidate, 0)
