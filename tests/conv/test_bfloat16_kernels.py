"""bfloat16 in every convolution algorithm that takes float16: as storage, and on matrix units, emulated or real."""

from dataclasses import replace

import numpy as np
import pytest

from clconv.ops.common.matrix.units import UNITS
from clconv.ops.conv.forward.algorithms import ALGORITHMS
from clconv.ops.conv.forward.gpu import MatrixUnitConv, Mma, Stem, Wgmma
from clconv.ops.conv.transposed.phases import Phased
from clconv.ops.conv.weight_gradient.gpu import tensor_cores
from clconv.ops.conv.weight_gradient.gpu.matrix_unit import MatrixUnitGradient
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of
from convolutions import Case, check, random_choice
from cross.targets import TARGETS
from gradients import check_gradient, input_problem, weight_problem
from stand_in_units import with_unit

AWKWARD = Case(1, 13, 38, (5, 8), dtype="bfloat16", residual="full", activation="prelu")
STEM = Case(1, 3, 19, (21, 23), (5, 5), (2, 2), ((2, 2), (2, 1)), dtype="bfloat16", input_layout="nchw")
LARGE = Case(3, 72, 136, (17, 23), dtype="bfloat16", residual="full", activation="relu")


def first(settings):
    return settings[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("describe", [Case.problem, input_problem, weight_problem])
def test_it_is_planned_as_float16_is_wherever_the_unit_has_it(target, describe):
    device = replace(TARGETS[target].device, has_fast_unit=True)
    ours, half = (
        choices(describe(Case(32, 64, 128, (28, 28), dtype=dtype)), device)[0]
        for dtype in ("bfloat16", "float16")
    )
    if target in ("gfx1030", "sm_75"):
        assert half.algorithm.name == "matrix_unit" != ours.algorithm.name
    else:
        assert (ours.algorithm.name, ours.parameters) == (half.algorithm.name, half.parameters)


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: type(algorithm).__name__)
def test_random_convolutions(each_kind, algorithm):
    found = random_choice(np.random.default_rng(16), algorithm, each_kind)
    case = found and replace(found[0], dtype="bfloat16")
    if not case or algorithm.refusal(case.problem(), capabilities_of(each_kind)):
        pytest.skip("the algorithm does not run bfloat16 here")
    check(case, algorithm, each_kind, found[1])


@pytest.mark.slow
def test_nvidias_units_in_emulation(emulated):
    check(AWKWARD, Mma(), emulated)
    check(STEM, Stem(), emulated)
    for algorithm in tensor_cores.Mma(), tensor_cores.Wgmma():
        check_gradient("weight", AWKWARD, algorithm, emulated, min)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "unit", [unit for unit in UNITS if "bf16" in unit.types], ids=lambda unit: unit.feature
)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_the_shared_main_loop_in_emulation(emulator, unit):
    device = with_unit(emulator, unit.feature, *filter(None, [unit.bfloat16_feature]))
    algorithm = MatrixUnitConv()
    check(AWKWARD, algorithm, device, min(algorithm.settings(AWKWARD.problem(), capabilities_of(device))))


@pytest.mark.nvidia
@pytest.mark.parametrize("algorithm", [Mma(), Wgmma(), Stem(), MatrixUnitConv()], ids=lambda a: a.name)
def test_tensor_cores(nvidia, algorithm):
    case = STEM if algorithm.name == "stem" else LARGE
    if algorithm.name == "wgmma" and not capabilities_of(nvidia).has("wgmma"):
        pytest.skip("wgmma needs Hopper")
    check(case, algorithm, nvidia)
    check(replace(case, output_layout="nchw"), algorithm, nvidia)


@pytest.mark.nvidia
@pytest.mark.parametrize(
    "algorithm", [tensor_cores.Mma(), tensor_cores.Wgmma(), MatrixUnitGradient()], ids=lambda a: a.name
)
def test_weight_gradients_on_tensor_cores(nvidia, algorithm):
    if algorithm.name == "wgmma" and not capabilities_of(nvidia).has("wgmma"):
        pytest.skip("wgmma needs Hopper")
    check_gradient("weight", LARGE, algorithm, nvidia, first)


@pytest.mark.nvidia
def test_an_input_gradient_on_tensor_cores(nvidia):
    check_gradient("input", replace(LARGE, stride=(2, 2)), Phased(Mma()), nvidia, first)
