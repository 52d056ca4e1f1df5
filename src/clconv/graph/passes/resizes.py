"""Splits a resize that enlarges images into one of the graph's outputs, as a segmentation network's last does.

An output is in C order, so its vectors lie along the width. A resize of the width looks each element up alone. So the
width goes first, while there are few lines, and the other axes then blend whole vectors into the output's own type.
"""

from dataclasses import replace

from ...core.element_types import FLOAT32, STORAGE_ONLY
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import hint_of
from ..ops.elementwise import is_cast
from ..ops.kinds import LazyResample, Resample
from ..ops.views import Reshape
from .tidy import makers_of, readers, replace_nodes

#: The factor by which the other axes must grow, and the elements that the output must have, to pay for a launch.
_LEAST_GROWTH, LEAST_SIZE = 3, 2**16


def split_output_resizes(graph: Graph) -> None:
    makers, uses, replaced = makers_of(graph), readers(graph), dict[Node, list[Node]]()
    for y, order in graph.outputs:
        if order is None or uses[y] != [None] or hint_of(y.size) < LEAST_SIZE or not (last := makers.get(y)):
            continue
        is_widened = is_cast(last.op) and y.dtype == FLOAT32 and last.inputs["x0"].dtype in STORAGE_ONLY
        resize = makers.get(last.inputs["x0"]) if is_widened and uses[last.inputs["x0"]] == [last] else last
        if resize and not resize.is_exact and (nodes := _width_first(resize, y)):
            replaced |= {resize: []} | {last: nodes}
    replace_nodes(graph, replaced)


def _width_first(node: Node, y: Value) -> list[Node]:
    op, last = node.op, y.ndim - 1
    if not isinstance(op, Resample | LazyResample) or last not in dict(op.taps):
        return []
    x = node.inputs["input"]
    shape, dtype = (*x.shape[:last], y.shape[last]), FLOAT32 if x.dtype in STORAGE_ONLY else x.dtype
    wide, planar = Value(x.graph, shape, dtype), Value(x.graph, shape, dtype)
    if hint_of(y.size) < _LEAST_GROWTH * hint_of(wide.size):
        return []

    def along(axes: set[int]) -> Resample | LazyResample:
        if isinstance(op, Resample):
            return replace(op, taps={axis: table for axis, table in op.taps.items() if axis in axes})
        return replace(op, taps=tuple(pair for pair in op.taps if pair[0] in axes))

    flat = Value(x.graph, (wide.size,), dtype)  # a value that can be flattened is placed in C order
    return [
        Node(along({last}), {"input": x}, {"output": wide}, node.label),
        Node(Reshape(flat.shape), {"input": wide}, {"output": flat}, node.label),
        Node(Reshape(shape), {"input": flat}, {"output": planar}, node.label),
        Node(along(set(range(last))), {"input": planar}, {"output": y}, node.label),
    ]
