"""The constants and the arguments of `keys.cl`, which every rank kernel includes."""

from typing import Any

import numpy as np

from ....core import access, source
from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32, c_name, finfo, is_float
from ....core.layout import DType
from ....core.recipe import Arguments, Operand, longs, struct_of
from ...common.cpu.workers import worker_constants
from ..axis import period
from ..elements import INT32, INT64
from .problem import RankProblem

#: OpenCL's widest vector. Those of bytes need Clang's extension to fill a CPU's registers.
_STANDARD_LANES = 16
#: Added to the estimate of a kernel that is compiled for few problems, so that tiny ones share the general kernels.
SPECIAL_SECONDS = 1e-5


def lane_choices(device: Capabilities, dtype: DType) -> list[int]:
    """The keys in a vector: a whole register's, and then OpenCL's most, for a compiler that takes no more."""
    if device.kind != "cpu":
        return [1]
    whole = max(device.vector_width * 4 // dtype.itemsize, 2)
    return sorted({whole, min(whole, _STANDARD_LANES)}, reverse=True)


def step_seconds(device: Capabilities, dtype: DType, lanes: int) -> float:
    """Roughly the time for one comparison of two keys, with all cores and lanes at work."""
    is_split = dtype.itemsize == 8  # which few devices can order in one instruction
    per_cycle = 2 * lanes if device.kind == "cpu" else device.architecture.fma_lanes / 2
    return (1 + 2 * is_split) / (per_cycle * device.compute_units * device.clock_hz)


def copy_seconds(problem: RankProblem, device: Capabilities) -> float:
    return problem.operand_bytes / device.memory_rate


def index_type(largest: int) -> DType:
    """int32 if it holds offsets up to `largest`, with room for a tile's overhang and a border's period."""
    return INT32 if largest < 2**29 else INT64


def key_source(
    dtype: DType, index: DType, lanes: int, device: Capabilities, *, any_kind: bool = False
) -> str:
    """With `any_kind`, the source serves all types of this size. Otherwise integers skip the steps for floats."""
    key = c_name(np.dtype(f"i{dtype.itemsize}"))
    text = f"typedef {c_name(index)} index_t;\n" + source.defines(
        KEY=key, KEY_BITS=8 * dtype.itemsize, KEYS=lanes, MAY_BE_FLOAT=any_kind or is_float(dtype)
    )
    if device.kind == "cpu":
        text += access.float_types(FLOAT32) + worker_constants(device.vector_width)
        text += source.include(__file__, "../../common/cpu/workers.cl")
    return text


def operands_and_coding(problem: RankProblem) -> Arguments:
    """The values for RANK_PARAMETERS."""
    return Operand("input"), Operand("output"), coding(problem)


def coding(problem: RankProblem) -> "np.generic[Any]":
    """keys.cl's Coding. A minimum becomes the maximum of inverted keys, and a non-flat filter keeps its values."""
    dtype, sign = problem.dtype, 1 << 8 * problem.dtype.itemsize - 1
    flip = magnitude = nans = 0
    if not problem.heights:
        flip = (-sign if dtype.kind in "ub" else 0) ^ -(problem.rank == 0)
        if is_float(dtype):
            magnitude, nans = sign - 1, (1 << finfo(dtype).nmant) - 1
    return struct_of(*longs(flip, magnitude, nans, np.frombuffer(problem.fill, f"i{dtype.itemsize}")[0]))


def axis_fields(problem: RankProblem, axis: int) -> tuple[int, ...]:
    """keys.cl's Axis, for an index into the problem's `window`."""
    length, mode = problem.shape[:-1][axis], problem.modes[axis]
    if mode in ("constant", "nearest"):
        border = 0, int(mode == "nearest")
    else:
        border = period(length, mode), 2 * length - (1 if mode == "reflect" else 2)
    return length, problem.window[axis], problem.before[axis], *border


def axis_arguments(problem: RankProblem, count: int, index: DType) -> Arguments:
    """An Axis for each of the last `count` axes."""
    return tuple(struct_of(*map(index.type, axis_fields(problem, axis))) for axis in range(-count, 0))
