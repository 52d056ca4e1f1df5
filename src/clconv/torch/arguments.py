"""The tensors among a call's nested arguments and results."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..runtime.device import Device
from .device_tensor import to_device, untraced
from .element_types import TYPES, is_dense_on_cpu


def tensors_mapped(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    """A container in which nothing changes stays the same object, since the module may append to it."""
    root = id(tree)  # PyTorch leaves `is_leaf` in a reference cycle, so that must not hold the tensors
    leaves, structure = pytree.tree_flatten(tree, is_leaf=lambda part: id(part) != root)
    if structure.is_leaf():
        return change(tree) if isinstance(tree, torch.Tensor) else tree
    changed = [tensors_mapped(change, leaf) for leaf in leaves]
    return tree if all(map(operator.is_, changed, leaves)) else pytree.tree_unflatten(changed, structure)


class MovedArguments:
    """Puts a `DeviceTensor` over each plain tensor of a call, so that the operators on them run on the device."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @untraced
    def to_device(self, arguments: Any) -> Any:
        return tensors_mapped(self._moved, arguments)

    @untraced
    def write_back(self) -> None:
        """The two tensors of a pair share their values, but autograd must hear of a write."""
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
