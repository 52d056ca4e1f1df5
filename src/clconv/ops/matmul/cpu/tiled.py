"""Stacks of matrix products on a CPU, by `tiled.cl`. All sizes are kernel arguments."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import accumulator_type
from ....core.layout import Layout, ceil_div, round_up
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Recipe
from ...common.cpu.microkernel import RegisterBlock, lanes_of, order_of, register_blocks
from ...common.cpu.workers import busiest_share, refusal_of
from ..problem import MatmulProblem
from .operands import Operands

#: The most steps along K at once, and the rows that are packed together, which every register block's rows divide.
_SLICE, _BAND = 256, 48
#: A block's packed columns stay in L2. Its partial sums are touched once in a slice, and may spill to L3.
_PANEL_BYTES, _SUM_BYTES = 192 * 2**10, 512 * 2**10
#: Into how many parts such a block's rows, or its columns, may be cut for more workers.
_CUTS = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256
_FOR_FEW_ROWS, _FOR_FEW_COLUMNS = RegisterBlock(2, 4), RegisterBlock(12, 1)

#: The cycles to pack or unpack one vector, or one lone element; to start and finish a tile; and to start a block.
_VECTOR_CYCLES = {"CONTIGUOUS": 4, "BROADCAST": 1, "TRANSPOSED": 6}
_ELEMENT_CYCLES, _TILE_CYCLES, _BLOCK_CYCLES = 1.5, 30, 150
#: What a vector takes besides, from a matrix that is too large for L2.
_FAR_CYCLES, _NEAR_BYTES = 8, 512 * 2**10


class Blocking(NamedTuple):
    #: The accumulators in registers are `rows` by `vectors`.
    rows: int
    vectors: int
    #: Whether it computes the transposed product, so that vectors run down the output's columns.
    swapped: bool


class CpuTiled(Algorithm[MatmulProblem, Blocking]):
    name = "tiled"

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        return refusal_of(device)

    def settings(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Blocking]:
        blocks, lanes = register_blocks(problem.dtype, device), lanes_of(problem.dtype, device)
        for swapped in False, True:
            rows, columns = problem.output.shape[-2:][:: -1 if swapped else 1]
            skinny = [_FOR_FEW_ROWS] * (rows <= 4) + [_FOR_FEW_COLUMNS] * (columns <= lanes)
            yield from (Blocking(*block, swapped) for block in (*blocks, *skinny))

    def candidates(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Candidate[Blocking]]:
        for rank, blocking in enumerate(self.settings(problem, device)):
            # The usual best keeps its place unless another saves 5%, so that sizes share a kernel.
            yield Candidate(blocking, _Schedule(problem, device, blocking).seconds * (1.05 if rank else 1))

    def allows(self, problem: MatmulProblem, device: Capabilities, parameters: Blocking) -> bool:
        return parameters in self.settings(problem, device)

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Blocking) -> Recipe:
        return _Schedule(problem, device, parameters).tiled_recipe()


class _Schedule(Operands):
    """How one blocking cuts the products into blocks."""

    def __init__(self, problem: MatmulProblem, device: Capabilities, blocking: Blocking) -> None:
        super().__init__(problem, device, blocking.swapped)
        self.tile, self.width = RegisterBlock(blocking.rows, blocking.vectors), blocking.vectors * self.lanes
        self.slices = ceil_div(self.gemm_k, _SLICE)
        self.slice = round_up(ceil_div(self.gemm_k, self.slices), self.lanes)
        cycles, self.block = min((self._cycles(*size), size) for size in set(self._block_sizes()))
        self.seconds = cycles / device.clock_hz

    def _block_sizes(self) -> Iterator[tuple[int, int]]:
        """The largest block that the caches allow, and smaller ones while there are too few to share evenly."""
        itemsize = accumulator_type(self.problem.dtype).itemsize
        most_columns = max(_PANEL_BYTES // itemsize // self.slice // self.width, 1) * self.width
        sum_rows = _SUM_BYTES // itemsize // min(most_columns, round_up(self.columns, self.width))
        down = ceil_div(self.rows, sum_rows if self.slices > 1 else 2**20)
        across = ceil_div(self.columns, most_columns)
        most = ceil_div(4 * self.workers, self.products * down * across) if self.workers > 1 else 1
        for i, j in product([n for n in _CUTS if n <= most], repeat=2):
            if i * j <= most:
                rows, columns = ceil_div(self.rows, down * i), ceil_div(self.columns, across * j)
                yield round_up(rows, self.tile.rows), round_up(columns, self.width)

    def _blocks(self, rows: int, columns: int) -> int:
        return self.products * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)

    def _cycles(self, rows: int, columns: int) -> float:
        """What the busiest worker takes, with blocks of that size."""
        tiles = rows // self.tile.rows * columns // self.width
        cycles = tiles * (self.gemm_k * self.tile.step_cycles(self.tile.vectors) + self.slices * _TILE_CYCLES)
        own_rows, own_columns = min(rows, self.rows), min(columns, self.columns)
        cycles += self._copy_cycles(self.a, own_rows, self.gemm_k)
        cycles += self._copy_cycles(self.b, self.gemm_k, own_columns)
        cycles += self._copy_cycles(self.y, own_rows, own_columns) * (1 if self.y.strides[-1] == 1 else 2)
        return (cycles + _BLOCK_CYCLES) * busiest_share(self._blocks(rows, columns), self.workers)

    def _copy_cycles(self, matrices: Layout, lines: int, width: int) -> float:
        order = order_of(matrices, -1)
        is_short = lines < 4 if order == "TRANSPOSED" else width < self.lanes
        if is_short or order not in _VECTOR_CYCLES:
            return lines * (width + 2) * _ELEMENT_CYCLES
        is_far = matrices.nbytes > _NEAR_BYTES * self.products
        return lines * ceil_div(width, self.lanes) * (_VECTOR_CYCLES[order] + is_far * _FAR_CYCLES)

    def tiled_recipe(self) -> Recipe:
        rows, columns = self.block
        text = (
            self.tile.source + source.defines(SLICE=_SLICE, BAND=_BAND) + source.include(__file__, "tiled.cl")
        )
        sums = rows * columns if self.slices > 1 else self.tile.rows * self.width
        slab_size = _BAND * (_SLICE + self.lanes) + self.slice * columns + sums
        return self.recipe(text, self._blocks(rows, columns), slab_size, rows, columns, self.slice)
