"""Stacks of matrix products on NVIDIA's tensor cores, by `mma.sync` or Hopper's `wgmma`. All sizes are arguments."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32, STORAGE_ONLY
from ....core.layout import FULL_ALIGNMENT, Layout, ceil_div
from ....core.recipe import Recipe
from ...common.gpu_costs import WARP, Counts
from ...common.matrix import MMA, WGMMA, MatrixUnit, long_sum_refusal, operand_type_of, wgmma_function
from ...common.stack import densest_axis
from ..problem import MatmulProblem
from .tiles import GpuMatmul, Tiling

#: The local memory through which a warp stores its results.
_OUTPUT_BYTES = 16 * 144
#: The C type of so many bytes.
_PIECES = {2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}
#: The most that a `wgmma` tile has. A larger one leaves a core too few work-groups to hide a short sum's start and end.
_OUTPUTS_FOR_TWO_STEPS = 64 * 128
#: BURST of `stages.cl`.
_BURST = 16


class Tile(NamedTuple):
    rows: int
    columns: int
    #: The accumulators of one warp.
    warp_rows: int
    warp_columns: int
    stages: int
    split_k: int = 1

    @property
    def threads(self) -> int:
        return WARP * self.rows // self.warp_rows * self.columns // self.warp_columns


class _Side(NamedTuple):
    """The struct `Side`."""

    rows: int
    is_transposed: bool
    access_bytes: int

    @classmethod
    def of(cls, matrices: Layout, rows: int, *, k_axis: int) -> "_Side":
        axis = densest_axis(matrices, k_axis)
        line_bytes = matrices.shape[axis] * matrices.dtype.itemsize
        return cls(rows, axis != k_axis, math.gcd(matrices.vector_bytes(axis), line_bytes, FULL_ALIGNMENT))

    @property
    def is_gathered(self) -> bool:
        return self.access_bytes < 4


class _TensorCores(GpuMatmul[Tile]):
    uses_matrix_unit = True
    unit: ClassVar[MatrixUnit]
    #: The bytes of K in a stage.
    step_bytes: ClassVar[int]
    #: Each with the most stages that it may have.
    tiles: ClassVar[tuple[Tile, ...]]

    @abstractmethod
    def most_local_bytes(self, device: Capabilities) -> int: ...

    @abstractmethod
    def unit_source(self, problem: MatmulProblem, device: Capabilities, tile: Tile) -> str: ...

    @abstractmethod
    def fragment_registers(self, tile: Tile) -> int: ...

    @abstractmethod
    def read_rows(self, tile: Tile) -> int:
        """The rows of both operands that the products read from a stage, counted each time that they are read."""

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        if missing := self.unit.refusal(device):
            return missing
        if problem.dtype not in STORAGE_ONLY and not (problem.allows_tf32 and self.unit is MMA):
            return "takes only float16 and bfloat16" + ", and float32 with precision='high'" * (
                self.unit is MMA
            )
        if not any(self.settings(problem, device)):
            return "needs work-groups of 128 work-items and more local memory"
        return long_sum_refusal(problem.left.shape[-1])

    def settings(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Tile]:
        found: dict[Tile, None] = {}
        for tile in self.tiles:
            whole = self._tiling(problem, tile)
            if self.unit is WGMMA and tile.rows * tile.columns > _OUTPUTS_FOR_TWO_STEPS * ceil_div(
                whole.steps, 2
            ):
                continue
            room = self.most_local_bytes(device) // ((tile.rows + tile.columns) * self.step_bytes)
            # More stages than steps would only lower the occupancy.
            fitted = tile._replace(stages=min(tile.stages, room, whole.steps))
            if fitted.stages >= min(2, whole.steps) and tile.threads <= device.max_group:
                splits = whole.useful_splits(device.cores * self._occupancy(problem, device, fitted))
                found |= dict.fromkeys(fitted._replace(split_k=split_k) for split_k in splits)
        return iter(found)

    def counts(self, problem: MatmulProblem, device: Capabilities, parameters: Tile) -> Counts:
        tile, tiling, sides = parameters, self._tiling(problem, parameters), _sides(problem, parameters)
        steps, warps = tiling.steps, tile.threads // WARP
        stage_bytes = (tile.rows + tile.columns) * self.step_bytes
        accesses = sum(side.rows / side.access_bytes for side in sides) * self.step_bytes / WARP
        # Loads through registers are awaited at once, a burst at a time.
        bursts = sum(
            ceil_div(side.rows * self.step_bytes, 4 * _BURST * tile.threads)
            for side in sides
            if side.is_gathered
        )
        reads = self.read_rows(tile) * self.step_bytes / 128
        rounding = reads * (problem.dtype == FLOAT32)
        return tiling.counts(
            device,
            occupancy=self._occupancy(problem, device, tile),
            warps=warps,
            multiplying=steps * tile.rows * tile.columns * self.step_bytes / 4096,
            instructions=steps * (30 * warps + 5 * accesses + rounding),
            local=steps * (reads + stage_bytes / 128 + accesses),
            fetched=steps * stage_bytes,
            waits=steps * (1 / self._stages_ahead(tile, tiling) + bursts),
        )

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, tiling, (a, b) = parameters, self._tiling(problem, parameters), _sides(problem, parameters)
        constants = source.defines(
            TILE_M=tile.rows, TILE_N=tile.columns, TILE_K=tiling.tile_k, THREADS=tile.threads,
            BLOCKS=tile.warp_rows // MMA.m, WARP_N=tile.warp_columns, STAGES=tile.stages,
            AHEAD=self._stages_ahead(tile, tiling), ITEM_BYTES=problem.dtype.itemsize, SIDE_A=source.struct("Side", a),
            SIDE_B=source.struct("Side", b), piece_t=_PIECES[tiling.output_lanes(device) * problem.dtype.itemsize],
            pack_pair="" if problem.dtype == FLOAT32 else f"pack_{operand_type_of(problem.dtype)}x2",
        )  # fmt: skip
        text = (
            constants + self.unit_source(problem, device, tile) + source.include(__file__, "tensor_cores.cl")
        )
        return tiling.recipe(device, text, tile.threads)

    def _tiling(self, problem: MatmulProblem, tile: Tile) -> Tiling:
        tile_k = self.step_bytes // problem.dtype.itemsize
        return Tiling(problem, tile.rows, tile.columns, tile_k, tile.split_k)

    def _stages_ahead(self, tile: Tile, tiling: Tiling) -> int:
        """Those in flight. Where there are enough, one step's `wgmma`s still run while the next one's start."""
        if tile.stages >= tiling.steps:
            return tile.stages
        return tile.stages - (2 if self.unit is WGMMA and tile.stages >= 4 else 1)

    def _occupancy(self, problem: MatmulProblem, device: Capabilities, tile: Tile) -> int:
        ring = tile.stages * (tile.rows + tile.columns) * self.step_bytes
        is_narrow = any(side.access_bytes < FULL_ALIGNMENT for side in _sides(problem, tile))
        registers = MMA.accumulators(tile.warp_rows, tile.warp_columns) + self.fragment_registers(tile)
        registers += 48 + 2 * _BURST * is_narrow
        return device.occupancy(tile.threads, registers, max(ring, tile.threads // WARP * _OUTPUT_BYTES))


class MmaMatmul(_TensorCores):
    name = convolution = "mma"
    unit, step_bytes = MMA, 64
    tiles = (
        Tile(128, 128, 64, 64, 3), Tile(128, 64, 64, 32, 4), Tile(64, 128, 32, 64, 4), Tile(64, 64, 32, 32, 4),
        Tile(64, 32, 16, 32, 6), Tile(32, 64, 16, 32, 6), Tile(32, 32, 16, 16, 8),
    )  # fmt: skip

    def most_local_bytes(self, device: Capabilities) -> int:
        return min(device.standard_local_bytes, device.usable_local_bytes)

    def fragment_registers(self, tile: Tile) -> int:
        return (tile.warp_rows + tile.warp_columns) // 2

    def read_rows(self, tile: Tile) -> int:
        return tile.threads // WARP * (tile.warp_rows + tile.warp_columns)

    def unit_source(self, problem: MatmulProblem, device: Capabilities, tile: Tile) -> str:
        product = source.defines(mma_operands=f"mma_{operand_type_of(problem.dtype)}")
        return product + MMA.source(device, prefetch_bytes=128) + source.include(__file__, "mma.cl")


class WgmmaMatmul(_TensorCores):
    name = convolution = "wgmma"
    unit, step_bytes = WGMMA, 128
    tiles = (
        Tile(128, 256, 16, 256, 4), Tile(256, 128, 32, 128, 4), Tile(128, 128, 16, 128, 3), Tile(128, 128, 16, 128, 6),
        Tile(128, 64, 16, 64, 3), Tile(128, 64, 16, 64, 8), Tile(64, 128, 16, 128, 3), Tile(64, 128, 16, 128, 8),
        Tile(64, 64, 16, 64, 2), Tile(64, 64, 16, 64, 4), Tile(64, 64, 16, 64, 8),
    )  # fmt: skip

    def most_local_bytes(self, device: Capabilities) -> int:
        return device.usable_local_bytes - device.architecture.reserved_local_bytes

    def fragment_registers(self, tile: Tile) -> int:
        return 0

    def read_rows(self, tile: Tile) -> int:
        return tile.rows // WGMMA.m * (WGMMA.m + tile.columns)

    def unit_source(self, problem: MatmulProblem, device: Capabilities, tile: Tile) -> str:
        a, b = _sides(problem, tile)
        product = wgmma_function(
            device, "multiply_rows", tile.columns, operand_type_of(problem.dtype), stores_a=True,
            transposes_a=a.is_transposed, transposes_b=b.is_transposed,
        )  # fmt: skip
        bounds = source.defines(OCCUPANCY=f'"{self._occupancy(problem, device, tile)}, of {tile.threads}"')
        return (
            bounds + WGMMA.source(device, prefetch_bytes=128) + product + source.include(__file__, "wgmma.cl")
        )


def _sides(problem: MatmulProblem, tile: Tile) -> tuple[_Side, _Side]:
    return _Side.of(problem.left, tile.rows, k_axis=-1), _Side.of(problem.right, tile.columns, k_axis=-2)
