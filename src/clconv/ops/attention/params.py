"""The source and the arguments of `params.cl`, with which every attention kernel starts."""

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, accumulator_type
from ...core.layout import FULL_ALIGNMENT, Layout
from ...core.recipe import Arguments, Operand, ints, longs
from ..common.stack import stack_arguments
from ..common.vectors import vector_source
from .problem import AttentionProblem


def unaligned_refusal(problem: AttentionProblem, *others: Layout) -> str | None:
    """For a kernel that moves the rows of 16-bit matrices in chunks of 16 bytes."""
    for layout in (problem.query, problem.key, problem.value, problem.output, *others):
        if (
            layout.shape[-1] % 8
            or layout.vector_bytes(-1) < FULL_ALIGNMENT
            or abs(layout.strides[-2]) >= 2**31
        ):
            return "needs contiguous rows that start and end at multiples of 16 bytes"
    return None


def prelude(problem: AttentionProblem, device: Capabilities) -> str:
    """The head's sizes and the options are compiled in. The lengths, the strides and the scale are arguments."""
    constants = source.defines(
        HEAD_SIZE=problem.head_size,
        VALUE_SIZE=problem.value_size,
        HAS_BIAS=problem.bias is not None,
        HAS_FLOAT_BIAS=problem.bias is not None and problem.bias.dtype == FLOAT32,
        HAS_MASK=problem.mask is not None,
        IS_CAUSAL=problem.is_causal,
        HAS_LOG_SUM_EXP=problem.log_sum_exp is not None,
    )
    return vector_source(problem.dtype, device) + constants + source.include(__file__, "params.cl")


def arguments(problem: AttentionProblem) -> Arguments:
    """The values for ATTENTION_PARAMETERS."""
    operands, real = problem.operands(), accumulator_type(problem.dtype).type
    matrices: Arguments = ()
    for name, layout in operands.items():
        matrices += Operand(name), *longs(*layout.strides[-2:])
    return (
        *matrices,
        *ints(problem.queries, problem.keys, problem.zeroes_hidden_rows),
        real(problem.scale),
        real(problem.fill),
        *stack_arguments(list(operands.values())),
    )
