"""Finds attention that is spelt out: a matrix product, a softmax, and a second product by the softmax's result.

Exporters differ in what they put between the three, so the search follows the arithmetic back from each product, and
does not match fixed patterns.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...core.element_types import is_float
from ...core.layout import Shape
from ...ops.pointwise.functions import FUNCTIONS, WHERE
from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Apply, Reduce
from ..ops.kinds import MatMul
from ..ops.products import Linear
from ..ops.views import Reshape, Transpose
from .epilogues import CONVERSIONS, is_conversion
from .tidy import makers_of, readers
from .uniform import number_in

#: The most nodes between the two products. The bound keeps the search linear in the size of the graph.
_MOST_NODES = 64
#: The functions that may come before the softmax, each with the arguments that the scores may be.
_ON_SCORES = {
    FUNCTIONS["add"]: ("x0", "x1"),
    FUNCTIONS["mul"]: ("x0", "x1"),
    FUNCTIONS["sub"]: ("x0",),
    FUNCTIONS["div"]: ("x0",),
    WHERE: ("x1", "x2"),
} | dict.fromkeys(CONVERSIONS, ("x0",))


class Operand(NamedTuple):
    """One of a matrix product's two, and which of its last two axes is summed over."""

    value: Value
    summed: Literal[-1, -2]


class Link(NamedTuple):
    """A node on the way between the products, and its name for the input that the way comes by."""

    node: Node
    name: str


class Pattern(NamedTuple):
    first: Node
    to_softmax: list[Link]
    #: Those of the softmax.
    axes: Shape
    #: The reshapes and transposes between the softmax and the second product.
    views: list[Node]
    second: Node
    #: The index of the softmax's result among the second product's operands.
    side: int
    zeroes_hidden_rows: bool
    #: The two products, and all the nodes between them.
    nodes: set[Node]


def operands_of(node: Node) -> tuple[Operand, Operand] | None:
    """The left and right operands of a product of two computed arrays. None for any other node."""
    if isinstance(node.op, MatMul):
        return Operand(node.inputs["left"], -1), Operand(node.inputs["right"], -2)
    is_linear = isinstance(node.op, Linear) and node.op.weights_change and "bias" not in node.inputs
    if is_linear and node.output.ndim > 1:
        return Operand(node.inputs["input"], -1), Operand(node.inputs["weight"], -1)
    return None


def find_patterns(graph: Graph) -> Iterator[Pattern]:
    """Those whose scores and weights nothing else reads. The graph must have no dead nodes."""
    products = [(node, operands) for node in graph.nodes if (operands := operands_of(node))]
    if len(products) > 1:
        search = _Search(graph)
        for node, (left, right) in products:
            if pattern := search.ending_in(node, 0, left.value) or search.ending_in(node, 1, right.value):
                yield pattern


class _Search:
    def __init__(self, graph: Graph) -> None:
        self.makers, self.uses = makers_of(graph), readers(graph)
        #: For each value that may be scores, the link that makes it of earlier scores, or None for a product's result.
        self.scores: dict[Value, Link | None] = {}
        for node in graph.nodes:
            if operands_of(node):
                self.scores[node.output] = None
            for name in _ways_through(node):
                if node.inputs[name] in self.scores and node.inputs[name].size == node.output.size:
                    self.scores.setdefault(node.output, Link(node, name))

    def ending_in(self, second: Node, side: int, weights: Value) -> Pattern | None:
        views, condition = list[Node](), None
        for _ in range(_MOST_NODES):
            weights = self._unconverted(weights)
            if (node := self.makers.get(weights)) and isinstance(node.op, Reshape | Transpose):
                if condition:
                    return None
                views.insert(0, node)
                weights = node.inputs["input"]
            elif (
                (chosen := self._arguments(weights, "where")) and not condition and number_in(chosen[1]) == 0
            ):
                if chosen[2].shape != weights.shape:
                    return None
                condition, weights = chosen[0], chosen[2]
            else:
                break
        if not (softmax := self._softmax(weights)):
            return None
        scores, axes = softmax
        if scores not in self.scores or (
            condition and not self._finds_hidden_rows(condition, weights, scores, axes)
        ):
            return None
        links: list[Link] = []
        while (link := self.scores[scores]) and len(links) < _MOST_NODES:
            links.insert(0, link)
            scores = link.node.inputs[link.name]
        if link or not (nodes := self._between(first := self.makers[scores], second)):
            return None
        # The scores must reach the second product by that way alone, and not as a bias or as its other operand.
        others = [x for node, way in links for name, x in node.inputs.items() if name != way]
        others.append(list(second.inputs.values())[1 - side])
        if any(self.makers.get(x) in nodes for x in others):
            return None
        return Pattern(first, links, axes, views, second, side, condition is not None, nodes)

    def _softmax(self, weights: Value) -> tuple[Value, Shape] | None:
        """The input and the axes of the softmax whose result this is."""
        powers, total = self._arguments(weights, "div") or (None, None)
        if (product := self._arguments(weights, "mul")) and (inverse := self._arguments(product[1], "div")):
            powers, total = (product[0], inverse[1]) if number_in(inverse[0]) == 1 else (None, None)
        if not powers or not total or not (exponent := self._arguments(powers, "exp")):
            return None
        if not (difference := self._arguments(exponent[0], "sub")):
            return None
        scores, largest = difference
        axes = self._axes(total, "sum", powers)
        return (scores, axes) if axes and axes == self._axes(largest, "max", scores) else None

    def _finds_hidden_rows(self, condition: Value, weights: Value, scores: Value, axes: Shape) -> bool:
        """Whether `where(condition, 0, weights)` is for the rows whose scores are all minus infinity.

        PyTorch's exporters write that test as `isnan(weights)`, which also catches a NaN or an infinity in the query
        or the keys. The fused node gives NaN for those rows, as PyTorch does.
        """
        if self._arguments(condition, "isnan") == [weights]:
            return True
        condition, is_negated = self._without_negations(condition)
        node = self.makers.get(condition)
        is_for_all = bool(node and node.op == Reduce("max" if is_negated else "min", axes))
        if node and is_for_all:
            condition, is_negated_inside = self._without_negations(node.inputs["input"])
            is_negated ^= is_negated_inside
        compared = self._arguments(condition, "not_equal" if is_negated else "equal")
        if not compared or number_in(compared[1]) != -math.inf:
            return False
        return compared[0] is scores if is_for_all else self._axes(compared[0], "max", scores) == axes

    def _without_negations(self, flags: Value) -> tuple[Value, bool]:
        is_negated = False
        for _ in range(_MOST_NODES):
            if not (negated := self._arguments(flags, "not")):
                break
            flags, is_negated = negated[0], not is_negated
        return flags, is_negated

    def _between(self, first: Node, second: Node) -> set[Node] | None:
        """The nodes that the first one's result passes through, with both. None unless it all ends in the second."""
        found, waiting = {first, second}, [first]
        while waiting:
            for value in waiting.pop().outputs.values():
                for reader in self.uses[value]:
                    if reader is None or len(found) > _MOST_NODES:
                        return None
                    if reader not in found:
                        found.add(reader)
                        waiting.append(reader)
        return found

    def _arguments(self, value: Value, function: str) -> list[Value] | None:
        """The arguments from which that function makes the value, before any casts among floats."""
        node = self.makers.get(value)
        if node and isinstance(node.op, Apply) and node.op.function is FUNCTIONS.get(function, WHERE):
            return list(map(self._unconverted, node.inputs.values()))
        return None

    def _axes(self, value: Value, kind: str, source: Value) -> Shape | None:
        """The axes over which that kind of reduction makes the value of `source`."""
        node = self.makers.get(value)
        if node and isinstance(node.op, Reduce) and node.op.kind == kind:
            return node.op.axes if self._unconverted(node.inputs["input"]) is source else None
        return None

    def _unconverted(self, value: Value) -> Value:
        for _ in range(_MOST_NODES):
            node = self.makers.get(value)
            if not node or not is_conversion(node):
                break
            value = node.inputs["x0"]
        return value


def _ways_through(node: Node) -> tuple[str, ...]:
    """The inputs by which scores may pass through the node."""
    if isinstance(node.op, Reshape | Transpose):
        return ("input",)
    is_real = isinstance(node.op, Apply) and is_float(node.output.dtype)
    return _ON_SCORES.get(node.op.function, ()) if isinstance(node.op, Apply) and is_real else ()
