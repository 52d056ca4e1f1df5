"""Dead code elimination, the merging of reshapes, replacing nodes, and the maps of each value's maker and readers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..builder import Graph
from ..ir import Node, Value
from ..ops.views import Reshape


def drop_dead_nodes(graph: Graph) -> None:
    needed, kept = {output.value for output in graph.outputs}, []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs.values()):
            needed.update(node.inputs.values())
            kept.append(node)
    graph.nodes = kept[::-1]


def merge_reshapes(graph: Graph) -> None:
    """Skips a reshape that only another reads, since its shape may need a copy where the last one does not."""
    uses, sources = readers(graph), dict[Value, Value]()
    for node in graph.nodes:
        if isinstance(node.op, Reshape):
            node.inputs["input"] = source = sources.get(node.inputs["input"], node.inputs["input"])
            if len(uses[node.output]) == 1:
                sources[node.output] = source


def replace_nodes(graph: Graph, replaced: Mapping[Node, Sequence[Node]]) -> None:
    """Puts in the place of each of these nodes its list, which may be empty."""
    graph.nodes = [kept for node in graph.nodes for kept in replaced.get(node, [node])]


def makers_of(graph: Graph) -> dict[Value, Node]:
    return {value: node for node in graph.nodes for value in node.outputs.values()}


def readers(graph: Graph) -> dict[Value, list[Node | None]]:
    """The nodes that read each value, once each and in order. None stands for the caller."""
    found: dict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for value in dict.fromkeys(node.inputs.values()):
            found[value].append(node)
    for output in graph.outputs:
        found[output.value].append(None)
    return found
