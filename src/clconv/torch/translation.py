"""Translates a captured graph's ATen operators into the graph engine's nodes."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from ..core.errors import UnsupportedError
from ..core.layout import Shape
from ..graph import Graph, Value
from .assertions import Assertion
from .errors import cannot_capture
from .guards import TYPES, numpy_type
from .rules import RULES, Site, name_of
from .transfers import array_of

#: These read only the shape and the type of their tensor.
_SHAPE_ONLY = frozenset(
    {"empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "new_empty", "new_zeros",
     "new_ones", "new_full", "new_empty_strided"}
)  # fmt: skip


def inputs_of(node: fx.Node) -> list[fx.Node]:
    return [] if name_of(node.target) in _SHAPE_ONLY else node.all_input_nodes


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


def check_supported(nodes: Iterable[fx.Node]) -> None:
    """Names every operator that has no rule, in one error."""
    calls = (
        node.target for node in nodes if node.op == "call_function" and node.target is not operator.getitem
    )
    if missing := sorted({f"aten.{name_of(target)}" for target in calls if name_of(target) not in RULES}):
        raise cannot_capture(f"clconv has no kernel for {', '.join(missing)}")


def translate(
    g: Graph, nodes: Iterable[fx.Node], values: dict[fx.Node, Any], draw: Callable[[], Value]
) -> list[Assertion]:
    """Translates each node that `values` lacks, and adds its value there. `draw` gives a fresh random seed."""
    assertions: list[Assertion] = []

    def require(is_valid: Value, error: Exception) -> None:
        if is_valid.size and (is_valid.array is None or not is_valid.array.all()):
            assertions.append(Assertion(is_valid, error))

    for node in nodes:
        if node in values:
            continue
        if node.op == "get_attr":
            values[node] = g.constant(array_of(getattr(node.graph.owning_module, str(node.target))).copy())
            continue
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.get)
        if node.target is operator.getitem:
            values[node] = args[0][args[1]]  # type: ignore[index]
            continue
        g.label = node.name
        try:
            values[node] = _applied(Site(g, node, draw, require), args, kwargs)
        except UnsupportedError as fault:
            raise cannot_capture(f"clconv has no kernel for aten.{name_of(node.target)} {fault}") from None
    return assertions


def _applied(site: Site, args: Any, kwargs: Any) -> Any:
    expected = site.node.meta["val"]
    if isinstance(expected, torch.Tensor) and expected.dtype not in TYPES:
        raise UnsupportedError(f"in {expected.dtype}")
    result = RULES[name_of(site.node.target)](site, *args, **kwargs)
    if not isinstance(expected, torch.Tensor):
        return result
    assert result.shape == site.shape, f"{site.node.format_node()} gave the shape {result.shape}"
    return site.g.cast(result, site.dtype) if name_of(site.node.target) not in ("detach", "alias") else result
