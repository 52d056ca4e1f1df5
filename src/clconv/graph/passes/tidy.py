"""Dead code elimination, and the list of each value's readers."""

from collections import defaultdict

from ..builder import Graph
from ..ir import Node, Value


def drop_dead_nodes(graph: Graph) -> None:
    needed, kept = {output.value for output in graph.outputs}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs.values()):
            needed.update(node.inputs.values())
            kept.append(node)
    graph.nodes = kept[::-1]


def readers(graph: Graph) -> dict[Value, list[Node | None]]:
    """The nodes that read each value, once each and in order. None stands for the caller."""
    found: dict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for value in dict.fromkeys(node.inputs.values()):
            found[value].append(node)
    for output in graph.outputs:
        found[output.value].append(None)
    return found
