"""Turns f(view(x)) into view(f(x)), where the kernel that makes x could then apply f."""

from dataclasses import replace

from ...core.layout import Layout, Shape, channels_last
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import Length, are_identical
from ..ops.elementwise import Apply, Reduce
from ..ops.products import Linear, Product
from ..ops.views import Reshape, Transpose, View, broadcast

#: Longer chains of views, or of nodes that feed f, stay as they are.
_LONGEST_CHAIN = 4
#: Up to this many elements, a broadcast constant may be expanded in memory, or a value computed twice.
_SMALL = 2**14


def sink_views(graph: Graph) -> None:
    sinker = _Sinker(graph)
    for node in graph.nodes:
        sinker.add(node)
    graph.nodes = sinker.nodes


class _Sinker:
    """Rebuilds the list of nodes. It leaves dead nodes behind, for `drop_dead_nodes`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, list[Node]()
        #: For the result of a kernel that could apply f, and for views of it: the node that makes the value, and the
        #: number of views between it and that kernel.
        self.makers: dict[Value, tuple[Node, int]] = {}
        #: For the result of a layer, and what is computed from that and constants alone: the layer.
        self.layers: dict[Value, Node] = {}

    def add(self, node: Node) -> None:
        if isinstance(node.op, Apply):
            node = self._sunk(node) or node
        self.nodes.append(node)
        if isinstance(node.op, Product):
            self.layers[node.output] = node
        elif isinstance(node.op, Apply):
            layer, *others = {self.layers.get(x) for x in node.inputs.values() if not x.constant} or {None}
            if layer and not others:
                self.layers[node.output] = layer
        if isinstance(node.op, Apply | Reduce | Product):
            self.makers[node.output] = node, 0
        elif isinstance(node.op, Reshape | Transpose) and node.inputs["input"] in self.makers:
            views = self.makers[node.inputs["input"]][1] + 1
            if views <= _LONGEST_CHAIN:
                self.makers[node.output] = node, views

    def _sunk(self, node: Node) -> Node | None:
        known = (self.makers[value] for value in node.inputs.values() if value in self.makers)
        view = next(
            (maker for maker, views in known if views and maker.output.shape == node.output.shape), None
        )
        result = view and self._applied_before(node, view, _LONGEST_CHAIN)
        return Node(view.op, {"input": result}, node.outputs, node.label) if view and result else None

    def _applied_before(self, node: Node, view: Node, depth: int) -> Value | None:
        inputs = {}
        for name, value in node.inputs.items():
            if (earlier := self._before(value, view, depth)) is None:
                return None
            inputs[name] = earlier
        result = Value(self.graph, view.inputs["input"].shape, node.output.dtype)
        self.add(replace(node, inputs=inputs, outputs={"output": result}))
        return result

    def _before(self, value: Value, view: Node, depth: int) -> Value | None:
        """`value` rearranged to match the view's input, or None if that would not be nearly free."""
        maker, source = self.makers.get(value, (None, 0))[0], view.inputs["input"].shape
        if maker and maker.op == view.op and maker.inputs["input"].shape == source:
            return maker.inputs["input"]
        if value.constant:
            return self._constant_before(value, view)
        if isinstance(view.op, View) and value.shape == view.output.shape and self._suits_residual(view):
            back = view.op.inverse(source)
            assert back
            self.nodes.append(
                Node(back, {"input": value}, {"output": Value(self.graph, source, value.dtype)})
            )
            return self.nodes[-1].output
        if (
            not isinstance(view.op, Reshape)
            or value.shape != view.output.shape
            or _long(value.shape) != _long(source)
        ):
            return None
        is_repeatable = maker and isinstance(maker.op, Apply) and value.size <= _SMALL and depth
        if maker and is_repeatable and (result := self._applied_before(maker, view, depth - 1)):
            return result
        self.nodes.append(
            Node(Reshape(source), {"input": value}, {"output": Value(self.graph, source, value.dtype)})
        )
        return self.nodes[-1].output

    def _suits_residual(self, view: Node) -> bool:
        """Whether the view is of a linear layer's result, whose rows an array in the view's shape probably has too.

        So it is for a reshape that keeps the rows, and for ConvNeXt's transpose, since images lie channels last.
        """
        x = view.inputs["input"]
        if x not in self.layers or not isinstance(self.layers[x].op, Linear):
            return False
        if isinstance(view.op, Transpose):
            return x.ndim in (4, 5) and view.op.inverse(x.shape).axes == channels_last(x.ndim)
        return are_identical(x.shape[-1:], view.output.shape[-1:])

    def _constant_before(self, value: Value, view: Node) -> Value | None:
        graph, source, shape = self.graph, view.inputs["input"].shape, view.output.shape
        if value.size == 1:
            return graph.reshape(value, ())
        lengths = [1] * (len(shape) - value.ndim) + list(value.shape)
        if isinstance(view.op, Transpose) and value.size > _SMALL:
            return None  # a position embedding, which is better added by the norm that follows
        if isinstance(view.op, Transpose):
            return graph.transpose(graph.reshape(value, lengths), view.op.inverse(source).axes)
        # Where the view splits an axis, the constant must be expanded along the later parts.
        for axis in range(max(a for a, n in enumerate(lengths) if n > 1), len(shape)):
            lengths[axis] = shape[axis]
            layout = Layout.dense(lengths, value.dtype)
            if isinstance(layout.size, Length) or layout.size > max(value.size, _SMALL):
                break
            if seen := Reshape(source).applied_to(broadcast(layout, shape)):
                kept = [n if stride else 1 for n, stride in zip(source, seen[0].strides, strict=True)]
                return graph.reshape(graph.expand(value, lengths), kept)
        return None


def _long(shape: Shape) -> list[int]:
    return [length for length in shape if length > 1]
