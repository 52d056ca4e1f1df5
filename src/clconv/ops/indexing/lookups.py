"""Resampling and gathering: pointwise maps that read their input at indices which other arrays give."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import Array, DType, Layout
from ...core.recipe import Operand, Recipe, Table
from ..pointwise import types
from ..pointwise.nest import Nest, NestArray
from .tables import Taps

#: Tables with up to this many taps have that number compiled in.
_MOST_FIXED_TAPS = 4
_ONE_TAP = np.zeros((1, 1), np.int32)


def resample_recipe(
    x: Layout, y: Layout, taps: Mapping[int, Taps], fill: float, device: Capabilities
) -> Recipe:
    """Resamples by the tables in `taps`: one or two that have weights, or up to three that have none."""
    is_weighted = any(table.weights is not None for table in taps.values())
    arrays = {
        "input": looked_into(x, y, list(taps)),
        "output": NestArray(Operand("output"), y, is_written=True),
    }
    with np.errstate(all="ignore"):
        numbers: dict[str, np.generic[Any]] = {
            "fill": types.computed(y.dtype).type(np.asarray(fill).astype(y.dtype))
        }
    counts: dict[str, int | str] = {}
    names = ("planes", "rows", "columns") if len(taps) == 3 else ("rows", "columns")
    for name, axis in zip(names, [*sorted(taps, key=y.order.index), None], strict=False):
        indices, weights = (_ONE_TAP, _ONE_TAP + 1) if axis is None else taps[axis]
        arrays[name] = table_along(indices, np.dtype(np.int32), axis, y)
        if weights is not None and is_weighted:
            arrays[f"{name}_weights"] = table_along(weights, types.computed(y.dtype), axis, y)
        numbers[f"{name}_step"] = np.int64(0 if axis is None else x.strides[axis])
        numbers[f"{name}_taps"] = np.int32(count := indices.shape[1])
        counts[f"{name.upper()}_TAPS"] = count if count <= _MOST_FIXED_TAPS else f"a.{name}_taps"
    nest = lookup_nest(arrays, x, device, names)
    text = source.defines(vector_t=types.vector(y.dtype, nest.width), HAS_PLANES=len(taps) == 3, **counts)
    text += source.include(__file__, "blend.cl" if is_weighted else "pick.cl")
    return Recipe((nest.map(text, numbers),))


def gather_recipe(
    x: Layout, indices: Layout, y: Layout, axis: int, device: Capabilities, *, is_in_range: bool
) -> Recipe:
    """`indices` are broadcast to the output's shape. With `is_in_range`, none is negative or too large."""
    arrays = {
        "input": looked_into(x, y, [axis]), "indices": NestArray(Operand("indices"), indices),
        "output": NestArray(Operand("output"), y, is_written=True),
    }  # fmt: skip
    nest = lookup_nest(arrays, x, device, ())
    by_lane = nest.axes[0].strides[list(arrays).index("indices")] != 0
    lanes = {"LANES(f)": ", ".join(f"f({lane})" for lane in range(nest.width))}
    text = source.defines(
        vector_t=types.vector(y.dtype, nest.width),
        scalar_t=types.vector(y.dtype, 1),
        BY_LANE=by_lane,
        IS_IN_RANGE=is_in_range,
        **lanes,
    ) + source.include(__file__, "gather.cl")
    numbers = {"step": np.int64(x.strides[axis]), "length": np.int64(x.shape[axis])}
    return Recipe((nest.map(text, numbers, has_scalars=by_lane),))


def lookup_nest(
    arrays: Mapping[str, NestArray], x: Layout, device: Capabilities, tables: tuple[str, ...]
) -> Nest:
    nest = Nest(arrays, device, looked_up=tables)
    nest.is_small &= max(map(abs, x.extent)) < 2**30
    return nest


def looked_into(x: Layout, y: Layout, axes: list[int]) -> NestArray:
    """The input as the loop nest sees it: with a stride of zero along `axes`, which the kernel indexes itself."""
    strides = tuple(0 if axis in axes else stride for axis, stride in enumerate(x.strides))
    alignment = math.gcd(x.alignment, *(x.strides[axis] * x.dtype.itemsize for axis in axes))
    return NestArray(Operand("input"), Layout(y.shape, strides, x.dtype, alignment))


def table_along(rows: Array, dtype: DType, axis: int | None, y: Layout) -> NestArray:
    strides = tuple(rows.shape[1] * (index == axis) for index in range(len(y.shape)))
    return NestArray(Table(rows.astype(dtype).tobytes()), Layout(y.shape, strides, dtype, dtype.itemsize))
