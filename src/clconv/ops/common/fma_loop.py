"""The tiles of `fma_loop.cl`: how an operand is fetched, what a step asks of a device, and their source."""

import math
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import DType, Layout
from .gpu_costs import WARP
from .stack import densest_axis
from .vectors import lanes

#: The coefficients of the convolution with the same inner loop, which serve every kernel on this one.
COEFFICIENTS = "implicit_gemm"
#: Sums longer than this are added in blocks, which takes twice the registers.
LONGEST_PLAIN_SUM = 16384


class Side(NamedTuple):
    """The struct of that name."""

    rows: int
    is_transposed: bool
    lanes: int
    has_whole_quads: bool

    @classmethod
    def of(cls, matrices: Layout, device: Capabilities, rows: int, *, k_axis: int) -> "Side":
        axis = densest_axis(matrices, k_axis)
        width = math.gcd(4, lanes(matrices, axis, device))
        return cls(rows, axis != k_axis, width, has_whole_quads=matrices.shape[axis] % 4 == 0)


class StepWork(NamedTuple):
    """The fields of `Counts` for one step of a work-group."""

    multiplying: float
    instructions: float
    local: float
    fetched: float


class FmaLoop(NamedTuple):
    rows: int
    columns: int
    tile_k: int
    #: The accumulators of one work-item.
    own_rows: int
    own_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns)

    def local_bytes(self, dtype: DType) -> int:
        return 2 * self.tile_k * (self.rows + self.columns + 8) * accumulator_type(dtype).itemsize

    @property
    def operand_values(self) -> int:
        """What a work-item holds beside its accumulators: the next step, and its share of one place of K."""
        return (self.rows + self.columns) * self.tile_k // self.threads + self.own_rows + self.own_columns

    def step_work(self, dtype: DType, *fetched: Side) -> StepWork:
        warps, words = max(1, self.threads // WARP), accumulator_type(dtype).itemsize // 4
        reads = warps * self.tile_k * (self.own_rows + self.own_columns) / 4
        loads = sum(side.rows / side.lanes for side in fetched) * self.tile_k / WARP
        elements = sum(side.rows for side in fetched) * self.tile_k
        return StepWork(
            multiplying=warps * WARP * self.own_rows * self.own_columns * self.tile_k * words / 128,
            instructions=reads + 6 * loads + 40 * warps,
            local=2 * reads + 2 * loads + elements / WARP,
            fetched=elements * dtype.itemsize,
        )

    def source(self, device: Capabilities, a: Side, b: Side) -> str:
        """The constants of `fma_loop.cl`."""
        return unroll_step(device) + source.defines(
            TILE_M=self.rows, TILE_N=self.columns, TILE_K=self.tile_k, OWN_M=self.own_rows, OWN_N=self.own_columns,
            THREADS=self.threads, SIDE_A=source.struct("Side", a), SIDE_B=source.struct("Side", b),
        )  # fmt: skip


class Tile(NamedTuple):
    """An algorithm's parameters: the fields of `FmaLoop`, and split-K."""

    rows: int
    columns: int
    tile_k: int
    own_rows: int
    own_columns: int
    split_k: int = 1

    @property
    def loop(self) -> FmaLoop:
        return FmaLoop(*self[:5])

    @property
    def threads(self) -> int:
        return self.loop.threads


def unroll_step(device: Capabilities) -> str:
    """Defines UNROLL_STEP, for the longest loops. A CPU's compiler would take seconds over them, unrolled."""
    return source.defines(UNROLL_STEP="UNROLL" if device.vector_width == 1 else "ROLLED")
