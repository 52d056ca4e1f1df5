"""The portable matrix-product kernel, for any GPU and any convolution."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import ceil_div
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Launch, Packed, Recipe, ints
from ...vectors import lanes
from ..packing import packed_weights
from ..problem import ConvProblem
from .gemm import Tiling, useful_splits, wastes_columns

#: Sums longer than this are added in blocks, at the price of twice the registers.
_LONGEST_PLAIN_SUM = 16384


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    #: The sums of one work-item.
    own_rows: int
    own_columns: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns)


_TILES = (
    Tile(128, 128, 16, 8, 8), Tile(128, 128, 8, 8, 8), Tile(128, 128, 8, 16, 8), Tile(128, 64, 16, 8, 8),
    Tile(128, 64, 8, 8, 8), Tile(64, 128, 16, 8, 8), Tile(128, 96, 8, 8, 12), Tile(64, 64, 16, 8, 4),
    Tile(64, 64, 16, 4, 4), Tile(128, 32, 16, 8, 4), Tile(128, 32, 8, 8, 8), Tile(32, 32, 16, 4, 4),
    Tile(128, 16, 16, 4, 4), Tile(32, 16, 8, 4, 4), Tile(128, 4, 16, 4, 4),
)  # fmt: skip


class ImplicitGemm(Algorithm[ConvProblem, Tile]):
    name = "implicit_gemm"

    def is_default_on(self, device: Capabilities) -> bool:
        return device.kind == "gpu"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return None if any(self.candidates(problem, device)) else "needs groups of 32 work-items"

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[Tile]]:
        itemsize = source.sum_type(problem.dtype).itemsize
        words = itemsize // 4 * (2 if problem.depth > _LONGEST_PLAIN_SUM else 1)
        for tile in _TILES:
            fits = tile.threads <= device.max_group and _local_bytes(tile, itemsize) <= device.local_bytes
            fits &= tile.own_rows * tile.own_columns * words <= (128 if device.has("ptx") else 64)
            is_narrow = tile.columns * 4 <= problem.out_channels and tile.columns < 32 and tile.rows > 32
            if (
                fits
                and not is_narrow
                and not wastes_columns(problem, tile.columns, 4 if tile.rows > 32 else 16)
            ):
                tiling = _tiling(problem, tile)
                for splits in useful_splits(
                    tiling.tiles, tiling.steps, device.compute_units * 1024 // tile.threads
                ):
                    split = tile._replace(splits=splits)
                    yield Candidate(split, _seconds(problem, device, split))

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        return Recipe(launches(problem, device, parameters, weights(problem, device, parameters)))


def weights(
    problem: ConvProblem, device: Capabilities, tile: Tile, *, origin: ConvProblem | None = None, view: str = ""
) -> Packed:
    """The packed weights. They may be computed from those of `origin`, by a `view` that redefines `weight_at`."""
    tiling = _tiling(problem, tile)
    depth = tiling.steps * tile.depth
    tasks = problem.groups * tiling.column_tiles * depth
    nbytes = tasks * tile.columns * source.sum_type(problem.dtype).itemsize
    text = view + source.read(__file__, "implicit_gemm_pack.cl")
    return packed_weights(origin or problem, device, text, nbytes, tasks, *ints(tile.columns, depth))


def launches(problem: ConvProblem, device: Capabilities, tile: Tile, packed: Packed) -> tuple[Launch, ...]:
    tiling, width = _tiling(problem, tile), _gather_width(problem, device)
    constants = source.defines(
        OWN_M=tile.own_rows, OWN_N=tile.own_columns, GATHER_WIDTH=width, gathered_t=f"sum{width}",
        GATHER=f"get{width}", SCATTER=f"scatter{width}",
        BLOCK_STEPS=math.isqrt(tiling.steps) if problem.depth > _LONGEST_PLAIN_SUM else 0,
        # A CPU's compiler takes seconds over the unrolled step.
        UNROLL_STEP="UNROLL" if device.vector_width == 1 else "ROLLED",
    )  # fmt: skip
    text = constants + source.read(__file__, "implicit_gemm.cl")
    return tiling.launches(device, None, text, tiling.tiles, tile.threads, packed)


def _tiling(problem: ConvProblem, tile: Tile) -> Tiling:
    return Tiling(problem, tile.rows, tile.columns, tile.depth, problem.in_channels, tile.splits)


def _gather_width(problem: ConvProblem, device: Capabilities) -> int:
    return math.gcd(4, problem.in_channels, lanes(problem.input, 1, device))


def _local_bytes(tile: Tile, itemsize: int) -> int:
    return 2 * tile.depth * (tile.rows + 4 + tile.columns) * itemsize


def _seconds(problem: ConvProblem, device: Capabilities, tile: Tile) -> float:
    tiling = _tiling(problem, tile)
    work = ceil_div(tiling.tiles, device.compute_units) * tile.rows * tile.columns * tiling.steps * tile.depth
    overhead = 1 + 2 / tile.own_rows + 2 / tile.own_columns
    return work / tile.splits * overhead * device.compute_units / device.fma_rate + 4e-6 * (
        1 + (tile.splits > 1)
    )
