"""The tensors among a call's nested arguments and results."""

import operator
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..runtime.device import Device
from .device_tensor import to_device, untraced
from .element_types import TYPES, is_dense_on_cpu


def tensors_mapped(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return (
        change(tree)
        if isinstance(tree, torch.Tensor)
        else _parts_mapped(partial(tensors_mapped, change), tree)
    )


def _parts_mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Changes a container's own entries. If none changes it stays the same object, as does what is no container."""
    root = id(tree)  # PyTorch leaves `is_leaf` in a reference cycle, so that must not hold the tensors
    parts, structure = pytree.tree_flatten(tree, is_leaf=lambda part: id(part) != root)
    changed = parts if structure.is_leaf() else list(map(change, parts))
    return tree if all(map(operator.is_, changed, parts)) else pytree.tree_unflatten(changed, structure)


class MovedArguments:
    """Puts a `DeviceTensor` over each plain tensor of a call, so that the operators on them run on the device.

    A list, a dict or a dataclass is changed in place until `restore`, since the module may write to it too.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._containers: dict[int, Any] = {}

    @untraced
    def to_device(self, arguments: Any) -> Any:
        if isinstance(arguments, torch.Tensor):
            return self._moved(arguments)
        if isinstance(arguments, tuple):
            return _parts_mapped(self.to_device, arguments)
        container = getattr(arguments, "__dict__", None) if is_dataclass(arguments) else arguments
        if type(container) in (list, dict, OrderedDict) and id(container) not in self._containers:
            self._containers[id(container)] = container
            _change_in_place(self.to_device, container)
        return arguments

    @untraced
    def restore(self) -> None:
        """The two tensors of a pair share their values, but autograd must hear of a write."""
        plain_of = {id(moved): plain for plain, moved in self._pairs.values()}

        def restored(part: Any) -> Any:
            return _parts_mapped(restored, part) if isinstance(part, tuple) else plain_of.get(id(part), part)

        for container in self._containers.values():
            _change_in_place(restored, container)
        plain_of.clear()  # the recursive function is in a reference cycle
        for plain, moved in self._pairs.values():
            if moved._version:
                plain.copy_(moved)

    def _moved(self, x: torch.Tensor) -> torch.Tensor:
        if type(x) is not torch.Tensor or x.dtype not in TYPES or not is_dense_on_cpu(x):
            return x
        if id(x) not in self._pairs:
            with torch.inference_mode(False), torch.enable_grad():
                self._pairs[id(x)] = x, to_device(x, self._device)
        return self._pairs[id(x)][1]


def _change_in_place(change: Callable[[Any], Any], container: Any) -> None:
    for key, part in list(enumerate(container) if isinstance(container, list) else container.items()):
        container[key] = change(part)
