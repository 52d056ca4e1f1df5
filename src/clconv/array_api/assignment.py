"""Writes a number or an array into a tensor."""

from typing import Any

import numpy as np

from ..core.layout import Shape
from ..ops.pointwise.ufuncs import identity
from ..runtime.call import as_array
from ..runtime.tensor import Tensor, copy_into, upload, view
from .arguments import SCALARS, explained, tensor_on, typed
from .evaluation import Operation, evaluate, require_broadcast, require_writable, safe_to_read

_COPY = Operation("assignment", identity)


def write(target: Tensor, value: Any) -> Tensor:
    """Broadcasts `value` into `target`, converts it as `astype` does, and returns `target`. They may overlap."""
    source: Tensor | np.generic[Any] = safe_to_read(source_for(target, value, target.shape), target)
    if source is target:  # as in the assignment that ends `a[1:] += b`
        return target
    if not isinstance(source, Tensor) or source.dtype == target.dtype:
        return evaluate(_COPY, (source,), out=target)
    require_writable(target)
    return copy_into(target, broadcast_view(source, target.shape))


def broadcast_view(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else view(x, lambda array: np.broadcast_to(array, shape))


def source_for(target: Tensor, value: Any, shape: Shape) -> "Tensor | np.generic[Any]":
    """A scalar of the target's type, or a tensor on its device that broadcasts to `shape`."""
    if isinstance(value, SCALARS) and not isinstance(value, np.generic):
        return typed(value, target.dtype)
    array = as_array("the value", value)
    if isinstance(value, list | tuple):
        with explained("assignment"):  # Python's numbers must fit
            array = np.asarray(value, target.dtype)
    if isinstance(array, Tensor):
        tensor = tensor_on(target.device, array)
    elif array.ndim == 0:
        return typed(array.item(), target.dtype)
    else:
        tensor = upload(array, target.device, target.dtype)
    while tensor.ndim > len(shape) and tensor.shape[0] == 1:
        tensor = tensor[0]
    require_broadcast("assignment", tensor.shape, shape)
    return tensor
