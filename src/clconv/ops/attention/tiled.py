"""Attention by `tiled.cl`, for any GPU, any strides and every float type."""

from collections.abc import Iterator
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import ceil_div, round_up
from ...core.recipe import Launch, Recipe
from ..common import fma_loop
from ..common.fma_loop import FmaLoop, Side
from ..common.gpu_costs import WARP, Counts, GpuAlgorithm
from ..common.registers import planned_registers, register_file, spill_slowdown
from ..common.vectors import lanes
from ..conv.forward.gpu.costs import ForwardGpuAlgorithm
from . import params
from .problem import AttentionProblem

#: The rows are queries and the columns are keys. The last fits any device.
_LOOPS = (
    FmaLoop(128, 32, 16, 8, 4), FmaLoop(64, 64, 16, 8, 4), FmaLoop(64, 64, 16, 4, 8), FmaLoop(64, 64, 16, 4, 4),
    FmaLoop(64, 64, 8, 4, 4), FmaLoop(64, 32, 16, 4, 4), FmaLoop(32, 64, 16, 4, 4), FmaLoop(32, 32, 16, 4, 4),
    FmaLoop(32, 16, 8, 4, 4), FmaLoop(4, 4, 4, 4, 4),
)  # fmt: skip
#: MOST_OWN_QUADS of `outer_products.cl`, in columns.
_MOST_OWN_COLUMNS = 16
#: A work-item's instructions for one score: its scale, maximum, exponential and sum; and for each bias or mask.
_SOFTMAX_INSTRUCTIONS, _LOAD_INSTRUCTIONS = 12, 6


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


class Tiled(GpuAlgorithm[AttentionProblem, Tile]):
    name = "tiled"
    coefficients_file = ForwardGpuAlgorithm.coefficients_file
    hopeless = 3

    def coefficients_name(self, problem: AttentionProblem, device: Capabilities) -> str:
        return fma_loop.COEFFICIENTS

    def is_default_on(self, device: Capabilities) -> bool:
        return device.kind == "gpu"

    def refusal(self, problem: AttentionProblem, device: Capabilities) -> str | None:
        return None

    def settings(self, problem: AttentionProblem, device: Capabilities) -> Iterator[Tile]:
        most_threads = device.max_group if device.has_barriers else 1
        for loop in (loop for loop in _LOOPS if loop.threads <= most_threads):
            across = loop.columns // loop.own_columns
            widths = (
                round_up(ceil_div(problem.value_size, parts), 4 * across) for parts in range(1, 65)
            )  # the widest first
            tiles = (Tile(*loop, width) for width in widths if width <= _MOST_OWN_COLUMNS * across)
            if tile := next((tile for tile in tiles if _fits(problem, device, tile)), None):
                yield tile

    def counts(self, problem: AttentionProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, (q, k, v) = parameters, _sides(problem, device, parameters)
        threads, registers = tile.scoring.threads, _registers(problem, device, tile)
        warps = max(1, threads // WARP)
        keys = min(problem.keys, (problem.queries + tile.queries) // 2) if problem.is_causal else problem.keys
        key_tiles, mixing_steps = ceil_div(keys, tile.keys), ceil_div(keys, tile.tile_k)
        scoring_steps = key_tiles * ceil_div(problem.head_size, tile.tile_k)
        works = zip(
            tile.scoring.step_work(problem.dtype, q, k), tile.mixing.step_work(problem.dtype, v), strict=True
        )
        multiplying, instructions, local, fetched = (scoring_steps * s + mixing_steps * m for s, m in works)
        for_score = _SOFTMAX_INSTRUCTIONS + _LOAD_INSTRUCTIONS * (len(problem.operands()) - 4)
        for_query = for_score * tile.own_keys + tile.keys // tile.own_keys + tile.mixing.own_columns
        return Counts(
            tiles=_tiles(problem, tile),
            occupancy=device.occupancy(threads, registers, _local_bytes(problem, tile)),
            warps=warps,
            multiplying=multiplying,
            instructions=instructions + key_tiles * warps * tile.own_queries * for_query,
            local=local + key_tiles * tile.queries * tile.keys / WARP,
            fetched=fetched,
            waits=scoring_steps + mixing_steps + 2 * key_tiles,
            outputs=tile.own_queries * tile.mixing.own_columns,
            memory=sum(layout.nbytes for layout in problem.operands().values()),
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
        text += register_file(device, _registers(problem, device, tile))
        text += source.include(__file__, "tiled.cl")
        groups, threads = _tiles(problem, tile), tile.scoring.threads
        return Recipe((Launch(text, "attend", params.arguments(problem), (groups,), (threads,)),))


def _sides(problem: AttentionProblem, device: Capabilities, tile: Tile) -> tuple[Side, Side, Side]:
    return (
        Side.of(problem.query, device, tile.queries, k_axis=-1),
        Side.of(problem.key, device, tile.keys, k_axis=-1),
        Side.of(problem.value, device, tile.columns, k_axis=-2),
    )


def _tiles(problem: AttentionProblem, tile: Tile) -> int:
    return (
        problem.heads * ceil_div(problem.queries, tile.queries) * ceil_div(problem.value_size, tile.columns)
    )


def _fits(problem: AttentionProblem, device: Capabilities, tile: Tile) -> bool:
    is_least = tile.scoring.threads == 1 and tile.columns == 4
    return is_least or (
        _local_bytes(problem, tile) <= min(device.usable_local_bytes, device.standard_local_bytes)
        and _registers(problem, device, tile) <= device.architecture.item_registers
    )


def _registers(problem: AttentionProblem, device: Capabilities, tile: Tile) -> int:
    """Roughly, for each work-item: both products' accumulators and operands, and each query's statistics."""
    scores, mixed = tile.own_queries * tile.own_keys, tile.own_queries * tile.mixing.own_columns
    values = scores + mixed + tile.scoring.operand_values + 2 * tile.own_queries
    return planned_registers(device, values * accumulator_type(problem.dtype).itemsize // 4 + 44)


def _local_bytes(problem: AttentionProblem, tile: Tile) -> int:
    buffers = 2 * tile.tile_k * max(tile.queries + tile.keys + 8, tile.columns + 4)
    weights_and_statistics = (tile.keys + tile.keys // tile.own_keys) * tile.queries
    return (buffers + weights_and_statistics) * accumulator_type(problem.dtype).itemsize
