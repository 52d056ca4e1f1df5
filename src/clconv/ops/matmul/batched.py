"""Stacks of matrix products by `batched.cl`, blocked in registers. All sizes are kernel arguments."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import ceil_div
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Launch, Recipe
from ..common.vectors import lanes, vector_source
from ..pointwise.nest import CPU_KERNEL
from . import params
from .problem import MatmulProblem

_ROWS = 1, 2, 4, 8
_WIDTHS = 2, 4, 8, 16
_GPU_GROUPS = 64, 256
#: A GPU's work-item has registers for this many accumulators, and for as many partial sums.
_MOST_GPU_ACCUMULATORS = 64
#: Only the default block has an estimate, and the others rank behind it by how far they are from it. On a CPU it runs
#: at about this share of the peak.
_EFFICIENCY = 0.25
#: On a GPU, in clocks: what a work-item keeps a lane busy to start and for each place of K; a launch, and one load.
_GPU_START, _GPU_STEP, _GPU_LAUNCH, _GPU_LATENCY = 600, 110, 6000, 130


class Block(NamedTuple):
    #: The rows and columns of the output whose accumulators a work-item holds at once.
    rows: int
    columns: int
    #: Work-items in a work-group.
    threads: int


class Batched(Algorithm[MatmulProblem, Block]):
    name = "batched"

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        return None

    def candidates(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Candidate[Block]]:
        default, seconds = _default(device), problem.multiply_adds / (_EFFICIENCY * device.fma_rate)
        if device.kind == "gpu":
            seconds = _gpu_seconds(problem, device, default)
        for block in _blocks(device):
            doublings = sum(abs(math.log2(ours / usual)) for ours, usual in zip(block, default, strict=True))
            yield Candidate(block, seconds * (1 + doublings / 4))

    def is_default_on(self, device: Capabilities) -> bool:
        return device.kind == "gpu"  # a CPU's own kernels are several times as fast

    def allows(self, problem: MatmulProblem, device: Capabilities, parameters: Block) -> bool:
        return parameters in _blocks(device)

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Block) -> Recipe:
        right, output = problem.right, problem.output
        is_cpu, (*leading, rows, columns) = device.kind == "cpu", output.shape
        height, width, group_size = parameters
        constants = source.defines(
            ROWS=height, WIDTH=width, vector_t=f"acc{width}", GET=f"get_some{width}", PUT=f"put_some{width}",
            RIGHT_LANES=lanes(right, -1, device), OUTPUT_LANES=lanes(output, -1, device), IS_CPU=is_cpu,
            KERNEL=CPU_KERNEL if is_cpu else "kernel",
        )  # fmt: skip
        text = vector_source(output.dtype, device) + constants + source.include(__file__, "batched.cl")
        tasks = math.prod(leading) * ceil_div(rows, height) * (1 if is_cpu else ceil_div(columns, width))
        arguments = params.arguments(problem, tasks)
        return Recipe((Launch(text, "multiply", arguments, (ceil_div(tasks, group_size),), (group_size,)),))


def _gpu_seconds(problem: MatmulProblem, device: Capabilities, block: Block) -> float:
    """Beside the tiled kernels it wins only on tiny matrices, since every place of K waits for global memory."""
    *leading, rows, columns = problem.output.shape
    tasks = math.prod(leading) * ceil_div(rows, block.rows) * ceil_div(columns, block.columns)
    gemm_k = problem.left.shape[-1]
    issuing = tasks * (_GPU_START + _GPU_STEP * gemm_k) / device.fma_rate
    moving = problem.operand_bytes / device.memory_rate
    return max(issuing, moving) + (_GPU_LAUNCH + _GPU_LATENCY * gemm_k) / device.clock_hz


def _default(device: Capabilities) -> Block:
    if device.kind == "cpu":
        return Block(rows=4, columns=min(2 * device.vector_width, 16), threads=1)
    return Block(rows=4, columns=4, threads=min(_GPU_GROUPS[0], device.max_group))


def _blocks(device: Capabilities) -> list[Block]:
    if device.kind == "cpu":
        widths = [width for width in _WIDTHS if width >= min(device.vector_width, 8)]
        return [Block(rows, width, 1) for rows, width in product(_ROWS, widths)]
    groups = sorted({min(threads, device.max_group) for threads in _GPU_GROUPS})
    blocks = (Block(*each) for each in product(_ROWS, _WIDTHS, groups))
    return [block for block in blocks if block.rows * block.columns <= _MOST_GPU_ACCUMULATORS]
