"""The portable implicit-GEMM kernel, for any GPU and any convolution."""

import math
from collections.abc import Iterator

from .....core import source
from .....core.capabilities import NO_BARRIERS, Capabilities
from .....core.element_types import accumulator_type
from .....core.recipe import Launch, Packed, Recipe, ints
from ....common.fma_loop import LONGEST_PLAIN_SUM, Tile, unroll_step
from ....common.gpu_costs import WARP, Counts
from ....common.registers import planned_registers, register_file, spill_slowdown
from ....common.vectors import lanes
from ...packing import packed_weights
from ...problem import ConvProblem
from .costs import ForwardGpuAlgorithm
from .gemm import Tiling, useful_columns, useful_splits

_TILES = (
    Tile(128, 128, 8, 8, 8), Tile(128, 64, 16, 8, 8), Tile(128, 64, 8, 8, 8), Tile(64, 128, 16, 8, 8),
    Tile(128, 96, 8, 8, 12), Tile(64, 64, 16, 8, 4), Tile(64, 64, 16, 4, 4), Tile(128, 32, 16, 8, 4),
    Tile(32, 32, 16, 4, 4), Tile(128, 16, 16, 4, 4), Tile(32, 16, 8, 4, 4), Tile(128, 4, 16, 4, 4),
)  # fmt: skip


class ImplicitGemm(ForwardGpuAlgorithm[Tile]):
    name = "implicit_gemm"
    ranks = 2, 3
    can_run_backwards = True

    def is_default_on(self, device: Capabilities) -> bool:
        return device.kind == "gpu"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if not device.has_barriers:
            return NO_BARRIERS
        return (
            None
            if any(self.settings(problem, device))
            else "needs groups of 32 work-items and 7 KB of local memory"
        )

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        most_accumulators = device.architecture.item_accumulators
        possible = [
            tile
            for tile in _TILES
            if tile.threads <= device.max_group
            and _local_bytes(problem, tile) <= device.usable_local_bytes
            and _accumulator_registers(problem, tile) <= most_accumulators
        ]
        widths = useful_columns(problem, (tile.columns for tile in possible), 32)
        for tile in (tile for tile in possible if tile.columns in widths):
            tiling, wave_size = _tiling(problem, tile), device.cores * 768 // tile.threads
            for split_k in useful_splits(tiling.tiles, tiling.steps, wave_size):
                yield tile._replace(split_k=split_k)

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, tiling = parameters, _tiling(problem, parameters)
        padded_k, warps, words = tiling.steps * tile.tile_k, tile.threads // WARP, _words(problem)
        loads = tile.rows * padded_k / _gather_width(problem, device) / WARP
        registers = _registers(problem, device, tile)
        reads = warps * padded_k * (tile.own_rows + tile.own_columns) / 4
        return tiling.counts(
            occupancy=device.occupancy(tile.threads, registers, _local_bytes(problem, tile)),
            warps=warps,
            multiplying=tile.rows * tile.columns * padded_k * words / 128,
            instructions=reads + loads * (12 if problem.is_padded else 6) + warps * tiling.steps * 40,
            local=2 * reads + 4 * loads + (tile.rows + tile.columns) * padded_k / WARP,
            fetched=(tile.rows * problem.dtype.itemsize + tile.columns * 4 * words) * padded_k,
            waits=tiling.steps,
        )._replace(spilling=spill_slowdown(device, registers))

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        return Recipe(launches(problem, device, parameters, weights(problem, device, parameters)))


def weights(
    problem: ConvProblem,
    device: Capabilities,
    tile: Tile,
    *,
    origin: ConvProblem | None = None,
    view: str = "",
) -> Packed:
    """The packed weights. They may be computed from those of `origin`, by a `view` that redefines `weight_at`."""
    tiling = _tiling(problem, tile)
    padded_k = tiling.steps * tile.tile_k
    tasks = problem.groups * tiling.column_tiles * padded_k
    nbytes = tasks * tile.columns * accumulator_type(problem.dtype).itemsize
    text = view + source.include(__file__, "implicit_gemm_pack.cl")
    return packed_weights(origin or problem, device, text, nbytes, tasks, *ints(tile.columns, padded_k))


def launches(problem: ConvProblem, device: Capabilities, tile: Tile, packed: Packed) -> tuple[Launch, ...]:
    tiling, width = _tiling(problem, tile), _gather_width(problem, device)
    constants = source.defines(
        OWN_M=tile.own_rows, OWN_N=tile.own_columns, GATHER_WIDTH=width, gathered_t=f"acc{width}",
        GATHER=f"get{width}", SCATTER=f"scatter{width}",
        BLOCK_STEPS=math.isqrt(tiling.steps) if problem.gemm_k > LONGEST_PLAIN_SUM else 0,
    )  # fmt: skip
    constants += unroll_step(device) + register_file(device, _registers(problem, device, tile))
    text = constants + source.include(__file__, "implicit_gemm.cl")
    return tiling.launches_with_reduction(device, None, text, tile.threads, packed)


def _tiling(problem: ConvProblem, tile: Tile) -> Tiling:
    return Tiling(problem, tile.rows, tile.columns, tile.tile_k, problem.in_channels, tile.split_k)


def _gather_width(problem: ConvProblem, device: Capabilities) -> int:
    return math.gcd(4, problem.in_channels, lanes(problem.input, 1, device))


def _words(problem: ConvProblem) -> int:
    return accumulator_type(problem.dtype).itemsize // 4


def _accumulator_registers(problem: ConvProblem, tile: Tile) -> int:
    return (
        tile.own_rows * tile.own_columns * _words(problem) * (2 if problem.gemm_k > LONGEST_PLAIN_SUM else 1)
    )


def _registers(problem: ConvProblem, device: Capabilities, tile: Tile) -> int:
    """Roughly, for each work-item."""
    in_flight = (tile.rows + tile.columns) * tile.tile_k // tile.threads
    values = _accumulator_registers(problem, tile) + (in_flight + tile.own_rows + tile.own_columns) * _words(
        problem
    )
    # Each load of a step has its window's origin, and an address.
    loads = tile.rows * tile.tile_k // tile.threads // _gather_width(problem, device)
    return planned_registers(device, values + 28, hoisted=values + 40 + 5 * loads)


def _local_bytes(problem: ConvProblem, tile: Tile) -> int:
    return 2 * tile.tile_k * (tile.rows + 4 + tile.columns) * 4 * _words(problem)
