"""Rewrites the layers on either side of attention, which can read and write rows wherever they lie."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from ...ops.pointwise.functions import FUNCTIONS
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import are_identical
from ..ops.attention import Attention
from ..ops.elementwise import Apply
from ..ops.kinds import Gather
from ..ops.products import Convolution, Linear, Product
from ..ops.views import Reshape, Slice, Span, Transpose, View
from .tidy import makers_of, readers, replace_nodes

#: The most views that are moved past one layer.
_LONGEST_CHAIN = 6


def pass_views_to_attention(graph: Graph) -> None:
    """Moves the views that reorder a linear layer's rows to its other side, where attention is.

    `nn.MultiheadAttention` puts the batch second for its projections. Left there, those views cost a copy of the
    input, and keep the residual out of the last projection's epilogue.
    """
    uses, makers, attended = readers(graph), makers_of(graph), set[Value]()
    attending, replaced = _attending(graph, uses), dict[Node, list[Node]]()

    def followers(last: Node, is_wanted: Callable[[Node], bool]) -> list[Node]:
        found = [last]
        while len(found) <= _LONGEST_CHAIN and len(after := uses[found[-1].output]) == 1:
            if not after[0] or not is_wanted(after[0]):
                break
            found.append(after[0])
        return found[1:]

    for node in graph.nodes:
        if isinstance(node.op, Attention) or (isinstance(node.op, View) and node.inputs["input"] in attended):
            attended.add(node.output)
        if not isinstance(node.op, Linear) or node.output.ndim < 2:
            continue
        layer, x, views = [node, *followers(node, _adds_bias)], node.inputs["input"], list[Node]()
        if layer[-1].output in attending:
            while len(views) < _LONGEST_CHAIN and (view := makers.get(x)) and view not in replaced:
                # With more axes it may cut an image into windows: a copy, which is cheaper before the layer.
                if not _keeps_rows(view) or max(x.ndim, view.inputs["input"].ndim) > 3:
                    break
                views, x = [view, *views], view.inputs["input"]
            if any(isinstance(view.op, Transpose) for view in views):
                replaced |= {old: [] for old in layer}
                replaced[layer[-1]] = _replayed(x, layer + views, layer[-1])
        elif x in attended and (views := followers(layer[-1], lambda n: _keeps_rows(n) or _picks_rows(n))):
            replaced |= {old: [] for old in layer + views}
            replaced[views[-1]] = _replayed(x, views + layer, views[-1])
    replace_nodes(graph, replaced)


def _adds_bias(node: Node) -> bool:
    terms = [x for x in node.inputs.values() if x.ndim == 1]
    is_sum = node.op == Apply(FUNCTIONS["add"]) and len(terms) == 1
    return is_sum and all(are_identical(x.shape[-1:], terms[0].shape) for x in node.inputs.values())


def _keeps_rows(node: Node) -> bool:
    if isinstance(node.op, Transpose):
        return node.op.axes[-1] == node.output.ndim - 1
    return isinstance(node.op, Reshape) and are_identical(node.op.shape[-1:], node.inputs["input"].shape[-1:])


def _picks_rows(node: Node) -> bool:
    """Whether it gathers from a matrix no more rows than that has, and none that are zeros."""
    if node.op != Gather(0) or node.output.ndim != 2 or node.inputs["indices"].shape[1:] != (1,):
        return False
    indices, rows = node.inputs["indices"].array, node.inputs["input"].shape[0]
    return (
        indices is not None
        and type(rows) is int
        and indices.min() >= 0
        and max(indices.max() + 1, len(indices)) <= rows
    )


def _replayed(x: Value, nodes: Sequence[Node], last: Node) -> list[Node]:
    """Views of rows and layers of rows, applied to `x` in this order. The result is that of `last`."""
    result = []
    for node in nodes:
        rows, width = (node.output, x) if isinstance(node.op, View | Gather) else (x, node.output)
        y = last.output if node is nodes[-1] else Value(x.graph, (*rows.shape[:-1], width.shape[-1]), x.dtype)
        name = next(name for name, old in node.inputs.items() if name == "input" or old.ndim > 1)
        op = Reshape(y.shape) if isinstance(node.op, Reshape) else node.op
        result.append(replace(node, op=op, inputs=node.inputs | {name: x}, outputs={"output": y}))
        x = y
    return result


def _attending(graph: Graph, uses: Mapping[Value, list[Node | None]]) -> dict[Value, Node]:
    """The values that one attention node alone reads, directly or through views, each with that node."""
    found: dict[Value, Node] = {}
    ends: dict[Node | None, Node] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.op, View | Product | Apply):
            reached = {ends.get(reader) for reader in uses[node.output]}
            if len(reached) == 1 and (end := reached.pop()):
                found[node.output] = end
        if isinstance(node.op, Attention):
            ends[node] = node
        elif isinstance(node.op, View) and node.output in found:
            ends[node] = found[node.output]
    return found


def merge_projections(graph: Graph) -> None:
    """Makes one layer of those that compute queries, keys and values from one input.

    Attention reads slices of its result in place. Any other reader might need a copy, or lose a fused epilogue.
    """
    attending, groups = _attending(graph, readers(graph)), defaultdict[Hashable, list[Node]](list)
    for node in graph.nodes:
        if (
            isinstance(node.op, Linear | Convolution)
            and node.output in attending
            and _can_merge(node, node.op)
        ):
            key = attending[node.output], node.inputs["input"], node.op, node.inputs["weight"].shape[1:]
            groups[key].append(node)
    replaced: dict[Node, list[Node]] = {}
    for group in groups.values():
        if len(group) > 1:
            replaced |= {node: [] for node in group} | {group[0]: _merged(graph, group)}
    replace_nodes(graph, replaced)


def _can_merge(node: Node, op: Product) -> bool:
    return node.has_constant_parameters and op.groups == 1 and not node.is_exact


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
