"""What the tiled algorithms share, whichever unit multiplies: the tiles of `tiles.cl`, split-K and the cost model."""

import math
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import accumulator_type
from ....core.layout import ceil_div, round_up
from ....core.problem import T
from ....core.recipe import Launch, Recipe, Scratch, Table, ints
from ...common.cost_model import fitted
from ...common.gpu_costs import WARP, Counts, GpuAlgorithm
from ...common.vectors import lanes, vector_source
from ...conv.forward.gpu.costs import ForwardGpuAlgorithm
from ...conv.forward.gpu.gemm import useful_splits
from .. import params
from ..problem import MatmulProblem

#: The longest run of columns that a kernel stores at once.
_LONGEST_RUN = 8
_REDUCTION_THREADS = 128


class GpuMatmul(GpuAlgorithm[MatmulProblem, T]):
    coefficients_file = Path(__file__).with_name("coefficients.json")
    hopeless = 3
    #: The convolution with the same inner loop.
    convolution: ClassVar[str]

    def coefficients(self, problem: MatmulProblem, device: Capabilities) -> Any:
        """Another architecture takes the convolution's.

        To scale a set, its fit must tell the cost of multiplying from its latency, and these products are too few.
        """
        if device.architecture.is_fitted:
            return super().coefficients(problem, device)
        return fitted(ForwardGpuAlgorithm.coefficients_file, self.coefficient_type)[self.convolution]


class Tiling(NamedTuple):
    """One way to cut a problem."""

    problem: MatmulProblem
    rows: int
    columns: int
    tile_k: int
    split_k: int = 1

    @property
    def tiles(self) -> int:
        """The output tiles. With split-K, each is computed once for each split."""
        *leading, rows, columns = self.problem.output.shape
        return math.prod(leading) * ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    @property
    def steps(self) -> int:
        """Of the longest split."""
        return ceil_div(self.problem.left.shape[-1], self.tile_k * self.split_k)

    def useful_splits(self, wave_size: int) -> list[int]:
        return useful_splits(self.tiles, self.steps, wave_size)

    def output_lanes(self, device: Capabilities) -> int:
        output = self.problem.output
        return math.gcd(lanes(output, -1, device), output.shape[-1], _LONGEST_RUN)

    def counts(
        self, device: Capabilities, *, occupancy: int, warps: int, multiplying: float, instructions: float,
        local: float, fetched: float, waits: float, run: int = 1,
    ) -> Counts:  # fmt: skip
        """Takes the counts of one split of one tile, and adds its stores and the reduction.

        `run` is the distance between the columns that neighbouring work-items store, where that is fixed.
        """
        problem, is_split = self.problem, self.split_k > 1
        outputs = problem.output.size / self.tiles
        stores = self.rows * self.columns / WARP / (2 if is_split else self.output_lanes(device))
        # A run that takes several stores touches its sectors each time.
        stored_bytes = problem.dtype.itemsize * ceil_div(run, self.output_lanes(device))
        # What lies outside the matrices is not fetched.
        rows, columns = problem.output.shape[-2:]
        inside = (min(rows, self.rows) + min(columns, self.columns)) / (self.rows + self.columns)
        return Counts(
            tiles=self.tiles * self.split_k,
            occupancy=occupancy,
            warps=warps,
            multiplying=multiplying,
            instructions=instructions + 6 * stores + 150 * warps,
            local=local + 2 * stores,
            fetched=fetched * inside + outputs * (4 if is_split else stored_bytes),
            waits=waits,
            outputs=stores / warps,
            memory=problem.operand_bytes,
            copied=self._partial_bytes * is_split,
            is_split=is_split,
            merged=self.split_k * is_split,
        )

    def recipe(self, device: Capabilities, text: str, threads: int) -> Recipe:
        """`text` includes tiles.cl, and defines `multiply_tiles(TILE_PARAMETERS)`."""
        problem, is_split = self.problem, self.split_k > 1
        vectors = vector_source(problem.dtype, device)
        text = vectors + source.defines(IS_SPLIT=is_split, OUTPUT_LANES=self.output_lanes(device)) + text
        partials = Scratch("partials", self._partial_bytes) if is_split else Table(b"")
        arguments = *params.arguments(problem, self.tiles), partials
        multiplying = Launch(text, "multiply_tiles", arguments, (self.tiles, self.split_k), (threads, 1))
        if not is_split:
            return Recipe((multiplying,))
        tasks, group = problem.output.size, min(_REDUCTION_THREADS, device.max_group)
        reduction = Launch(
            vectors + source.include(__file__, "split_k_reduction.cl"), "reduce_split_k",
            (*params.arguments(problem, tasks), partials, *ints(self.split_k)), (ceil_div(tasks, group),), (group,),
        )  # fmt: skip
        return Recipe((multiplying, reduction))

    @property
    def _partial_bytes(self) -> int:
        *lines, columns = self.problem.output.shape
        sums = self.split_k * math.prod(lines) * round_up(columns, _LONGEST_RUN)
        return sums * accumulator_type(self.problem.dtype).itemsize
