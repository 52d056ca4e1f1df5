"""Translates a captured graph's ATen operators into the graph engine's nodes."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils import _pytree as pytree

from ..core.errors import UnsupportedError
from ..core.layout import Shape
from ..graph import Graph, Value
from .assertions import Assertion
from .element_types import TYPES, array_of, numpy_type
from .fallback import in_pytorch
from .rules import RULES, Site, name_of

#: These read only the shape and the type of their tensor.
_SHAPE_ONLY = frozenset(
    {"empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "new_empty", "new_zeros",
     "new_ones", "new_full", "new_empty_strided"}
)  # fmt: skip


class Translated(NamedTuple):
    assertions: list[Assertion]
    #: The operators that have no kernel, and so run in PyTorch, each as the end of a sentence.
    missing: set[str]


def inputs_of(node: fx.Node) -> list[fx.Node]:
    if name_of(node.target) in _SHAPE_ONLY and not has_foreign_type(node):
        return [operand for operand in node.all_input_nodes if operand is not node.args[0]]
    return node.all_input_nodes


def shape_and_type(node: fx.Node) -> tuple[Shape, Any]:
    example = node.meta["val"]
    return tuple(example.shape), numpy_type(example.dtype)


def needed_for(
    results: Iterable[fx.Node], is_given: Callable[[fx.Node], bool] = lambda _: False
) -> list[fx.Node]:
    """The nodes that the results depend on, in the graph's order. The search includes given nodes, and stops there."""
    found, waiting = set(), list(results)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [] if is_given(node) else inputs_of(node)
    return sorted(found)


def has_foreign_type(node: fx.Node) -> torch.dtype | None:
    """A type that clconv cannot hold, if the node reads or makes one."""
    examples = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    return next((x.dtype for x in examples if isinstance(x, torch.Tensor) and x.dtype not in TYPES), None)


def translate(
    g: Graph, nodes: Iterable[fx.Node], values: dict[fx.Node, Any], seed_for: Callable[[fx.Node], Value]
) -> Translated:
    """Translates each node that `values` lacks, and adds its value there."""
    assertions: list[Assertion] = []
    missing = set[str]()

    def require(is_valid: Value, error: Exception) -> None:
        if is_valid.size and (is_valid.array is None or not is_valid.array.all()):
            assertions.append(Assertion(is_valid, error))

    for node in nodes:
        if node in values:
            continue
        if node.op == "get_attr":
            values[node] = _attribute(g, getattr(node.graph.owning_module, str(node.target)))
            continue
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
        if node.target is operator.getitem:
            # An operator may leave a result empty that its rule computes anyway, as batch norm does in evaluation.
            is_empty = getattr(node.meta.get("val"), "shape", None) == (0,) and not has_foreign_type(node)
            values[node] = g.full((0,), 0, shape_and_type(node)[1]) if is_empty else args[0][args[1]]  # type: ignore[index]
            continue
        g.label = node.name
        try:
            values[node] = _applied(Site(g, node, partial(seed_for, node), require), args, kwargs)
        except UnsupportedError as fault:
            missing.add(f"{getattr(node.target, 'overloadpacket', node.target)} {fault}".strip())
            values[node] = in_pytorch(g, node, values)
    return Translated(assertions, missing)


def _attribute(g: Graph, constant: Any) -> Any:
    return g.constant(array_of(constant).copy()) if isinstance(constant, torch.Tensor) else constant


def _applied(site: Site, args: Any, kwargs: Any) -> Any:
    name, expected = name_of(site.node.target), site.node.meta["val"]
    if name not in RULES:
        raise UnsupportedError
    if dtype := has_foreign_type(site.node):
        raise UnsupportedError(f"in {dtype}")
    result = RULES[name](site, *args, **kwargs)
    if not isinstance(expected, torch.Tensor):
        return result
    assert result.shape == site.shape, f"{site.node.format_node()} gave the shape {result.shape}"
    return site.g.cast(result, site.dtype) if name not in ("detach", "alias") else result
