"""The recipe of `batched.cl`. All sizes are arguments."""

import math

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import Layout, ceil_div
from ...core.recipe import Argument, Launch, Operand, Recipe, Table, ints, longs
from ..pointwise.nest import CPU_KERNEL
from ..vectors import lanes, vector_source

_ROWS = 4
_GPU_GROUP = 64


def matmul_recipe(left: Layout, right: Layout, output: Layout, device: Capabilities) -> Recipe:
    """(..., M, K) by (..., K, N), with the leading axes broadcast to the output's."""
    is_cpu, (*stack, rows, columns) = device.kind == "cpu", output.shape
    width = min(2 * device.vector_width, 16) if is_cpu else 4
    constants = source.defines(
        ROWS=_ROWS, WIDTH=width, vector_t=f"sum{width}", GET=f"get_some{width}", PUT=f"put_some{width}",
        RIGHT_LANES=lanes(right, -1, device), OUTPUT_LANES=lanes(output, -1, device), IS_CPU=is_cpu,
        KERNEL=CPU_KERNEL if is_cpu else "kernel",
    )  # fmt: skip
    text = vector_source(output.dtype, device) + constants + source.include(__file__, "batched.cl")
    table = [(n, *(x.strides[axis] for x in (left, right, output))) for axis, n in enumerate(stack) if n > 1]
    tasks = math.prod(stack) * ceil_div(rows, _ROWS) * (1 if is_cpu else ceil_div(columns, width))
    arguments: tuple[Argument, ...] = (
        Operand("left"), *longs(*left.strides[-2:]), Operand("right"), *longs(*right.strides[-2:]),
        Operand("output"), *longs(*output.strides[-2:], rows, left.shape[-1], columns, tasks),
        Table(np.array(table, np.int64).tobytes()), *ints(len(table)),
    )  # fmt: skip
    group = 1 if is_cpu else min(_GPU_GROUP, device.max_group)
    return Recipe((Launch(text, "multiply", arguments, (ceil_div(tasks, group),), (group,)),))
