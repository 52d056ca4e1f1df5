"""The indices of the k largest or smallest elements of each row, in order, by a merge sort that drops the rest."""

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import DType, ceil_div
from ...core.recipe import Argument, Launch, Operand, Recipe, Scratch, ints, longs
from ..pointwise import types

#: The length of the first runs, which are sorted by counting each element's rank.
_FIRST_RUN = 32
_GROUP = 64


def top_k_recipe(rows: int, length: int, k: int, dtype: DType, largest: bool, device: Capabilities) -> Recipe:
    """The operand "input" is dense (rows, length), and "output" is dense (rows, k) of int64."""
    constants = source.defines(
        data_t=c_name(dtype), key_t=types.vector(dtype, 1), LARGEST=largest, FIRST_RUN=_FIRST_RUN
    )
    key = f"#define KEY(p) {access.load(dtype, 'p')}\n"
    text = access.extensions(dtype) + constants + key + source.include(__file__, "top_k.cl")
    lists = [Scratch(name, rows * length * np.dtype(np.int32).itemsize) for name in ("even", "odd")]
    group_size, launches = min(_GROUP, device.max_group), []

    def launch(kernel: str, run: int, kept: int) -> None:
        each_row = ceil_div(length, run) * kept
        arguments: tuple[Argument, ...] = (
            Operand("input"), Operand("output"), *lists, *ints(length, k, run), *longs(each_row, rows * each_row)
        )  # fmt: skip
        launches.append(
            Launch(text, kernel, arguments, (ceil_div(rows * each_row, group_size),), (group_size,))
        )
        lists.reverse()

    run = _FIRST_RUN
    launch("sort_runs", run, min(run, length))
    while run < length:
        launch("merge_runs", run, min(run, k))
        run *= 2
    return Recipe(tuple(launches))
