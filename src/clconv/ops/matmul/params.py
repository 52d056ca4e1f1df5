"""The arguments of `params.cl`."""

from ...core.layout import Layout
from ...core.recipe import Arguments, Operand, longs
from ..common.stack import stack_arguments
from .problem import MatmulProblem


def arguments(problem: MatmulProblem, tasks: int) -> Arguments:
    """The values for MATMUL_PARAMETERS."""
    left, right, output = operands = problem.left, problem.right, problem.output
    rows, columns = output.shape[-2:]
    return (
        Operand("left"), *longs(*_strides(left)), Operand("right"), *longs(*_strides(right)),
        Operand("output"), *longs(*output.strides[-2:], rows, left.shape[-1], columns, tasks),
        *stack_arguments(operands),
    )  # fmt: skip


def _strides(matrices: Layout) -> list[int]:
    """Zero along an axis of length 1, so that the addresses of a tile's missing rows are aligned too."""
    return [matrices.strides[axis] * (matrices.shape[axis] > 1) for axis in (-2, -1)]
