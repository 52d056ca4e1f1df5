"""The source and the arguments of this folder's `params.cl`, with which each of its kernels starts."""

from ....core import source
from ....core.capabilities import Capabilities
from ....core.element_types import accumulator_type
from ....core.recipe import Arguments, Operand, Scratch, ints, longs, struct_of
from ...common.stack import stack_arguments
from .. import params
from .problem import AttentionGradientProblem


def prelude(problem: AttentionGradientProblem, device: Capabilities) -> str:
    return params.prelude(problem.forward, device) + source.include(__file__, "params.cl")


def arguments(problem: AttentionGradientProblem) -> Arguments:
    """The values for GRADIENT_PARAMETERS."""
    forward, operands = problem.forward, problem.operands()
    return (
        *map(Operand, operands),
        struct_of(*longs(*(stride for layout in operands.values() for stride in layout.strides[-2:]))),
        *ints(forward.queries, forward.keys),
        accumulator_type(forward.dtype).type(forward.scale),
        *stack_arguments(list(operands.values())),
    )


def deltas(problem: AttentionGradientProblem) -> Scratch:
    """Where a GPU's first launch leaves the delta of each head's queries, for the later ones."""
    forward = problem.forward
    return Scratch("deltas", forward.heads * forward.queries * accumulator_type(forward.dtype).itemsize)
