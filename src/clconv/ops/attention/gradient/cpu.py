"""The gradients of attention on a CPU, by this folder's `cpu.cl`."""

from collections.abc import Iterator

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT64, accumulator_type
from ....core.layout import ceil_div, round_up
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Launch, Recipe, Scratch, Table, ints
from ...common.cpu.microkernel import RegisterBlock, lanes_of, order_of
from ...common.cpu.workers import Workers, busiest_share, refusal_of, useful_workers, worker_constants
from ..cpu import block_candidates
from . import params
from .problem import AttentionGradientProblem

#: A panel's weights with their gradient stay in L1, and a block's queries and a chunk's panels in L2.
_SCORE_BYTES, _BLOCK_BYTES, _CHUNK_BYTES = 12 * 2**10, 64 * 2**10, 256 * 2**10
#: Each task packs all of its head's queries and sums their gradient, which takes as long as this many keys do.
_PACKING_KEYS = 16
#: A vector of scores takes this many cycles between the products.
_WEIGHING_CYCLES = 12


class CpuAttentionGradient(Algorithm[AttentionGradientProblem, RegisterBlock]):
    name = "tiled"

    def refusal(self, problem: AttentionGradientProblem, device: Capabilities) -> str | None:
        return refusal_of(device)

    def candidates(
        self, problem: AttentionGradientProblem, device: Capabilities
    ) -> Iterator[Candidate[RegisterBlock]]:
        return block_candidates(
            problem.forward, device, lambda block: _Schedule(problem, device, block).seconds
        )

    def recipe(
        self, problem: AttentionGradientProblem, device: Capabilities, parameters: RegisterBlock
    ) -> Recipe:
        return _Schedule(problem, device, parameters).recipe()


class _Schedule:
    """How one register block cuts a head's keys into parts and chunks, and its queries into blocks."""

    def __init__(self, problem: AttentionGradientProblem, device: Capabilities, block: RegisterBlock) -> None:
        self.problem, self.device, self.block, forward = problem, device, block, problem.forward
        self.lanes, self.itemsize = lanes_of(forward.dtype, device), accumulator_type(forward.dtype).itemsize
        self.width = block.vectors * self.lanes
        # The microkernel walks down these columns, which an odd pitch spreads over all the sets of L1.
        self.query_pitch, self.gradient_pitch = (
            (ceil_div(size, self.lanes) | 1) * self.lanes for size in (forward.head_size, forward.value_size)
        )
        usual = min(
            _SCORE_BYTES // (2 * self.width), _BLOCK_BYTES // (self.query_pitch + self.gradient_pitch)
        )
        blocks = max(1, round(forward.queries / (usual // self.itemsize)))
        self.block_queries = round_up(ceil_div(forward.queries, blocks), block.rows)

        self.workers = useful_workers(device, 2.5 * forward.multiply_adds / self.lanes, problem.operand_bytes)
        panels = ceil_div(forward.keys, self.width)
        most_parts = min(panels, ceil_div(4 * self.workers, forward.heads))
        self.parts = min(range(1, most_parts + 1), key=self._longest_share)
        #: What one key takes of a chunk's memory.
        self.key_size = 2 * (forward.head_size + forward.value_size) + round_up(forward.head_size, self.width)
        part_panels = ceil_div(panels, self.parts)
        chunks = max(1, round(part_panels * self.width * self.key_size * self.itemsize / _CHUNK_BYTES))
        self.chunk_keys = ceil_div(part_panels, chunks) * self.width

    def _longest_share(self, parts: int) -> float:
        """The busiest worker's time, in keys."""
        forward = self.problem.forward
        return (forward.keys / parts + _PACKING_KEYS) * busiest_share(forward.heads * parts, self.workers)

    @property
    def seconds(self) -> float:
        forward, block = self.problem.forward, self.block
        sizes, vectors = (forward.head_size, forward.value_size), ceil_div(forward.keys, self.lanes)
        calls = ceil_div(forward.queries, block.rows)
        steps = sum(calls * size + forward.queries * ceil_div(size, block.rows) for size in sizes)
        cycles = steps * block.step_cycles(vectors) + forward.queries * vectors * _WEIGHING_CYCLES
        cycles += calls * forward.keys * block.step_cycles(ceil_div(forward.head_size, self.lanes))
        return cycles * self._longest_share(self.parts) / forward.keys / self.device.clock_hz

    def _source(self) -> str:
        problem, forward = self.problem, self.problem.forward
        constants = source.defines(
            QUERY_PITCH=self.query_pitch,
            GRADIENT_PITCH=self.gradient_pitch,
            IS_DOUBLE=forward.dtype == FLOAT64,
            Q_ORDER=order_of(forward.query, -1),
            K_ORDER=order_of(forward.key, -2),
            K_ROWS_ORDER=order_of(forward.key, -1),
            V_ORDER=order_of(forward.value, -2),
            Y_ORDER=order_of(forward.output, -1),
            G_ORDER=order_of(problem.gradient, -1),
            BIAS_ORDER=order_of(forward.bias, -1) if forward.bias else 0,
            DQ_ORDER=order_of(problem.output, -1),
            DK_ORDER=order_of(problem.key_gradient, -2),
            DV_ORDER=order_of(problem.value_gradient, -2),
        )
        text = params.prelude(problem, self.device) + worker_constants(self.lanes) + self.block.source
        return text + constants + source.include(__file__, "cpu.cl")

    def recipe(self) -> Recipe:
        forward, text, is_split = self.problem.forward, self._source(), self.parts > 1
        sums_size = round_up(forward.queries, self.block.rows) * round_up(forward.head_size, self.lanes)
        query_size = (
            (2 + (forward.bias is not None)) * self.width + self.query_pitch + 2 * self.gradient_pitch
        )
        slab_size = self.chunk_keys * self.key_size + self.block_queries * (query_size + self.chunk_keys)
        slab_size += round_up(self.block_queries, self.lanes) + (0 if is_split else sums_size)
        tasks = forward.heads * self.parts
        sums = Scratch("partial sums", tasks * sums_size * self.itemsize) if is_split else Table(b"")

        def launch(kernel: str, tasks: int, slab_size: int, *lengths: int) -> Launch:
            workers = Workers(min(self.workers, tasks), tasks, slab_size, forward.dtype)
            own = sums, np.uint32(self.parts), *ints(*lengths)
            arguments = *params.arguments(self.problem), *workers.arguments, *own
            return Launch(text, kernel, arguments, (workers.number,), (1,))

        main = launch("attention_gradient", tasks, slab_size, self.chunk_keys, self.block_queries)
        blocks = forward.heads * ceil_div(forward.queries, self.block_queries)
        return Recipe((main, launch("add_parts", blocks, 0, self.block_queries)) if is_split else (main,))
