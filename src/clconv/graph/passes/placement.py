"""Layout assignment: gives each value its place, which is a block of memory, a layout and an offset.

A view shares its input's block. To save a copy, a result that is already placed may be moved, with all its views: into
a slice of a concatenation, into an output, or to a layout that a reader accepts.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...core.layout import FULL_ALIGNMENT, Layout, Shape, channels_last
from ..builder import Graph
from ..constants import Constant
from ..ir import Node, Op, Value, order_of
from ..lengths import are_identical, known_factor
from ..ops.elementwise import copying
from ..ops.views import Concat, Reshape, Slice, Span, View

#: The values that moves may visit: so many at first, and so many more for each move. A chain of views or of growing
#: concatenations would otherwise be visited whole for each of its links. A move that needs more is left to a copy.
_FIRST_VISITS, _VISITS_PER_MOVE = 20_000, 16


@dataclass(eq=False)
class Block:
    """A piece of memory that holds one value and its views. Memory planning later assigns it to a buffer."""

    nbytes: int
    #: Its index among the graph's inputs and then its outputs, if it is one of them.
    external: int | None = None
    constant: Constant | None = None


class Place(NamedTuple):
    block: Block
    layout: Layout
    #: In elements.
    offset: int = 0

    def through(self, views: Sequence[View]) -> "Place | None":
        """The place that results from applying these views, or None if one of them needs a copy."""
        layout, offset = self.layout, self.offset
        for view in views:
            seen = view.applied_to(layout)
            if seen is None:
                return None
            layout, offset = seen[0], offset + seen[1]
        alignment = math.gcd(FULL_ALIGNMENT, known_factor(offset) * layout.dtype.itemsize)
        return Place(self.block, layout._replace(alignment=alignment), offset)


class Placed(NamedTuple):
    """A node that launches something, with the places of its inputs and results."""

    node: Node
    places: dict[str, Place]


def place_values(graph: Graph) -> tuple[list[Placed], list[Layout]]:
    """The nodes to run, and the layouts of the graph's outputs. What the host computes joins the graph's inputs."""
    read = [
        *(value for node in graph.nodes for value in node.inputs.values()),
        *(y.value for y in graph.outputs),
    ]
    graph.inputs |= {value: Layout.dense(value.shape, value.dtype) for value in read if value.computed}
    placer = _Placer(graph)
    for node in graph.nodes:
        placer.add(node)
    outputs = [
        placer.place_output(*output, len(graph.inputs) + index) for index, output in enumerate(graph.outputs)
    ]
    placed = [
        Placed(node, {name: placer.places[value] for name, value in (node.inputs | node.outputs).items()})
        for node in placer.nodes
    ]
    return placed, outputs


class _Placer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self.places = {
            value: Place(Block(layout.nbytes, index), layout)
            for index, (value, layout) in enumerate(graph.inputs.items())
        }
        #: For a value that shares another's memory: that parent, and the views that lead from it to the value.
        self.parents: dict[Value, tuple[Value, list[View]]] = {}
        self.children: dict[Value, list[Value]] = defaultdict(list)
        #: The nodes that read or write each value, with their name for it.
        self.users: dict[Value, list[tuple[Op, str]]] = defaultdict(list)
        self.copies: dict[tuple[Value, Shape], Value] = {}
        self.visits_left = _FIRST_VISITS

    def add(self, node: Node) -> None:
        if isinstance(node.op, View):
            self._view(node.op, node.inputs["input"], node.output, node.label)
        elif isinstance(node.op, Concat):
            self._concat(node, node.op.axis)
        else:
            self._launch(node)

    def _launch(self, node: Node) -> None:
        op, inputs = node.op, dict(node.inputs)
        layouts = {name: self.places[value].layout for name, value in inputs.items() if not value.constant}
        for name, value in node.inputs.items():
            if value.constant:
                inputs[name] = self._constant(value, op.order(name, value.shape, layouts))
            elif not op.accepts(name, self.places[value].layout):
                inputs[name] = self._reordered(value, op.order(name, value.shape, layouts), node.label)
            self.users[inputs[name]].append((op, name))
        layouts = {name: self.places[value].layout for name, value in inputs.items()}
        for name, value in node.outputs.items():
            self.places[value] = _dense(value, op.order(name, value.shape, layouts))
            self.users[value].append((op, name))
        self.nodes.append(Node(op, inputs, node.outputs, node.label, node.is_exact))

    def _view(self, view: View, source: Value, result: Value, label: str) -> None:
        if not self.places[source].through([view]):
            # The reshape cannot be a view of its input, so make the input a view of a dense result. That always works
            # in C order, but channels last is tried first for images and volumes, unless the rows are kept whole.
            is_image = result.ndim in (4, 5) and not _keeps_rows(self.places[source].layout, result.shape)
            orders = [channels_last(result.ndim)] * is_image + [tuple(range(result.ndim))]
            for order in orders:
                whole = _dense(result, order)
                if whole.through([Reshape(source.shape)]):
                    self.places[result] = whole
                    self._put(source, result, [Reshape(source.shape)], label)
                    return
        self._adopt(result, source, [view])

    def _concat(self, node: Node, axis: int) -> None:
        result, start = node.output, 0
        parts = [self.places[value].layout for value in node.inputs.values() if not value.constant]
        self.places[result] = _dense(result, order_of(max(parts, key=lambda layout: layout.size)))
        for value in node.inputs.values():
            spans = [Span(0, length) for length in result.shape]
            spans[axis] = Span(start, value.shape[axis])
            start += value.shape[axis]
            self._put(value, result, [Slice(tuple(spans))], node.label)

    def place_output(self, value: Value, order: Shape | None, external: int) -> Layout:
        if order is None:
            order = tuple(range(value.ndim)) if value.constant else order_of(self.places[value].layout)
        wanted = _dense(value, order)
        wanted.block.external = external
        if value.size and not self._move(value, wanted):
            self._copy(value, wanted, "output")
        return wanted.layout

    def _put(self, value: Value, whole: Value, views: list[View], label: str) -> None:
        """Places the value in the part of `whole` that `views` select, by a copy if its producer cannot write there."""
        wanted = self.places[whole].through(views)
        assert wanted
        root, back = self._move(value, wanted) or (self._copy(value, wanted, label), [])
        self._adopt(root, whole, views + back)

    def _adopt(self, value: Value, parent: Value, views: list[View]) -> None:
        place = self.places[parent].through(views)
        assert place
        self.places[value], self.parents[value] = place, (parent, views)
        self.children[parent].append(value)

    def _reordered(self, value: Value, order: Shape, label: str) -> Value:
        if (value, order) not in self.copies and not self._move(value, _dense(value, order)):
            self.copies[value, order] = self._copy(value, _dense(value, order), label)
        return self.copies.get((value, order), value)

    def _copy(self, value: Value, place: Place, label: str) -> Value:
        source = self._constant(value, order_of(place.layout)) if value.constant else value
        copy = Value(self.graph, value.shape, value.dtype)
        self.places[copy] = place
        self.nodes.append(Node(copying(value), {"x0": source}, {"output": copy}, label))
        return copy

    def _constant(self, value: Value, order: Shape) -> Value:
        """A separate value for the constant, so that each reader can have it in the order that it prefers."""
        own = Value(self.graph, value.shape, value.dtype, value.constant)
        self.places[own] = _dense(value, order)
        self.places[own].block.constant = value.constant
        return own

    def _move(self, value: Value, wanted: Place) -> tuple[Value, list[View]] | None:
        """Moves the value to `wanted`, with all that shares its block, if every user accepts the new layouts.

        Returns the root, of which all those values are views, and the views that lead from the value to it. Returns
        None, and changes nothing, if the move is impossible.
        """
        self.visits_left += _VISITS_PER_MOVE
        root, back = value, list[View]()
        while root in self.parents:
            if not self._may_visit(1):
                return None
            parent, views = self.parents[root]
            place = self.places[parent]
            undone = []
            for view in views:
                inverse, after = view.inverse(place.layout.shape), place.through([view])
                if inverse is None or after is None:
                    return None
                undone.append(inverse)
                place = after
            root = parent
            back += undone[::-1]
        if root.constant or self.places[root].block.external is not None:
            return None
        moved, waiting = {}, [(root, wanted.through(back))]
        while waiting:
            member, found = waiting.pop()
            if not self._may_visit(len(self.users[member]) + len(self.children[member])):
                return None
            if found is None or not all(op.accepts(name, found.layout) for op, name in self.users[member]):
                return None
            moved[member] = found
            waiting += [(child, found.through(self.parents[child][1])) for child in self.children[member]]
        self.places |= moved
        return root, back

    def _may_visit(self, count: int) -> bool:
        has_enough = count <= self.visits_left
        self.visits_left = max(self.visits_left - count, 0)
        return has_enough


def _keeps_rows(layout: Layout, shape: Shape) -> bool:
    """Whether a reshape keeps a contiguous last axis, such as a transformer's features."""
    return are_identical((*layout.shape[-1:], *layout.strides[-1:]), (shape[-1], 1)) and shape[-1] > 1


def _dense(value: Value, order: Sequence[int]) -> Place:
    return Place(Block(value.nbytes), Layout.dense(value.shape, value.dtype, order))
