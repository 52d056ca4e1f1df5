"""Eager calls and graphs prefer a kernel in use by one policy."""

import numpy as np
import pytest

from clconv.core.layout import Layout
from clconv.core.problem import Candidate
from clconv.ops.matmul.batched import Batched, Block
from clconv.ops.matmul.problem import MatmulProblem
from clconv.planning.choice import choices
from clconv.planning.reuse import EarlierChoices, choice_with_reuse
from clconv.runtime.device import capabilities_of, restricted

USED, OTHER = Block(2, 4, 1), Block(4, 4, 1)


def problem_of(rows):
    return MatmulProblem(*(Layout.dense(shape, np.dtype("f4")) for shape in ((rows, 8), (8, 8), (rows, 8))))


@pytest.mark.parametrize(("estimate", "is_reused"), [(1.1, True), (1.2, False)])
def test_a_kernel_in_use_is_taken_while_its_estimate_is_close(device, monkeypatch, estimate, is_reused):
    variant, first, second = restricted(device), problem_of(8), problem_of(9)
    estimates = {first: {USED: 1.0, OTHER: 2.0}, second: {USED: estimate, OTHER: 1.0}}
    monkeypatch.setattr(Batched, "candidates", lambda _, p, d: map(Candidate._make, estimates[p].items()))
    monkeypatch.setattr(MatmulProblem, "reuse_key", lambda _: "alike")

    def choose(problem):
        return choice_with_reuse(problem, variant, choices(problem, capabilities_of(variant), "batched"))

    earlier = EarlierChoices(variant)
    earlier.remember(first, choose(first))
    assert choose(second).parameters == (USED if is_reused else OTHER)
    assert earlier.choice_for(second) == (choose(second) if is_reused else None)
