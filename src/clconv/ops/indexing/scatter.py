"""Scatters rows into a copy of a matrix. A row's updates combine in a fixed order, so equal calls give equal bits."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import Layout, ceil_div
from ...core.recipe import Arguments, Launch, Operand, Recipe, Scratch, ints, longs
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
_LEAST_CHUNK_BITS = 5
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def scatter_recipe(layouts: Mapping[str, Layout], reduction: Reduction, device: Capabilities) -> Recipe:
    """The operands are dense: "input" and "output" (rows, width), "updates" (count, width), and "rows" of int64.

    Without an "input" it starts from zeros. The updates may have a narrower type than the output.
    """
    (rows, width), count = layouts["output"].shape, layouts["rows"].size
    dtype, update_type = layouts["output"].dtype, layouts["updates"].dtype
    combined = _COMBINED[_ON_BOOLS.get(reduction, reduction) if dtype.kind == "b" else reduction]
    head = access.extensions(dtype, update_type) + source.defines(
        data_t=c_name(dtype),
        update_t=c_name(update_type),
        acc_t=c_name(types.computed(dtype)),
        HAS_INPUT="input" in layouts,
    )
    head += (
        f"#define LOAD(p) {access.load(dtype, 'p')}\n#define STORE(v, p) {access.store(dtype, 'v', 'p')}\n"
    )
    head += f"#define LOAD_UPDATE(p) {access.load(update_type, 'p')}\n"
    head += f"inline acc_t combined(acc_t a, acc_t b) {{ return {combined}; }}\n"
    operands = [Operand(name) for name in ("input", "rows", "updates", "output") if name in layouts]
    shared: Arguments = (*operands, *longs(rows, width, count))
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
    # Chunks of about √count updates balance the two levels of sums, in time and in rounding.
    chunk_bits = max(_LEAST_CHUNK_BITS, count.bit_length() // 2 - 1)
    partials = (count >> chunk_bits) * width
    arguments = (
        *shared, order, Scratch("starts", (rows + 1) * _INT32.itemsize),
        Scratch("partials", max(partials, 1) * types.computed(dtype).itemsize), *ints(chunk_bits),
    )  # fmt: skip
    steps = {"prepare": max(rows + 1, partials), "combine": rows * width}
    launches = (launch_of(text, kernel, arguments, items, device) for kernel, items in steps.items())
    return Recipe((*sort.launches, *launches))
