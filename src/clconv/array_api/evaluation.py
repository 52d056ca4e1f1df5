"""Runs one operation on tensors: traces its formula, keeps its plan, and launches it.

A plan is kept for each set of layouts and types. Numbers are no part of that key: each call sets them as arguments.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.element_types import FLOAT16, FLOAT64, is_bfloat16
from ..core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ..core.layout import DType, Layout, Shape
from ..core.recipe import Recipe
from ..graph.checking import plain_attempts
from ..graph.ir import Op, Target
from ..graph.ops.elementwise import Loop
from ..ops.pointwise import types
from ..ops.pointwise.formula import Formula, Position, Write
from ..ops.pointwise.tracing import Term, Trace
from ..runtime.call import is_same_view, overlaps, overlaps_itself
from ..runtime.device import Device, caches_of, capabilities_of, memory_of
from ..runtime.fallback import first_working_plan
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, allocate, buffer_of, element_type, layout_of, offset_of
from .arguments import on_other_devices, typed
from .promotion import BOOL, INT32, INT64, OperandType, TypeRule, unchanged

#: In a plan's key, it stands for an operand that is the output itself.
_IN_PLACE = "output"


@dataclass(frozen=True, eq=False)
class Operation:
    """An element-wise function, or a reduction of one. Plans are kept by its identity, so make each only once."""

    name: str
    #: Takes a `Term` for each operand, in the types that `types` gives.
    body: Callable[..., Term]
    types: TypeRule = unchanged


class Positions(NamedTuple):
    """An operand that holds 0, 1, 2 and so on in C order, and takes no memory."""

    shape: Shape

    @property
    def layout(self) -> Layout:
        return Layout.dense(self.shape, INT32 if math.prod(self.shape) < 2**30 else INT64)


class _Prepared(NamedTuple):
    """All that a repeated call needs."""

    #: None if the result is empty.
    plan: Plan | None
    result: Layout
    #: The name of each operand that is an array, with its place among the operands.
    arrays: tuple[tuple[str, int], ...]
    #: For each number: its place, the type that it takes, and the type of the kernel's parameter.
    numbers: tuple[tuple[int, DType, type], ...]


def evaluate(
    operation: Operation,
    operands: Sequence[Any],
    *,
    out: Tensor | None = None,
    axes: Shape = (),
    keepdims: bool = True,
) -> Tensor:
    """The operation on tensors, numbers and `Positions`, which broadcast.

    Args:
        out: takes the result, and may overlap any operand. Its type must be of the same kind or a wider one.
        axes: those that the operation's totals reduce. Its operands are then no numbers.
    """
    device = None
    key: list[Any] = [operation, axes, keepdims, None]
    if out is not None:
        device, key[-1], operands = out.device, layout_of(out), [safe_to_read(x, out) for x in operands]
    for x in operands:
        if not isinstance(x, Tensor):
            key.append(x if type(x) is Positions else type(x))
            continue
        key.append(_IN_PLACE if x is out else layout_of(x))
        if device is None:
            device = x.device
        elif x.device is not device:
            raise on_other_devices(device, x.device)
    assert device is not None
    plans = caches_of(device).plans
    prepared = plans.get(found := tuple(key))
    if prepared is None:
        prepared, out = _first_run(operation, operands, out, axes, keepdims, device)
        plans.remember(found, prepared)
        return out
    scalars = [parameter(typed(operands[place], dtype)) for place, dtype, parameter in prepared.numbers]
    if out is None:
        out = allocate(device, prepared.result)
    if prepared.plan is not None:
        prepared.plan.run(_bound(prepared.arrays, operands, out), scalars=scalars)
    return out


def run(op: Op, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
    """Runs one of the graph engine's ops by itself. No operand may be empty."""
    operands = {**inputs, **outputs}
    device, layouts = next(iter(inputs.values())).device, {name: layout_of(x) for name, x in operands.items()}
    plans, key = caches_of(device).plans, (op, *layouts.values())
    if plan := plans.get(key):
        plan.run(operands)
    else:
        _require_types(op.name, [layout.dtype for layout in layouts.values()], device)
        plans.remember(key, _first_plan(op, list(inputs), layouts, operands, device))


def require_writable(out: Tensor) -> None:
    if out.size and overlaps_itself(out.shape, out.strides, out.dtype.itemsize):
        raise ArgumentError(
            f"a tensor with strides {out.strides} repeats its elements; write to a .copy() of it"
        )


def require_broadcast(name: str, shape: Shape, target: Shape) -> None:
    if shape != target and broadcast_shape(name, [shape, target]) != target:
        raise ArgumentError(f"{name}: shape {shape} cannot be broadcast to the target's, {target}")


def broadcast_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArgumentError(
            f"{name}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together"
        ) from None


def type_of(operand: Any) -> OperandType:
    if isinstance(operand, Tensor | np.generic):
        return element_type(operand.dtype)
    if isinstance(operand, Positions):
        return operand.layout.dtype
    return BOOL if isinstance(operand, bool) else int if isinstance(operand, int) else float


def safe_to_read(operand: Any, out: Tensor) -> Any:
    """`out` itself for the same view, a copy for any other that overlaps it, and else the operand.

    So a result is as if every operand were read before anything is written, as in NumPy.
    """
    if operand is out or not isinstance(operand, Tensor) or buffer_of(operand) is not buffer_of(out):
        return operand
    if offset_of(operand) == offset_of(out) and is_same_view(operand, out):
        return out
    return operand.copy() if overlaps(operand, out) else operand


def _bound(arrays: Sequence[tuple[str, int]], operands: Sequence[Any], out: Tensor) -> dict[str, Tensor]:
    """`Positions` are never read, so any buffer serves for them."""
    bound = {"output": out}
    for name, place in arrays:
        bound[name] = out if type(operands[place]) is Positions else operands[place]
    return bound


def _first_run(
    operation: Operation,
    operands: Sequence[Any],
    out: Tensor | None,
    axes: Shape,
    keepdims: bool,
    device: Device,
) -> tuple[_Prepared, Tensor]:
    dtypes = operation.types([type_of(x) for x in operands])
    arrays = {
        "output" if x is out else f"x{place}": place
        for place, x in enumerate(operands)
        if isinstance(x, Tensor | Positions)
    }
    layouts = {name: _layout(operands[place]) for name, place in arrays.items()}
    shape = broadcast_shape(operation.name, [layout.shape for layout in layouts.values()])
    if out is not None:
        require_broadcast(operation.name, shape, out.shape)
        require_writable(out)
        shape = out.shape

    # The operands' steps come first, so their numbers lead the kernel's scalar arguments.
    trace, terms, numbers = Trace(math.prod(shape[axis] for axis in axes)), [], []
    for place, (x, dtype) in enumerate(zip(operands, dtypes, strict=True)):
        if isinstance(x, Tensor):
            terms.append(trace.load("output" if x is out else f"x{place}", x.dtype))
        elif isinstance(x, Positions):
            terms.append(trace.add(Position(f"x{place}"), x.layout.dtype))
        else:
            terms.append(trace.number(typed(x, dtype), dtype))
            numbers.append((place, dtype, types.computed(dtype).type))
    value = operation.body(*(term.to(dtype) for term, dtype in zip(terms, dtypes, strict=True)))

    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    if out is None:
        stored = Layout.dense(kept, value.dtype, _order(shape, list(layouts.values())))
        result = stored if keepdims else _without(stored, axes)
        memory_of(device).check_array(result.shape, result.dtype)
        out = allocate(device, result)
    else:
        require_same_kind(operation.name, value.dtype, out.dtype)
        value, stored, result = value.to(out.dtype), layout_of(out), layout_of(out)
    _require_types(operation.name, [step.dtype for step in trace.steps], device)

    plan, stores = None, (Write("output", value.step),)
    if trace.count > 1:
        formula = Formula(shape, tuple(trace.steps), (), axes, stores)
    else:
        formula = Formula(kept, tuple(trace.steps), stores)
    arrays = {name: place for name, place in arrays.items() if name in formula.arrays}
    if stored.size:
        layouts = {name: layouts[name] for name in arrays} | {"output": stored}
        bound = _bound(list(arrays.items()), operands, out)
        plan = _first_plan(Loop((formula,)), list(arrays), layouts, bound, device)
    return _Prepared(plan, result, tuple(arrays.items()), tuple(numbers)), out


def _first_plan(
    op: Op,
    inputs: Sequence[str],
    layouts: Mapping[str, Layout],
    operands: Mapping[str, Tensor],
    device: Device,
) -> Plan:
    """Runs the op with the first of its kernels that works on this device, and returns that plan."""
    target = Target(capabilities_of(device), allows_tf32=False, is_exact=True)
    usual = op.lower(layouts, target)
    assert isinstance(usual, Recipe)
    return first_working_plan(
        lambda: plain_attempts(op, inputs, layouts, target, device, usual), operands, device, op.name
    )


def _layout(operand: Tensor | Positions) -> Layout:
    return operand.layout if isinstance(operand, Positions) else layout_of(operand)


def _order(shape: Shape, layouts: Sequence[Layout]) -> Shape | None:
    """A result's axes lie in memory as those of the first operand that is not broadcast, or else in C order."""
    for layout in layouts:
        if layout.shape == shape and all(
            step or n == 1 for n, step in zip(shape, layout.strides, strict=True)
        ):
            return layout.order
    return None


def _without(layout: Layout, axes: Shape) -> Layout:
    shape, strides = (tuple(x for axis, x in enumerate(values) if axis not in axes) for values in layout[:2])
    return layout._replace(shape=shape, strides=strides)


def require_same_kind(name: str, result: DType, target: DType) -> None:
    origin, goal = (FLOAT16 if is_bfloat16(dtype) else dtype for dtype in (result, target))
    if not np.can_cast(origin, goal, "same_kind"):
        raise ArgumentTypeError(
            f"{name} gives {result}, which cannot be cast to {target} in place; convert the tensor with astype"
        )


def _require_types(name: str, dtypes: Sequence[DType], device: Device) -> None:
    if FLOAT64 in dtypes and not capabilities_of(device).has("float64"):
        raise UnsupportedError(
            f"{device.name} has no float64, which NumPy's rules for types give this {name}; "
            "pass dtype=np.float32, or convert the operands with astype(np.float32)"
        )
