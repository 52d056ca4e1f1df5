"""Copies one layout into another of the same shape."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from ..core import access, source
from ..core.capabilities import Capabilities
from ..core.comparison import Expected
from ..core.element_types import ELEMENT_TYPES, FLOAT32, FLOAT64, STORAGE_ONLY, c_name, is_bfloat16, is_float
from ..core.errors import UnsupportedError
from ..core.layout import DType, Layout, ceil_div
from ..core.lower_limits import limits_for_plain_work
from ..core.recipe import Argument, Launch, Operand, Recipe, Table, ints, longs
from .binder import TensorLike
from .device import Device, capabilities_of
from .fallback import Attempt, first_working_plan
from .plan import Plan
from .trial import Trial

#: Its last axis is longer than any work-item's run.
_CHECKED_SHAPE = 3, 2, 4101
#: The elements in a CPU's vectors.
_WIDTH = 8


def first_copy(origin: Layout, target: Layout, operands: Mapping[str, TensorLike], device: Device) -> Plan:
    """Copies "input" to "output", and returns the plan that did, for later copies between these layouts."""

    def attempt(limits: Capabilities) -> Attempt:
        check = partial(_fault, origin.dtype, target.dtype, limits, device)
        return Attempt(work, copy_recipe(origin, target, limits), check)

    work = f"the copy of {origin.dtype} to {target.dtype}"
    return first_working_plan(
        lambda: map(attempt, limits_for_plain_work(capabilities_of(device))), operands, device, work
    )


def _fault(given: DType, result: DType, limits: Capabilities, device: Device) -> str | None:
    """Checks the kernel on a transposition, and on adjacent elements, for which it may have another loop."""
    origins = (Layout.dense(_CHECKED_SHAPE, given, order) for order in ((1, 2, 0), (1, 0, 2)))
    return next(filter(None, (_fault_from(origin, result, limits, device) for origin in origins)), None)


def _fault_from(origin: Layout, result: DType, limits: Capabilities, device: Device) -> str | None:
    given, target = origin.dtype, Layout.dense(_CHECKED_SHAPE, result)
    trial, rng = Trial({"input": origin, "output": target}), np.random.default_rng(0)
    values = trial.arrays["input"]
    if given == result and given.kind in "iu":  # every bit must move
        values[...] = rng.integers(np.iinfo(given).min, np.iinfo(given).max, values.shape, given)
    else:  # every type can hold these, but for their fractions
        is_signed = all(is_float(dtype) or dtype.kind == "i" for dtype in (given, result))
        values[...] = rng.uniform(-100 * is_signed, 100, values.shape) * (rng.random(values.shape) < 0.8)
    wanted = values.astype(result)
    allowance = ELEMENT_TYPES[result].tolerance * (given != result) * np.abs(wanted.astype(np.float64))
    expected = Expected(wanted, allowance).within_range(result)
    return trial.fault(copy_recipe(origin, target, limits), device, {"output": expected})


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
    elif is_bfloat16(target) and origin.itemsize >= 4 and origin != FLOAT32:
        # Rounding to odd on the way to float keeps the second rounding from seeing a false tie.
        value = "as_float(as_uint(convert_float_rtz(v)) | ((source_t)convert_float_rtz(v) != (v)))"
    elif target in STORAGE_ONLY:  # a double is rounded only once
        value = "(v)" if origin == FLOAT64 else "(float)(v)"
    else:
        value = "(target_t)(v)"
    return (
        access.extensions(origin, target)
        + f"typedef {c_name(origin)} source_t;\ntypedef {c_name(target)} target_t;\n"
        + f"#define GET(p) {_load(origin, 'p')}\n#define PUT(v, p) {access.store(target, value, 'p')}\n"
        + _vector_conversion(origin, target) * (device.kind == "cpu")
    )


def _load(dtype: DType, pointer: str, width: int = 1) -> str:
    """A true bool is 1, whatever its byte holds."""
    value = access.load(dtype, pointer, width)
    return f"min({value}, (uchar)1)" if dtype == np.bool_ else value


def _vector_conversion(origin: DType, target: DType) -> str:
    """Defines COPY_VECTOR, wherever vectors convert exactly as single elements do."""
    value = _load(origin, "from", _WIDTH)
    if target == np.bool_:
        zero = f"({c_name(FLOAT32 if origin in STORAGE_ONLY else origin, _WIDTH)})0"
        value = f"convert_uchar{_WIDTH}({value} != {zero}) & (uchar)1"  # a true comparison of vectors is -1
    elif target in STORAGE_ONLY:
        if origin.itemsize >= 4 and origin != FLOAT32:
            return ""
        value = f"convert_float{_WIDTH}({value})"
    else:
        if is_float(origin) and not is_float(target):
            if target.itemsize >= 4 and target != np.int32:
                return ""
            value = f"convert_int{_WIDTH}({value})"  # so that a number beyond a narrow type wraps round
        value = f"convert_{c_name(target, _WIDTH)}({value})"
    return source.defines(
        WIDTH=_WIDTH, **{"COPY_VECTOR(from, to)": access.store(target, value, "to", _WIDTH)}
    )
