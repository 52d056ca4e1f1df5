"""What every CPU convolution shares: its vectors, its stores, and its launch on `workers.cl`."""

import re
from collections.abc import Mapping
from functools import lru_cache

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.recipe import Argument, Launch, Recipe
from ....common.cpu.workers import Workers, useful_workers, worker_constants
from ...params import Count, kernel_params
from ...problem import ConvProblem

#: Sums of more terms than this are added in blocks.
LONGEST_PLAIN_SUM = 16384


def acc_bytes(problem: ConvProblem) -> int:
    return accumulator_type(problem.dtype).itemsize


def lanes_of(problem: ConvProblem, device: Capabilities) -> int:
    """The accumulators in one vector register."""
    return device.vector_width * 4 // acc_bytes(problem)


def calls_function(problem: ConvProblem) -> bool:
    """Whether the activation is more than plain arithmetic."""
    return _has_call(problem.activation.expression)


@lru_cache(maxsize=source.PARTS_KEPT)
def _has_call(expression: str) -> bool:
    return bool(re.search(r"\w\(", expression.replace("REAL(", "(")))


def has_short_epilogue(problem: ConvProblem) -> bool:
    """Whether the epilogue is short enough to unroll for each accumulator without a long compilation."""
    is_scattered = any(z and z.strides[1] != 1 for z in (problem.output, problem.residual))
    return not calls_function(problem) and not is_scattered


def count_stores(problem: ConvProblem, device: Capabilities, channels: int) -> dict[str, float]:
    """The events of storing the whole output in runs of so many channels."""
    whole, rest = (
        divmod(channels, lanes_of(problem, device)) if problem.output.strides[1] == 1 else (0, channels)
    )
    runs = problem.output.size / channels
    return {"store": runs * (whole + (rest > 0)), "scalar_store": runs * rest}


def worker_recipe(
    problem: ConvProblem, device: Capabilities, text: str, tasks: int, slab_size: int, *arguments: Argument,
    counts: Mapping[str, Count] | None = None, any_residual: bool = False,
) -> Recipe:  # fmt: skip
    """`text` includes workers.cl, and defines `conv(CONV_PARAMETERS, WORKER_PARAMETERS, arguments...)`.

    A slab holds `slab_size` values of acc_t.
    """
    common, lanes = (
        kernel_params(problem, device, counts=counts, any_residual=any_residual),
        lanes_of(problem, device),
    )
    useful = useful_workers(device, problem.multiply_adds / lanes, problem.least_bytes)
    workers = Workers(min(useful, tasks), tasks, slab_size, problem.dtype)
    constants = worker_constants(lanes) + source.defines(EPILOGUE_IS_SHORT=has_short_epilogue(problem))
    arguments = *common.arguments, *workers.arguments, *arguments
    return Recipe((Launch(common.source + constants + text, "conv", arguments, (workers.number,), (1,)),))
