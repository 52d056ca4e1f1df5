"""Turns a leaf tensor into another in place, so that the modules and optimisers that hold it follow."""

import torch
from torch.autograd.graph import get_gradient_edge

_HOOKS = "_backward_hooks", "_post_accumulate_grad_hooks"


def become(tensor: torch.Tensor, other: torch.Tensor, kind: type[torch.Tensor]) -> None:
    """Gives it the memory of `other`, which is used up, and the class `kind`. Its gradient and hooks stay.

    `torch.utils.swap_tensors` would refuse a tensor to which Dynamo holds a weak reference, or that is in a graph.
    """
    gradient, hooks = tensor.grad, {name: getattr(tensor, name) for name in _HOOKS}
    if tensor.requires_grad:
        with torch.inference_mode(False):
            get_gradient_edge(tensor).node.register_prehook(lambda found: _accumulate(tensor, found[0]))
    other.requires_grad, tensor.grad = tensor.requires_grad, None
    torch._C._swap_tensor_impl(tensor, other)
    tensor.__class__, other.__class__ = kind, type(tensor)
    tensor.grad = gradient
    for name, registered in hooks.items():
        if registered is not None:
            setattr(tensor, name, registered)


def _accumulate(tensor: torch.Tensor, gradient: torch.Tensor | None) -> tuple[None]:
    """Takes a gradient from a graph that was recorded before the change, and so leads to the tensor's old self."""
    if gradient is not None:
        tensor.grad = gradient.clone() if tensor.grad is None else tensor.grad + gradient
    return (None,)
