"""PyTorch's element types beside NumPy's, and arrays and tensors over each other's memory."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from ..core.element_types import TYPE_NAMES, dtype_named, is_bfloat16
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array, DType
from ..runtime.call import torch_bfloat16_array

#: The types that clconv can hold.
TYPES = frozenset(getattr(torch, name) for name in TYPE_NAMES) - {torch.uint16, torch.uint32, torch.uint64}


#: A number that tensors share if they share a storage.
storage_id: Callable[[torch.Tensor], int] = torch._C._storage_address  # type: ignore[attr-defined]


@cache
def numpy_type(dtype: torch.dtype) -> DType:
    return dtype_named(str(dtype).removeprefix("torch."))


def array_of(tensor: torch.Tensor) -> Array:
    """An array over the tensor's own memory."""
    plain = tensor.detach()
    shared = torch_bfloat16_array(plain)
    return plain.numpy() if shared is None else shared


def tensor_of(array: Array) -> torch.Tensor:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def is_dense_on_cpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested


def check_place(name: str, tensor: torch.Tensor) -> None:
    if not is_dense_on_cpu(tensor):
        raise ArgumentError(
            f"{name} is a {tensor.layout} tensor on {tensor.device}; keep the module and its inputs as dense CPU "
            "tensors, and choose the OpenCL device with accelerate(module, device=...)"
        )


def check_type(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in TYPES:
        raise ArgumentTypeError(
            f"{name} has type {tensor.dtype}, which clconv cannot hold; use float32, with "
            "accelerate(module, dtype='float16') for mixed precision"
        )
