"""Drops what no output needs, and moves views out of the way of fusion."""

from collections import defaultdict

from ...core.layout import Layout
from ..builder import Graph
from ..elementwise import Apply, Reduce
from ..ir import Node, Value
from ..products import Product
from ..views import Reshape, Transpose, broadcast

#: Longer chains of views stay where they are, which bounds the recursion.
_MOST_VIEWS = 8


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


def sink_views(graph: Graph) -> None:
    """Turns f(view(x)) into view(f(x)) where the kernel that makes x could then apply f."""
    nodes: list[Node] = []
    #: For the results of such kernels, and for views of them: the node, and how many views lie between.
    makers: dict[Value, tuple[Node, int]] = {}

    def add(node: Node) -> None:
        views = [makers[v][0] for v in node.inputs.values() if v in makers and makers[v][1] > 0]
        if isinstance(node.op, Apply) and views and views[0].output.shape == node.output.shape:
            view, extra = views[0], list[Node]()
            earlier = {name: before(value, view, extra) for name, value in node.inputs.items()}
            inputs = {name: value for name, value in earlier.items() if value is not None}
            if len(inputs) == len(earlier):
                result = Value(graph, view.inputs["input"].shape, node.output.dtype)
                nodes.extend(extra)
                add(Node(node.op, inputs, {"output": result}, node.label))
                node = Node(view.op, {"input": result}, node.outputs, node.label)
        nodes.append(node)
        if isinstance(node.op, Apply | Reduce | Product):
            makers[node.output] = node, 0
        elif isinstance(node.op, Reshape | Transpose) and node.inputs["input"] in makers:
            if (depth := makers[node.inputs["input"]][1] + 1) <= _MOST_VIEWS:
                makers[node.output] = node, depth

    def before(value: Value, view: Node, extra: list[Node]) -> Value | None:
        """What `value` would be on the other side of the view, if that costs nothing."""
        source, shape = view.inputs["input"], view.output.shape
        assert isinstance(view.op, Reshape | Transpose)
        inverse = view.op.inverse(source.shape)
        if (
            value in makers
            and (own := makers[value][0]).op == view.op
            and own.inputs["input"].shape == source.shape
        ):
            return own.inputs["input"]
        if value.constant:
            if isinstance(inverse, Transpose):
                return graph.transpose(
                    graph.reshape(value, (1,) * (len(shape) - value.ndim) + value.shape), inverse.axes
                )
            if seen := inverse.seen(broadcast(Layout.dense(value.shape, value.dtype), shape)):
                return graph.reshape(value, [n if step else 1 for n, step in zip(*seen[0][:2], strict=True)])
        elif isinstance(inverse, Reshape) and value.shape == shape and _long(shape) == _long(source.shape):
            extra.append(Node(inverse, {"input": value}, {"output": Value(graph, source.shape, value.dtype)}))
            return extra[-1].output
        return None

    for node in graph.nodes:
        add(node)
    graph.nodes = nodes


def _long(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length > 1]
