"""The indices of the k largest or smallest elements of each row, in order, by a merge sort or a heap."""

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import DType, ceil_div
from ...core.recipe import Argument, Operand, Recipe, Scratch, ints, longs
from ..pointwise import types
from ..pointwise.nest import TASKS_PER_CORE
from .launches import launch_of

#: The length of the first runs, which are sorted by counting each element's rank.
_FIRST_RUN = 32
#: A CPU keeps a heap if a row is at least this many times as long as k. A longer list is worth sorting on all cores.
_HEAP_RATIO = 8
_INPUT, _OUTPUT = Operand("input"), Operand("output")


def top_k_recipe(
    rows: int, length: int, k: int, dtype: DType, largest: bool, device: Capabilities, *, columns: int = 1,
    keys: Operand = _INPUT, result: Operand | Scratch = _OUTPUT,
) -> Recipe:  # fmt: skip
    """`keys` is dense (rows, length), and `result` is dense (rows, k) of int64.

    With `columns`, there is one row and `keys` is (length, columns), to be sorted lexicographically.
    """
    constants = source.defines(
        data_t=c_name(dtype),
        key_t=types.vector(dtype, 1),
        LARGEST=largest,
        FIRST_RUN=_FIRST_RUN,
        COLUMNS=columns,
        HAS_HEAP=device.kind == "cpu",
    )
    key = f"#define KEY(p) {access.load(dtype, 'p')}\n"
    text = access.extensions(dtype) + constants + key + source.include(__file__, "top_k.cl")
    if device.kind == "cpu" and k * _HEAP_RATIO <= length:
        tasks = min(rows, TASKS_PER_CORE * device.compute_units)
        operands = keys, result, *ints(length, k), *longs(rows)
        return Recipe((launch_of(text, "select_by_heap", operands, tasks, device, are_tasks=True),))
    lists = [Scratch(name, rows * length * np.dtype(np.int32).itemsize) for name in ("even", "odd")]
    launches = []

    def launch(kernel: str, run: int, kept: int) -> None:
        each_row = ceil_div(length, run) * kept
        arguments: tuple[Argument, ...] = (
            keys, result, *lists, *ints(length, k, run), *longs(each_row, rows * each_row)
        )  # fmt: skip
        launches.append(launch_of(text, kernel, arguments, rows * each_row, device))
        lists.reverse()

    run = _FIRST_RUN
    launch("sort_runs", run, min(run, length))
    while run < length:
        launch("merge_runs", run, min(run, k))
        run *= 2
    return Recipe(tuple(launches))
