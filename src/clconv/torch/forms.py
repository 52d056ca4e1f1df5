"""What each step needs to know of a resident tensor. It is noted once, since asking PyTorch is slow."""

import math
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from ..core.layout import Layout, Shape
from ..runtime.device import Device, capabilities_of
from .device_tensor import DeviceTensor
from .element_types import numpy_type

_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


class Form(NamedTuple):
    #: Equal for tensors whose elements correspond in memory, and it starts with their type. None unless the
    #: multi-tensor kernels take the tensor.
    kind: tuple[Any, ...] | None
    length: int
    #: Bytes from the start of its residence.
    start: int
    #: Its device, shape, strides and type. It is a string because those keep their hash.
    geometry: str


@lru_cache(4096)
def form_of(shape: Shape, strides: Shape, dtype: torch.dtype, offset: int, device: Device) -> Form:
    kind = None
    if dtype in _FLOATS and (dtype != torch.float64 or capabilities_of(device).has("float64")):
        layout = Layout(tuple(shape), strides, numpy_type(dtype))
        steps = [stride for length, stride in zip(shape, strides, strict=True) if length > 1]
        kind = (dtype, device, layout.shape, *steps) if layout.is_dense(layout.order) else None
    return Form(
        kind, math.prod(shape), offset * dtype.itemsize, f"{id(device)} {tuple(shape)} {strides} {dtype}"
    )


def note_form(x: DeviceTensor) -> Form:
    x._form = form = form_of(x.shape, x.stride(), x.dtype, int(x.storage_offset()), x._residence.device)
    return form


def signatures_of(tensors: Iterable[torch.Tensor]) -> list[Hashable]:
    """All that a program fixes of each of its tensors."""
    return [
        ((x._form or note_form(x)).geometry, x.requires_grad)
        if type(x) is DeviceTensor
        else (type(x), x.shape, x.stride(), x.dtype, x.requires_grad)
        for x in tensors
    ]
