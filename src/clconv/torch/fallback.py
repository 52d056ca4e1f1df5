"""Runs an operator that has no kernel in PyTorch, between the launches of a program."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from ..core.layout import Array, DType, Shape
from ..graph import Graph, Value
from ..graph.ops.host import OnHost
from .element_types import TYPES, array_of, numpy_type, tensor_of


def in_pytorch(g: Graph, node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """The node's value or values. One of a type that clconv cannot hold, such as a complex one, is kept as bytes."""
    operands = {
        f"x{index}": operand
        for index, operand in enumerate(node.all_input_nodes)
        if operand.meta["val"].numel()
    }
    examples, structure = pytree.tree_flatten(node.meta["val"])
    made = {f"y{index}": x for index, x in enumerate(examples) if isinstance(x, torch.Tensor)}
    wanted = {name: _held_as(example) for name, example in made.items() if example.numel()}

    def call(arrays: Mapping[str, Array]) -> dict[str, Array]:
        given = {operand: arrays[name] for name, operand in operands.items()}
        args, kwargs = fx.node.map_arg(
            (node.args, node.kwargs), lambda x: _tensor_for(x.meta["val"], given.get(x))
        )
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            results = pytree.tree_leaves(node.target(*args, **kwargs))  # type: ignore[operator]
            if getattr(node.target, "namespace", "") == "_c10d_functional":  # it has only been started
                results = list(map(torch.ops._c10d_functional.wait_tensor, results))
        return {name: _array_for(y) for index, y in enumerate(results) if (name := f"y{index}") in wanted}

    op = OnHost(str(node.target), call, frozenset(operands))
    inputs = {name: values[operand] for name, operand in operands.items()}
    found: dict[str, Value] = dict(zip(wanted, g.add_many(op, inputs, wanted), strict=True))
    found |= {name: g.constant(np.empty(*_held_as(x))) for name, x in made.items() if name not in wanted}
    return pytree.tree_unflatten([found.get(f"y{index}", x) for index, x in enumerate(examples)], structure)


def _held_as(example: torch.Tensor) -> tuple[Shape, DType]:
    if example.dtype in TYPES:
        return tuple(example.shape), numpy_type(example.dtype)
    return (example.numel() * example.element_size(),), np.dtype(np.uint8)


def _tensor_for(example: torch.Tensor, array: Array | None) -> torch.Tensor:
    """The array as a tensor with the strides that the operator was traced with, unless those overlap."""
    tensor = torch.empty_like(torch.empty_strided(example.shape, example.stride(), dtype=example.dtype))
    if array is None:
        return tensor
    return tensor.copy_(tensor_of(array).view(example.dtype).reshape(example.shape))


def _array_for(tensor: torch.Tensor) -> Array:
    if tensor.dtype in TYPES:
        return array_of(tensor.resolve_neg())
    return array_of(tensor.resolve_conj().contiguous().reshape(-1).view(torch.uint8))
