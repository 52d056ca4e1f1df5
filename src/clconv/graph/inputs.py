"""Brings a program's inputs to the device, in the layouts that it was compiled for."""

from collections.abc import Sequence

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import FULL_ALIGNMENT, Array, Layout
from ..runtime.device import Device
from ..runtime.tensor import Tensor, copy_into, empty
from ..runtime.transfer_scope import TransferScope
from .ir import order_of


def conformed(
    inputs: Sequence[Tensor | Array], layouts: Sequence[Layout], device: Device, scope: TransferScope
) -> list[Tensor]:
    """Each input as it is, or else a copy of it."""
    if len(inputs) != len(layouts):
        raise ArgumentError(f"the graph takes {len(layouts)} inputs, not {len(inputs)}")
    return [
        x
        if type(x) is Tensor and x._layout == layout and x._device is device
        else _conformed(x, layout, device, scope)
        for x, layout in zip(inputs, layouts, strict=True)
    ]


def _conformed(x: Tensor | Array, layout: Layout, device: Device, scope: TransferScope) -> Tensor:
    order = order_of(layout)
    if x.shape != layout.shape:
        raise ArgumentError(f"the graph was built for an input of shape {layout.shape}, not {x.shape}")
    if not isinstance(x, Tensor):
        dense = np.ascontiguousarray(x.transpose(order), layout.dtype)
        return scope.send(dense, layout.dtype, FULL_ALIGNMENT)
    if x.device is not device:
        raise ArgumentError(
            f"an input is on {x.device!r}, but the network runs on {device!r}; "
            "move it with clconv.asarray(tensor, device=...)"
        )
    if x.dtype == layout.dtype and x._layout.alignment == layout.alignment and x._layout.is_dense(order):
        return x
    return copy_into(empty(device, layout.shape, layout.dtype, order), x)
