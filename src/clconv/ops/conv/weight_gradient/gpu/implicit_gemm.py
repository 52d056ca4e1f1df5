"""The weight gradient as a portable implicit GEMM, for any GPU and any convolution."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import ceil_div
from .....core.recipe import Recipe
from ....common.gpu_costs import WARP, Counts
from ....common.registers import planned_registers, register_file, spill_slowdown
from ....common.vectors import lanes
from ...im2col import im2col_macros
from ...params import kernel_params
from ...problem import ConvProblem
from ..formulation import LONGEST_PLAIN_SUM, Formulation, forms
from ..problem import WeightGradientProblem
from .costs import GradientGpuAlgorithm, split_counts
from .split_k import split_launches, useful_splits


class Tile(NamedTuple):
    columns: int
    channels: int
    #: Pixels in a step, and the side of a work-item's square of accumulators.
    step: int
    own: int
    swapped: bool = False
    merged_groups: int = 1
    split_k: int = 1

    @property
    def threads(self) -> int:
        return self.columns * self.channels // self.own**2


_TILES = (
    Tile(128, 128, 8, 8), Tile(128, 64, 8, 8), Tile(64, 64, 8, 8), Tile(64, 64, 16, 4), Tile(64, 32, 16, 4),
    Tile(32, 32, 16, 4), Tile(32, 16, 8, 4),
)  # fmt: skip


class ImplicitGemm(GradientGpuAlgorithm[Tile]):
    name = "implicit_gemm"

    def is_default_on(self, device: Capabilities) -> bool:
        return device.kind == "gpu"

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        return None if any(self.settings(problem, device)) else "needs groups of 32 work-items"

    def settings(self, problem: WeightGradientProblem, device: Capabilities) -> Iterator[Tile]:
        for form in forms(problem, 16):
            conv = form.conv
            for tile in _TILES:
                fits = (
                    tile.threads <= device.max_group and _local_bytes(conv, tile) <= device.usable_local_bytes
                )
                if fits and tile.own**2 * _words(conv) <= 64:
                    wave_size, steps = (
                        device.cores * _occupancy(conv, device, tile),
                        ceil_div(conv.pixels, tile.step),
                    )
                    least = ceil_div(conv.pixels, LONGEST_PLAIN_SUM)
                    for split_k in useful_splits(_tiles(conv, tile), steps, wave_size, least):
                        yield tile._replace(
                            swapped=form.swapped, merged_groups=form.merged_groups, split_k=split_k
                        )

    def counts(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, conv = parameters, Formulation(problem, parameters.swapped, parameters.merged_groups).conv
        steps = ceil_div(ceil_div(conv.pixels, tile.step), tile.split_k)
        pixels, warps, (x_width, y_width) = steps * tile.step, tile.threads // WARP, _widths(conv, device)
        loads, reads = (
            pixels * (tile.columns / x_width + tile.channels / y_width) / WARP,
            warps * pixels * tile.own / 2,
        )
        return split_counts(
            conv, device, _tiles(conv, tile), tile.split_k, tile.columns * tile.channels,
            occupancy=_occupancy(conv, device, tile), warps=warps,
            multiplying=pixels * tile.columns * tile.channels * _words(conv) / 128,
            instructions=reads + 10 * loads + 50 * warps * steps, local=2 * reads + 8 * loads,
            fetched=pixels * (tile.columns + tile.channels) * conv.dtype.itemsize, waits=steps,
        )._replace(spilling=spill_slowdown(device, _registers(conv, device, tile)))  # fmt: skip

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, form = parameters, Formulation(problem, parameters.swapped, parameters.merged_groups)
        conv = form.conv
        (x_width, y_width), tiles = _widths(conv, device), _tiles(conv, tile)
        constants = im2col_macros(conv, conv.in_channels) + source.defines(
            TILE_M=tile.columns, TILE_N=tile.channels, STEP=tile.step, OWN=tile.own,
            X_WIDTH=x_width, x_run=f"acc{x_width}", GET_X=f"get{x_width}",
            Y_WIDTH=y_width, y_run=f"acc{y_width}", GET_Y=f"get{y_width}",
            # A CPU's compiler takes seconds over the unrolled step.
            UNROLL_STEP="UNROLL" if device.vector_width == 1 else "ROLLED",
        )  # fmt: skip
        constants += register_file(device, _registers(conv, device, tile))
        launches = split_launches(
            form, device, kernel_params(conv, device), constants + source.include(__file__, "implicit_gemm.cl"),
            slots=tiles * tile.columns * tile.channels // 4, split_k=tile.split_k, groups=tiles * tile.split_k,
            threads=tile.threads,
        )  # fmt: skip
        return Recipe(tuple(map(form.wired, launches)))


def _tiles(conv: ConvProblem, tile: Tile) -> int:
    return conv.groups * ceil_div(conv.gemm_k, tile.columns) * ceil_div(conv.out_channels, tile.channels)


def _widths(conv: ConvProblem, device: Capabilities) -> tuple[int, int]:
    """The channels in one load of the input, and in one of the gradient."""
    x_lanes, y_lanes = lanes(conv.input, 1, device), lanes(conv.output, 1, device)
    return math.gcd(4, conv.in_channels, x_lanes), math.gcd(4, conv.out_channels, y_lanes)


def _words(conv: ConvProblem) -> int:
    return accumulator_type(conv.dtype).itemsize // 4


def _local_bytes(conv: ConvProblem, tile: Tile) -> int:
    return 2 * tile.step * (tile.columns + tile.channels + 8) * 4 * _words(conv)


def _registers(conv: ConvProblem, device: Capabilities, tile: Tile) -> int:
    """Roughly, for each work-item."""
    (x_width, y_width), words = _widths(conv, device), _words(conv)
    inputs, gradients = (size * tile.step // tile.threads for size in (tile.columns, tile.channels))
    # Each load of a step has an address, and one of the input has its tap too.
    loading = (inputs + gradients) * words + 5 * inputs // x_width + 2 * gradients // y_width
    hoisted = (tile.own**2 + 2 * tile.own) * words + loading + 32
    return planned_registers(device, (tile.own**2 + 4 * tile.own) * words + 32, hoisted=hoisted)


def _occupancy(conv: ConvProblem, device: Capabilities, tile: Tile) -> int:
    return device.occupancy(tile.threads, _registers(conv, device, tile), _local_bytes(conv, tile))
