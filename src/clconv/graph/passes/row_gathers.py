"""Turns several copies that only move whole rows of features about into one gather of those rows.

Swin pads its image, rolls it along two axes and cuts it into windows, and then undoes all that. Each step would be a
copy or two. Applied to an array of row numbers while the graph is built, together they give the gather's indices.
"""

import math
from dataclasses import replace

import numpy as np

from ..builder import Graph
from ..ir import Node, Value
from ..lengths import Length, resolver
from ..ops.elementwise import Apply, Reduce
from ..ops.kinds import Gather, Resample
from ..ops.products import Linear
from ..ops.views import Concat, Reshape, Slice, Span, Transpose, View
from .tidy import readers

#: The most nodes that one gather replaces. The bound keeps the pass linear in the size of the graph.
_MOST_NODES = 32
#: Shorter rows would not be copied in vectors, and their indices would weigh as much as they do.
_SHORTEST_ROW = 8


def gather_rows(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    #: For each value that holds rows of another: that source, and the nodes that lead from it, in order.
    moves: dict[Value, tuple[Value, list[Node]]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Reshape | Transpose | Slice | Concat | Resample):
            sources, ways = zip(*(moves.get(x, (x, [])) for x in node.inputs.values()), strict=True)
            way = list(dict.fromkeys([*(step for way in ways for step in way), node]))
            if len(set(sources)) == 1 and len(way) <= _MOST_NODES and _keeps_rows(node, sources[0]):
                moves[node.output] = sources[0], way

    moves = {value: move for value, move in moves.items() if not all(isinstance(n.op, View) for n in move[1])}
    if not moves:
        return

    uses, gathered = readers(graph), set[Value]()
    # The results of linear layers, before and after a bias.
    projected = {node.output for node in graph.nodes if isinstance(node.op, Linear)}
    projected |= {n.output for x in projected for n in uses[x] if n and isinstance(n.op, Apply)}
    for value, (source, _) in moves.items():
        others = [n for n in uses[value] if not n or moves.keys().isdisjoint(n.outputs.values())]
        # The last axis of an image's array, by contrast, is its width, which is not contiguous in memory.
        has_features_last = source in projected or any(n and _reads_rows(n, value) for n in others)
        if others and has_features_last:
            gathered.add(value)
    for node in graph.take_nodes() if gathered else ():
        if not gathered.isdisjoint(node.outputs.values()):
            graph.label = node.label
            node = replace(
                node, op=Reshape(node.output.shape), inputs={"input": _gathered(*moves[node.output])}
            )
        graph.nodes.append(node)


def _keeps_rows(node: Node, source: Value) -> bool:
    """Whether the node only moves whole rows of the source, and their number is known now."""
    op, result, x = node.op, node.output, next(iter(node.inputs.values()))
    if (
        source.is_on_host
        or Length in map(type, (*source.shape, *result.shape))
        or not source.ndim
        or not result.ndim
    ):
        return False
    last, width = x.ndim - 1, source.shape[-1]
    if width < _SHORTEST_ROW or result.shape[-1] % width or source.size // width >= 2**24:
        return False
    if isinstance(op, Transpose):
        return op.axes[-1] == last
    if isinstance(op, Slice):
        return not resolver(op.spans) and op.spans[-1] == Span(0, x.shape[-1])
    if isinstance(op, Resample):
        only_picks = all(table.weights is None for table in op.taps.values())
        return only_picks and last not in op.taps and op.fill == 0 and math.copysign(1, op.fill) > 0
    return True


def _reads_rows(node: Node, x: Value) -> bool:
    """Whether it is a linear layer of `x`, or a reduction along its rows as in a layer norm."""
    if isinstance(node.op, Reduce):
        return node.op.kind == "mean" and node.op.axes == (x.ndim - 1,)
    return isinstance(node.op, Linear) and node.inputs["input"] is x


def _gathered(source: Value, way: list[Node]) -> Value:
    graph, width = source.graph, source.shape[-1]
    rows = source.size // width
    numbers = {source: graph.reshape(graph.arange(rows, np.int32), (*source.shape[:-1], 1))}
    for node in way:
        op, shape = node.op, (*node.output.shape[:-1], node.output.shape[-1] // width)
        if isinstance(op, Reshape):
            op = Reshape(shape)
        elif isinstance(op, Slice):
            op = Slice((*op.spans[:-1], Span(0, shape[-1])))
        elif isinstance(op, Resample):
            op = Resample(op.taps, rows)  # a gather gives zeros for an index out of range
        numbers[node.output] = graph.add(
            op, {name: numbers[x] for name, x in node.inputs.items()}, shape, np.int32
        )
    indices = graph.reshape(numbers[way[-1].output], (-1, 1))
    inputs = {"input": graph.reshape(source, (rows, width)), "indices": indices}
    return graph.add(Gather(0), inputs, (indices.size, width), source.dtype)
