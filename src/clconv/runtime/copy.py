"""The recipe that copies one layout into another of the same shape."""

import math

import numpy as np

from ..core import access, source
from ..core.capabilities import Capabilities
from ..core.element_types import FLOAT64, STORAGE_ONLY, c_name
from ..core.errors import UnsupportedError
from ..core.layout import DType, Layout, ceil_div
from ..core.recipe import Argument, Launch, Operand, Recipe, Table, ints, longs


def copy_recipe(origin: Layout, target: Layout, device: Capabilities) -> Recipe:
    axes: list[list[int]] = []
    for axis in reversed(target.order):
        length, step, target_step = origin.shape[axis], origin.strides[axis], target.strides[axis]
        if axes and (step, target_step) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1][0] *= length
        elif length > 1:
            axes.append([length, step, target_step])
    axes = axes or [[1, 0, 0]]
    run, group = (4096, 1) if device.kind == "cpu" else (4, min(device.max_group, 128))
    tasks = ceil_div(axes[0][0], run) * math.prod(length for length, _, _ in axes[1:])
    text = (
        _conversion(origin.dtype, target.dtype, device)
        + source.defines(RUN=run)
        + source.include(__file__, "copy.cl")
    )
    table = Table(np.array(axes, np.int64).tobytes())
    arguments: tuple[Argument, ...] = (
        Operand("input"),
        Operand("output"),
        table,
        *ints(len(axes)),
        *longs(tasks),
    )
    return Recipe((Launch(text, "copy", arguments, (ceil_div(tasks, group),), (group,)),))


def _conversion(origin: DType, target: DType, device: Capabilities) -> str:
    if origin == target:  # only bits move, so one kernel serves every type of this size
        origin = target = np.dtype(f"u{origin.itemsize}")
    if FLOAT64 in (origin, target) and not device.has("float64"):
        raise UnsupportedError(f"this device has no float64, so it cannot convert {origin} to {target}")
    if target == np.bool_:
        value = "(v) != 0"
    elif target in STORAGE_ONLY:  # a double is rounded only once
        value = "(v)" if origin == FLOAT64 else "(float)(v)"
    else:
        value = "(target_t)(v)"
    return (
        access.extensions(origin, target)
        + f"typedef {c_name(origin)} source_t;\ntypedef {c_name(target)} target_t;\n"
        + f"#define GET(p) {access.load(origin, 'p')}\n#define PUT(v, p) {access.store(target, value, 'p')}\n"
    )
