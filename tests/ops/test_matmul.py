"""Stacks of matrix products as a `Problem`: the reference, the candidates and tuning."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from clconv.core.layout import Layout
from clconv.graph import ProgramCache
from clconv.ops.matmul.problem import MatmulProblem
from clconv.planning import planner
from clconv.planning.choice import choices
from clconv.planning.verifier import Verifier
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.plan import Plan
from convolutions import error
from graphs import builder, normal, on_each_kind


def problem_of(dtype):
    """Odd sizes, with the left side column-major and the right side broadcast along one leading axis."""
    dtype = np.dtype(dtype)
    right = Layout.dense((2, 3, 300, 21), dtype)
    return MatmulProblem(
        left=Layout.dense((2, 3, 11, 300), dtype, (0, 1, 3, 2)),
        right=right._replace(strides=(0, *right.strides[1:])),
        output=Layout.dense((2, 3, 11, 21), dtype),
    )


def fault(problem, choice, device):
    plan = Plan(choice.recipe(problem, capabilities_of(device)), device)
    return Verifier(problem, device).fault(plan.run)


def test_the_reference_is_numpys_product():
    problem, left, right = problem_of("float32"), normal(2, 3, 11, 300), normal(2, 3, 300, 21)
    points = tuple(np.indices(problem.output.shape).reshape(4, -1))
    found = problem.reference({"left": left, "right": right}, points)
    np.testing.assert_allclose(found, (left.astype(np.float64) @ right).ravel(), atol=1e-12)
    assert problem.tuning_key() == "matmul float32 batch=6 m=11 n=21 k=300 column,row>row"


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"kind": "cpu", "vector_width": 16}, (4, 16, 1)),
        ({"kind": "cpu", "vector_width": 4}, (4, 8, 1)),
        ({"kind": "cpu", "vector_width": 1}, (4, 2, 1)),
        ({"kind": "gpu", "max_group": 1024}, (4, 4, 64)),
        ({"kind": "gpu", "max_group": 32}, (4, 4, 32)),
    ],
)
def test_the_default_block(device, limits, expected):
    assert (
        choices(problem_of("float32"), replace(capabilities_of(device), **limits), "batched")[0].parameters
        == expected
    )


@on_each_kind
@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("ranks", [[0, -1], pytest.param(None, marks=pytest.mark.slow)], ids=["ends", "all"])
def test_candidates_pass_the_verifier(each_kind, dtype, ranks):
    problem = problem_of(dtype)
    ranked = choices(problem, capabilities_of(each_kind))
    for choice in [ranked[rank] for rank in ranks] if ranks else ranked:
        assert fault(problem, choice, each_kind) is None, choice


@pytest.mark.thorough
def test_a_program_cache_tunes_its_matrix_products(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    cache, arrays = ProgramCache(restricted(device)), [normal(3, 9, 20), normal(3, 20, 17)]
    program = partial(cache.program, None, builder(lambda g, a, b: g.matmul(a, b), arrays))
    (problem,) = program().problems
    cache.tune(program(), limit=3)
    choice, reason = planner.choose(problem, cache.device)
    assert (reason[:5], program().layers[0].algorithm) == ("tuned", str(choice))
    assert error(program().run_on_host(arrays)[0], arrays[0].astype(np.float64) @ arrays[1]) < 1e-5
