"""The weight gradient in 16-bit floats on NVIDIA's tensor cores, by `mma.sync` or by Hopper's `wgmma`."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import ClassVar, NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import ELEMENT_TYPES, STORAGE_ONLY
from .....core.layout import ceil_div, round_up
from .....core.recipe import Recipe
from ....common.gpu_costs import Counts
from ....common.matrix import MMA, WGMMA, MatrixUnit, wgmma_function
from ...chunked import Chunked
from ...im2col import is_matrix
from ...problem import ConvProblem
from ..formulation import Formulation, forms
from ..problem import WeightGradientProblem
from .costs import GradientGpuAlgorithm, split_counts
from .split_k import LONGEST_UNIT_SUM, chunked_recipe, useful_splits

_ROW_BYTES = 128
_MAX_STAGES = 8
_MAX_OVERHANG = 32
#: Tiles that pad the weights this much more than the tightest one are not worth measuring.
_WASTEFUL = 1.35
#: The store of a lone element takes as long as a copy of so many bytes.
_SCATTERED_BYTES = 12


class Tile(NamedTuple):
    #: The warpgroups, and the blocks of 64 columns that each owns.
    warpgroups: int
    blocks: int
    channels: int
    #: Whether one fetch of the input serves all the taps along a line.
    shares_rows: bool
    swapped: bool
    merged_groups: int
    split_k: int = 1


@dataclass(frozen=True)
class _Schedule:
    """How one tile cuts one problem."""

    chunked: Chunked
    tile: Tile
    step: int

    @property
    def conv(self) -> ConvProblem:
        return self.chunked.conv

    @property
    def operand_type(self) -> str:
        return ELEMENT_TYPES[self.conv.dtype].short_name

    @property
    def shared_taps(self) -> int:
        return self.conv.taps[-1] if self.tile.shares_rows else 1

    @property
    def panels(self) -> int:
        return self.tile.warpgroups * self.tile.blocks // self.shared_taps

    @cached_property
    def tiles(self) -> int:
        column_tiles = ceil_div(self.conv.gemm_k // self.shared_taps, self.panels * 64)
        return self.conv.groups * column_tiles * ceil_div(self.conv.out_channels, self.tile.channels)

    @property
    def accumulators(self) -> int:
        """The accumulators of one tile."""
        return self.tile.warpgroups * self.tile.blocks * 64 * self.tile.channels

    @property
    def stage_bytes(self) -> int:
        rows = self.step + (self.shared_taps - 1) * self.conv.dilation[-1]
        return (self.panels * rows + ceil_div(self.tile.channels, 64) * self.step) * _ROW_BYTES

    @property
    def registers(self) -> int:
        return self.tile.blocks * (self.tile.channels // 2 + 10) + 2 * self.panels + 22


class _TensorCores(GradientGpuAlgorithm[Tile]):
    uses_matrix_unit = True
    unit: ClassVar[MatrixUnit]
    #: Pixels in a stage, and the stages that are being multiplied rather than filled.
    step: ClassVar[int]
    busy_stages: ClassVar[int]
    #: (warpgroups, blocks), and the channels, of the tiles.
    shapes: ClassVar[tuple[tuple[int, int], ...]]
    widths: ClassVar[tuple[int, ...]]

    @abstractmethod
    def local_bytes(self, schedule: _Schedule, device: Capabilities) -> int:
        """The local memory that one work-group may use."""

    @abstractmethod
    def unit_source(self, schedule: _Schedule, device: Capabilities) -> str: ...

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        if missing := self.unit.refusal(device):
            return missing
        return None if problem.input.dtype in STORAGE_ONLY else "takes only float16 and bfloat16"

    def settings(self, problem: WeightGradientProblem, device: Capabilities) -> Iterator[Tile]:
        for form in forms(problem, 64):
            chunked, conv = Chunked(form.conv), Chunked(form.conv).conv
            tiles = (
                Tile(*shape, channels, shares_rows, form.swapped, form.merged_groups)
                for shape, channels, shares_rows in product(self.shapes, self.widths, _ways_to_fetch(conv))
            )
            fitting = [s for tile in tiles if self._fits(s := _Schedule(chunked, tile, self.step), device)]
            fitting += self._narrowed(fitting, device)
            tightest = min(s.tiles * s.accumulators for s in fitting)
            for s in (s for s in fitting if s.tiles * s.accumulators <= _WASTEFUL * tightest):
                # A wave is counted at the occupancy that the tile has once it fills the device.
                crowded = replace(s, tile=s.tile._replace(split_k=device.cores + 1))
                steps, least = ceil_div(conv.pixels, self.step), ceil_div(conv.pixels, LONGEST_UNIT_SUM)
                wave_size = device.cores * self._occupancy(crowded, device)
                for split_k in useful_splits(s.tiles, steps, wave_size, least):
                    yield s.tile._replace(split_k=split_k)

    def counts(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, s = parameters, self._schedule(problem, parameters)
        conv, warps, blocks = s.conv, 4 * tile.warpgroups, tile.warpgroups * tile.blocks
        steps = ceil_div(ceil_div(conv.pixels, self.step), tile.split_k)
        substeps, copies = steps * self.step / 16, steps * s.stage_bytes / 512
        locating = 4 * substeps * (8 if is_matrix(conv) else 24) + tile.shares_rows * substeps * (
            8 * warps + 12 * blocks
        )
        gradient_reads = blocks if self.unit is WGMMA else warps
        in_flight = self._stages(s, device) - self.busy_stages
        counts = split_counts(
            conv, device, s.tiles, tile.split_k, s.accumulators, reordered=s.chunked.copied_bytes,
            occupancy=self._occupancy(s, device), warps=warps, multiplying=substeps * blocks * tile.channels / 2,
            instructions=locating + copies * (8 if conv.is_padded else 4) + substeps * warps * 10,
            local=substeps * (16 * blocks + gradient_reads * tile.channels / 4) + 4 * copies,
            fetched=steps * s.stage_bytes, waits=steps / in_flight if self._multiplies_stages(tile) else substeps,
            needs_reduction=tile.split_k > 1,
        )  # fmt: skip
        # The results go out along the input channels. Swapped, each one is a store of its own.
        is_scattered = tile.swapped and problem.output.strides[1] == 1
        return counts._replace(copied=counts.copied + is_scattered * problem.output.size * _SCATTERED_BYTES)

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, s = parameters, self._schedule(problem, parameters)
        form, stages = Formulation(problem, tile.swapped, tile.merged_groups), self._stages(s, device)
        constants = source.defines(
            BLOCKS=tile.blocks, TILE_N=tile.channels, STEP=self.step, STAGES=stages, AHEAD=stages - self.busy_stages,
            SHARED_TAPS=s.shared_taps, MULTIPLIES_STAGES=self._multiplies_stages(tile), IS_SPLIT=tile.split_k > 1,
        )  # fmt: skip
        text = constants + self.unit_source(s, device) + source.include(__file__, "tensor_cores.cl")
        return chunked_recipe(
            form, s.chunked, device, text, tiles=s.tiles, accumulators=s.accumulators, split_k=tile.split_k,
            threads=128 * tile.warpgroups, needs_reduction=tile.split_k > 1,
        )  # fmt: skip

    def _narrowed(self, schedules: list[_Schedule], device: Capabilities) -> list[_Schedule]:
        """Tiles of further widths."""
        return []

    def _multiplies_stages(self, tile: Tile) -> bool:
        """Whether the unit reads the input from local memory itself, and so takes a whole stage without waiting."""
        return self.unit is WGMMA and not tile.shares_rows

    def _schedule(self, problem: WeightGradientProblem, tile: Tile) -> _Schedule:
        return _Schedule(
            Chunked(Formulation(problem, tile.swapped, tile.merged_groups).conv), tile, self.step
        )

    def _stages(self, s: _Schedule, device: Capabilities) -> int:
        return min(_MAX_STAGES, (self.local_bytes(s, device) - _ROW_BYTES) // s.stage_bytes)

    def _occupancy(self, s: _Schedule, device: Capabilities) -> int:
        return device.occupancy(128 * s.tile.warpgroups, s.registers, self._stages(s, device) * s.stage_bytes)

    def _fits(self, s: _Schedule, device: Capabilities) -> bool:
        is_even = s.tile.warpgroups * s.tile.blocks % s.shared_taps == 0
        has_registers = s.registers <= min(
            255, device.architecture.registers // (WGMMA.lanes * s.tile.warpgroups) // 8 * 8
        )
        return is_even and has_registers and self._stages(s, device) >= self.busy_stages + 2


class Mma(_TensorCores):
    name, unit = "mma", MMA
    step, busy_stages = 32, 1
    shapes = (1, 1), (1, 2), (1, 3), (1, 5), (2, 3)
    widths = 16, 32, 64, 96

    def local_bytes(self, schedule: _Schedule, device: Capabilities) -> int:
        return device.standard_local_bytes

    def unit_source(self, schedule: _Schedule, device: Capabilities) -> str:
        multiplies = source.defines(mma_operands=f"mma_{schedule.operand_type}")
        return multiplies + MMA.source(device, prefetch_bytes=_ROW_BYTES) + source.include(__file__, "mma.cl")


class Wgmma(_TensorCores):
    name, unit = "wgmma", WGMMA
    step, busy_stages = 64, 2
    shapes = (1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (7, 1), (2, 2), (2, 3), (3, 2), (3, 3), (5, 2)
    widths = 32, 64, 96, 128, 192, 256

    def local_bytes(self, schedule: _Schedule, device: Capabilities) -> int:
        return device.local_bytes // _wgmma_occupancy(schedule, device) - 1024

    def _narrowed(self, schedules: list[_Schedule], device: Capabilities) -> list[_Schedule]:
        """Where tiles fill most of one wave without split-K, the narrowest ones that still fit it."""
        found = {}
        for s in (s for s in schedules if device.cores // 2 < s.tiles <= device.cores):
            channels = s.conv.out_channels
            across = device.cores * ceil_div(channels, s.tile.channels) // s.tiles
            width = round_up(ceil_div(channels, across), WGMMA.n)
            if width >= 64 and width not in self.widths:
                found[s.tile._replace(channels=width)] = s
        return [replace(s, tile=tile) for tile, s in found.items()]

    def unit_source(self, schedule: _Schedule, device: Capabilities) -> str:
        occupancy = f'"{_wgmma_occupancy(schedule, device)}, of {128 * schedule.tile.warpgroups}"'
        return (
            source.defines(OCCUPANCY=occupancy)
            + WGMMA.source(device, prefetch_bytes=_ROW_BYTES)
            + wgmma_function(
                device,
                "multiply_rows",
                schedule.tile.channels,
                schedule.operand_type,
                transposes_a=True,
                transposes_b=True,
                stores_a=self._multiplies_stages(schedule.tile),
            )
            + source.include(__file__, "wgmma.cl")
        )


def _wgmma_occupancy(s: _Schedule, device: Capabilities) -> int:
    """The work-groups on one multiprocessor: two if they are small and many, so that more warps hide the latency."""
    is_small = s.tile.warpgroups <= 2 and s.tile.blocks == 1 and s.stage_bytes <= 25 * 1024
    return 2 if is_small and s.tiles * s.tile.split_k > device.cores else 1


def _ways_to_fetch(conv: ConvProblem) -> tuple[bool, ...]:
    """The values of `shares_rows` that can work."""
    keeps_width = conv.stride[-1] == 1 and conv.in_size[-1] == conv.out_size[-1]
    return (False, True) if keeps_width and 0 < conv.windows[-1].span - 1 <= _MAX_OVERHANG else (False,)
