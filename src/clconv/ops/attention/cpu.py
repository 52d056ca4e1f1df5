"""Attention on a CPU, by `cpu.cl`."""

from collections.abc import Callable, Iterator

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT64, accumulator_type
from ...core.layout import ceil_div, round_up
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Launch, Recipe, ints
from ..common.cpu.microkernel import RegisterBlock, lanes_of, order_of, register_blocks
from ..common.cpu.workers import Workers, busiest_share, refusal_of, useful_workers, worker_constants
from . import params
from .problem import AttentionProblem

#: A panel's scores stay in L1, and a task's queries and outputs and a block's keys and values in L2.
_SCORE_BYTES, _CHUNK_BYTES, _BLOCK_BYTES = 12 * 2**10, 192 * 2**10, 64 * 2**10
#: Each task packs all of its head's keys and values, which takes as long as this many queries do.
_PACKING_QUERIES = 8
#: A vector of scores takes this many cycles between the two products.
_SOFTMAX_CYCLES = 10


def block_candidates(
    problem: AttentionProblem, device: Capabilities, seconds: Callable[[RegisterBlock], float]
) -> Iterator[Candidate[RegisterBlock]]:
    """The usual best block keeps its place unless another saves 5%, so that lengths share a kernel."""
    for rank, block in enumerate(register_blocks(problem.dtype, device)):
        yield Candidate(block, seconds(block) * (1.05 if rank else 1))


class CpuAttention(Algorithm[AttentionProblem, RegisterBlock]):
    name = "tiled"

    def refusal(self, problem: AttentionProblem, device: Capabilities) -> str | None:
        return refusal_of(device)

    def candidates(
        self, problem: AttentionProblem, device: Capabilities
    ) -> Iterator[Candidate[RegisterBlock]]:
        return block_candidates(problem, device, lambda block: _Schedule(problem, device, block).seconds)

    def recipe(self, problem: AttentionProblem, device: Capabilities, parameters: RegisterBlock) -> Recipe:
        return _Schedule(problem, device, parameters).recipe()


class _Schedule:
    """How one register block cuts a problem into tasks, and its keys into blocks."""

    def __init__(self, problem: AttentionProblem, device: Capabilities, block: RegisterBlock) -> None:
        self.problem, self.device, self.block = problem, device, block
        self.lanes, itemsize = lanes_of(problem.dtype, device), accumulator_type(problem.dtype).itemsize
        self.width = block.vectors * self.lanes
        self.key_pitch = round_up(problem.head_size, self.lanes)
        # The microkernel walks down the values' columns, which an odd pitch spreads over all the sets of L1.
        self.value_pitch = (ceil_div(problem.value_size, self.lanes) | 1) * self.lanes
        self.panel_size = (problem.head_size + problem.value_size + 2) * self.width

        key_size = self.key_pitch + self.value_pitch
        usual_keys = min(_SCORE_BYTES // self.width, _BLOCK_BYTES // key_size) // itemsize
        blocks = max(1, round(problem.keys / usual_keys))
        self.block_keys = round_up(ceil_div(problem.keys, blocks), block.rows)

        nbytes = sum(x.nbytes for x in (problem.query, problem.key, problem.value, problem.output))
        self.workers = useful_workers(device, problem.multiply_adds / self.lanes, nbytes)
        self.panels = ceil_div(problem.queries, self.width)
        fewest = ceil_div(self.panels, max(1, _CHUNK_BYTES // itemsize // self.panel_size))
        most = min(self.panels, fewest + ceil_div(8 * self.workers, problem.heads))
        self.chunks = min(range(fewest, most + 1), key=self._longest_share)

    def _longest_share(self, chunks: int) -> float:
        """The busiest worker's time, in queries."""
        task = self.problem.queries / chunks + _PACKING_QUERIES
        return task * busiest_share(self.problem.heads * chunks, self.workers)

    @property
    def seconds(self) -> float:
        problem, block = self.problem, self.block
        vectors = ceil_div(problem.queries, self.lanes)
        steps = ceil_div(problem.keys, block.rows) * problem.head_size
        steps += problem.keys * ceil_div(problem.value_size, block.rows)
        head_cycles = steps * block.step_cycles(vectors) + problem.keys * vectors * _SOFTMAX_CYCLES
        return head_cycles * self._longest_share(self.chunks) / problem.queries / self.device.clock_hz

    def recipe(self) -> Recipe:
        problem = self.problem
        constants = source.defines(
            KEY_PITCH=self.key_pitch,
            VALUE_PITCH=self.value_pitch,
            IS_DOUBLE=problem.dtype == FLOAT64,
            Q_ORDER=order_of(problem.query, -2),
            K_ORDER=order_of(problem.key, -1),
            V_ORDER=order_of(problem.value, -1),
            Y_ORDER=order_of(problem.output, -2),
            BIAS_ORDER=order_of(problem.bias, -2) if problem.bias else 0,
            MASK_ORDER=order_of(problem.mask, -2) if problem.mask else 0,
        )
        text = (
            params.prelude(problem, self.device)
            + worker_constants(self.lanes)
            + self.block.source
            + constants
        )
        text += source.include(__file__, "cpu.cl")

        score_lines = 1 + (problem.bias is not None) + (problem.mask is not None)
        slab_size = self.block_keys * (self.key_pitch + self.value_pitch + score_lines * self.width)
        slab_size += ceil_div(self.panels, self.chunks) * self.panel_size
        tasks = problem.heads * self.chunks
        workers = Workers(min(self.workers, tasks), tasks, slab_size, problem.dtype)
        own = np.uint32(self.chunks), *ints(self.block_keys)
        arguments = *params.arguments(problem), *workers.arguments, *own
        return Recipe((Launch(text, "attention", arguments, (workers.number,), (1,)),))
