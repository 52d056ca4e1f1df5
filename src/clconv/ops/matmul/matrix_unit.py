"""Stacks of 16-bit matrix products on the shared main loop. All sizes are kernel arguments."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import FULL_ALIGNMENT, Layout, ceil_div
from ...core.recipe import Launch, Recipe
from ..common.gpu_costs import WARP, Counts, GpuAlgorithm
from ..common.matrix import main_loop
from ..common.matrix.main_loop import CHUNK, Shape
from ..common.vectors import lanes, vector_source
from ..conv.forward.gpu.costs import ForwardGpuAlgorithm
from . import params
from .problem import MatmulProblem

#: A chunk that is gathered takes eight loads with their addresses, so only small tiles have the registers.
_MOST_GATHERED_ACCUMULATORS = 64


class _Access(NamedTuple):
    """How an operand is fetched."""

    #: Whether its chunks run across K, and whether each is one aligned load.
    is_transposed: bool
    is_wide: bool

    @classmethod
    def of(cls, matrices: Layout, k_axis: int, other_axis: int) -> "_Access":
        axis = min(k_axis, other_axis, key=lambda a: (matrices.shape[a] == 1, abs(matrices.strides[a])))
        is_wide = matrices.shape[axis] % CHUNK == 0 and matrices.vector_bytes(axis) == FULL_ALIGNMENT
        return cls(axis != k_axis, is_wide)


class MatrixUnitMatmul(GpuAlgorithm[MatmulProblem, Shape]):
    name = main_loop.NAME
    uses_matrix_unit = True
    #: The loop is the forward convolution's, whose coefficients therefore serve.
    coefficients_file = ForwardGpuAlgorithm.coefficients_file

    def is_default_on(self, device: Capabilities) -> bool:
        return device.has_fast_unit

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        gemm_k = problem.left.shape[-1]
        return main_loop.refusal(device, problem.dtype, is_exact=problem.is_exact, gemm_k=gemm_k)

    def settings(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Shape]:
        a, b = _accesses(problem)
        for shape in (loop.shape for loop in main_loop.loops(device, (a.is_transposed, b.is_transposed))):
            is_small = shape.rows * shape.columns <= _MOST_GATHERED_ACCUMULATORS * shape.threads
            if is_small or (a.is_wide and b.is_wide):
                yield shape

    def counts(self, problem: MatmulProblem, device: Capabilities, parameters: Shape) -> Counts:
        shape, (a, b) = parameters, _accesses(problem)
        loop = main_loop.loop_of(device, shape, (a.is_transposed, b.is_transposed))
        steps, gathered = ceil_div(problem.left.shape[-1], shape.tile_k), 2 - a.is_wide - b.is_wide
        work = loop.work(device, steps, addressing=6 + 40 * gathered)
        return Counts(
            tiles=_tiles(problem, shape),
            outputs=shape.rows * shape.columns / work.warps / WARP,
            memory=sum(layout.nbytes for layout in problem.operands().values()),
            **work._asdict(),
        )

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Shape) -> Recipe:
        shape, (a, b), output = parameters, _accesses(problem), problem.output
        constants = source.defines(
            A_IS_WIDE=a.is_wide, B_IS_WIDE=b.is_wide, OUTPUT_LANES=lanes(output, -1, device),
            HAS_WHOLE_RUNS=output.shape[-1] % CHUNK == 0,
        )  # fmt: skip
        loop = main_loop.loop_of(device, shape, (a.is_transposed, b.is_transposed))
        text = vector_source(problem.dtype, device) + constants + loop.source(device)
        text += source.include(__file__, "matrix_unit.cl")
        tiles = _tiles(problem, shape)
        return Recipe(
            (Launch(text, "multiply_tiles", params.arguments(problem, tiles), (tiles,), (shape.threads,)),)
        )


def _accesses(problem: MatmulProblem) -> tuple[_Access, _Access]:
    return _Access.of(problem.left, -1, -2), _Access.of(problem.right, -2, -1)


def _tiles(problem: MatmulProblem, shape: Shape) -> int:
    *leading, rows, columns = problem.output.shape
    return math.prod(leading) * ceil_div(rows, shape.rows) * ceil_div(columns, shape.columns)
