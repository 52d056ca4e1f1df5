"""The element-wise operators of optimisers, gradient clipping and moving averages, on the multi-tensor kernels.

These need no capture, and their numbers are arguments. So a learning rate may change, and all shapes share a kernel.
A handler takes the operator, what runs it in general, and its arguments.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _foreach_utils

from ..ops.multi_tensor import formulas
from ..ops.multi_tensor.formulas import Formula
from . import multi_tensor
from .device_tensor import DeviceTensor, host_view, over, wrapper
from .multi_tensor import are_alike

aten = torch.ops.aten
HANDLERS: dict[Any, Callable[..., Any]] = {}
_NUMBERS = int, float

# `clip_grad_norm_` uses the operators on whole lists only for the types in this one.
_foreach_utils._foreach_supported_types.append(DeviceTensor)


class _Use(NamedTuple):
    """A formula with its number, and the operands that follow its result."""

    formula: Formula
    operands: tuple[Any, ...]
    number: float = 0.0


def _number(x: Any) -> Any:
    """A plain tensor without axes acts as a number, and PyTorch passes some numbers so."""
    return x.item() if type(x) is torch.Tensor and not x.ndim and x.is_cpu else x


def _binary(operation: np.ufunc, x: Any, other: Any, **options: Any) -> _Use | None:
    if options.get("rounding_mode") is not None:
        return None
    if isinstance(other := _number(other), _NUMBERS):
        return _Use(Formula(formulas.with_number, (operation,)), (x,), other)
    return _Use(Formula(formulas.with_array, (operation,)), (x, other))


def _add(x: Any, other: Any, alpha: Any = 1) -> _Use | None:
    if isinstance(other := _number(other), _NUMBERS):
        return _binary(np.add, x, other * alpha)
    return _Use(Formula(formulas.add_scaled), (x, other), alpha)


def _lerp(x: Any, end: Any, weight: Any) -> _Use | None:
    if not isinstance(weight := _number(weight), _NUMBERS):
        return None
    from_end = abs(weight) >= 0.5
    return _Use(Formula(formulas.lerp, (from_end,)), (x, end), weight - from_end)


#: By the operator's name. Each gives None for arguments that it does not take.
_USES: dict[str, Callable[..., _Use | None]] = {
    "add": _add,
    "sub": lambda x, other, alpha=1: _add(x, other, -alpha),
    "mul": lambda x, other: _binary(np.multiply, x, other),
    "div": lambda x, other, **options: _binary(np.divide, x, other, **options),
    "maximum": lambda x, other: _binary(np.maximum, x, other),
    "neg": lambda x: _binary(np.multiply, x, -1),
    "sqrt": lambda x: _Use(Formula(formulas.root), (x,)),
    "lerp": _lerp,
    "addcmul": lambda x, a, b, value=1: _Use(Formula(formulas.add_product), (x, a, b), _number(value)),
    "addcdiv": lambda x, a, b, value=1: _Use(Formula(formulas.add_quotient), (x, a, b), _number(value)),
    "copy": lambda x, source, non_blocking=False: _Use(Formula(formulas.copy), (source,)),
    "clone": lambda x, memory_format=None: (
        _Use(Formula(formulas.copy), (x,)) if memory_format in (None, torch.preserve_format) else None
    ),
    "fill": lambda x, value: _Use(Formula(formulas.fill), (), _number(value)),
    "zero": lambda x: _Use(Formula(formulas.fill), ()),
}


def _use_for(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> _Use | None:
    """None unless a multi-tensor kernel can run the operator on these arguments."""
    # Beside another without axes, a plain tensor is no mere number: it takes part in choosing the result's type.
    if any(type(x) is torch.Tensor and x.dtype != args[0].dtype for x in args[1:] if not args[0].ndim):
        return None
    if "out" in kwargs or type(args[0]) is not DeviceTensor or (use := _USES[name](*args, **kwargs)) is None:
        return None
    return use if isinstance(use.number, _NUMBERS) and are_alike([args[0], *use.operands]) else None


def _overlaps(x: Any, operands: Sequence[Any]) -> bool:
    """Whether an operand holds some of the elements of `x` at other places."""
    return any(
        y._residence is x._residence and 0 < abs(y.storage_offset() - x.storage_offset()) < x.numel()
        for y in operands
    )


def _single(func: Any, general: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    name = func.overloadpacket.__name__
    use, in_place = _use_for(name.rstrip("_"), args, kwargs), name.endswith("_")
    if use is None or (in_place and _overlaps(args[0], use.operands)):
        return general(*args, **kwargs)
    result: Any = args[0] if in_place else torch.empty_like(args[0])
    multi_tensor.apply(use.formula, [(result, *use.operands)], [use.number])
    return result


def _foreach(
    func: Any, general: Callable[..., Any], tensors: Sequence[Any], *args: Any, **kwargs: Any
) -> Any:
    """In one launch if all the tensors allow it, and otherwise by the operator for one tensor."""
    name = func.overloadpacket.__name__.removeprefix("_foreach_")
    if name == "mul_" and type(factor := args[0]) is DeviceTensor and _share_a_kernel(tensors, factor):
        multi_tensor.apply(
            Formula(formulas.scale, shared="number"), [(x,) for x in tensors], [], shared=factor
        )
        return None
    if name.startswith("addc") and len(args) == 3:  # the number, or one for each tensor
        values = args[2].tolist() if isinstance(args[2], torch.Tensor) else args[2]
        args, kwargs = args[:2], {"value": values}
    elif name == "copy_":
        args = args[:1]

    def part(argument: Any, index: int) -> Any:
        return argument[index] if isinstance(argument, list | tuple) else argument

    calls = [
        (
            (x, *[part(argument, index) for argument in args]),
            {key: part(value, index) for key, value in kwargs.items()},
        )
        for index, x in enumerate(tensors)
    ]
    if name.endswith("_"):
        uses = [_use_for(name[:-1], *call) for call in calls]
        rows = [(x, *use.operands) for x, use in zip(tensors, uses, strict=True) if use]
        kinds = {(use.formula, use.number) for use in uses if use}
        if len(rows) == len(tensors) and len(kinds) == 1 and _are_apart(rows):
            [(formula, number)] = kinds
            multi_tensor.apply(formula, rows, [number])
            return None
    results = [_for_one_tensor(name, *call) for call in calls]
    return None if name.endswith("_") else results


def _for_one_tensor(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    x, *others = args
    if name.startswith("maximum"):
        name = name.replace("maximum", "clamp_min")
    return getattr(x, name)(*others, **kwargs)


def _are_apart(rows: Sequence[Sequence[DeviceTensor]]) -> bool:
    """Whether no row uses the memory that another writes to."""
    written = {id(row[0]._residence): row[0] for row in rows}
    return len(written) == len(rows) and all(
        written.get(id(x._residence), row[0]) is row[0] and not _overlaps(row[0], [x])
        for row in rows
        for x in row[1:]
    )


def _share_a_kernel(tensors: Sequence[Any], shared: DeviceTensor) -> bool:
    device = shared._residence.device
    fit = (are_alike([x]) and x.dtype == shared.dtype and x._residence.device is device for x in tensors)
    return all(fit) and _are_apart([(x,) for x in (*tensors, shared)])


for _name in _USES:
    for _operator in _name, f"{_name}_":
        if hasattr(aten, _operator) and _operator not in ("copy", "fill", "zero"):
            HANDLERS[getattr(aten, _operator)] = _single
        if hasattr(aten, f"_foreach_{_operator}") and _operator not in ("copy", "zero", "clone"):
            HANDLERS[getattr(aten, f"_foreach_{_operator}")] = _foreach


def _norms(
    func: Any, general: Any, tensors: Sequence[Any], ord: float = 2, dtype: Any = None
) -> list[torch.Tensor]:
    if dtype is None and ord in (1, 2, math.inf) and all(are_alike([x]) and x.numel() for x in tensors):
        return list(multi_tensor.norms(tensors, ord))
    return [torch.linalg.vector_norm(x, ord, dtype=dtype) for x in tensors]


def _stack(func: Any, general: Any, tensors: Sequence[Any], dim: int = 0, **kwargs: Any) -> Any:
    """Numbers that lie side by side, as `_norms` leaves them, are stacked by one copy."""
    first = tensors[0]
    are_adjacent = all(
        type(x) is DeviceTensor and x._residence is first._residence and x.dtype == first.dtype
        and not x.ndim and x.storage_offset() == first.storage_offset() + index
        for index, x in enumerate(tensors)
    )  # fmt: skip
    if kwargs or dim not in (0, -1) or not are_adjacent:
        return general(tensors, dim, **kwargs)
    return wrapper(first._residence, (len(tensors),), (1,), first.dtype, first.storage_offset()).clone()


def _unscale(
    func: Any, general: Any, gradients: Sequence[Any], found_inf: torch.Tensor, factor: torch.Tensor
) -> None:
    """`GradScaler`'s operator. Only its flag comes to the host."""
    by_kind: dict[Any, list[tuple[DeviceTensor]]] = {}
    for x in {id(x): x for x in gradients}.values():
        if are_alike([x]):
            by_kind.setdefault((x._residence.device, x.dtype), []).append((x,))
        else:
            func([host_view(x) if isinstance(x, DeviceTensor) else x], found_inf, factor)
    for (device, dtype), rows in by_kind.items():
        flag = over(torch.zeros((), dtype=dtype), device)
        multi_tensor.apply(Formula(formulas.scale, shared="flag"), rows, [factor.item()], shared=flag)
        if flag.item():
            found_inf.fill_(1)


HANDLERS |= {
    aten._foreach_norm: _norms,
    aten.stack: _stack,
    aten._amp_foreach_non_finite_check_and_unscale_: _unscale,
}
