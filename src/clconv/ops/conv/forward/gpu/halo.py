"""Layers at stride 1 with few output channels, in 16 bits, on Hopper's tensor cores. See halo.cl."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import STORAGE_ONLY
from .....core.layout import FULL_ALIGNMENT, ceil_div, round_up
from .....core.recipe import Launch, Recipe, ints
from .....core.window import in_three_axes
from ....common.gpu_costs import Counts
from ....common.matrix import WGMMA, operand_type_of, wgmma_function
from ...params import kernel_params
from ...problem import ConvProblem
from . import tensor_cores
from .costs import ForwardGpuAlgorithm

_MOST_COLUMNS = 64
#: The channels in one step, and the side of a block of pixels.
_STEP_CHANNELS, _SIDE = 32, 8
#: A step's products are unrolled.
_MOST_TAPS = 25
#: A lane's registers beside its accumulators.
_OTHER_REGISTERS = 56
_MOST_PATCH_WIDTH = 64


class Tile(NamedTuple):
    #: The blocks of 8×8 pixels in one warpgroup's tile.
    down: int
    across: int
    warpgroups: int

    @property
    def blocks(self) -> int:
        return self.down * self.across

    @property
    def threads(self) -> int:
        return self.warpgroups * WGMMA.lanes


_SHAPES = (1, 1), (1, 2), (2, 2)


class Halo(ForwardGpuAlgorithm[Tile]):
    name = "halo"
    ranks = 2, 3
    uses_matrix_unit = True
    can_run_backwards = True
    is_persistent = True

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if missing := WGMMA.refusal(device):
            return missing
        if problem.dtype not in STORAGE_ONLY:
            return f"does not take {problem.dtype}"
        if problem.groups > 1 or problem.out_channels > _MOST_COLUMNS or max(problem.stride) > 1:
            return f"takes one group of at most {_MOST_COLUMNS} output channels, at stride 1"
        if problem.in_channels % 8 or problem.input.vector_bytes(1) < FULL_ALIGNMENT:
            return "needs an aligned input with a multiple of 8 channels, which lie last"
        if not 1 < math.prod(problem.taps[-2:]) <= _MOST_TAPS:
            return f"takes 2 to {_MOST_TAPS} taps in a plane"
        if not any(self.settings(problem, device)):
            return "cannot hold these weights and a patch of the input in local memory"
        return "takes fewer than 2³⁰ pixels" if problem.pixels >= 2**30 else None

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        for shape, warpgroups in product(_SHAPES, (2, 3)):
            tile = Tile(*shape, warpgroups)
            registers = tile.blocks * _columns(problem) // 2 + _OTHER_REGISTERS
            local_bytes = _weight_bytes(problem) + 2 * warpgroups * _step_chunks(problem) * _chunk_bytes(
                problem, tile
            )
            if (
                registers * tile.threads <= device.architecture.registers
                and local_bytes <= device.usable_local_bytes - 1024
                and _patch(problem, tile)[1] <= _MOST_PATCH_WIDTH
            ):
                yield tile

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        """A tile is one warpgroup's, so the occupancy counts those."""
        tile, columns, tiles = parameters, _columns(problem), math.prod(_grid(problem, parameters))
        steps = problem.tap_lines // problem.taps[-2] * ceil_div(problem.in_channels, _STEP_CHANNELS)
        products = steps * math.prod(problem.taps[-2:]) * _step_chunks(problem) // 2 * tile.blocks
        fetched = steps * _step_chunks(problem) * math.prod(_patch(problem, tile)) * 16
        outputs = tile.blocks * columns // 2
        return Counts(
            tiles=tiles,
            occupancy=tile.warpgroups,
            warps=4,
            multiplying=products * columns / 2,
            instructions=4 * (3 * products + 40 * steps + 3 * outputs + 100) + fetched / 64,
            local=products * (16 + columns / 4) + fetched / 128,
            fetched=fetched + outputs * WGMMA.lanes * 2,
            waits=steps,
            outputs=outputs,
            memory=problem.least_bytes,
            copied=min(tiles, device.cores) * _weight_bytes(problem),
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, common, columns = parameters, kernel_params(problem, device), _columns(problem)
        weights = tensor_cores.weights(
            problem, device, columns=columns, warp_columns=columns, row_bytes=2 * _STEP_CHANNELS,
            steps=_weight_bytes(problem) // (2 * _STEP_CHANNELS * columns), tile_k=_STEP_CHANNELS,
            channels=problem.in_channels, shares_rows=True,
        )  # fmt: skip
        constants = source.defines(
            BLOCKS_H=tile.down,
            BLOCKS_W=tile.across,
            WARPGROUPS=tile.warpgroups,
            PATCH_H=_patch(problem, tile)[0],
            PATCH_W=_patch(problem, tile)[1],
            CHUNK_BYTES=_chunk_bytes(problem, tile),
            TILE_N=columns,
            OCCUPANCY=f'"1, of {tile.threads}"',
        )
        text = (
            common.source
            + constants
            + tensor_cores.shared_source(problem, device, WGMMA, columns)
            + wgmma_function(device, "multiply_rows", columns, operand_type_of(problem.dtype), stores_a=True)
            + source.include(__file__, "halo.cl")
        )
        planes, down, across = _grid(problem, tile)
        tiles = planes * down * across
        arguments = *common.arguments, weights, *ints(tiles, down, across)
        return Recipe((Launch(text, "conv", arguments, (min(tiles, device.cores),), (tile.threads,)),))


def _columns(problem: ConvProblem) -> int:
    return round_up(problem.out_channels, WGMMA.n if problem.out_channels <= WGMMA.n else 16)


def _step_chunks(problem: ConvProblem) -> int:
    return 4 if problem.in_channels > 16 else 2


def _weight_bytes(problem: ConvProblem) -> int:
    return math.prod(problem.taps) * round_up(problem.in_channels, _STEP_CHANNELS) * _columns(problem) * 2


def _patch(problem: ConvProblem, tile: Tile) -> tuple[int, int]:
    height, width = problem.windows[-2:]
    return height.extent(tile.down * _SIDE), width.extent(tile.across * _SIDE)


def _chunk_bytes(problem: ConvProblem, tile: Tile) -> int:
    """With a gap, so that the chunks which eight work-items copy together land in different banks."""
    return round_up(math.prod(_patch(problem, tile)) * 16, 128) + 128 // _step_chunks(problem)


def _grid(problem: ConvProblem, tile: Tile) -> tuple[int, int, int]:
    """The output's planes in the whole batch, and the tiles down and across each."""
    depth, height, width = in_three_axes(problem.out_size, 1)
    return problem.batch * depth, ceil_div(height, tile.down * _SIDE), ceil_div(width, tile.across * _SIDE)
