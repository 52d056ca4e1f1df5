"""Attention by `tiled.cl`, for any GPU, any strides and every float type."""

from typing import ClassVar, NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import ceil_div
from ...core.recipe import Launch, Recipe
from ..common import fma_loop
from ..common.fma_loop import FmaLoop, Side
from ..common.gpu_costs import WARP, Counts
from ..common.registers import planned_registers, register_file, spill_slowdown
from ..common.vectors import lanes
from . import params
from .gpu_tiles import GpuAttention, column_counts, score_instructions, seen_keys, work_groups
from .problem import AttentionProblem

#: The rows are queries and the columns are keys. The small ones are for a device that none of the others fits.
_LOOPS = (
    FmaLoop(128, 32, 16, 8, 4), FmaLoop(64, 64, 16, 8, 4), FmaLoop(64, 64, 16, 4, 8), FmaLoop(64, 64, 16, 4, 4),
    FmaLoop(64, 64, 8, 4, 4), FmaLoop(64, 32, 16, 4, 4), FmaLoop(32, 64, 16, 4, 4),
)  # fmt: skip
_SMALL_LOOPS = FmaLoop(32, 32, 16, 4, 4), FmaLoop(32, 16, 8, 4, 4)
#: MOST_OWN_QUADS of `outer_products.cl`, in columns.
_MOST_OWN_COLUMNS = 16


class Tile(NamedTuple):
    queries: int
    keys: int
    tile_k: int
    #: The scores of one work-item.
    own_queries: int
    own_keys: int
    #: The output's columns in one work-group. Where that is not all, several compute the same scores.
    columns: int

    @property
    def scoring(self) -> FmaLoop:
        return FmaLoop(*self[:5])

    @property
    def mixing(self) -> FmaLoop:
        own_columns = self.columns * self.own_keys // self.keys
        return FmaLoop(self.queries, self.columns, self.tile_k, self.own_queries, own_columns)


#: A lone work-item, which fits any device.
_LONE = Tile(4, 4, 4, 4, 4, 4)


class Tiled(GpuAttention[Tile]):
    name = "tiled"
    #: How many of each product a work-item holds at once.
    product_sets: ClassVar[int] = 1

    def coefficients_name(self, problem: AttentionProblem, device: Capabilities) -> str:
        return fma_loop.COEFFICIENTS

    def refusal(self, problem: AttentionProblem, device: Capabilities) -> str | None:
        return None if device.kind == "gpu" else "needs a GPU"

    def settings(self, problem: AttentionProblem, device: Capabilities) -> list[Tile]:
        most_threads = device.max_group if device.has_barriers else 1
        for loops in _LOOPS, _SMALL_LOOPS:
            widest = (self._widest(problem, device, loop) for loop in loops if loop.threads <= most_threads)
            if found := [tile for tile in widest if tile]:
                return found
        return [_LONE]

    def counts(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, (q, k, v) = parameters, _sides(problem, device, parameters)
        threads, registers = tile.scoring.threads, self.registers(problem, device, tile)
        warps = max(1, threads // WARP)
        keys = seen_keys(problem, tile.queries)
        key_tiles, mixing_steps = ceil_div(keys, tile.keys), ceil_div(keys, tile.tile_k)
        scoring_steps = key_tiles * ceil_div(problem.head_size, tile.tile_k)
        works = zip(
            tile.scoring.step_work(problem.dtype, q, k), tile.mixing.step_work(problem.dtype, v), strict=True
        )
        multiplying, instructions, local, fetched = (scoring_steps * s + mixing_steps * m for s, m in works)
        for_query = (
            score_instructions(problem) * tile.own_keys + tile.keys // tile.own_keys + tile.mixing.own_columns
        )
        return Counts(
            tiles=work_groups(problem, tile.queries, tile.columns),
            occupancy=device.occupancy(threads, registers, _local_bytes(problem, tile)),
            warps=warps,
            multiplying=multiplying,
            instructions=instructions + key_tiles * warps * tile.own_queries * for_query,
            local=local + key_tiles * tile.queries * tile.keys / WARP,
            fetched=fetched,
            waits=scoring_steps + mixing_steps + 2 * key_tiles,
            outputs=tile.own_queries * tile.mixing.own_columns,
            memory=problem.operand_bytes,
            spilling=spill_slowdown(device, registers),
        )

    def recipe(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, (q, k, v) = parameters, _sides(problem, device, parameters)
        text = params.prelude(problem, device) + tile.scoring.source(device, q, k)
        text += source.defines(
            TILE_V=tile.columns,
            SIDE_V=source.struct("Side", v),
            OUTPUT_LANES=min(4, lanes(problem.output, -1, device)),
        )
        text += register_file(device, self.registers(problem, device, tile))
        text += source.include(__file__, "tiled.cl")
        groups, threads = work_groups(problem, tile.queries, tile.columns), tile.scoring.threads
        return Recipe((Launch(text, "attend", params.arguments(problem), (groups,), (threads,)),))

    def _widest(self, problem: AttentionProblem, device: Capabilities, loop: FmaLoop) -> Tile | None:
        """The tile on this loop that has the most columns and still fits."""
        across = loop.columns // loop.own_columns
        for tile in (Tile(*loop, columns) for columns in column_counts(problem, 4 * across)):
            if (
                tile.mixing.own_columns <= _MOST_OWN_COLUMNS
                and _local_bytes(problem, tile) <= min(device.usable_local_bytes, device.standard_local_bytes)
                and self.registers(problem, device, tile) <= device.architecture.item_registers
            ):
                return tile
        return None

    def registers(self, problem: AttentionProblem, device: Capabilities, tile: Tile) -> int:
        """Roughly, for each work-item: both products' accumulators and operands, and each query's statistics."""
        scores, mixed = tile.own_queries * tile.own_keys, tile.own_queries * tile.mixing.own_columns
        values = self.product_sets * (scores + mixed) + tile.scoring.operand_values + 2 * tile.own_queries
        return planned_registers(device, values * accumulator_type(problem.dtype).itemsize // 4 + 44)


def _sides(problem: AttentionProblem, device: Capabilities, tile: Tile) -> tuple[Side, Side, Side]:
    return (
        Side.of(problem.query, device, tile.queries, k_axis=-1),
        Side.of(problem.key, device, tile.keys, k_axis=-1),
        Side.of(problem.value, device, tile.columns, k_axis=-2),
    )


def _local_bytes(problem: AttentionProblem, tile: Tile) -> int:
    buffers = 2 * tile.tile_k * max(tile.queries + tile.keys + 8, tile.columns + 4)
    weights_and_statistics = (tile.keys + tile.keys // tile.own_keys) * tile.queries
    return (buffers + weights_and_statistics) * accumulator_type(problem.dtype).itemsize
