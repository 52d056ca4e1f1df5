"""Regroups the parts of concatenations, so that each can be written straight into its place.

A value can lie in one concatenation only, and a slice cannot move without the rest of its source. So:

    concat(a, b, c), after concat(a, b)     becomes  concat(concat(a, b), c)     as in DenseNet
    concat(y[:n], y[n:], c)                 becomes  concat(y, c)                as in YOLO's C2f
"""

from collections.abc import Iterator, Mapping, Sequence

from ..builder import Graph
from ..ir import Node, Value
from ..lengths import are_identical
from ..ops.views import Concat, Slice, Span, Transpose

#: So many earlier concatenations that start with one value are kept, which bounds the search.
_MOST_KEPT = 4


def regroup_concatenations(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    slices, nodes = dict[Value, Node](), list[Node]()
    #: By axis and first part: the parts of earlier concatenations, each with its result. The latest comes first.
    earlier: dict[tuple[int, Value], list[tuple[list[Value], Value]]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Slice):
            slices[node.output] = node
        elif isinstance(node.op, Concat):
            axis, parts = node.op.axis, list(node.inputs.values())
            grouped: list[Value] = []
            for part in _nested(parts, axis, earlier):
                both = _rejoined(grouped[-1], part, axis, slices) if grouped else None
                if both is None:
                    grouped.append(part)
                elif are_identical(both.output.shape, both.inputs["input"].shape):
                    grouped[-1] = both.inputs["input"]
                else:
                    nodes.append(both)
                    grouped[-1], slices[both.output] = both.output, both
            earlier[axis, parts[0]] = [(parts, node.output), *earlier.get((axis, parts[0]), [])][:_MOST_KEPT]
            if len(grouped) > 1:
                node.inputs = {f"x{index}": part for index, part in enumerate(grouped)}
            else:
                node.op, node.inputs = Transpose(tuple(range(node.output.ndim))), {"input": grouped[0]}
        nodes.append(node)
    graph.nodes = nodes


def _nested(
    parts: list[Value], axis: int, earlier: Mapping[tuple[int, Value], Sequence[tuple[list[Value], Value]]]
) -> Iterator[Value]:
    """The parts, with each run that an earlier concatenation holds replaced by that one's result."""
    start = 0
    while start < len(parts):
        known = earlier.get((axis, parts[start]), ())
        runs = [(len(run), result) for run, result in known if run == parts[start : start + len(run)]]
        count, part = max(runs, key=lambda run: run[0], default=(1, parts[start]))
        yield part
        start += count


def _rejoined(first: Value, second: Value, axis: int, slices: Mapping[Value, Node]) -> Node | None:
    """One slice for two of one source, if the second starts along `axis` where the first ends."""
    one, other = slices.get(first), slices.get(second)
    if not one or not other or one.inputs["input"] is not other.inputs["input"]:
        return None
    assert isinstance(one.op, Slice)
    assert isinstance(other.op, Slice)
    spans, (start, length, _) = list(one.op.spans), one.op.spans[axis]
    spans[axis] = Span(start + length, second.shape[axis])
    if any(span.step != 1 for span in one.op.spans) or not all(map(are_identical, spans, other.op.spans)):
        return None
    spans[axis] = Span(start, length + second.shape[axis])
    both = Value(first.graph, tuple(span.length for span in spans), first.dtype)
    return Node(Slice(tuple(spans)), dict(one.inputs), {"output": both}, one.label)
