"""Guards, in TorchDynamo's sense: all that a captured graph assumes about a module and its arguments.

They are gathered again on each call. If they equal those of an earlier call, its capture is reused.
"""

from collections.abc import Hashable, Iterator
from enum import Enum
from functools import cache
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.modules import module as module_globals

from ..core.element_types import TYPE_NAMES, dtype_named
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import DType
from .errors import cannot_capture

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device})
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
#: The attributes that `nn.Module` keeps for itself. The tensors and children among them are guarded separately.
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
#: How far a snapshot follows containers and objects.
_DEPTH = 4

#: The types that clconv can hold.
TYPES = frozenset(getattr(torch, name) for name in TYPE_NAMES) - {torch.uint16, torch.uint32, torch.uint64}


@cache
def numpy_type(dtype: torch.dtype) -> DType:
    return dtype_named(str(dtype).removeprefix("torch."))


class _Identity:
    """Equal only for the same object, which it keeps alive so that its id is not reused."""

    __slots__ = ("held",)

    def __init__(self, held: object) -> None:
        self.held = held

    def __hash__(self) -> int:
        return id(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.held is self.held


def snapshot(value: Any, depth: int = _DEPTH) -> Hashable:
    """A hashable summary of a Python value. It equals an earlier one unless the value has visibly changed."""
    kind: Any = type(value)
    if kind in _PLAIN or isinstance(value, (np.generic, Enum)):
        return kind, value
    if depth and isinstance(value, (tuple, list, set, frozenset)):
        return kind, *[snapshot(part, depth - 1) for part in value]
    if depth and isinstance(value, dict):
        return kind, *[(key, snapshot(part, depth - 1)) for key, part in value.items()]
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, hash(value.tobytes())
    if depth > 1 and kind is FunctionType and not _is_pytorchs(value):
        outside = [cell.cell_contents for cell in value.__closure__ or () if not _is_empty(cell)]
        outside += [value.__globals__.get(name) for name in value.__code__.co_names]
        return value, *[snapshot(part, 1) for part in outside]
    if (
        depth
        and hasattr(value, "__dict__")
        and not callable(value)
        and not isinstance(value, (torch.Tensor, ModuleType))
    ):
        # A configuration's numbers count, but not all that a logger or a trainer can reach.
        return _Identity(value), *[(k, snapshot(v, 1)) for k, v in vars(value).items() if _is_setting(v)]
    return _Identity(value)


def _is_pytorchs(definition: Any) -> bool:
    return (definition.__module__ or "").startswith(("torch.", "builtins"))


def _is_empty(cell: CellType) -> bool:
    return cell == CellType()


def _is_setting(value: Any) -> bool:
    return type(value) in _PLAIN or type(value) is tuple


class Guards(NamedTuple):
    #: Parameters, buffers and other tensor attributes, under each of their names.
    tensors: dict[str, torch.Tensor]
    #: For each submodule, its name, itself and its other attributes.
    modules: tuple[tuple[str, Hashable, Hashable], ...]


def guards_of(root: nn.Module) -> Guards:
    """Gathers the guards of a module and its submodules. It raises if a hook would have to run."""
    if any(getattr(module_globals, f"_global{hooks}") for hooks in _HOOKS):
        raise cannot_capture(
            "a hook is registered for all modules, and hooks cannot run inside a captured graph"
        )
    tensors, modules, classes = {}, [], {}
    for prefix, module in modules_of(root):
        fields = vars(module)
        if any(map(fields.get, _HOOKS)):
            raise cannot_capture(_hook_fault(prefix, module))
        if type(module) not in classes:
            classes[type(module)] = _class_attributes(type(module))
        attributes = [*classes[type(module)]]
        for name in fields.keys() - _BOOKKEEPING:
            if isinstance(value := fields[name], torch.Tensor):
                tensors[prefix + name] = value
            else:
                attributes.append((name, snapshot(value)))
        for name, tensor in (*fields["_parameters"].items(), *fields["_buffers"].items()):
            if tensor is not None:
                tensors[prefix + name] = tensor
        modules.append((prefix, _Identity(module), frozenset(attributes)))
    return Guards(tensors, tuple(modules))


def _class_attributes(kind: type) -> list[tuple[str, Hashable]]:
    """Snapshots of a class's constants, and of the global and enclosed variables that its methods name."""
    own = (base for base in kind.__mro__ if not _is_pytorchs(base))
    return [
        (name, snapshot(value))
        for base in own
        for name, value in vars(base).items()
        if not name.startswith("__")
    ]


def modules_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Each submodule with its prefix, such as "layer1.0.", once for each name that it has.

    An accelerated module is replaced by its original.
    """
    module = (
        vars(module).get("_original", module) if type(module).__module__.startswith("clconv.") else module
    )
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from modules_of(child, f"{prefix}{name}.")


def _hook_fault(prefix: str, module: nn.Module) -> str:
    where = f"{prefix[:-1] or 'the module'} ({type(module).__name__})"
    if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
        return f"{where} is lazy and has no weights yet; run the original once first"
    return (
        f"{where} has a hook, and hooks cannot run inside a captured graph; they do run on the module that "
        "accelerate returns"
    )


def check_tensor(name: str, tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentError(
            f"{name} is a {tensor.layout} tensor on {tensor.device}; keep the module and its inputs as dense CPU "
            "tensors, and choose the OpenCL device with accelerate(module, device=...)"
        )
    if tensor.dtype not in TYPES:
        raise ArgumentTypeError(
            f"{name} has type {tensor.dtype}, which clconv cannot hold; use float32, with "
            "accelerate(module, dtype='float16') for mixed precision"
        )
