"""The arguments of `stack.cl`."""

import numpy as np

from ...core.recipe import Arguments, Operand, Table, ints, longs
from .problem import MatmulProblem


def arguments(problem: MatmulProblem, tasks: int) -> Arguments:
    """The values for MATMUL_PARAMETERS."""
    left, right, output = operands = problem.left, problem.right, problem.output
    *stack, rows, columns = output.shape
    table = [(n, *(x.strides[axis] for x in operands)) for axis, n in enumerate(stack) if n > 1]
    return (
        Operand("left"), *longs(*left.strides[-2:]), Operand("right"), *longs(*right.strides[-2:]),
        Operand("output"), *longs(*output.strides[-2:], rows, left.shape[-1], columns, tasks),
        Table(np.array(table, np.int64).tobytes()), *ints(len(table)),
    )  # fmt: skip
