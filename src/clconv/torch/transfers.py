"""Moves PyTorch's tensors to a device and back, in few transfers."""

import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from ..core.element_types import is_bfloat16
from ..core.layout import Array, Layout, Shape, memory_order, round_up
from ..graph import Graph, Value
from ..runtime.call import torch_bfloat16_array
from ..runtime.device import Device, capabilities_of, shares_host_memory
from ..runtime.tensor import Tensor, reinterpret
from ..runtime.transfer_scope import TransferScope

#: Vectors up to this size are downloaded together, since a transfer's latency is worth about this many bytes.
_SMALL_BYTES = 2**16
_ALIGNMENT = 256
_MOST_STAGED_BYTES = 2**28
_thread = threading.local()


def array_of(tensor: torch.Tensor) -> Array:
    """An array over the tensor's own memory."""
    plain = tensor.detach()
    shared = torch_bfloat16_array(plain)
    return plain.numpy() if shared is None else shared


def tensor_of(array: Array) -> torch.Tensor:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def order_in_memory(tensor: torch.Tensor) -> Shape:
    return tuple(range(tensor.ndim)) if tensor.is_contiguous() else memory_order(tensor.stride())


def send(tensors: Sequence[torch.Tensor], layouts: Sequence[Layout], device: Device) -> list[Tensor]:
    """Uploads the tensors through a staging buffer. A CPU device reads large parameters in place instead."""
    sent: dict[int, Tensor] = {}
    if shares_host_memory(device):
        scope = TransferScope(device)
        for index, (tensor, layout) in enumerate(zip(tensors, layouts, strict=True)):
            if isinstance(tensor, torch.nn.Parameter) and layout.nbytes > _SMALL_BYTES:
                sent[index] = scope.send(array_of(tensor), layout.dtype)
    for batch in _batches({i: layout for i, layout in enumerate(layouts) if i not in sent}, device):
        sent |= _send_together(batch, tensors, device)
    return [sent[index] for index in range(len(tensors))]


def _batches(layouts: dict[int, Layout], device: Device) -> list[dict[int, Layout]]:
    """Splits the layouts, in order, into batches that each fit in one device buffer."""
    batches: list[dict[int, Layout]] = []
    room = 0
    for index, layout in layouts.items():
        if (nbytes := round_up(layout.nbytes + 1, _ALIGNMENT)) > room:
            batches.append({})
            room = capabilities_of(device).max_buffer // 2
        batches[-1][index], room = layout, room - nbytes
    return batches


def _send_together(
    layouts: dict[int, Layout], tensors: Sequence[torch.Tensor], device: Device
) -> dict[int, Tensor]:
    starts = np.cumsum(
        [0, *(round_up(layout.nbytes + 1, _ALIGNMENT) for layout in layouts.values())]
    ).tolist()
    is_shared = shares_host_memory(device)
    staging = torch.empty(starts[-1], dtype=torch.uint8, device="cpu") if is_shared else _staging(starts[-1])
    typed = {layout.dtype: staging.view(getattr(torch, layout.dtype.name)) for layout in layouts.values()}
    offsets = {
        i: start // layout.dtype.itemsize for (i, layout), start in zip(layouts.items(), starts, strict=False)
    }
    for index, layout in layouts.items():
        typed[layout.dtype].as_strided(layout.shape, layout.strides, offsets[index]).copy_(
            tensors[index].detach()
        )
    sent = TransferScope(device).send(staging.numpy(), np.dtype(np.uint8))
    return {index: reinterpret(sent, layout, offsets[index]) for index, layout in layouts.items()}


def _staging(nbytes: int) -> torch.Tensor:
    """A host staging buffer, reusable once it is uploaded. Each thread keeps one, since fresh pages are slow."""
    kept: torch.Tensor | None = getattr(_thread, "staging", None)
    if kept is None or len(kept) < nbytes:
        with torch.inference_mode(False):
            kept = torch.empty(nbytes, dtype=torch.uint8, device="cpu")
        _thread.staging = kept if nbytes <= _MOST_STAGED_BYTES else None
    return kept[:nbytes]


class OutputPacking:
    """Makes some values the next outputs of a graph, and later turns those outputs into PyTorch's tensors.

    Small vectors of one type, such as the gradients of biases, are concatenated into one output, to share a download.
    """

    def __init__(self, g: Graph, values: Sequence[Value], orders: Sequence[Shape] | None = None) -> None:
        self._orders = orders or [tuple(range(value.ndim)) for value in values]
        ordered = [g.transpose(value, order) for value, order in zip(values, self._orders, strict=True)]
        self._shapes = [value.shape for value in ordered]
        packs: dict[str | int, list[int]] = defaultdict(list)
        for index, value in enumerate(ordered):
            packs[f"{value.dtype}" if value.nbytes <= _SMALL_BYTES and value.ndim <= 1 else index].append(
                index
            )
        self._packs = list(packs.values())
        for pack in self._packs:
            parts = [ordered[index] for index in pack]
            g.output(
                g.concat([g.reshape(part, (part.size,)) for part in parts], 0) if len(parts) > 1 else parts[0]
            )

    def __len__(self) -> int:
        """The number of the graph's outputs that it uses."""
        return len(self._packs)

    def receive(self, outputs: Sequence[Tensor]) -> list[torch.Tensor]:
        """Waits for the device, downloads the outputs and unpacks them."""
        received = {}
        for pack, output in zip(self._packs, outputs, strict=False):
            flat, start = output.numpy().reshape(-1), 0
            for index in pack:
                size = int(np.prod(self._shapes[index]))
                array = flat[start : (start := start + size)].reshape(self._shapes[index])
                tensor = tensor_of(array.transpose(np.argsort(self._orders[index])))
                # Memory of its own keeps a small tensor from holding on to its neighbours.
                received[index] = tensor.clone() if len(pack) > 1 else tensor
        return [received[index] for index in range(len(received))]
