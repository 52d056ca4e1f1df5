"""Turns a sum of arrays that are padded with zeros into a concatenation, where they fill one axis between them.

That sum is the gradient of an array whose slices were read apart, as a packed query, key and value are. The producers
of a concatenation write their parts in place, so the sum's passes over memory all go.
"""

from typing import NamedTuple

import numpy as np

from ...ops.pointwise.functions import FUNCTIONS
from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Apply
from ..ops.kinds import Resample
from ..ops.views import Concat
from .tidy import replace_nodes


class _Part(NamedTuple):
    """An array that lies from `start` on along an axis, with zeros around it."""

    axis: int
    start: int
    value: Value


def join_scatters(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    sums, replaced = dict[Value, list[_Part]](), dict[Node, list[Node]]()
    for node in graph.nodes:
        if part := _padded_part(node):
            sums[node.output] = [part]
        elif node.op == Apply(FUNCTIONS["add"]) and all(
            _is_term(x, node, sums) for x in node.inputs.values()
        ):
            parts = sorted(
                (part for x in node.inputs.values() for part in sums[x]), key=lambda part: part[:2]
            )
            axis, ends = parts[0].axis, [part.start + part.value.shape[part.axis] for part in parts]
            if parts[-1].axis != axis or any(a > b.start for a, b in zip(ends, parts[1:], strict=False)):
                continue
            sums[node.output] = parts
            if sum(part.value.shape[axis] for part in parts) == node.output.shape[axis]:
                inputs = {f"x{index}": part.value for index, part in enumerate(parts)}
                replaced[node] = [Node(Concat(axis), inputs, node.outputs, node.label)]
    replace_nodes(graph, replaced)


def _is_term(x: Value, node: Node, sums: dict[Value, list[_Part]]) -> bool:
    return x in sums and (x.shape, x.dtype) == (node.output.shape, node.output.dtype)


def _padded_part(node: Node) -> _Part | None:
    if not isinstance(node.op, Resample) or node.op.fill != 0 or len(node.op.taps) != 1:
        return None
    [(axis, (indices, weights))], x = node.op.taps.items(), node.inputs["input"]
    if weights is not None or type(x.shape[axis]) is not int:
        return None
    places, length = np.flatnonzero(indices[:, 0] >= 0), x.shape[axis]
    is_whole = np.array_equal(indices[places, 0], np.arange(length)) and places[-1] - places[0] < length
    return _Part(axis, int(places[0]), x) if is_whole else None
