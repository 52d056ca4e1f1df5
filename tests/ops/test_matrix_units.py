"""The shared main loop on every unit in emulation, and on the default device's own unit if it has one."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

import attention
from clconv.core.element_types import dtype_named
from clconv.ops.attention.matrix_unit import MatrixUnitAttention
from clconv.ops.common.matrix import main_loop
from clconv.ops.common.matrix.units import UNITS, unit_of
from clconv.ops.conv.forward.gpu import MatrixUnitConv
from clconv.ops.conv.transposed.phases import Phased
from clconv.ops.conv.weight_gradient.gpu.matrix_unit import MatrixUnitGradient
from clconv.ops.matmul.gpu.matrix_unit import MatrixUnitMatmul, SplitShape
from clconv.runtime.device import capabilities_of
from convolutions import ROUNDS, Case, check, random_choice
from gradients import case_for, check_gradient, input_problem, weight_problem
from matmuls import LAYOUTS, check_matmul
from stand_in_units import with_unit

pytestmark = pytest.mark.thorough

FORWARD, WEIGHT, MATMUL = MatrixUnitConv(), MatrixUnitGradient(), MatrixUnitMatmul()
ATTENTION = MatrixUnitAttention()
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4 * ROUNDS))]
#: Several steps of K and several tiles, all of which overhang, with the whole epilogue.
AWKWARD = Case(1, 13, 38, (5, 8), dtype="float16", residual="full", activation="prelu")


@pytest.fixture(scope="module", params=[*(unit.feature for unit in UNITS), "real"])
def on_unit(request):
    if request.param == "real":
        return request.getfixturevalue("real_unit")
    return with_unit(request.getfixturevalue("emulator"), request.param)


def generator(device, name, seed):
    """Each unit gets cases of its own."""
    return np.random.default_rng(
        [zlib.crc32(f"{unit_of(capabilities_of(device)).feature} {name}".encode()), seed]
    )


def is_tiny(device):
    return capabilities_of(device).vector_width > 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_random_convolutions(on_unit, seed):
    case, candidate = random_choice(generator(on_unit, "forward", seed), FORWARD, on_unit, is_tiny(on_unit))
    check(case, FORWARD, on_unit, candidate, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("of", ["input", "weight"])
@pytest.mark.usefixtures("unoptimised_emulation")
def test_random_gradients(on_unit, of, seed):
    rng = generator(on_unit, of, seed)
    algorithm, describe = (WEIGHT, weight_problem) if of == "weight" else (Phased(FORWARD), input_problem)
    case = case_for(rng, algorithm, describe, on_unit, is_tiny(on_unit))
    check_gradient(of, case, algorithm, on_unit, lambda settings: settings[rng.integers(len(settings))])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_random_matrix_products(on_unit, seed):
    rng = generator(on_unit, "matmul", seed)
    sizes = rng.choice([1, 5, 24, 37, 72, 80], 3).tolist()
    layouts = rng.choice([*LAYOUTS, "dense", "transposed"], 3).tolist()
    check_matmul(MATMUL, on_unit, lambda settings: settings[rng.integers(len(settings))], sizes, layouts)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_random_attention(on_unit, seed):
    rng = generator(on_unit, "attention", seed)
    sizes = *rng.choice([1, 19, 70], 2).tolist(), *rng.choice([8, 24, 32, 40, 64, 136], 2).tolist()
    limits = capabilities_of(on_unit)
    takes_both = unit_of(limits).takes(dtype_named("bfloat16"), limits)
    case = attention.Case(
        (2,), *sizes, "bfloat16" if takes_both and seed % 2 else "float16", bias=rng.choice([None, "full"]),
        mask=rng.choice([None, "full"]), is_causal=bool(rng.integers(2)), has_log_sum_exp=not seed % 2,
    )  # fmt: skip
    kinds = ["rising", "hidden"] if is_tiny(on_unit) else attention.KINDS
    assert attention.check(case, ATTENTION, on_unit, [int(rng.integers(99))], kinds, seed) is None


@pytest.mark.parametrize("on_unit", ["dot2", "real"], indirect=True)
def test_attention_over_several_tiles_of_keys(on_unit):
    case = attention.Case((1,), 19, 70, 40, 24, "float16", bias="full", has_log_sum_exp=True)
    assert attention.check(case, ATTENTION, on_unit, kinds=["rising", "hidden"]) is None


@pytest.mark.slow
def test_a_random_volume(on_unit):
    rng = generator(on_unit, "volume", 0)
    case, candidate = random_choice(rng, FORWARD, on_unit, is_tiny(on_unit), rank=3)
    check(case, FORWARD, on_unit, candidate)
    check_gradient("weight", case, WEIGHT, on_unit, lambda settings: settings[rng.integers(len(settings))])


@pytest.mark.usefixtures("unoptimised_emulation")
def test_the_whole_epilogue_over_several_tiles(on_unit):
    smallest = min(FORWARD.settings(AWKWARD.problem(), capabilities_of(on_unit)))
    check(AWKWARD, FORWARD, on_unit, smallest)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(main_loop.SHAPES)))
def test_every_shape_of_tile(on_unit, number):
    limits, shape = capabilities_of(on_unit), main_loop.SHAPES[number]
    if not main_loop.loop_of(limits, shape).fits(limits):
        pytest.skip("the unit has no such tile")
    forward = next(FORWARD.settings(AWKWARD.problem(), limits))
    check(replace(AWKWARD, in_channels=24), FORWARD, on_unit, forward._make((*shape, 1 + number % 2)))
    if main_loop.loop_of(limits, shape, (True, True)).fits(limits):
        check_gradient(
            "weight", AWKWARD, WEIGHT, on_unit, lambda found: found[0]._make((*shape, False, 1, 2))
        )
    layouts = ["transposed" if number >> bit & 1 else "dense" for bit in range(3)]
    check_matmul(MATMUL, on_unit, lambda found: found[number % len(found)], (72, 80, 40), layouts)


@pytest.mark.slow
def test_a_matrix_product_with_split_k(on_unit):
    def split(settings):
        return min(shape for shape in settings if isinstance(shape, SplitShape))

    check_matmul(MATMUL, on_unit, split, (24, 600, 13), ["dense"] * 3, kinds=["normal"])
