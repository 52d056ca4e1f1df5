"""Runs the two passes under PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..core.errors import UnsupportedError
from ..core.layout import Layout
from ..runtime.device import Device
from ..runtime.tensor import Tensor, buffer_of, copy_into, layout_of, offset_of, reinterpret, upload
from .assertions import run_with_status
from .capture import Returned
from .device_tensor import DeviceTensor, device_view, resident, span_of, untraced, wrapper
from .element_types import storage_id
from .partition import Partition
from .residence import COHERENCE, Residence
from .transfers import order_in_memory


def run(partition: Partition, tensors: Sequence[torch.Tensor], *, counts_versions: bool = True) -> list[Any]:
    """Runs the forward program, and returns the captured function's leaves. It also makes that function's writes.

    Below autograd, which has counted those writes already, `counts_versions` is False.
    """
    captured, updates = partition.captured, list[Any]()
    if captured.gradients:
        # Autograd sees only the tensors that get a gradient, as it would in the module itself.
        differentiable = (tensors[index] for index in captured.gradients)
        results = _OnDevice.apply(partition, tensors, updates, *differentiable)  # type: ignore[no-untyped-call]
    else:
        results = _forward(partition, tensors, updates)[0]
    if captured.updates:
        _write(partition, tensors, [*results[len(captured.results) :], *updates])
        if counts_versions:
            versioned = (tensors[index] for index in partition.updated if index not in captured.unversioned)
            torch.autograd.graph.increment_version(versioned)
    sources = *tensors, *results
    return [
        _returned(leaf, sources, partition) if type(leaf) is Returned else leaf for leaf in captured.leaves
    ]


def writes_to_shared_memory(partition: Partition, tensors: Sequence[torch.Tensor]) -> bool:
    """Whether a tensor that the graph writes to overlaps another argument. Capture takes them to be apart."""
    if not (updates := partition.captured.updates):
        return False
    owners = [x._residence.owner if type(x) is DeviceTensor else storage_id(x) for x in tensors]
    if len(set(owners)) == len(owners):
        return False
    spans: dict[int, list[tuple[int, int, int]]] = {}
    for index, (owner, x) in enumerate(zip(owners, tensors, strict=True)):
        start = int(x.storage_offset()) * x.element_size() + (
            x._residence.origin if type(x) is DeviceTensor else 0
        )
        spans.setdefault(owner, []).append((index, start, start + span_of(x)))
    return any(
        index != other and start < other_end and other_start < end
        for sharing in spans.values()
        for index, start, end in sharing
        if index in updates
        for other, other_start, other_end in sharing
    )


def _returned(leaf: Returned, sources: Sequence[torch.Tensor], partition: Partition) -> torch.Tensor:
    # The tensors for changing numbers, which capture did not count, lie between the arguments and the results.
    arguments = partition.captured.arguments
    source = sources[
        leaf.index if leaf.index < arguments else leaf.index - arguments + len(partition.captured.primals)
    ]
    if leaf.view is None:
        return source
    shape, strides, offset = leaf.view
    return (source.detach() if leaf.is_detached else source).as_strided(
        shape, strides, source.storage_offset() + offset
    )


def _write(partition: Partition, tensors: Sequence[torch.Tensor], contents: list[Any]) -> None:
    captured = partition.captured
    for index, new in zip(partition.updated, contents, strict=True):
        target = tensors[index]
        if captured.updates[index] in captured.tangents:
            with torch.enable_grad():
                target.copy_(new)
        elif isinstance(new, Tensor):
            _assign(target, new)  # type: ignore[arg-type]
        else:
            target.data.copy_(new)
    if partition.counters:
        torch._foreach_add_(
            [tensors[index] for index in partition.counters], list(partition.counters.values())
        )


def _assign(target: DeviceTensor, new: Tensor) -> None:
    """`new` has the target's axes in their order in memory."""
    residence = target._residence
    with COHERENCE:
        if not residence.is_anchored and new.nbytes == residence.nbytes and target.is_contiguous():
            residence.replace(new)
        else:
            residence.before_write()
            copy_into(device_view(target).transpose(order_in_memory(target)), new)
            residence.after_write()


def _as_bytes(tensor: Tensor) -> DeviceTensor:
    start = offset_of(tensor) * tensor.dtype.itemsize
    return wrapper(
        Residence(tensor.device, tensor.nbytes, buffer_of(tensor), start), (tensor.nbytes,), (1,), torch.uint8
    )


def _from_bytes(saved: torch.Tensor, layout: Layout, device: Device) -> Tensor:
    on_device = resident(saved, device)
    on_device._residence.before_read()
    found = device_view(on_device)
    return reinterpret(found, layout, offset_of(found) // layout.dtype.itemsize)


def _forward(
    partition: Partition, tensors: Sequence[torch.Tensor], updates: list[Any]
) -> tuple[list[torch.Tensor], list[Tensor]]:
    """The results that autograd sees, and the backward program's first inputs. The other results go to `updates`."""
    program = partition.forward
    outputs = partition.outputs.allocate() + partition.saved_memory.tensors(partition.saved_layouts)
    inputs = partition.inputs.send([tensors[index] for index in partition.read])
    if partition.seeds:  # from PyTorch's generator, so that manual_seed repeats a run
        seeds = torch.randint(2**32, (len(partition.seeds), 2), device="cpu").numpy()
        inputs.append(upload(seeds.astype(np.uint32), program.device))
    try:
        if partition.has_assertions:
            run_with_status(program, inputs, outputs)
        else:
            program.run_into(inputs, outputs)
        results = partition.outputs.receive(outputs, partition.visible)
    finally:
        if partition.inputs.must_wait:
            program.device.synchronize()
    updates += results[partition.visible :]
    sent = dict(zip(partition.read, inputs, strict=False))
    kept = (
        [sent[index] for index in partition.reread] + inputs[len(partition.read) :] + outputs[len(results) :]
    )
    return results[: partition.visible], kept


class _OnDevice(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, partition: Partition, tensors: Sequence[torch.Tensor], updates: list[Any], *_: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results, ctx.kept = _forward(partition, tensors, updates)
        ctx.partition, captured = partition, partition.captured
        ctx.set_materialize_grads(False)
        # Autograd refuses a backward pass after a parameter has changed, as it does for its own operators. Other
        # tensors may change, since the pass has their old contents.
        parameters, ctx.loans = [], []
        for index in partition.reread:
            tensor = tensors[index]
            if index in partition.parameters and index not in captured.updates:
                parameters.append(tensor)
            elif isinstance(tensor, DeviceTensor):
                ctx.loans.append(tensor._residence.lend())
        # Hooks on saved tensors, such as those of checkpointing, must get the only references to what is kept.
        ctx.layouts, hooked = None, []
        if torch._C._autograd._top_saved_tensors_default_hooks(False):
            ctx.layouts, hooked, ctx.kept = (
                list(map(layout_of, ctx.kept)),
                list(map(_as_bytes, ctx.kept)),
                None,
            )
        ctx.save_for_backward(*hooked, *parameters)
        pairs = zip(partition.results, results, strict=False)
        ctx.mark_non_differentiable(*(result for node, result in pairs if node not in captured.tangents))
        return tuple(results)

    @staticmethod
    @untraced
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "double backward (create_graph=True) cannot pass through an accelerated module; use the original "
                "module for that term of the loss, which shares its parameters"
            )
        partition: Partition = ctx.partition
        saved, kept = ctx.saved_tensors, ctx.kept
        if ctx.layouts is not None:
            kept = [
                _from_bytes(x, layout, partition.forward.device)
                for x, layout in zip(saved, ctx.layouts, strict=False)
            ]
        if kept is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time, but its saved values have been freed. "
                "Specify retain_graph=True the first time."
            )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.kept = ctx.loans = None
        given = {
            node: tangent
            for node, tangent in zip(partition.results, upstream, strict=False)
            if tangent is not None and node in partition.captured.tangents
        }
        program, tangents, outputs, targets = partition.backward(given)
        try:
            program.run_into(kept + tangents.send(list(given.values())), made := outputs.allocate())
            gradients = dict(zip(targets, outputs.receive(made), strict=True))
        finally:
            if partition.inputs.must_wait:
                program.device.synchronize()
        return None, None, None, *map(gradients.get, partition.captured.gradients)
