"""Moves the integer arithmetic that leads to a cut from the device to the host.

Exporters derive many lengths from a few numbers, such as the corners of a box. Reading back each length when a node
needs it would cut the model again and again. So the host reads back those numbers, and computes the lengths itself.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..graph.ir import Value
from .model import Node

_OPERATORS = frozenset({
    "Add", "Cast", "Concat", "Div", "Gather", "Identity", "Max", "Min", "Mul", "Neg", "ReduceMax", "ReduceMin",
    "Reshape", "Slice", "Squeeze", "Sub", "Unsqueeze",
})  # fmt: skip
#: Each number that is read back becomes a symbol of the next plan, so a longer array is reduced on the device.
_MOST_ELEMENTS = 8


class HostWork(NamedTuple):
    #: The values to read back.
    reads: list[str]
    #: The nodes to translate again after the cut, in order. Their inputs are then on the host.
    nodes: list[Node]


def host_work(
    done: Sequence[Node], values: Mapping[str, Any], wanted: Iterable[str], read_later: Iterable[str]
) -> HostWork:
    """`done` are the nodes that a graph has taken. The host needs the `wanted` values, and later nodes `read_later`."""
    makers = {node.outputs[0]: node for node in done if _is_arithmetic(node, values)}

    def sources(node: Node) -> list[str]:
        return [name for name in node.reads() if not values[name].is_on_host]

    reads, seen, waiting = [], set(), list(wanted)[::-1]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            if name in makers and sources(makers[name]):
                waiting += sources(makers[name])
            else:
                reads.append(name)

    known, derived = set(reads), []
    for name, node in makers.items():
        if sources(node) and known.issuperset(sources(node)):
            known.add(name)
            derived.append(node)
    needed, nodes = set(read_later), []
    for node in reversed(derived):
        if node.outputs[0] in needed:
            needed.update(node.reads())
            nodes.append(node)
    return HostWork(reads, nodes[::-1])


def _is_arithmetic(node: Node, values: Mapping[str, Any]) -> bool:
    return (
        node.operator in _OPERATORS
        and len(node.outputs) == 1
        and all(_is_few_integers(values[name]) for name in (*node.reads(), *node.outputs))
    )


def _is_few_integers(value: object) -> bool:
    return (
        isinstance(value, Value)
        and value.dtype.kind == "i"
        and all(type(length) is int for length in value.shape)
        and 0 < value.size <= _MOST_ELEMENTS
    )
