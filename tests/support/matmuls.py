"""A check of any matmul algorithm's candidates against NumPy's product in float64."""

import numpy as np

from attention import surrounded
from clconv.core.element_types import dtype_named
from clconv.ops.matmul.problem import MatmulProblem
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from convolutions import CANARY, Case, assert_sums, factors_for, run_within_canaries
from hard_data import KINDS, draw

LAYOUTS = "dense", "transposed", "rows", "columns", "unaligned", "strided"


def check_matmul(algorithm, device, pick, sizes, layouts, dtype="float16", precision="highest", kinds=KINDS):
    """Runs the one of the algorithm's settings that `pick` takes from their list, on each kind of data.

    `sizes` are M, K and N. `layouts` are those of `surrounded`, for both operands and the output. The right operand is
    broadcast over a stack of two.
    """
    (m, k, n), element, rng = sizes, dtype_named(dtype), np.random.default_rng(sizes)
    plan, limits = None, capabilities_of(device)
    for kind in kinds:
        left, right = draw(rng, (2, m, k), kind, element), factors_for(rng, (1, k, n), kind, element, k)
        arrays = {"left": left, "right": right, "output": np.full((2, m, n), np.nan, element)}
        placed = {
            name: surrounded(array, layout, device, filler)
            for (name, array), layout, filler in zip(
                arrays.items(), layouts, (np.nan, np.nan, CANARY), strict=True
            )
        }
        operands = {name: inner(whole) for name, (whole, inner) in placed.items()}
        if plan is None:
            a, b, y = (tensor._layout for tensor in operands.values())
            b = b._replace(shape=(2, k, n), strides=(0, *b.strides[1:]))
            problem = MatmulProblem(a, b, y, precision == "exact", precision == "high")
            parameters = pick(list(algorithm.settings(problem, limits)))
            plan = Plan(algorithm.recipe(problem, limits, parameters), device)
        label = f"{algorithm.name} {parameters} on {sizes} in {layouts}"
        result = run_within_canaries(plan, operands, *placed["output"], label, twice=kind == "normal")
        left, right = left.astype(np.float64), right.astype(np.float64)
        case = Case(dtype=dtype, precision=precision)
        assert_sums(result, left @ right, abs(left) @ abs(right), case, kind, label)
