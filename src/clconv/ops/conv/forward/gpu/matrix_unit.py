"""The implicit GEMM in 16 bits on the shared main loop, for the matrix units of AMD, Intel and NVIDIA's Turing."""

from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.recipe import Recipe
from ....common.gpu_costs import Counts
from ....common.matrix import main_loop
from ...chunked import Chunked, chunked_input
from ...problem import ConvProblem
from . import tensor_cores
from .costs import ForwardGpuAlgorithm
from .gemm import Tiling, useful_columns, useful_splits


class Tile(NamedTuple):
    rows: int
    columns: int
    tile_k: int
    threads: int
    split_k: int = 1


class MatrixUnitConv(ForwardGpuAlgorithm[Tile]):
    name = main_loop.NAME
    ranks = 2, 3
    can_run_backwards = True
    uses_matrix_unit = True

    def is_default_on(self, device: Capabilities) -> bool:
        return device.has_fast_unit and not device.has("mma")

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        return main_loop.refusal(device, problem.dtype, is_exact=problem.is_exact, gemm_k=problem.gemm_k)

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        loops = main_loop.loops(device)
        widths = useful_columns(problem, (loop.shape.columns for loop in loops), 32)
        for loop in (loop for loop in loops if loop.shape.columns in widths):
            tiling = _tiling(problem, Tile(*loop.shape))
            for split_k in useful_splits(tiling.tiles, tiling.steps, device.cores * loop.occupancy(device)):
                yield Tile(*loop.shape, split_k)

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tiling, loop = _tiling(problem, parameters), main_loop.loop_of(device, parameters)
        work = loop.work(device, tiling.steps, addressing=10 if tiling.problem.is_padded else 3)
        return tiling.counts(reordered=_chunked(problem).copied_bytes, **work._asdict())

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, tiling, chunked = parameters, _tiling(problem, parameters), _chunked(problem)
        # Folded, the taps of a line are the copy's channels, and only their end is padded.
        channels = problem.in_channels if chunked.folds else tiling.channels
        weights = tensor_cores.weights(
            problem, device, columns=tile.columns, warp_columns=None, row_bytes=tile.tile_k * problem.dtype.itemsize,
            steps=tiling.steps, tile_k=tile.tile_k, channels=channels, line=tiling.problem.taps[-1] * tiling.channels,
        )  # fmt: skip
        text = main_loop.loop_of(device, tile).source(device) + source.include(__file__, "matrix_unit.cl")
        multiplying = tiling.launches_with_reduction(device, chunked.input, text, tile.threads, weights)
        return Recipe((*chunked.launches, *multiplying))


def _chunked(problem: ConvProblem) -> Chunked:
    return chunked_input(problem, may_fold=True)


def _tiling(problem: ConvProblem, tile: Tile) -> Tiling:
    conv = _chunked(problem).conv
    return Tiling(conv, tile.rows, tile.columns, tile.tile_k, conv.in_channels, tile.split_k)
