"""The arguments of `stack.cl`."""

from collections.abc import Sequence

import numpy as np

from ...core.layout import Layout
from ...core.recipe import Arguments, Table, ints


def stack_arguments(operands: Sequence[Layout]) -> Arguments:
    """The values for STACK_PARAMETERS. The operands have the same leading axes, of which the last counts fastest."""
    leading = list(enumerate(operands[0].shape[:-2]))[::-1]
    table = [(n, *(x.strides[axis] for x in operands)) for axis, n in leading if n > 1]
    return Table(np.array(table, np.int64).tobytes()), *ints(len(table))


def storage_order(matrices: Layout) -> str:
    """Row-major, column-major, or neither, for a tuning key."""
    if matrices.is_contiguous_along(-1):
        return "row"
    return "column" if matrices.is_contiguous_along(-2) else "strided"


def densest_axis(matrices: Layout, preferred: int) -> int:
    """-1 or -2: the axis along which a matrix's elements lie closest in memory, and so should be fetched."""
    return min(preferred, -3 - preferred, key=lambda a: (matrices.shape[a] == 1, abs(matrices.strides[a])))
