"""Makes a module's parameters and buffers resident, in place."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..runtime.device import Device
from .device_tensor import DeviceTensor, host_view, wrapper
from .element_types import TYPES, is_dense_on_cpu
from .residence import Residence, allocate_together
from .swapping import become


def make_resident(modules: Iterable[nn.Module], device: Device) -> None:
    """Each tensor keeps its identity, so an optimiser that holds it already stays right."""
    plain: dict[int, torch.Tensor] = {}
    tensor: Any
    for module in modules:
        for tensor in module._parameters.values():
            if type(tensor) is nn.Parameter or (
                type(tensor) is DeviceTensor and tensor._residence.device is not device
            ):
                plain[id(tensor)] = tensor
        for tensor in module._buffers.values():
            if type(tensor) is torch.Tensor or (
                type(tensor) is DeviceTensor and tensor._residence.device is not device
            ):
                plain[id(tensor)] = tensor
    moving = list(filter(_should_move, plain.values()))
    residences: dict[int, Residence] = {}
    for tensor in moving:
        source = host_view(tensor) if isinstance(tensor, DeviceTensor) else tensor
        storage, is_parameter = source.untyped_storage(), isinstance(tensor, nn.Parameter)
        residence = residences.get(storage._cdata) or Residence.over(storage, 0, storage.nbytes(), device)
        residences[storage._cdata] = residence
        with torch.inference_mode(False):
            resident = wrapper(
                residence, source.shape, source.stride(), source.dtype, int(source.storage_offset())
            )
        become(tensor, resident, DeviceTensor)
        vars(tensor).update(_residence=residence, _form=None, _is_param=is_parameter)
    if moving:
        gather_parameters(moving, device)


def gather_parameters(tensors: Iterable[torch.Tensor], device: Device) -> None:
    """Lays the resident parameters among them side by side, unless they are so already."""
    loose = (x._residence for x in tensors if type(x) is DeviceTensor and isinstance(x, nn.Parameter))
    allocate_together([residence for residence in dict.fromkeys(loose) if not residence.is_anchored], device)


def _should_move(tensor: torch.Tensor) -> bool:
    """A counter, such as batch norm's, stays on the host: that saves a launch, and Python often reads it.

    So does memory that other processes may write to.
    """
    if not (tensor.ndim or tensor.is_floating_point()):
        return False
    if not (tensor.is_leaf and tensor.dtype in TYPES and is_dense_on_cpu(tensor)):
        return False
    return isinstance(tensor, DeviceTensor) or not tensor.is_shared()  # type: ignore[no-untyped-call]
