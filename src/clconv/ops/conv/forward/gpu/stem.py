"""Layers with few input channels, such as a network's first, on tensor cores."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import ELEMENT_TYPES
from .....core.layout import ceil_div, round_up
from .....core.recipe import Launch, Recipe, Table, ints
from .....core.window import Window, in_three_axes
from ....common.gpu_costs import WARP, Counts
from ....common.matrix import MMA
from ...params import kernel_params
from ...problem import ConvProblem
from . import tensor_cores
from .costs import ForwardGpuAlgorithm
from .gemm import useful_columns

_MAX_CHANNELS = 16
#: Beyond this, the tensor cores' truncation would show in strict float32.
_MAX_STRICT_K = 768


class Tile(NamedTuple):
    height: int
    width: int
    warps: int
    columns: int

    @property
    def blocks(self) -> int:
        """The blocks of 16 pixels that each warp owns."""
        return self.height * self.width // self.warps // MMA.m


_SHAPES = ((8, 16, 4), (16, 8, 4), (16, 16, 4), (8, 32, 4))
#: For signals, and other outputs that are too low to fill those.
_FLAT_SHAPES = ((1, 128, 4), (1, 256, 4))
_COLUMNS = (8, 16, 32, 64, 96)
_MOST_ACCUMULATORS = 128


class Stem(ForwardGpuAlgorithm[Tile]):
    name = "stem"
    ranks = 2, 3
    uses_matrix_unit = True

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if why := tensor_cores.refusal(problem, device, MMA):
            return why
        if problem.groups > 1 or problem.in_channels > _MAX_CHANNELS:
            return f"takes one group of at most {_MAX_CHANNELS} input channels"
        is_too_deep = tensor_cores.is_strict(problem) and problem.gemm_k > _MAX_STRICT_K
        return "does not take so large a window" if is_too_deep or not any(_tiles(problem, device)) else None

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        return _tiles(problem, device)

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, itemsize, parts = parameters, problem.dtype.itemsize, tensor_cores.parts(problem)
        patch, passes = math.prod(_patch(problem, tile)), ceil_div(problem.out_channels, tile.columns)
        steps, outputs = (
            passes * _steps(problem) * tile.warps,
            tile.height * tile.width * passes * tile.columns,
        )
        reads = 4 * tile.blocks * (2 if itemsize == 2 and not _is_paired(problem) else 1)
        # Neighbouring pixels that lie a multiple of eight words apart meet in the same banks.
        conflicts = max(1, math.gcd(problem.stride[-1] * problem.in_channels * itemsize // 4, 32) / 4)
        registers = tile.blocks * (tile.columns // 2 + 8 * parts) + tile.columns // 4 * parts + 24
        return Counts(
            tiles=math.prod(_grid(problem, tile)),
            occupancy=device.occupancy(tile.warps * WARP, registers, patch * itemsize),
            warps=tile.warps,
            multiplying=steps * parts * tile.blocks * tile.columns / 8,
            instructions=patch / 4
            + outputs / 16
            + steps * (reads * (2 if itemsize == 2 else 2 + 2 * parts) + 8),
            local=patch / 12
            + outputs * itemsize / 64
            + steps * (reads * conflicts + parts * tile.columns / 4),
            # Each warp fetches the weights for itself.
            fetched=(patch + outputs) * itemsize + steps * parts * tile.columns * MMA.k_bytes,
            waits=steps / tile.warps,
            outputs=outputs / tile.warps / WARP,
            memory=problem.least_bytes,
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, common = parameters, kernel_params(problem, device)
        weights = tensor_cores.weights(
            problem, device, columns=tile.columns, warp_columns=tile.columns, row_bytes=MMA.k_bytes,
            steps=_steps(problem), tile_k=MMA.k_bytes // problem.dtype.itemsize, channels=problem.in_channels,
            line=_line(problem),
        )  # fmt: skip
        bits_t, threads = ELEMENT_TYPES[problem.dtype].bits_name, tile.warps * MMA.lanes
        constants = source.defines(
            TILE_H=tile.height, TILE_W=tile.width, TILE_N=tile.columns, THREADS=threads, STEPS=_steps(problem),
            PITCH=_patch(problem, tile)[2], IS_PAIRED=_is_paired(problem), bits_t=bits_t,
            UNROLL_STEPS="UNROLL" if _steps(problem) <= 4 else '_Pragma("unroll 2")',
        )  # fmt: skip
        text = common.source + constants + tensor_cores.shared_source(problem, device, MMA, tile.columns)
        text += source.include(__file__, "stem.cl")
        planes, down, across = _grid(problem, tile)
        arguments = *common.arguments, weights, _taps(problem, tile), *ints(down, across)
        return Recipe((Launch(text, "conv", arguments, (planes * down * across,), (threads,)),))


def _taps(problem: ConvProblem, tile: Tile) -> Table:
    """For each word of K, the `places` and `mask` of stem.cl's `operand`."""
    itemsize, channels = problem.dtype.itemsize, problem.in_channels
    row, along = np.divmod(np.arange(_steps(problem) * MMA.k_bytes // itemsize), _line(problem))
    exists = (row < problem.tap_lines) & (along < problem.taps[-1] * channels)
    (plane, line), (_, height, pitch) = np.divmod(row, problem.taps[-2]), _patch(problem, tile)
    offsets = (plane * height + line * problem.dilation[-2]) * pitch
    offsets += along // channels * problem.dilation[-1] * channels + along % channels
    if _is_paired(problem):
        offsets[1::2] = 0
    places, masks = (
        np.where(exists, v, 0).astype(f"<i{itemsize}").view("<u4") for v in (offsets * itemsize, -1)
    )
    return Table(np.stack([places, masks], axis=1).tobytes())


def _tiles(problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
    shapes = _SHAPES + _FLAT_SHAPES * (problem.out_size[-2] < 8)
    for shape, columns in product(shapes, sorted(useful_columns(problem, _COLUMNS, 32))):
        tile = Tile(*shape, columns)
        patch_bytes = math.prod(_patch(problem, tile)) * problem.dtype.itemsize
        if tile.blocks * columns <= _MOST_ACCUMULATORS * 2 and patch_bytes <= device.standard_local_bytes:
            yield tile


def _grid(problem: ConvProblem, tile: Tile) -> tuple[int, int, int]:
    """The output's planes in the whole batch, and the tiles down and across each."""
    depth, height, width = in_three_axes(problem.out_size, 1)
    return problem.batch * depth, ceil_div(height, tile.height), ceil_div(width, tile.width)


def _patch(problem: ConvProblem, tile: Tile) -> tuple[int, int, int]:
    """The planes of the input patch, the lines of a plane, and the elements of a line."""
    depth, height, width = in_three_axes(problem.windows, Window())
    return depth.size, height.extent(tile.height), round_up(width.extent(tile.width) * problem.in_channels, 2)


def _is_paired(problem: ConvProblem) -> bool:
    """Whether each two 16-bit neighbours along K are one aligned word of the patch, for every pixel."""
    steps_evenly = problem.dilation[-1] == 1 and problem.stride[-1] % 2 == 0
    return problem.dtype.itemsize == 2 and (problem.in_channels % 2 == 0 or steps_evenly)


def _line(problem: ConvProblem) -> int:
    """The length along K of one line of taps."""
    return round_up(problem.taps[-1] * problem.in_channels, 2 if _is_paired(problem) else 1)


def _steps(problem: ConvProblem) -> int:
    return ceil_div(problem.tap_lines * _line(problem) * problem.dtype.itemsize, MMA.k_bytes)
