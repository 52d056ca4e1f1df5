"""Runs the two passes under PyTorch's autograd."""

from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from ..core.errors import UnsupportedError
from ..runtime.tensor import Tensor
from .assertions import status_of
from .partition import Partition
from .transfers import send


def run(partition: Partition, tensors: list[torch.Tensor]) -> Any:
    """Runs the forward program, and returns what the module would. It also updates the tensors that it would."""
    captured = partition.captured
    if captured.gradients:
        # Autograd sees only the tensors that get a gradient, as it would in the module itself.
        results = _OnDevice.apply(partition, tensors, *(tensors[index] for index in captured.gradients))  # type: ignore[no-untyped-call]
    else:
        results = _forward(partition, tensors)[0]
    made = dict(zip(partition.results, results, strict=True))
    for index, node in captured.updates.items():
        with torch.set_grad_enabled(node in captured.tangents):
            if index in partition.counters:
                tensors[index].add_(partition.counters[index])
            else:
                tensors[index].copy_(made[node])
    leaves = [made[leaf] if isinstance(leaf, fx.Node) else leaf for leaf in captured.leaves]
    return pytree.tree_unflatten(leaves, captured.structure)


def forward_inputs(partition: Partition, tensors: list[torch.Tensor]) -> list[Any]:
    inputs: list[Any] = send(
        [tensors[index] for index in partition.read], partition.input_layouts, partition.forward.device
    )
    if partition.seeds:  # from PyTorch's generator, so that manual_seed repeats a run
        inputs.append(torch.randint(2**32, (partition.seeds, 2), device="cpu").numpy().astype(np.uint32))
    return inputs


def kept_for_backward(partition: Partition, inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    sent = dict(zip(partition.read, inputs, strict=False))
    return [sent[index] for index in partition.reread] + outputs[len(partition.packing) :]


def _forward(partition: Partition, tensors: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[Tensor]]:
    inputs = forward_inputs(partition, tensors)
    try:
        if partition.has_assertions:
            status = status_of(partition.forward.device)
            with status.lock:
                *outputs, status.word = partition.forward.run([*inputs, status.word])
            status.check()
        else:
            outputs = partition.forward.run(inputs)
        return partition.packing.receive(outputs), kept_for_backward(partition, inputs, outputs)
    finally:
        partition.forward.device.synchronize()  # a CPU's kernels read the parameters' own memory


class _OnDevice(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, partition: Partition, tensors: list[torch.Tensor], *_: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results, ctx.kept = _forward(partition, tensors)
        ctx.partition = partition
        ctx.set_materialize_grads(False)
        # Autograd then refuses a backward pass after a parameter has changed, as it does for its own operators.
        ctx.save_for_backward(
            *(tensors[i] for i in partition.reread if isinstance(tensors[i], torch.nn.Parameter))
        )
        pairs = zip(partition.results, results, strict=True)
        ctx.mark_non_differentiable(
            *(result for node, result in pairs if node not in partition.captured.tangents)
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UnsupportedError(
                "double backward (create_graph=True) cannot pass through an accelerated module; use the original "
                "module for that term of the loss, which shares its parameters"
            )
        partition: Partition = ctx.partition
        _ = ctx.saved_tensors
        kept = ctx.kept
        if kept is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time, but its saved values have been freed. "
                "Specify retain_graph=True the first time."
            )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.kept = None
        pairs = zip(partition.results, upstream, strict=True)
        given = {
            node: tangent
            for node, tangent in pairs
            if tangent is not None and node in partition.captured.tangents
        }
        program, packing, targets = partition.backward(tuple(given))
        try:
            tangents = send(list(given.values()), program.inputs[len(kept) :], program.device)
            gradients = dict(zip(targets, packing.receive(program.run(kept + tangents)), strict=True))
        finally:
            program.device.synchronize()
        return None, None, *(gradients.get(index) for index in partition.captured.gradients)
