"""The matrix product on tensor cores by `mma.sync`: documented PTX, for NVIDIA's Ampere and later."""

from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.recipe import Recipe
from ....common.gpu_costs import WARP, Counts
from ....common.matrix import MMA
from ...chunked import chunked_input
from ...problem import ConvProblem
from . import prologue, tensor_cores
from .costs import ForwardGpuAlgorithm, name_by_size
from .gemm import Tiling, useful_columns, useful_splits

_ROW_BYTES = 64


class Tile(NamedTuple):
    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    split_k: int = 1

    @property
    def threads(self) -> int:
        return MMA.lanes * self.rows // self.warp_rows * self.columns // self.warp_columns

    @property
    def lane_accumulators(self) -> int:
        return MMA.accumulators(self.warp_rows, self.warp_columns)


_TILES = (
    Tile(128, 128, 64, 64), Tile(128, 128, 32, 64), Tile(128, 96, 32, 96), Tile(128, 64, 32, 64),
    Tile(64, 128, 32, 64), Tile(64, 64, 32, 32), Tile(128, 32, 32, 32), Tile(32, 64, 16, 32), Tile(32, 32, 16, 16),
    Tile(128, 16, 32, 16), Tile(64, 128, 32, 32), Tile(64, 64, 16, 32), Tile(64, 32, 16, 16),
)  # fmt: skip


class Mma(ForwardGpuAlgorithm[Tile]):
    name = "mma"
    ranks = 2, 3
    can_run_backwards = True
    can_fuse_prologue = True
    uses_matrix_unit = True

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return tensor_cores.single_product_refusal(problem, device) or prologue.refusal(problem)

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        widths = useful_columns(problem, (tile.columns for tile in _TILES), 32)
        for tile in (tile for tile in _TILES if tile.columns in widths):
            tiling = _tiling(problem, tile)
            for split_k in useful_splits(tiling.tiles, tiling.steps // 2, 3 * device.cores):
                yield tile._replace(split_k=split_k)

    def coefficients_name(self, problem: ConvProblem, device: Capabilities) -> str:
        return name_by_size(self.name, problem, device)

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, tiling = parameters, _tiling(problem, parameters)
        stages = _stages(tiling, device)
        steps, warps, stage = tiling.steps, tile.threads // WARP, (tile.rows + tile.columns) * _ROW_BYTES
        registers = tile.lane_accumulators + (tile.warp_rows + tile.warp_columns) // 2 + 28
        gathering = tile.rows / 8 * (8 if problem.is_padded else 4)
        rounding = 0 if problem.dtype.itemsize == 2 else warps * tile.warp_rows
        registers += prologue.registers(problem, tile.warp_rows // MMA.m)
        rounding += 2 * warps * tile.warp_rows // MMA.m * prologue.instructions(problem)
        return tiling.counts(
            reordered=chunked_input(problem).copied_bytes,
            occupancy=device.occupancy(tile.threads, registers, stages * stage),
            warps=warps,
            multiplying=steps * tile.rows * tile.columns / 64,
            instructions=steps * (warps * 30 + gathering + rounding),
            local=steps * (warps * (tile.warp_rows + tile.warp_columns) / 2 + stage / 64),
            fetched=steps * stage * tensor_cores.overfetch(problem),
            waits=steps / (stages - 1),
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, tiling = parameters, _tiling(problem, parameters)
        stages = _stages(tiling, device)
        weights = tensor_cores.weights(
            problem, device, columns=tile.columns, warp_columns=tile.warp_columns, row_bytes=_ROW_BYTES,
            steps=tiling.steps, tile_k=tiling.tile_k, channels=tiling.channels,
        )  # fmt: skip
        fused = prologue.fused(problem)
        text = (
            source.defines(BLOCKS=tile.warp_rows // MMA.m, BLOCK_PITCH=MMA.m, STAGES=stages)
            + tensor_cores.shared_source(problem, device, MMA, tile.warp_columns)
            + tensor_cores.tile_source(tile.lane_accumulators)
            + fused.source
            + source.include(__file__, "mma.cl")
        )
        chunked = chunked_input(problem)
        reduction = tensor_cores.reduction_arguments(tiling, tile.threads, tile.lane_accumulators)
        arguments = *reduction, weights, *fused.arguments
        return Recipe(
            (
                *chunked.launches,
                tiling.launch(device, chunked.input, text, tiling.tiles, tile.threads, *arguments),
            )
        )


def _stages(tiling: Tiling, device: Capabilities) -> int:
    """The pipeline's stages. Where work-groups are too few to hide each other's latency, each gets more."""
    is_sparse = tiling.tiles * tiling.split_k <= 2 * device.cores
    return min(
        8 if is_sparse else 4, device.standard_local_bytes // ((tiling.rows + tiling.columns) * _ROW_BYTES)
    )


def _tiling(problem: ConvProblem, tile: Tile) -> Tiling:
    tile_k = _ROW_BYTES // problem.dtype.itemsize
    return Tiling(
        problem, tile.rows, tile.columns, tile_k, chunked_input(problem).conv.in_channels, tile.split_k
    )
