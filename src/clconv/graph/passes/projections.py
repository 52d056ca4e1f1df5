"""Merges the layers that make attention's queries, keys and values from one input into one layer."""

from collections import defaultdict
from collections.abc import Hashable

from ..builder import Graph
from ..ir import Node, Value
from ..ops.attention import Attention
from ..ops.products import Convolution, Linear, Product
from ..ops.views import Slice, Span, View
from .tidy import readers


def merge_projections(graph: Graph) -> None:
    """Attention reads slices of the merged result in place. Any other reader might need a copy, or lose an epilogue."""
    if not any(isinstance(node.op, Attention) for node in graph.nodes):
        return
    uses, attending = readers(graph), dict[Node | None, Node]()
    for node in reversed(graph.nodes):
        if isinstance(node.op, Attention):
            attending[node] = node
        elif isinstance(node.op, View | Product) and len(uses[node.output]) == 1:
            [reader] = uses[node.output]
            if reader in attending and reader and not isinstance(reader.op, Product):
                attending[node] = attending[reader]

    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Linear | Convolution) and node in attending and _can_merge(node, node.op):
            key = attending[node], node.inputs["input"], node.op, node.inputs["weight"].shape[1:]
            groups[key].append(node)
    replaced: dict[Node, list[Node]] = {}
    for group in groups.values():
        if len(group) > 1:
            replaced |= {node: [] for node in group} | {group[0]: _merged(graph, group)}
    graph.nodes = [kept for node in graph.nodes for kept in replaced.get(node, [node])]


def _can_merge(node: Node, op: Product) -> bool:
    is_constant = all(value.constant for name, value in node.inputs.items() if name != "input")
    return is_constant and op.groups == 1 and not node.is_exact


def _merged(graph: Graph, group: list[Node]) -> list[Node]:
    first, op = group[0], group[0].op
    assert isinstance(op, Product)
    weights, dtype = [node.inputs["weight"] for node in group], first.output.dtype
    biases = [
        node.inputs.get("bias") or graph.full(weight.shape[:1], 0, dtype)
        for node, weight in zip(group, weights, strict=True)
    ]
    inputs = {
        "input": first.inputs["input"],
        "weight": graph.concat(weights, 0),
        "bias": graph.concat(biases, 0),
    }
    shape = list(first.output.shape)
    shape[op.channel_axis] = inputs["weight"].shape[0]
    whole = Value(graph, tuple(shape), dtype)
    nodes, spans, start = [Node(op, inputs, {"output": whole}, first.label)], [Span(0, n) for n in shape], 0
    for node, weight in zip(group, weights, strict=True):
        spans[op.channel_axis] = Span(start, weight.shape[0])
        start += weight.shape[0]
        nodes.append(Node(Slice(tuple(spans)), {"input": whole}, node.outputs, node.label))
    return nodes
