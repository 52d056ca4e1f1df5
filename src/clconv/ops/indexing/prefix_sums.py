"""Prefix sums, and the selections by a mask that rest on one. All cut a line into chunks, and make two passes."""

import math

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import DType, Layout, ceil_div, round_up
from ...core.recipe import Arguments, Launch, Operand, Recipe, Scratch, ints, longs
from ..pointwise import types
from ..pointwise.nest import CPU_TASK, TASKS_PER_CORE
from .launches import launch_of

#: A line up to this long is summed in one piece.
_SHORTEST_CHUNK = 256
#: Each work-item of a GPU's partition adds up the counts of all the chunks before its own, so they must be few.
_MOST_GPU_CHUNKS, _SHORTEST_GPU_CHUNK = 4096, 64
_COMPACTION_GROUP = 256


def prefix_sum_recipe(
    x: Layout,
    result_type: DType,
    is_exclusive: bool,
    is_reversed: bool,
    device: Capabilities,
    *,
    is_product: bool = False,
) -> Recipe:
    """Along the middle axis of the operands "input" and "output", which are dense and have three axes."""
    (outer, length, inner), summed = x.shape, types.computed(result_type)
    # Chunks of √n terms balance the two levels of sums, in time and in rounding.
    # The product of a chunk might overflow though no prefix does, so a line of products is not cut.
    chunk = length if is_product else max(_SHORTEST_CHUNK, math.isqrt(length))
    chunks = ceil_div(length, chunk)
    text = access.extensions(x.dtype, result_type) + source.defines(
        data_t=c_name(x.dtype), result_t=c_name(result_type), acc_t=c_name(summed),
        IS_EXCLUSIVE=is_exclusive, IS_REVERSED=is_reversed, IS_PRODUCT=is_product,
    )  # fmt: skip
    total = "(v) != 0" if result_type.kind == "b" else "v"
    text += f"#define LOAD(p) {access.load(x.dtype, 'p')}\n"
    text += f"#define STORE(v, p) {access.store(result_type, total, 'p')}\n"
    text += source.include(__file__, "prefix_sum.cl")
    items = outer * chunks * inner
    arguments: Arguments = (
        Operand("input"), Operand("output"), Scratch("totals", items * summed.itemsize),
        *longs(length, inner, chunk, chunks, items),
    )  # fmt: skip
    kernels = ["sum_chunks"] * (chunks > 1) + ["scan_chunks"]
    return Recipe(tuple(launch_of(text, kernel, arguments, items, device) for kernel in kernels))


def partition_recipe(size: int, device: Capabilities) -> Recipe:
    """The operand "input" has `size` bools, "output" as many int32, and "count" one int64."""
    if device.kind == "cpu":
        chunk = max(2 * CPU_TASK, ceil_div(size, TASKS_PER_CORE * device.compute_units))
    else:
        chunk = max(_SHORTEST_GPU_CHUNK, ceil_div(size, _MOST_GPU_CHUNKS))
    chunks, text = ceil_div(size, chunk), source.include(__file__, "partition.cl")
    counts = Scratch("counts", chunks * np.dtype(np.int32).itemsize)
    arguments: Arguments = *map(Operand, ("input", "output", "count")), counts, *ints(size, chunk, chunks)
    kernels = ["count_chunks"] * (chunks > 1) + ["place_chunks"]
    return Recipe(tuple(launch_of(text, k, arguments, chunks, device, are_tasks=True) for k in kernels))


def compaction_recipe(size: int, device: Capabilities) -> Recipe:
    """`partition_recipe` without the false elements, and so many times faster. "input" is fully aligned."""
    if device.kind == "cpu":
        group, chunk = 1, max(8 * CPU_TASK, ceil_div(size, TASKS_PER_CORE * device.compute_units))
    else:
        group = 1 << min(_COMPACTION_GROUP, device.max_group).bit_length() - 1
        chunk = max(_SHORTEST_GPU_CHUNK, ceil_div(size, _MOST_GPU_CHUNKS * group))
    chunk = round_up(chunk, 16)
    groups, text = (
        ceil_div(size, chunk * group),
        source.defines(GROUP=group) + source.include(__file__, "compaction.cl"),
    )
    counts = Scratch("counts", groups * np.dtype(np.int32).itemsize)
    arguments: Arguments = *map(Operand, ("input", "output", "count")), counts, *ints(size, chunk)
    kernels = ["count_true"] * (groups > 1) + ["place_true"]
    return Recipe(tuple(Launch(text, kernel, arguments, (groups,), (group,)) for kernel in kernels))
