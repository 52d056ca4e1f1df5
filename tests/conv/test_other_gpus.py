"""What the planner picks for GPUs that are not here, with this machine's driver standing in for theirs."""

import pytest

from clconv.cli.layers import read_layers
from clconv.core.architectures import AMPERE, XE_HPG
from clconv.ops.conv.forward.algorithms import ALGORITHMS
from clconv.ops.conv.forward.gpu import GpuDepthwise, ImplicitGemm, Mma, mma
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of, restricted
from convolutions import Case, check
from cross.targets import TARGETS
from modes import MODES, conv_problem
from training_layers import problem_for

LARGE_FILE = "num-thread-per-eu 4"


def check_two_stages(device, case, pick):
    tile = pick(c.parameters for c in Mma().candidates(case.problem(), capabilities_of(device)))
    plan = check(case, Mma(), device, tile._replace(split_k=1))
    assert "#define STAGES 2\n" in plan.recipe.launches[-1].source


@pytest.mark.nvidia
def test_the_largest_tile_is_right_with_the_two_stages_that_then_fit(nvidia):
    """On NVIDIA before Hopper, where three would fill the reported local memory."""
    ampere = restricted(nvidia, hide=("wgmma", "large_local"), architecture=AMPERE)
    check_two_stages(ampere, Case(2, 40, 128, (19, 15), dtype="float16"), max)


@pytest.mark.slow
def test_two_stages_are_right_in_emulation(emulated, monkeypatch):
    """With the smallest tile, since the largest takes long to compile for a CPU."""
    monkeypatch.setattr(mma, "_stages", lambda *_: 2)
    check_two_stages(emulated, Case(1, 16, 32, (3, 5), dtype="float16"), min)


@pytest.mark.parametrize("target", ["gfx1100", "dg2", "sm_89", "strict"])
def test_an_inner_convolution_is_a_default_too(target):
    """`subgroup` and `image` have never been timed on these GPUs."""
    device = TARGETS[target].device
    defaults = {algorithm.name for algorithm in ALGORITHMS if algorithm.is_default_on(device)}
    for row in 0, 23, 44, 49:
        inner = choices(problem_for("input", read_layers()[row], "float32"), device, "shuffled")[0].parameters
        assert inner.algorithm in defaults


def test_a_block_that_spills_is_ranked_last_but_still_offered():
    """AMD's compiler spills 2 KB for each work-item of this block, which is the fastest on Hopper."""
    problem, block = conv_problem(read_layers()[31], MODES["float16"]), (4, 2, 7)
    ranked = [choice.parameters for choice in choices(problem, TARGETS["gfx1100"].device, "depthwise")]
    assert ranked[0].rows == 1
    assert ranked.index(block) > max(place for place, other in enumerate(ranked) if other.rows == 1)


@pytest.mark.parametrize(
    ("target", "asks"), [("dg2", True), ("bmg", True), ("gfx1100", False), ("sm_90", False)]
)
def test_only_intel_is_asked_for_more_registers_and_only_for_large_tiles(target, asks):
    problem, device = conv_problem(read_layers()[12], MODES["float32"]), TARGETS[target].device
    ranked = choices(problem, device, "implicit_gemm")
    sources = {c.parameters[:5]: c.recipe(problem, device).launches[0].source for c in ranked}
    assert (LARGE_FILE in sources[64, 128, 16, 8, 8]) == asks
    assert LARGE_FILE not in sources[64, 64, 16, 4, 4]


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", [ImplicitGemm(), GpuDepthwise()], ids=lambda algorithm: algorithm.name)
def test_a_kernel_that_asks_for_more_registers_is_right(cpu, algorithm):
    if "Intel" not in cpu.driver:
        pytest.skip("only Intel's compilers are given the attribute")
    arc = restricted(cpu, kind="gpu", architecture=XE_HPG, local_bytes=65536, compute_units=16)
    case = Case(2, 8, 128, (9, 11))
    problem, limits = case.problem(), capabilities_of(arc)
    settings = (candidate.parameters for candidate in algorithm.candidates(problem, limits))
    check(
        case,
        algorithm,
        arc,
        next(s for s in settings if LARGE_FILE in algorithm.recipe(problem, limits, s).sources[0]),
    )


def test_the_estimates_follow_a_cores_lanes():
    """A large layer is bound by its multiply-adds, so no estimate may be below the peak, or far above it."""
    problem = conv_problem(read_layers()[37], MODES["float32"])
    for name, target in TARGETS.items():
        seconds = choices(problem, target.device, "implicit_gemm")[0].seconds
        assert 1 < seconds * target.device.fma_rate / problem.multiply_adds < 3.5, name
