"""Makes a module's parameters and buffers resident, in place."""

from collections.abc import Iterable

import torch
from torch import nn

from ..runtime.device import Device
from .device_tensor import DeviceTensor, host_view, wrapper
from .element_types import TYPES, is_dense_on_cpu
from .residence import Residence, allocate_together


def make_resident(modules: Iterable[nn.Module], device: Device) -> None:
    """Each tensor keeps its identity, so an optimiser that holds it already stays right."""
    plain = {
        id(tensor): tensor
        for module in modules
        for table in (module._parameters, module._buffers)
        for tensor in table.values()
        if tensor is not None and _should_move(tensor, device)
    }
    if not plain:
        return
    residences: dict[int, Residence] = {}
    for tensor in plain.values():
        source = host_view(tensor) if isinstance(tensor, DeviceTensor) else tensor
        storage = source.untyped_storage()
        if storage._cdata not in residences:
            residences[storage._cdata] = Residence.over(storage, 0, storage.nbytes(), device)
        with torch.inference_mode(False):
            offset = int(source.storage_offset())
            _become(
                tensor,
                wrapper(residences[storage._cdata], source.shape, source.stride(), source.dtype, offset),
            )
    allocate_together(list(residences.values()), device)


def _should_move(tensor: torch.Tensor, device: Device) -> bool:
    """A counter, such as batch norm's, stays on the host: that saves a launch, and Python often reads it."""
    if type(tensor) is DeviceTensor:
        return tensor._residence.device is not device
    if type(tensor) not in (torch.Tensor, nn.Parameter) or not (tensor.ndim or tensor.is_floating_point()):
        return False
    return tensor.is_leaf and tensor.dtype in TYPES and is_dense_on_cpu(tensor)


def _become(tensor: torch.Tensor, resident: DeviceTensor) -> None:
    """As `torch.utils.swap_tensors`, which refuses a tensor to which Dynamo holds a weak reference."""
    gradient, is_parameter = tensor.grad, isinstance(tensor, nn.Parameter)
    hooks = {name: getattr(tensor, name) for name in ("_backward_hooks", "_post_accumulate_grad_hooks")}
    resident.requires_grad = tensor.requires_grad
    torch._C._swap_tensor_impl(tensor, resident)
    tensor.__class__, resident.__class__ = DeviceTensor, type(tensor)  # type: ignore[assignment]
    vars(tensor).update(_residence=resident._residence, _form=None, _is_param=is_parameter)
    tensor.grad = gradient
    for name, registered in hooks.items():
        if registered is not None:
            setattr(tensor, name, registered)
