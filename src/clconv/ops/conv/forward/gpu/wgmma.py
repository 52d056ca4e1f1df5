"""Implicit GEMM on Hopper's tensor cores by `wgmma`, with warp specialisation. See wgmma.cl."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import STORAGE_ONLY
from .....core.layout import ceil_div, round_up
from .....core.recipe import Recipe, Table, longs
from ....common.gpu_costs import Counts
from ....common.matrix import WGMMA, operand_type_of, wgmma_function
from ...chunked import chunked_input
from ...packing import weight_arguments
from ...problem import ConvProblem
from . import prologue, tensor_cores
from .costs import ForwardGpuAlgorithm, name_by_size
from .gemm import Tiling, useful_columns, useful_splits

_ROW_BYTES = 128
#: The padding mask is one word, with a bit for each plane, line and column of taps.
_MAX_TAPS = 31
_MAX_STAGES = 8
#: The bytes of weights that a work-group packs for each clock that this delays it.
_PACKED_PER_CLOCK = 48
_COLUMNS = (8, 16, 32, 64, 96, 128, 192, 256)


class Tile(NamedTuple):
    #: The consumer warpgroups, and the blocks of 64 rows that each owns.
    warpgroups: int
    blocks: int
    columns: int
    #: Work-groups on one multiprocessor.
    occupancy: int = 1
    #: Whether one fetch of the input serves all the taps along a line.
    shares_rows: bool = False
    split_k: int = 1

    @property
    def rows(self) -> int:
        return self.warpgroups * self.blocks * WGMMA.m

    @property
    def threads(self) -> int:
        return (self.warpgroups + 1) * WGMMA.lanes

    @property
    def lane_accumulators(self) -> int:
        return WGMMA.accumulators(self.blocks * WGMMA.m, self.columns)


class Phase(NamedTuple):
    """Those outputs of a transposed convolution that lie a stride apart."""

    #: Each tap's index in the window, and among the weights.
    taps: tuple[tuple[int, int], ...]
    #: From the first phase's outputs and residuals to its own, in elements.
    output_shift: int
    residual_shift: int


class Phases(NamedTuple):
    """A transposed convolution, as schedule.cl runs it."""

    each: tuple[Phase, ...]
    #: Its operands, with the weights as they are.
    whole: ConvProblem


#: (warpgroups, blocks, occupancy)
_SHAPES = ((2, 1, 1), (2, 2, 1), (3, 1, 1), (3, 2, 1), (4, 1, 1), (1, 1, 2), (1, 2, 2))


@dataclass(frozen=True)
class _Budget:
    """How one tile shares out a multiprocessor's local memory and registers."""

    problem: ConvProblem
    device: Capabilities
    tile: Tile
    phases: Phases | None

    @cached_property
    def tiling(self) -> Tiling:
        problem, tile, channels = self.problem, self.tile, chunked_input(self.problem).conv.in_channels
        per_substep = WGMMA.k_bytes // problem.dtype.itemsize
        substeps = ceil_div(
            channels * (1 if tile.shares_rows or self.phases else math.prod(problem.taps)), per_substep
        )
        # The fewest steps that cover K, each no longer than it must be.
        tile_k = ceil_div(substeps, ceil_div(substeps, 4)) * per_substep
        return Tiling(problem, tile.rows, tile.columns, tile_k, channels, tile.split_k)

    @property
    def shared_taps(self) -> int:
        return self.problem.taps[-1] if self.tile.shares_rows else 1

    @property
    def input_steps(self) -> int:
        tiling = self.tiling
        blocks = ceil_div(tiling.channels, tiling.tile_k)
        if self.phases:
            return math.prod(self.phases.whole.taps) * blocks
        return self.problem.tap_lines * blocks if self.tile.shares_rows else tiling.steps

    @property
    def phase_count(self) -> int:
        return len(self.phases.each) if self.phases else 1

    @property
    def tiles(self) -> int:
        return self.tiling.tiles * self.phase_count

    @property
    def steps(self) -> int:
        return self.input_steps * self.shared_taps

    @property
    def stage_rows(self) -> int:
        return self.tile.rows + (self.shared_taps - 1) * self.problem.dilation[-1]

    @property
    def weight_bytes(self) -> int:
        return tensor_cores.parts(self.problem) * self.tile.columns * _ROW_BYTES

    @property
    def room(self) -> int:
        """Local memory for the rings, less the barriers and what the driver keeps for each work-group."""
        return self.device.local_bytes // self.tile.occupancy - 1024

    @property
    def weight_sets(self) -> int:
        return self.tiling.column_tiles * self.problem.groups

    @cached_property
    def keeps_weights(self) -> bool:
        """Whether each work-group can serve one set of columns only, and hold all their weights."""
        wave_size, least = self.device.cores * self.tile.occupancy, 3 if self.tile.shares_rows else 4
        fits = self.steps * self.weight_bytes + least * self.stage_rows * _ROW_BYTES <= self.room
        return (
            fits
            and not self.phases
            and self.steps <= 48
            and self.tile.split_k == 1
            and wave_size % self.weight_sets * 16 <= wave_size
        )

    @property
    def multiplies_stages(self) -> bool:
        """Whether the tensor cores read the input from local memory. Rounding float32 and a prologue need registers."""
        return self.problem.dtype in STORAGE_ONLY and not self.tile.shares_rows and not self.problem.prologue

    @cached_property
    def stages(self) -> tuple[int, int]:
        """The stages of the input's ring and of the weights'. Both prefetch about equally far ahead."""
        input_bytes, room = self.stage_rows * _ROW_BYTES, self.room
        if self.keeps_weights:
            return min(_MAX_STAGES, (room - self.steps * self.weight_bytes) // input_bytes), self.steps
        if self.multiplies_stages:
            both = min(_MAX_STAGES, room // (input_bytes + self.weight_bytes))
            return both, both
        inputs = min(_MAX_STAGES, max(2, room // (input_bytes + self.shared_taps * self.weight_bytes)))
        weights = min(inputs * self.shared_taps, 16, (room - inputs * input_bytes) // self.weight_bytes)
        return min(_MAX_STAGES, (room - weights * self.weight_bytes) // input_bytes), weights

    @property
    def groups(self) -> int:
        """The work-groups for each split. Split-K is only chosen where every tile has a work-group of its own."""
        wave_size = self.device.cores * self.tile.occupancy
        return min(self.tiles, wave_size - wave_size % self.weight_sets if self.keeps_weights else wave_size)

    @property
    def initial_registers(self) -> int:
        """Each lane's share at the start, before `setmaxnreg` moves them."""
        return self.device.architecture.registers // (self.tile.threads * self.tile.occupancy) // 8 * 8

    @cached_property
    def registers(self) -> tuple[int, int]:
        """The registers of a producer's lane, and of a consumer's."""
        tile = self.tile
        each = self.initial_registers
        fetching = round_up(24 + 2 * ceil_div(self.stage_rows, 16) + 8 * bool(self.problem.prologue), 8)
        return fetching, min(232, (each * (tile.warpgroups + 1) - fetching) // tile.warpgroups // 8 * 8)

    def _registers_needed(self, burst: int) -> int:
        tile = self.tile
        fragments = 0 if self.multiplies_stages else 8 * burst
        others = 32 + burst * prologue.registers(self.problem, tile.blocks)
        return tile.blocks * (tile.columns // 2 + fragments) * tensor_cores.parts(self.problem) + others

    @property
    def burst(self) -> int:
        """Substeps that start together. Two bursts' fragments are live at once."""
        is_even = self.tiling.tile_k * self.problem.dtype.itemsize // WGMMA.k_bytes != 2
        return 2 if is_even and self._registers_needed(2) <= self.registers[1] else 1

    @property
    def fits(self) -> bool:
        has_stages = self.keeps_weights or (
            self.stages[1] >= 3 and self.stages[0] >= 3 - self.tile.shares_rows
        )
        # ptxas checks that each single instruction fits the registers that a lane has before setmaxnreg.
        assembles = self.tile.columns // 2 + 32 <= self.initial_registers
        return (
            has_stages
            and assembles
            and self._registers_needed(1) <= self.registers[1]
            and self.stage_rows <= 448
        )


class Wgmma(ForwardGpuAlgorithm[Tile]):
    name = "wgmma"
    ranks = 2, 3
    uses_matrix_unit = True
    can_run_backwards = True
    can_fuse_prologue = True
    is_persistent = True

    def __init__(self, phases: Phases | None = None) -> None:
        self._phases = phases

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if device.has("wgmma") and problem.is_padded and sum(problem.taps) > _MAX_TAPS:
            return f"takes padded kernels whose sides add up to {_MAX_TAPS} at most"
        return tensor_cores.refusal(problem, device, WGMMA) or prologue.refusal(problem)

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Tile]:
        phases = self._phases
        for warpgroups, blocks, occupancy in _SHAPES:
            rows, wave_size = warpgroups * blocks * WGMMA.m, device.cores * occupancy
            widths = useful_columns(problem, _COLUMNS, 64)
            if not phases:
                widths |= _width_for_one_wave(problem, rows, wave_size)
            for columns, shares_rows in product(
                sorted(widths), [False] if phases else _ways_to_fetch(problem)
            ):
                tile = Tile(warpgroups, blocks, columns, occupancy, shares_rows)
                whole = _Budget(problem, device, tile, phases)
                for split_k in [1] if phases else useful_splits(whole.tiles, whole.steps, wave_size):
                    budget = _Budget(problem, device, tile._replace(split_k=split_k), phases)
                    if split_k <= budget.input_steps and budget.fits:
                        yield budget.tile

    def coefficients_name(self, problem: ConvProblem, device: Capabilities) -> str:
        if tensor_cores.is_strict(problem):
            return f"{self.name}, strict"
        return name_by_size(self.name, problem, device)

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, budget = parameters, _Budget(problem, device, parameters, self._phases)
        # For a tile of the average phase.
        steps, input_steps = budget.steps / budget.phase_count, budget.input_steps / budget.phase_count
        step_bytes, parts = budget.tiling.tile_k * problem.dtype.itemsize, tensor_cores.parts(problem)
        products = steps * step_bytes / WGMMA.k_bytes * tile.warpgroups * tile.blocks
        reloads = budget.groups / budget.tiling.tiles if budget.keeps_weights else 1
        fetched = input_steps * budget.stage_rows * step_bytes + steps * budget.weight_bytes * reloads
        gathering = budget.stage_rows * (input_steps * 1.5 + (10 if problem.is_padded else 2))
        rounding = 0 if problem.dtype in STORAGE_ONLY else products * 32 * parts
        rounding += products * 4 * prologue.instructions(problem)
        counts = budget.tiling.counts(
            reordered=chunked_input(problem).copied_bytes,
            occupancy=tile.occupancy,
            warps=4 * tile.warpgroups,
            multiplying=products * parts * tile.columns / 2,
            instructions=steps * tile.warpgroups * 200 + gathering + rounding,
            local=products * (16 + parts * tile.columns / 4) + fetched / 128,
            fetched=fetched * tensor_cores.overfetch(problem),
            waits=steps if budget.multiplies_stages else steps * step_bytes / WGMMA.k_bytes / budget.burst,
            steps=budget.input_steps,
        )
        if self._phases:
            whole = self._phases.whole
            return counts._replace(tiles=budget.tiles, memory=whole.least_bytes)
        return counts

    def own_packing_seconds(
        self, problem: ConvProblem, device: Capabilities, parameters: Tile
    ) -> float | None:
        budget = _Budget(problem, device, parameters, self._phases)
        if not (_has_whole_chunks(problem) and parameters.columns % 32 == 0 and budget.keeps_weights):
            return None
        return parameters.occupancy * budget.steps * budget.weight_bytes / _PACKED_PER_CLOCK / device.clock_hz

    def recipe_with_own_packing(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        return self._recipe(_Budget(problem, device, parameters, self._phases), packs_weights=True)

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Tile) -> Recipe:
        return self._recipe(_Budget(problem, device, parameters, self._phases), packs_weights=False)

    def _recipe(self, budget: _Budget, *, packs_weights: bool) -> Recipe:
        problem, device, tile = budget.problem, budget.device, budget.tile
        tiling, phases = budget.tiling, self._phases
        channels = round_up(tiling.channels, tiling.tile_k) if phases else tiling.channels
        weights = tensor_cores.weights(
            phases.whole if phases else problem, device, columns=tile.columns, warp_columns=tile.columns,
            row_bytes=_ROW_BYTES, steps=budget.steps, tile_k=tiling.tile_k, channels=channels,
            shares_rows=tile.shares_rows,
        )  # fmt: skip
        constants = source.defines(
            BLOCKS=tile.blocks, BLOCK_PITCH=WGMMA.m, SHARED_TAPS=budget.shared_taps, BURST=budget.burst,
            INPUT_STAGES=budget.stages[0], WEIGHT_STAGES=budget.stages[1], KEEPS_WEIGHTS=budget.keeps_weights,
            FETCH_REGISTERS=budget.registers[0], MULTIPLY_REGISTERS=budget.registers[1],
            OCCUPANCY=f'"{tile.occupancy}, of {tile.threads}"', INPUT_STEPS=budget.input_steps,
            MULTIPLIES_STAGES=budget.multiplies_stages, PACKS_WEIGHTS=packs_weights,
            COLUMNS_ADJOIN=packs_weights and problem.weight.strides[0] == 1,
        )  # fmt: skip
        fused = prologue.fused(problem)
        text = (
            constants
            + fused.source
            + _phase_macros(phases.each if phases else ())
            + tensor_cores.shared_source(problem, device, WGMMA, tile.columns)
            + wgmma_function(
                device,
                "multiply_rows",
                tile.columns,
                operand_type_of(problem.dtype),
                stores_a=budget.multiplies_stages,
            )
            + wgmma_function(device, "correct_rows", tile.columns, "bf16")
            + tensor_cores.tile_source(tile.lane_accumulators)
            + source.include(__file__, "wgmma.cl")
        )
        chunked = chunked_input(problem)
        arguments = (
            *tensor_cores.reduction_arguments(tiling, tile.threads, tile.lane_accumulators),
            *(weight_arguments(problem) if packs_weights else [weights]),
            *longs(budget.tiles),
            *([Table(np.array([phase[1:] for phase in phases.each], np.int64).tobytes())] if phases else []),
            *fused.arguments,
        )
        return Recipe(
            (
                *chunked.launches,
                tiling.launch(device, chunked.input, text, budget.groups, tile.threads, *arguments),
            )
        )


def _has_whole_chunks(problem: ConvProblem) -> bool:
    """Whether the weights lie in aligned runs of eight 16-bit values, along their input or their output channels."""
    counts = problem.in_channels, problem.out_channels, problem.weight_group_stride or 0
    is_aligned = max(map(problem.weight.vector_bytes, (0, 1))) >= 16
    return problem.dtype in STORAGE_ONLY and is_aligned and math.gcd(*counts) % 8 == 0


def _phase_macros(phases: tuple[Phase, ...]) -> str:
    counts = [len(phase.taps) for phase in phases]
    return source.defines(
        PHASES=len(phases),
        HAS_EMPTY_PHASES=0 in counts,
        PHASE_TAPS=", ".join(str(place | index << 16) for phase in phases for place, index in phase.taps),
        PHASE_STARTS=", ".join(map(str, accumulate(counts, initial=0))),
    )


def _width_for_one_wave(problem: ConvProblem, rows: int, wave_size: int) -> set[int]:
    """The narrowest tile with which all tiles fit one wave. It can fill a device that the usual widths cannot."""
    across = wave_size // (ceil_div(problem.pixels, rows) * problem.groups)
    columns = round_up(ceil_div(problem.out_channels, across), 16) if across else 0
    return {columns} if 64 < columns < max(_COLUMNS) else set()


def _ways_to_fetch(problem: ConvProblem) -> tuple[bool, ...]:
    """The values of `shares_rows` that can work, and may win."""
    overhang = problem.windows[-1].span - 1
    if problem.stride[-1] > 1 or problem.in_size[-1] != problem.out_size[-1] or not overhang:
        return (False,)
    fills_rows = problem.in_channels * problem.dtype.itemsize >= _ROW_BYTES
    return (True,) if fills_rows and overhang <= 32 else (False, True)
