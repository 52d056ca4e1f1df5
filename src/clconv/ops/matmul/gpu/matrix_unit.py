"""Stacks of 16-bit matrix products on the shared main loop. All sizes are kernel arguments."""

from collections.abc import Iterator
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.recipe import Recipe
from ...common.gpu_costs import Counts
from ...common.matrix import main_loop
from ...common.matrix.main_loop import CHUNK, Access, Loop, Shape
from ..problem import MatmulProblem
from .tiles import GpuMatmul, Tiling

#: A chunk that is gathered takes eight loads with their addresses, so only small tiles have the registers.
_MOST_GATHERED_ACCUMULATORS = 64


class SplitShape(NamedTuple):
    """The parameters with split-K. Those without it are a plain `Shape`, as tuning files have them."""

    rows: int
    columns: int
    tile_k: int
    threads: int
    split_k: int


class MatrixUnitMatmul(GpuMatmul[Shape | SplitShape]):
    name = convolution = main_loop.NAME
    uses_matrix_unit = True

    def is_default_on(self, device: Capabilities) -> bool:
        return device.has_fast_unit and not device.has("mma")

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        gemm_k = problem.left.shape[-1]
        return main_loop.refusal(device, problem.dtype, is_exact=problem.is_exact, gemm_k=gemm_k)

    def settings(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Shape | SplitShape]:
        a, b = _accesses(problem)
        for loop in main_loop.loops(device, (a.is_transposed, b.is_transposed)):
            shape = loop.shape
            is_small = shape.rows * shape.columns <= _MOST_GATHERED_ACCUMULATORS * shape.threads
            if is_small or (a.is_wide and b.is_wide):
                for split_k in _tiling(problem, shape).useful_splits(device.cores * loop.occupancy(device)):
                    yield SplitShape(*shape, split_k) if split_k > 1 else shape

    def counts(self, problem: MatmulProblem, device: Capabilities, parameters: Shape | SplitShape) -> Counts:
        tiling, gathered = _tiling(problem, parameters), sum(not side.is_wide for side in _accesses(problem))
        work = _loop(problem, device, parameters).work(device, tiling.steps, addressing=6 + 40 * gathered)
        return tiling.counts(device, run=CHUNK, **work._asdict())

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Shape | SplitShape) -> Recipe:
        a, b = _accesses(problem)
        text = source.defines(A_IS_WIDE=a.is_wide, B_IS_WIDE=b.is_wide)
        text += _loop(problem, device, parameters).source(device) + source.include(__file__, "matrix_unit.cl")
        return _tiling(problem, parameters).recipe(device, text, parameters.threads)


def _accesses(problem: MatmulProblem) -> tuple[Access, Access]:
    return Access.of(problem.left, k_axis=-1), Access.of(problem.right, k_axis=-2)


def _loop(problem: MatmulProblem, device: Capabilities, shape: Shape | SplitShape) -> Loop:
    a, b = _accesses(problem)
    return main_loop.loop_of(device, shape, (a.is_transposed, b.is_transposed))


def _tiling(problem: MatmulProblem, shape: Shape | SplitShape) -> Tiling:
    return Tiling(problem, shape.rows, shape.columns, shape.tile_k, *shape[4:])
