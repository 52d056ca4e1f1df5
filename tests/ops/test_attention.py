"""Every algorithm for attention, element by element against a plain softmax."""

from dataclasses import replace

import numpy as np
import pytest

from attention import Case, check, data_for, expected_of, random_case
from clconv.ops.attention.algorithms import ALGORITHMS
from clconv.runtime.device import capabilities_of, restricted
from convolutions import ROUNDS
from graphs import on_each_kind

each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda a: type(a).__name__)

#: Between them, two kernels take every option, with tails along each axis and several blocks of keys.
QUICK = [
    Case((2, 2), 37, 301, 20, 13, bias="shared", mask="keys", has_log_sum_exp=True),
    Case((3,), 150, 140, 32, 32, "float16", "columns,columns,rows,columns", is_causal=True),
]
SLOW = [
    Case((4, 3), 49, 49, 32, 32, bias="shared"),
    Case((4, 3), 49, 49, 32, 32, "float16", bias="shared", mask="full", has_float_bias=True),
    Case((1, 2), 197, 197, 64, 64),
    Case((1, 2), 197, 197, 64, 64, "float16", has_log_sum_exp=True),
    Case((2, 2), 130, 260, 64, 64, "bfloat16", "dense", mask="keys", shares_keys=True),
    Case((1,), 700, 700, 64, 64, "float16", bias="full", is_causal=True),
    Case((2,), 100, 400, 32, 64, layouts="transposed", mask="transposed"),
    Case((), 1, 1, 1, 1),
    Case((2,), 1, 600, 128, 128, "float16", mask="full"),
    Case((2,), 70, 3, 256, 255, "float16", "unaligned"),
    Case((2,), 33, 77, 256, 256, "bfloat16", bias="keys"),
    Case((2,), 41, 90, 3, 5, "float64", "strided", bias="strided", mask="strided", is_causal=True),
]
CASES = [
    *(pytest.param(case, id=str(case)) for case in QUICK),
    *(pytest.param(case, id=str(case), marks=pytest.mark.slow) for case in SLOW),
]


def check_or_skip(case, algorithm, device, **options):
    if case.dtype == "float64" and not capabilities_of(device).has("float64"):
        pytest.skip("the device has no float64")
    if refusal := check(case, algorithm, device, **options):
        pytest.skip(f"{algorithm.name} {refusal}")


def test_the_references_are_pytorchs_attention():
    import torch

    case = Case((2, 3), 9, 11, 5, 4, "float64", bias="full", mask="full", is_causal=True)
    problem, data = case.problem(), data_for(np.random.default_rng(0), case, "normal")
    bias = np.where(data["mask"] & np.tri(9, 11, dtype=bool), data["bias"], -np.inf)
    tensors = map(torch.tensor, (data["query"], data["key"], data["value"], bias))
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, scale=problem.scale).numpy()
    points = tuple(np.indices(expected.shape).reshape(4, -1))
    np.testing.assert_allclose(expected_of(problem, data)[0], expected, atol=1e-13)
    np.testing.assert_allclose(problem.whole_reference(data), expected, atol=1e-13)
    np.testing.assert_allclose(problem.reference(data, points), expected.ravel(), atol=1e-13)


@on_each_kind
@each_algorithm
@pytest.mark.kernels
@pytest.mark.parametrize("case", CASES)
def test_the_default_candidate(each_kind, algorithm, case):
    check_or_skip(case, algorithm, each_kind)


@on_each_kind
@each_algorithm
@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("case", QUICK, ids=str)
def test_every_candidate(each_kind, algorithm, case):
    check_or_skip(case, algorithm, each_kind, candidates=None)


@on_each_kind
@each_algorithm
@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12 * ROUNDS))
def test_at_random(each_kind, algorithm, seed):
    rng = np.random.default_rng(seed)
    check_or_skip(random_case(rng), algorithm, each_kind, candidates=[int(rng.integers(99))], seed=seed)


@on_each_kind
@each_algorithm
@pytest.mark.oclgrind
@pytest.mark.slow
def test_a_tiny_case(each_kind, algorithm):
    check_or_skip(replace(QUICK[0], stack=(2,), queries=19, keys=7), algorithm, each_kind, kinds=["normal"])


@each_algorithm
@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize(("width", "registers"), [(4, 16), (4, 32), (16, 32)])
@pytest.mark.parametrize("case", [*QUICK, replace(QUICK[0], dtype="float64", has_float_bias=True)], ids=str)
def test_other_processors(cpu, algorithm, width, registers, case):
    other = restricted(cpu, vector_width=width, vector_registers=registers, compute_units=16)
    check_or_skip(case, algorithm, other, candidates=None)
