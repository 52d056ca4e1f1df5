"""Every algorithm for the gradients of attention, element by element against PyTorch's autograd."""

from dataclasses import replace

import numpy as np
import pytest

from attention import Case, data_for, expected_of, log_sum_exp_of, random_case, random_tensor_core_case
from attention_gradients import KINDS, RESULTS, check_gradients, derivatives, gradient_problem
from clconv.ops.attention.gradient.algorithms import ALGORITHMS
from clconv.ops.attention.gradient.nvidia.flash import MmaAttentionGradient, Tiles, WgmmaAttentionGradient
from clconv.planning.choice import choices
from clconv.planning.verifier import Verifier
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.plan import Plan
from convolutions import ROUNDS
from graphs import on_each_kind

each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda a: type(a).__name__)
MMA, WGMMA = MmaAttentionGradient(), WgmmaAttentionGradient()
each_unit = pytest.mark.parametrize("algorithm", [MMA, WGMMA], ids=["mma", "wgmma"])

#: It has every option, tails along each axis, and keys that no query sees.
USUAL = Case((2, 2), 150, 203, 20, 13, bias="shared", is_causal=True)
SLOW = [
    Case((1, 2), 197, 197, 64, 64),
    Case((2, 3), 197, 197, 64, 64, "bfloat16"),
    Case((4, 3), 49, 49, 32, 32, "float16", bias="keys", has_float_bias=True, shares_keys=True),
    Case((3,), 150, 140, 32, 32, "float16", "columns,rows,columns,rows", is_causal=True),
    Case((1,), 700, 900, 40, 40, "bfloat16", bias="transposed"),
    Case((), 1, 1, 1, 1),
    Case((2,), 70, 3, 256, 255, "float16", "unaligned"),
    Case((2,), 133, 77, 256, 256, "bfloat16", is_causal=True),
    Case((2,), 41, 90, 3, 5, "float64", "strided", bias="strided"),
]
#: For tensor cores: heads that end within a block of 16 columns or span two panels, and more steps than stages.
PLAIN = Case((1,), 67, 53, 24, 72, "float16")
BIASED = Case((1,), 70, 70, 72, 8, "bfloat16", bias="full", is_causal=True)


def check_or_skip(case, algorithm, device, **options):
    if case.dtype == "float64" and not capabilities_of(device).has("float64"):
        pytest.skip("the device has no float64")
    if refusal := check_gradients(case, algorithm, device, **options):
        pytest.skip(f"{algorithm.name} {refusal}")


def test_the_problems_own_references_are_pytorchs_gradients():
    rng, case = np.random.default_rng(0), Case((2, 3), 9, 11, 5, 4, "float64", bias="full", is_causal=True)
    problem, data = gradient_problem(case), data_for(rng, case, "normal")
    data["gradient"], data["attended"] = (
        rng.standard_normal((2, 3, 9, 4)),
        expected_of(problem.forward, data)[0],
    )
    data["log_sum_exp"] = log_sum_exp_of(problem.forward, data)[0]
    [statistics] = problem.forward.other_results().values()
    np.testing.assert_allclose(statistics.whole_reference(data), data["log_sum_exp"], atol=1e-13)
    views = problem, *problem.other_results().values()
    for own, expected in zip(views, derivatives(problem.forward, data), strict=True):
        points = tuple(np.indices(expected.shape).reshape(4, -1))
        np.testing.assert_allclose(own.whole_reference(data), expected, atol=1e-13)
        np.testing.assert_allclose(own.reference(data, points), expected.ravel(), atol=1e-13)


@on_each_kind
@each_algorithm
@pytest.mark.kernels
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(USUAL, marks=pytest.mark.thorough),
        *(pytest.param(c, marks=pytest.mark.slow) for c in SLOW),
    ],
    ids=str,
)
def test_the_default_candidate(each_kind, algorithm, case):
    check_or_skip(case, algorithm, each_kind)


@pytest.mark.thorough
@pytest.mark.parametrize("cores", [1, 16])
def test_a_cpus_cores_share_a_head_or_take_it_whole(cpu, cores):
    """One core takes the keys in several chunks, and many take them in parts."""
    case, device = replace(USUAL, stack=(1, 2), queries=1030, keys=1020), restricted(cpu, compute_units=cores)
    problem, capabilities = gradient_problem(case), capabilities_of(device)
    assert len(choices(problem, capabilities)[0].recipe(problem, capabilities).launches) == 1 + (cores > 1)
    assert check_gradients(case, ALGORITHMS[0], device, kinds=["rising"]) is None


@pytest.mark.thorough
@pytest.mark.parametrize("name", RESULTS)
def test_the_verifier_finds_a_fault_in_any_result(cpu, name):
    problem, capabilities = gradient_problem(USUAL), capabilities_of(cpu)
    plan = Plan(choices(problem, capabilities)[0].recipe(problem, capabilities), cpu)
    verifier = Verifier(problem, cpu, is_thorough=True)
    elsewhere = verifier.operands()[name]
    assert verifier.fault(plan.run) is None
    assert "unwritten" in verifier.fault(lambda operands: plan.run({**operands, name: elsewhere}))


@on_each_kind
@each_algorithm
@pytest.mark.slow
@pytest.mark.kernels
def test_every_candidate(each_kind, algorithm):
    check_or_skip(
        replace(USUAL, head_size=24, value_size=40, dtype="float16"), algorithm, each_kind, candidates=None
    )


@on_each_kind
@each_algorithm
@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(8 * ROUNDS))
def test_at_random(each_kind, algorithm, seed):
    rng = np.random.default_rng(seed)
    check_or_skip(random_case(rng), algorithm, each_kind, candidates=[int(rng.integers(99))], seed=seed)


@on_each_kind
@each_algorithm
@pytest.mark.oclgrind
@pytest.mark.slow
def test_a_tiny_case(each_kind, algorithm):
    check_or_skip(replace(USUAL, stack=(1,), queries=19, keys=7), algorithm, each_kind, kinds=["rising"])


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize(("width", "registers"), [(4, 16), (4, 32), (16, 32)])
def test_other_processors(cpu, width, registers):
    other = restricted(cpu, vector_width=width, vector_registers=registers, compute_units=16)
    check_or_skip(USUAL, ALGORITHMS[0], other, candidates=None)


@pytest.mark.parametrize(
    ("algorithm", "case", "kinds"),
    [
        pytest.param(WGMMA, PLAIN, ["rising"], marks=pytest.mark.thorough, id="wgmma-rising"),
        pytest.param(MMA, PLAIN, ["rising", "offset"], marks=pytest.mark.slow, id="mma-plain"),
        pytest.param(MMA, BIASED, ["hidden zeroed"], marks=pytest.mark.slow, id="mma-biased"),
        pytest.param(WGMMA, BIASED, KINDS, marks=pytest.mark.slow, id="wgmma-biased"),
    ],
)
@pytest.mark.usefixtures("unoptimised_emulation")
def test_emulated_tensor_cores(emulated, algorithm, case, kinds):
    assert check_gradients(case, algorithm, emulated, [Tiles(4, 16, 4, 16)], kinds) is None


@each_unit
@pytest.mark.parametrize(
    "case", [replace(PLAIN, queries=301, keys=421), replace(BIASED, queries=300, keys=330)], ids=str
)
def test_each_size_of_tile(nvidia, algorithm, case):
    problem, capabilities = gradient_problem(case), capabilities_of(nvidia)
    if refusal := algorithm.refusal(problem, capabilities):
        pytest.skip(f"{algorithm.name} {refusal}")
    sizes = Tiles(2, 32, 2, 16), Tiles(4, 16, 8, 32), Tiles(8, 48, 4, 80), Tiles(4, 112, 8, 64)
    tiles = [tiles for tiles in sizes if algorithm.allows(problem, capabilities, tiles)]
    assert check_gradients(case, algorithm, nvidia, [0, *tiles]) is None


@each_unit
@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_tensor_cores_at_random(nvidia, algorithm, seed):
    rng = np.random.default_rng(seed)
    case = random_tensor_core_case(rng, seed, widest_head=256)
    check_or_skip(case, algorithm, nvidia, candidates=[int(rng.integers(99))], seed=seed)
