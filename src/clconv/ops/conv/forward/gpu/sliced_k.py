"""Small layers on tensor cores, as at a batch of one, with K shared among a work-group's warps. See sliced_k.cl."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.recipe import Recipe
from ....common.gpu_costs import Counts
from ....common.matrix import MMA
from ...chunked import chunked_input
from ...problem import ConvProblem
from . import tensor_cores
from .costs import ForwardGpuAlgorithm
from .gemm import Tiling

_STEP_BYTES = 64
_SHAPES = ((16, 16), (32, 16), (16, 32), (32, 32), (64, 16), (32, 64), (64, 32))
_SLICES = (2, 4, 8, 16)
#: With more tiles than this for each core, larger ones that share their operands are faster.
_MOST_TILES = 8


class Tile(NamedTuple):
    rows: int
    columns: int
    #: The warps, each of which takes a slice of K.
    slices: int

    @property
    def step_registers(self) -> int:
        """Those that hold a lane's operands for one step."""
        return (self.rows + self.columns) // 2

    @property
    def local_bytes(self) -> int:
        return self.slices * self.rows * (self.columns + 8) * 4


class SlicedK(ForwardGpuAlgorithm[Tile]):
    name = "sliced_k"
    ranks = 2, 3
    uses_matrix_unit = True

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if why := tensor_cores.single_product_refusal(problem, device):
            return why
        return None if any(self.settings(problem, device)) else "is for layers with few outputs"

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        for shape, slices in product(_SHAPES, _SLICES):
            tile = Tile(*shape, slices)
            tiling = _tiling(problem, tile)
            fits = tile.local_bytes <= device.standard_local_bytes and slices <= max(tiling.steps, _SLICES[0])
            if fits and tiling.tiles <= _MOST_TILES * device.cores:
                yield tile

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, tiling = parameters, _tiling(problem, parameters)
        prefetch = _prefetch(tiling, tile)
        rounds = ceil_div(tiling.steps, tile.slices * prefetch)
        steps, rows = rounds * prefetch * tile.slices, min(tile.rows, problem.pixels)
        registers = MMA.accumulators(tile.rows, tile.columns) + prefetch * tile.step_registers + 32
        gathering = tile.rows / 8 * (8 if problem.is_padded else 3)
        # The L1 cache serves a line of the input to all the taps along it.
        fetched_rows = (
            rows * problem.stride[-1] / max(problem.taps[-1], problem.stride[-1])
            if problem.taps[-1] > 1
            else rows
        )
        return tiling.counts(
            reordered=chunked_input(problem).copied_bytes,
            occupancy=device.occupancy(tile.slices * MMA.lanes, registers, tile.local_bytes),
            warps=tile.slices,
            multiplying=steps * tile.rows * tile.columns / 64,
            instructions=steps * (10 + gathering + tile.columns / 8) + tile.slices * (40 + 3 * gathering),
            local=tiling.steps * (rows + tile.columns / 2) + tile.slices * tile.rows * tile.columns / 16,
            fetched=tiling.steps * (fetched_rows + tile.columns) * _STEP_BYTES,
            waits=rounds,
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, tiling, chunked = parameters, _tiling(problem, parameters), chunked_input(problem)
        weights = tensor_cores.weights(
            problem, device, columns=tile.columns, warp_columns=None, row_bytes=_STEP_BYTES, steps=tiling.steps,
            tile_k=tiling.tile_k, channels=tiling.channels,
        )  # fmt: skip
        text = (
            source.defines(PREFETCH=_prefetch(tiling, tile))
            + tensor_cores.shared_source(problem, device, MMA, tile.columns)
            + source.include(__file__, "sliced_k.cl")
        )
        launch = tiling.launch(device, chunked.input, text, tiling.tiles, tile.slices * MMA.lanes, weights)
        return Recipe((*chunked.launches, launch))


def _tiling(problem: ConvProblem, tile: Tile) -> Tiling:
    tile_k, channels = _STEP_BYTES // problem.dtype.itemsize, chunked_input(problem).conv.in_channels
    return Tiling(problem, tile.rows, tile.columns, tile_k, channels)


def _prefetch(tiling: Tiling, tile: Tile) -> int:
    """The steps that a warp has in flight: as many as its registers hold, in rounds of equal length."""
    most = min(4, (64 if tile.slices > 8 else 96) // tile.step_registers)
    steps = ceil_div(tiling.steps, tile.slices)
    return ceil_div(steps, ceil_div(steps, most))
