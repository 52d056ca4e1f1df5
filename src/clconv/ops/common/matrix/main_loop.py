"""The tiles of `main_loop.cl`: which of them suit a device, what they ask of it, and their source."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT16
from ....core.layout import FULL_ALIGNMENT, DType, Layout, ceil_div
from ....core.precision import NOT_EXACT
from ..gpu_costs import WARP
from ..stack import densest_axis
from . import long_sum_refusal
from .units import LoopUnit, unit_of

#: What `algorithm=` calls every kernel on this loop.
NAME = "matrix_unit"
#: Halves in the 16 bytes that one load fetches.
CHUNK = 8
#: Registers for addresses, counters and the like.
_OTHER_REGISTERS = 30
#: Every GPU with such a unit can give a work-item 255 or 256. A compiler that hoists loads needs a wider margin.
_MOST_REGISTERS, _MOST_WITH_HOISTING = 240, 220


class Shape(NamedTuple):
    rows: int
    columns: int
    tile_k: int
    threads: int


SHAPES = (
    Shape(128, 128, 32, 128), Shape(128, 128, 32, 256), Shape(96, 128, 32, 128), Shape(64, 128, 32, 128),
    Shape(128, 96, 32, 128), Shape(64, 96, 64, 128), Shape(192, 64, 32, 128), Shape(128, 64, 32, 128),
    Shape(96, 64, 64, 128), Shape(64, 64, 32, 128), Shape(64, 64, 64, 128), Shape(128, 32, 32, 128),
    Shape(128, 32, 64, 128), Shape(64, 32, 64, 128), Shape(32, 32, 64, 64), Shape(128, 16, 32, 128),
    Shape(128, 16, 64, 128),
)  # fmt: skip


class Access(NamedTuple):
    """How a plain matrix is fetched."""

    #: Whether its chunks run across K, and whether each is one aligned load.
    is_transposed: bool
    is_wide: bool

    @classmethod
    def of(cls, matrices: Layout, *, k_axis: int) -> "Access":
        axis = densest_axis(matrices, k_axis)
        is_wide = matrices.shape[axis] % CHUNK == 0 and matrices.vector_bytes(axis) == FULL_ALIGNMENT
        return cls(axis != k_axis, is_wide)


class Work(NamedTuple):
    """The fields of `Counts` that the loop decides, for one tile."""

    occupancy: int
    warps: int
    multiplying: float
    instructions: float
    local: float
    fetched: float
    waits: float


@dataclass(frozen=True)
class Loop:
    """One shape of tile on one unit. `transposes` says for A and for B whether its chunks run along M or N."""

    unit: LoopUnit
    shape: Shape
    transposes: tuple[bool, bool] = (False, False)

    @cached_property
    def warp_tile(self) -> tuple[int, int] | None:
        """The rows and columns of one sub-group: those that load the least. None if the tile cannot be shared out."""
        (rows, columns, _, threads), unit = self.shape, self.unit
        warps = threads // unit.lanes
        ways = [(down, warps // down) for down in range(1, warps + 1) if warps % down == 0]
        tiles = [
            (rows // down, columns // across)
            for down, across in ways
            if rows % (down * unit.m) == 0 and columns % (across * unit.n) == 0
        ]
        return min(tiles, key=lambda tile: (self._fragment_words(tile), tile[0]), default=None)

    def _fragment_words(self, warp_tile: tuple[int, int]) -> int:
        """The words that a lane loads for each `load_k`."""
        unit = self.unit
        return warp_tile[0] // unit.m * unit.a_words + warp_tile[1] // unit.n * unit.b_words

    @cached_property
    def passes(self) -> tuple[int, ...]:
        """The chunks of A and of B that a work-item fetches in a step."""
        shape = self.shape
        return tuple(
            passes_for(rows * shape.tile_k, shape.threads, is_transposed=is_transposed)
            for rows, is_transposed in zip(shape[:2], self.transposes, strict=True)
        )

    @property
    def local_bytes(self) -> int:
        return 2 * (self.shape.rows + self.shape.columns) * self.shape.tile_k * FLOAT16.itemsize

    @cached_property
    def registers(self) -> int:
        """A work-item's accumulators, fragments, chunks in flight with their addresses, and the rest."""
        assert self.warp_tile
        shape, unit = self.shape, self.unit
        fragments = self.warp_tile[0] // unit.m * unit.a_words + 2 * unit.b_words
        staging = 4 * sum(self.passes) + 2 * self.passes[0]
        return shape.rows * shape.columns // shape.threads + fragments + staging + _OTHER_REGISTERS

    def fits(self, device: Capabilities) -> bool:
        return (
            self.warp_tile is not None
            and self.shape.threads <= device.max_group
            and self.local_bytes <= device.usable_local_bytes
            and self.registers <= most_registers(device)
            and max(self.passes) <= CHUNK
        )

    def occupancy(self, device: Capabilities) -> int:
        return device.occupancy(self.shape.threads, self.registers, self.local_bytes)

    def work(self, device: Capabilities, steps: int, *, addressing: float) -> Work:
        """`addressing` is the instructions that the kernel's `fetch` spends on each chunk of A."""
        assert self.warp_tile
        (rows, columns, tile_k, threads), warps = self.shape, self.shape.threads // WARP
        staged = (rows + columns) * tile_k * FLOAT16.itemsize
        loaded = threads * self._fragment_words(self.warp_tile) * 4 * tile_k / self.unit.load_k
        transposing = sum(6 * n + 8 for n, is_so in zip(self.passes, self.transposes, strict=True) if is_so)
        return Work(
            occupancy=self.occupancy(device),
            warps=warps,
            multiplying=steps * rows * columns * tile_k / 2048,
            instructions=steps * warps * (30 + addressing * self.passes[0] + transposing),
            local=steps * (loaded + 2 * staged) / 128,
            fetched=steps * staged,
            waits=steps,
        )

    def source(self, device: Capabilities) -> str:
        """The unit and the loop. It needs `vector_source` in front."""
        assert self.warp_tile
        shape, unit, (warp_rows, warp_columns) = self.shape, self.unit, self.warp_tile
        run = math.gcd(CHUNK, warp_columns // unit.n * unit.lane_columns)
        constants = source.defines(
            TILE_M=shape.rows, TILE_N=shape.columns, TILE_K=shape.tile_k, THREADS=shape.threads, WARP_M=warp_rows,
            WARP_N=warp_columns, RUN=run, run_t=f"acc{run}", A_IS_TRANSPOSED=self.transposes[0],
            B_IS_TRANSPOSED=self.transposes[1], A_PASSES=self.passes[0], B_PASSES=self.passes[1],
            UNROLL_LOADS="ROLLED" if unit.load_k < 16 else "UNROLL",
        )  # fmt: skip
        constants += f"#define OF_RUN(name) name##{run}\n"
        return constants + unit.source(device) + source.include(__file__, "main_loop.cl")


def passes_for(halves: int, threads: int, *, is_transposed: bool) -> int:
    """The chunks that a work-item fetches of a tile of so many halves. It transposes two, four or eight at once."""
    count = ceil_div(halves // CHUNK, threads)
    return max(2, 1 << (count - 1).bit_length()) if is_transposed else count


def most_registers(device: Capabilities) -> int:
    return _MOST_WITH_HOISTING if device.architecture.hoists_loads else _MOST_REGISTERS


def loop_of(
    device: Capabilities, shape: tuple[int, ...], transposes: tuple[bool, bool] = (False, False)
) -> Loop:
    """`shape` may be an algorithm's parameters, which start with the fields of `Shape`."""
    unit = unit_of(device)
    assert unit
    return _loop(unit, Shape(*shape[:4]), transposes)


_loop = cache(Loop)


def loops(device: Capabilities, transposes: tuple[bool, bool] = (False, False)) -> list[Loop]:
    """Those that fit the device."""
    return [loop for shape in SHAPES if (loop := loop_of(device, shape, transposes)).fits(device)]


def refusal(device: Capabilities, dtype: DType, *, is_exact: bool, gemm_k: int = 0) -> str | None:
    if (unit := unit_of(device)) is None:
        return "needs a GPU with matrix units or packed float16 dot products"
    if not unit.takes(dtype, device):
        return "takes only float16, and bfloat16 where the GPU's unit has it"
    if is_exact:  # no vendor promises that its unit adds whole numbers exactly
        return NOT_EXACT
    if not loops(device, (True, True)):
        return "needs work-groups of 64 work-items and 16 KB of local memory"
    return long_sum_refusal(gemm_k)
