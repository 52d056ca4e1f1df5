"""Scatters rows into a copy of a matrix. Updates of one row are applied in order, so equal calls give equal bits."""

from typing import Literal, TypeAlias

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import DType, ceil_div
from ...core.recipe import Arguments, Launch, Operand, Recipe, Scratch, longs
from ..pointwise import types
from ..pointwise.nest import CPU_TASK
from .launches import launch_of
from .top_k import top_k_recipe

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]

#: The result for an element `a` and its update `b`. A NaN in either wins a comparison.
_COMBINED = {
    "none": "b", "add": "a + b", "mul": "a * b", "max": "b > a || b != b ? b : a", "min": "b < a || b != b ? b : a",
}  # fmt: skip
_ON_BOOLS = {"add": "max", "mul": "min"}
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def scatter_recipe(
    rows: int, width: int, count: int, dtype: DType, reduction: Reduction, device: Capabilities
) -> Recipe:
    """The operands are dense: "input" and "output" (rows, width), "updates" (count, width), and "rows" of int64."""
    combined = _COMBINED[_ON_BOOLS.get(reduction, reduction) if dtype.kind == "b" else reduction]
    head = access.extensions(dtype) + source.defines(
        data_t=c_name(dtype), acc_t=c_name(types.computed(dtype))
    )
    head += (
        f"#define LOAD(p) {access.load(dtype, 'p')}\n#define STORE(v, p) {access.store(dtype, 'v', 'p')}\n"
    )
    head += f"inline acc_t combined(acc_t a, acc_t b) {{ return {combined}; }}\n"
    shared: Arguments = (*map(Operand, ("input", "rows", "updates", "output")), *longs(rows, width, count))
    if device.kind == "cpu":
        # Every task reads all the indices, so there is only one for each core.
        each = ceil_div(rows, min(device.compute_units, ceil_div((rows + count) * width, 4 * CPU_TASK)))
        text = head + source.include(__file__, "scatter_cpu.cl")
        return Recipe((Launch(text, "scatter", (*shared, *longs(each)), (ceil_div(rows, each),), (1,)),))
    text = head + source.include(__file__, "scatter_gpu.cl")
    if reduction == "none":
        arguments = *shared, Scratch("winners", rows * _INT32.itemsize)
        steps = {"clear": rows, "claim": count, "replace": rows * width}
        return Recipe(
            tuple(launch_of(text, kernel, arguments, items, device) for kernel, items in steps.items())
        )
    order = Scratch("order", count * _INT64.itemsize, like_operand=True)
    sort = top_k_recipe(1, count, count, _INT64, False, device, keys=Operand("rows"), result=order)
    return Recipe((*sort.launches, launch_of(text, "combine", (*shared, order), rows * width, device)))
