"""Recipes that put weights and bias in a kernel's own order, on the device."""

import math
from collections.abc import Hashable
from functools import lru_cache

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import accumulator_type
from ...core.layout import DType, Layout, ceil_div
from ...core.recipe import Argument, Arguments, Launch, Operand, Packed, Storage, Table, ints, longs
from ...core.window import in_three_axes
from .problem import ConvProblem

#: A tile may read this far beyond the last channel's bias or slope.
OPERAND_OVERHANG = 512
_BIAS_GROUP = 32
#: Packing does not depend on the input's size, so a layer at a new size gets the very object that it had.
_packings: dict[Hashable, Packed] = {}


def weight_arguments(problem: ConvProblem) -> Arguments:
    """The values for WEIGHT_PARAMETERS."""
    sizes = ints(
        problem.groups, problem.out_channels, problem.in_channels, problem.tap_lines, *problem.taps[-2:]
    )
    (k, c, *along_taps), group_stride = problem.weight.strides, problem.weight_group_stride
    group_stride = problem.out_channels * k if group_stride is None else group_stride
    strides = longs(group_stride, k, c, *in_three_axes(along_taps, 0))
    return Operand("weight"), *strides, *sizes


def packed_weights(
    problem: ConvProblem,
    device: Capabilities,
    text: str,
    storage: Storage,
    tasks: int,
    *extra: Argument,
    group: int = 64,
) -> Packed:
    """`text` defines `pack(packed, WEIGHT_PARAMETERS, long tasks, extra...)`, for `tasks` work-items or more."""
    group = min(group, device.max_group)
    layer = problem.weight, problem.groups, problem.weight_group_stride, problem.dtype
    if found := _packings.get(key := (*layer, text, storage, tasks, extra, group)):
        return found
    arguments = *weight_arguments(problem), *longs(tasks), *extra
    launch = Launch(
        access.float_types(problem.dtype) + text, "pack", arguments, (ceil_div(tasks, group),), (group,)
    )
    if len(_packings) >= source.PARTS_KEPT:
        _packings.clear()
    return _packings.setdefault(key, Packed(storage, launch))


def packed_bias(problem: ConvProblem, device: Capabilities) -> Packed | Table:
    """The bias in the accumulators' type, padded. Without a bias it is zeros, so one program serves both cases."""
    return _packed_bias(problem.bias, problem.output.shape[1], problem.dtype, device.max_group)


@lru_cache(maxsize=source.PARTS_KEPT)
def _packed_bias(bias: Layout | None, channels: int, dtype: DType, max_group: int) -> Packed | Table:
    groups = ceil_div(channels + OPERAND_OVERHANG, _BIAS_GROUP)
    nbytes = groups * _BIAS_GROUP * accumulator_type(dtype).itemsize
    if bias is None:
        return Table(bytes(nbytes))
    text = access.float_types(dtype) + source.include(__file__, "pack_bias.cl")
    arguments: Arguments = Operand("bias"), *longs(*bias.strides), *ints(channels)
    size = math.gcd(_BIAS_GROUP, max_group)
    return Packed(nbytes, Launch(text, "pack_bias", arguments, (groups * _BIAS_GROUP // size,), (size,)))
