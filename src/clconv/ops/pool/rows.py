"""Pooling for a CPU whose input has its channels first: vectors run along the rows."""

from collections.abc import Iterator
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT64, accumulator_type, c_name
from ...core.layout import ceil_div
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Launch, Recipe, longs
from ..common.vectors import lanes
from . import params
from .problem import PoolProblem

_STRIP = 4096
#: The outputs of one work-item, roughly.
_TASK_OUTPUTS = 4096
#: The longest window or stride. Columns within a vector's windows are numbered in 32 bits.
_LONGEST_SPAN = 2**24


class Vector(NamedTuple):
    width: int


class Rows(Algorithm[PoolProblem, Vector]):
    name = "rows"
    ranks = (2, 3)

    def refusal(self, problem: PoolProblem, device: Capabilities) -> str | None:
        if device.kind != "cpu":
            return "is for CPUs"
        if problem.input.strides[-1] != 1:
            return "needs an input whose rows are contiguous"
        if max(problem.windows[-1].span, problem.stride[-1]) > _LONGEST_SPAN:
            return f"takes windows and strides of at most {_LONGEST_SPAN:,} columns"
        return params.long_sum_refusal(problem)

    def candidates(self, problem: PoolProblem, device: Capabilities) -> Iterator[Candidate[Vector]]:
        out_width, stride = problem.output.shape[-1], problem.stride[-1]
        items = _tasks(problem, device)
        for width in (4, 8, 16):
            if width <= device.vector_width:
                vectors = problem.output.size // out_width * ceil_div(out_width, width)
                loads = problem.area * (stride if stride <= 2 else width / 2)
                one_by_one = out_width if out_width < width else 0
                seconds = params.estimate(problem, device, items, vectors * (loads + one_by_one) / items)
                yield Candidate(Vector(width), seconds)

    def recipe(self, problem: PoolProblem, device: Capabilities, parameters: Vector) -> Recipe:
        width, tasks = parameters.width, _tasks(problem, device)
        mask = "long" if problem.dtype == FLOAT64 else "int"
        constants = source.defines(
            STRIP=_STRIP, Y_LANES=lanes(problem.output, -1, device), PUT_SOME=f"put_some{width}",
            mask_element_t=mask, mask_t=f"{mask}{width}", VLOAD=f"vload{width}",
            TO_VECTOR=f"convert_{c_name(accumulator_type(problem.dtype), width)}",
        )  # fmt: skip
        text = (
            params.params_source(problem, device, width, tasks)
            + constants
            + source.include(__file__, "rows.cl")
        )
        arguments = *params.params_arguments(problem), *longs(_lines(problem, device), *problem.input.extent)
        return Recipe((Launch(text, "pool", arguments, (tasks,), (1,)),))


def _lines(problem: PoolProblem, device: Capabilities) -> int:
    share = problem.output.size // (4 * device.cores)
    return max(min(_TASK_OUTPUTS, share) // problem.output.shape[-1], 1)


def _tasks(problem: PoolProblem, device: Capabilities) -> int:
    width = problem.output.shape[-1]
    return ceil_div(problem.output.size // width, _lines(problem, device)) * ceil_div(width, _STRIP)
