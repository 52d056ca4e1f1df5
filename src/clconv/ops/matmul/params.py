"""The arguments of `params.cl`."""

from ...core.recipe import Arguments, Operand, longs
from ..common.stack import stack_arguments
from .problem import MatmulProblem


def arguments(problem: MatmulProblem, tasks: int) -> Arguments:
    """The values for MATMUL_PARAMETERS."""
    left, right, output = operands = problem.left, problem.right, problem.output
    rows, columns = output.shape[-2:]
    return (
        Operand("left"), *longs(*left.strides[-2:]), Operand("right"), *longs(*right.strides[-2:]),
        Operand("output"), *longs(*output.strides[-2:], rows, left.shape[-1], columns, tasks),
        *stack_arguments(operands),
    )  # fmt: skip
