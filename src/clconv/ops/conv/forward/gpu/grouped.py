"""Convolution groups of 8 to 24 channels in 16 bits, on tensor cores. See grouped.cl."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import STORAGE_ONLY
from .....core.layout import FULL_ALIGNMENT, ceil_div, round_up
from .....core.recipe import Launch, Recipe, ints
from ....common.gpu_costs import WARP, Counts
from ....common.matrix import MMA, operand_type_of
from ...params import kernel_params
from ...problem import ConvProblem
from . import tensor_cores
from .costs import ForwardGpuAlgorithm

_CHANNELS = 8, 16, 24
_WARPS = 4
#: The registers that a lane can spare for weights.
_MOST_WEIGHT_WORDS = 96


class Tile(NamedTuple):
    height: int
    width: int


_TILES = Tile(14, 14), Tile(8, 16), Tile(7, 14), Tile(8, 8), Tile(7, 7), Tile(4, 8), Tile(1, 64)


class Grouped(ForwardGpuAlgorithm[Tile]):
    name = "grouped"
    uses_matrix_unit = True

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if missing := MMA.refusal(device):
            return missing
        if problem.dtype not in STORAGE_ONLY:
            return f"does not take {problem.dtype}"
        if problem.groups == 1 or not {problem.in_channels, problem.out_channels} <= set(_CHANNELS):
            return "takes several groups of 8, 16 or 24 channels"
        if problem.input.vector_bytes(1) < FULL_ALIGNMENT:
            return "needs an aligned input with its channels last"
        if _weight_words(problem) > _MOST_WEIGHT_WORDS or not any(self.settings(problem, device)):
            return "does not take so large a window"
        return None

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        return (tile for tile in _TILES if _patch_bytes(problem, tile) <= device.standard_local_bytes)

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, patch, groups = parameters, _patch_bytes(problem, parameters), _warp_groups(problem)
        blocks, weights = 2 * ceil_div(tile.height * tile.width, MMA.m), _weight_words(problem)
        loads, outputs = blocks * groups * _steps(problem), blocks * MMA.m * groups * problem.out_channels
        return Counts(
            tiles=math.prod(_grid(problem, tile)),
            occupancy=device.occupancy(_WARPS * WARP, weights + 56, patch),
            warps=_WARPS,
            multiplying=blocks * weights / 2,
            instructions=patch / 25 + _WARPS * (weights + 100) + loads + blocks * 130,
            local=patch / 128 + _WARPS * weights * 2 + loads * 4 + blocks * 32,
            fetched=patch + outputs * problem.dtype.itemsize + _WARPS * WARP * weights * 2,
            waits=blocks / _WARPS,
            outputs=outputs / _WARPS / WARP,
            memory=problem.least_bytes,
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, common, threads = parameters, kernel_params(problem, device), _WARPS * MMA.lanes
        weights = tensor_cores.weights(
            problem, device, columns=problem.out_channels, warp_columns=None, row_bytes=MMA.k_bytes,
            steps=_steps(problem), tile_k=MMA.k_bytes // problem.dtype.itemsize, channels=problem.in_channels,
        )  # fmt: skip
        constants = source.defines(
            TILE_H=tile.height,
            TILE_W=tile.width,
            WARP_GROUPS=_warp_groups(problem),
            THREADS=threads,
            STEPS=_steps(problem),
            PIXEL_BYTES=_pixel_bytes(problem),
            LINE_BYTES=_line_bytes(problem, tile),
            mma_operands=f"mma_{operand_type_of(problem.dtype)}",
        )
        text = common.source + constants + MMA.source(device) + source.include(__file__, "grouped.cl")
        _, down, across, _ = grid = _grid(problem, tile)
        arguments = *common.arguments, weights, *ints(down, across)
        return Recipe((Launch(text, "conv", arguments, (math.prod(grid),), (threads,)),))


def _warp_groups(problem: ConvProblem) -> int:
    """The groups of one warp: up to 32 channels of them."""
    return 32 // max(problem.in_channels, problem.out_channels)


def _steps(problem: ConvProblem) -> int:
    return ceil_div(problem.gemm_k * problem.dtype.itemsize, MMA.k_bytes)


def _weight_words(problem: ConvProblem) -> int:
    return 2 * _steps(problem) * _warp_groups(problem) * problem.out_channels // MMA.n


def _pixel_bytes(problem: ConvProblem) -> int:
    """An odd number of chunks, so that the same chunk of eight neighbouring pixels lies in different banks."""
    return 2 * _warp_groups(problem) * problem.in_channels * problem.dtype.itemsize + 16


def _line_bytes(problem: ConvProblem, tile: Tile) -> int:
    """With a gap, so that the banks go on in order from the end of one line of the tile to the start of the next."""
    (down, along), pixel = problem.stride, _pixel_bytes(problem)
    least = round_up(problem.windows[-1].extent(tile.width), along) * pixel
    return next(
        (n for n in range(least, least + 128, 16) if (n * down - tile.width * pixel) % 128 == 0), least
    )


def _patch_bytes(problem: ConvProblem, tile: Tile) -> int:
    return problem.windows[0].extent(tile.height) * _line_bytes(problem, tile)


def _grid(problem: ConvProblem, tile: Tile) -> tuple[int, int, int, int]:
    """The tiles along the batch, the height, the width and the groups."""
    down, across = map(ceil_div, problem.out_size, tile)
    return problem.batch, down, across, ceil_div(problem.groups, 2 * _warp_groups(problem))
