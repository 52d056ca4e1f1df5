"""What the multi-tensor kernels need to know of a resident tensor. It is noted once, since asking PyTorch is slow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..core.layout import Layout
from ..runtime.device import Device, capabilities_of
from .device_tensor import DeviceTensor
from .element_types import numpy_type

_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


class Form(NamedTuple):
    #: Equal for tensors whose elements correspond in memory, and it starts with their type. None unless the kernels
    #: take the tensor.
    kind: tuple[Any, ...] | None
    length: int
    #: Bytes from the start of its residence.
    start: int


def form_of(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, offset: int, device: Device
) -> Form:
    if dtype not in _FLOATS or (dtype == torch.float64 and not capabilities_of(device).has("float64")):
        return Form(None, 0, 0)
    layout = Layout(tuple(shape), tuple(strides), numpy_type(dtype))
    steps = [stride for length, stride in zip(shape, strides, strict=True) if length > 1]
    kind = (dtype, device, layout.shape, *steps) if layout.is_dense(layout.order) else None
    return Form(kind, layout.size, offset * dtype.itemsize)


def note_form(x: DeviceTensor) -> Form:
    x._form = form = form_of(x.shape, x.stride(), x.dtype, int(x.storage_offset()), x._residence.device)
    return form
