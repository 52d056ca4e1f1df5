"""The weight gradient in 16 bits on the shared main loop, for the matrix units of AMD, Intel and NVIDIA's Turing."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.recipe import Recipe
from ....common.gpu_costs import Counts
from ....common.matrix import main_loop
from ...chunked import Chunked
from ...im2col import is_matrix
from ...problem import ConvProblem
from ..formulation import Formulation, forms
from ..problem import WeightGradientProblem
from .costs import GradientGpuAlgorithm, split_counts
from .split_k import LONGEST_UNIT_SUM, chunked_recipe, useful_splits

_TRANSPOSES = True, True
#: Tiles that pad the weights this much more than the tightest one are not worth measuring.
_WASTEFUL = 1.4


class Tile(NamedTuple):
    rows: int
    columns: int
    tile_k: int
    threads: int
    swapped: bool
    merged_groups: int
    split_k: int = 1


class MatrixUnitGradient(GradientGpuAlgorithm[Tile]):
    name = main_loop.NAME
    uses_matrix_unit = True

    def is_default_on(self, device: Capabilities) -> bool:
        return device.has_fast_unit and not device.has("mma")

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        return main_loop.refusal(device, problem.input.dtype, is_exact=problem.is_exact)

    def settings(self, problem: WeightGradientProblem, device: Capabilities) -> Iterator[Tile]:
        loops = main_loop.loops(device, _TRANSPOSES)
        for form in forms(problem, 32):
            conv = _chunked(form).conv
            padded = [_tiles(conv, loop.shape) * loop.shape.rows * loop.shape.columns for loop in loops]
            for loop, size in zip(loops, padded, strict=True):
                if size > _WASTEFUL * min(padded):
                    continue
                for split_k in useful_splits(
                    _tiles(conv, loop.shape), ceil_div(conv.pixels, loop.shape.tile_k),
                    device.cores * loop.occupancy(device), ceil_div(conv.pixels, LONGEST_UNIT_SUM),
                ):  # fmt: skip
                    yield Tile(*loop.shape, form.swapped, form.merged_groups, split_k)

    def counts(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, loop = parameters, main_loop.loop_of(device, parameters, _TRANSPOSES)
        chunked = _chunked(Formulation(problem, tile.swapped, tile.merged_groups))
        conv = chunked.conv
        steps = ceil_div(ceil_div(conv.pixels, tile.tile_k), tile.split_k)
        work = loop.work(device, steps, addressing=6 if is_matrix(conv) else 26)
        return split_counts(
            conv, device, _tiles(conv, loop.shape), tile.split_k, tile.rows * tile.columns,
            reordered=chunked.copied_bytes, **work._asdict(),
        )  # fmt: skip

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, loop = parameters, main_loop.loop_of(device, parameters, _TRANSPOSES)
        form = Formulation(problem, tile.swapped, tile.merged_groups)
        chunked = _chunked(form)
        return chunked_recipe(
            form, chunked, device, loop.source(device) + source.include(__file__, "matrix_unit.cl"),
            tiles=_tiles(chunked.conv, loop.shape), accumulators=tile.rows * tile.columns, split_k=tile.split_k,
            threads=tile.threads,
        )  # fmt: skip


@lru_cache(maxsize=64)
def _chunked(form: Formulation) -> Chunked:
    return Chunked(form.conv)


def _tiles(conv: ConvProblem, shape: main_loop.Shape) -> int:
    return conv.groups * ceil_div(conv.gemm_k, shape.rows) * ceil_div(conv.out_channels, shape.columns)
