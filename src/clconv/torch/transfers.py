"""Takes PyTorch's tensors to a program's inputs, and its outputs back to PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.layout import FULL_ALIGNMENT, Array, Layout, Shape, memory_order
from ..graph import Graph, Value
from ..graph.inputs import conformed
from ..runtime.device import Device, pinned_transfers, shares_host_memory
from ..runtime.tensor import (
    Tensor,
    buffer_of,
    download,
    host_empty,
    layout_of,
    offset_of,
    reinterpret,
    upload_filled,
)
from ..runtime.transfer_scope import TransferScope
from .arenas import Arenas
from .assertions import check_assertions
from .batch_copy import BatchCopy
from .device_tensor import DeviceTensor, device_view, host_view, wrapper
from .element_types import array_of, tensor_of
from .forms import form_of, note_form
from .residence import Residence

#: A transfer's latency is worth about this many bytes.
SMALL_BYTES = 2**16
#: From here on a copy is worth several threads.
_LARGE_BYTES = 2**21
_BYTE = np.dtype(np.uint8)


def order_in_memory(tensor: torch.Tensor) -> Shape:
    return tuple(range(tensor.ndim)) if tensor.is_contiguous() else memory_order(tensor.stride())


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements neither overlap nor leave gaps."""
    if tensor.is_contiguous():
        return True
    return Layout(tuple(tensor.shape), tensor.stride(), _BYTE).is_dense(order_in_memory(tensor))


def is_on(device: Device, tensor: torch.Tensor) -> bool:
    return type(tensor) is DeviceTensor and tensor._residence.device is device


class Inputs:
    """Brings tensors of the examples' geometry and kind to the layouts that a program takes.

    Resident tensors are read where they lie. The others are uploaded together, through one staging buffer.
    """

    def __init__(
        self,
        examples: Sequence[torch.Tensor],
        layouts: Sequence[Layout],
        device: Device,
        borrowable: Sequence[bool],
    ) -> None:
        """A CPU device reads the large tensors that are `borrowable` in place."""
        self._layouts, self._device = layouts, device
        #: For each resident tensor, its index and whether its elements lie as the program wants them.
        self._resident: list[tuple[int, bool]] = []
        self._borrowed: list[int] = []
        self._staged: list[int] = []
        for index, (tensor, layout) in enumerate(zip(examples, layouts, strict=True)):
            if is_on(device, tensor):
                own = layout_of(device_view(tensor))  # type: ignore[arg-type]
                self._resident.append((index, own.dtype == layout.dtype and own.is_dense(layout.order)))
            elif borrowable[index] and layout.nbytes > SMALL_BYTES and shares_host_memory(device):
                self._borrowed.append(index)
            else:
                self._staged.append(index)
        pinned = pinned_transfers(device)
        large = (
            i for i in self._staged if layouts[i].nbytes >= _LARGE_BYTES and type(examples[i]) is torch.Tensor
        )
        self._copies = {index: BatchCopy(pinned) for index in large} if pinned else {}
        self._arenas = Arenas([layouts[index].nbytes for index in self._staged], device)
        #: Whether kernels read the host's own memory, so that the caller must wait for them.
        self.must_wait = bool(self._borrowed)

    def send(self, tensors: Sequence[Any]) -> list[Tensor]:
        device, layouts, scope = self._device, self._layouts, TransferScope(self._device)
        sent: list[Any] = [None] * len(layouts)
        for arena in range(len(self._arenas.sizes)):
            self._stage(arena, tensors, sent)
        for index in self._borrowed:
            borrowed = scope.send(array_of(tensors[index]), layouts[index].dtype)
            [sent[index]] = conformed([borrowed], [layouts[index]], device, scope)
            if sent[index] is not borrowed:
                device.synchronize()  # before `borrowed` is dropped
        for index, has_layout in self._resident:
            tensor, layout = tensors[index], layouts[index]
            residence = tensor._residence
            if not residence.on_device:
                residence.before_read()
            start = residence.start + (tensor._form or note_form(tensor)).start
            if has_layout and not start % FULL_ALIGNMENT:
                sent[index] = Tensor(device, residence.buffer, layout, start // layout.dtype.itemsize)
            else:
                [sent[index]] = conformed([device_view(tensor)], [layout], device, scope)
        return sent

    def _stage(self, arena: int, tensors: Sequence[torch.Tensor], sent: list[Any]) -> None:
        places = zip(self._staged, self._arenas.places, strict=True)
        starts = {index: start for index, (where, start) in places if where == arena}

        def fill(staging: Array) -> None:
            untyped = torch.from_numpy(staging)
            for index, start in starts.items():
                (shape, strides, dtype, _), tensor = self._layouts[index], tensors[index]
                target = untyped.view(getattr(torch, dtype.name)).as_strided(
                    shape, strides, start // dtype.itemsize
                )
                source = host_view(tensor) if isinstance(tensor, DeviceTensor) else tensor.detach()
                self._copies.get(index, torch.Tensor.copy_)(target, source)

        uploaded = upload_filled(self._arenas.sizes[arena], fill, self._device)
        for index, start in starts.items():
            sent[index] = reinterpret(
                uploaded, self._layouts[index], start // self._layouts[index].dtype.itemsize
            )


class Output(NamedTuple):
    """A value that PyTorch gets."""

    value: Value
    #: A tensor with the type and the order in memory that it should have.
    like: torch.Tensor
    is_resident: bool
    #: Whether it may share a buffer with others, which then lives as long as any of them.
    is_pooled: bool = False


class Outputs:
    """Makes some values the first outputs of a graph, allocates them for a run, and turns them into tensors.

    The pooled outputs that go to the host share one download. Those that stay can be updated in one launch.
    """

    def __init__(self, g: Graph, outputs: Sequence[Output], device: Device) -> None:
        self._device = device
        self._layouts: list[Layout] = []
        #: For each, the shape, the strides and the type of PyTorch's tensor.
        self._geometries: list[tuple[Shape, Shape, torch.dtype]] = []
        for value, like, _, _ in outputs:
            order = order_in_memory(like)
            g.output(ordered := g.transpose(value, order))
            self._layouts.append(Layout.dense(ordered.shape, ordered.dtype))
            strides = (
                like.stride() if is_dense(like) else Layout.dense(value.shape, value.dtype, order).strides
            )
            self._geometries.append((tuple(value.shape), tuple(strides), like.dtype))
        self._forms = [form_of(*geometry, 0, device) for geometry in self._geometries]
        self._sizes = [layout.nbytes for layout in self._layouts]
        self._is_resident = [output.is_resident for output in outputs]
        pools: dict[object, list[int]] = {}
        for index, output in enumerate(outputs):
            pools.setdefault((output.is_resident,) if output.is_pooled else index, []).append(index)
        self._pools = [
            (pool, Arenas([self._sizes[index] for index in pool], device)) for pool in pools.values()
        ]

    def __len__(self) -> int:
        return len(self._layouts)

    def allocate(self) -> list[Tensor]:
        tensors: dict[int, Tensor] = {}
        for pool, arenas in self._pools:
            tensors.update(zip(pool, arenas.tensors([self._layouts[index] for index in pool]), strict=True))
        return [tensors[index] for index in range(len(tensors))]

    def receive(self, tensors: Sequence[Tensor], count: int | None = None) -> list[Any]:
        """PyTorch's tensors. It waits only if one goes to the host. Resident ones past `count` stay `Tensor`s."""
        received: list[Any] = list(tensors[: len(self)])
        for index, is_resident in enumerate(self._is_resident[:count]):
            if is_resident:
                tensor, (shape, strides, dtype) = tensors[index], self._geometries[index]
                start = offset_of(tensor) * dtype.itemsize
                residence = Residence(self._device, self._sizes[index], buffer_of(tensor), start)
                received[index] = wrapper(residence, shape, strides, dtype)
                received[index]._form = self._forms[index]
        for pool, arenas in self._pools:
            if not self._is_resident[pool[0]]:
                self._download(pool, arenas, received)
        return received

    def _download(self, pool: list[int], arenas: Arenas, received: list[Any]) -> None:
        check_assertions(self._device)
        for index, (arena, start) in zip(pool, arenas.places, strict=True):
            if not start:
                host = host_empty((arenas.sizes[arena],), _BYTE)
                download(host, reinterpret(received[index], Layout.dense(host.shape, _BYTE), 0))
            (shape, strides, _), dtype = self._geometries[index], self._layouts[index].dtype
            # Memory of its own keeps a small tensor from holding on to its neighbours.
            own = host[start : start + self._sizes[index]]
            own = own.copy() if len(pool) > 1 and own.size <= SMALL_BYTES else own
            received[index] = tensor_of(
                np.ndarray(shape, dtype, own, 0, [s * dtype.itemsize for s in strides])
            )
