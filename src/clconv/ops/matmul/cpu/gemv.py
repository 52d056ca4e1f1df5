"""Stacks of products of a matrix and a vector on a CPU, by `gemv.cl`."""

from collections.abc import Iterator
from typing import NamedTuple

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import ceil_div, round_up
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Recipe
from ...common.cpu.microkernel import order_of
from ...common.cpu.workers import busiest_share, refusal_of
from ..problem import MatmulProblem
from .operands import Operands

#: The vector's slice, or a block's sums, stay in L1.
_MOST_VALUES = 2048
#: The cycles for a vector of the matrix, for a lone element at the end of a line, and for the line itself.
_VECTOR_CYCLES, _ELEMENT_CYCLES, _LINE_CYCLES = 2, 1.5, 4


class Side(NamedTuple):
    #: Whether the vector is the right operand.
    swapped: bool


class Gemv(Algorithm[MatmulProblem, Side]):
    name = "gemv"

    def refusal(self, problem: MatmulProblem, device: Capabilities) -> str | None:
        if refusal := refusal_of(device):
            return refusal
        return None if self.settings(problem, device) else "needs a vector, and a row- or column-major matrix"

    def settings(self, problem: MatmulProblem, device: Capabilities) -> list[Side]:
        sides = (Operands(problem, device, swapped) for swapped in (False, True))
        orders = "CONTIGUOUS", "TRANSPOSED"
        return [Side(side.is_swapped) for side in sides if side.rows == 1 and order_of(side.b, -1) in orders]

    def candidates(self, problem: MatmulProblem, device: Capabilities) -> Iterator[Candidate[Side]]:
        for side in self.settings(problem, device):
            operands = Operands(problem, device, side.swapped)
            columns, blocks = _blocks(operands)
            lines, length = operands.gemm_k, min(columns, operands.columns)
            if _takes_dot_products(operands):
                lines, length = length, lines
            vectors, rest = divmod(length, operands.lanes)
            cycles = lines * (vectors * _VECTOR_CYCLES + rest * _ELEMENT_CYCLES + _LINE_CYCLES)
            yield Candidate(side, cycles * busiest_share(blocks, operands.workers) / device.clock_hz)

    def recipe(self, problem: MatmulProblem, device: Capabilities, parameters: Side) -> Recipe:
        operands = Operands(problem, device, parameters.swapped)
        (columns, blocks), steps = _blocks(operands), _MOST_VALUES if _takes_dot_products(operands) else 256
        text = source.defines(SLICE=steps) + source.include(__file__, "gemv.cl")
        return operands.recipe(text, blocks, steps + 2 * columns, columns)


def _takes_dot_products(operands: Operands) -> bool:
    return order_of(operands.b, -1) == "TRANSPOSED"


def _blocks(operands: Operands) -> tuple[int, int]:
    """The columns in a block, and the blocks in the stack."""
    across = max(ceil_div(operands.columns, _MOST_VALUES), ceil_div(operands.workers, operands.products))
    columns = round_up(ceil_div(operands.columns, across), operands.lanes)
    return columns, operands.products * ceil_div(operands.columns, columns)
