"""Computes a group norm channel by channel, where a group is too narrow for whole vectors of a channels-last image.

Front ends view (N, C, ...) as (N, groups, channels of a group, ...). Here the moments are first taken for each channel
of the image itself. A small second reduction merges those by Chan's formula, and gives each channel its group's. The
pointwise work that follows then needs no groups either.
"""

import math

from ..builder import Graph
from ..builder.checks import broadcast_shapes
from ..ir import Node, Value
from ..lengths import are_identical, hint_of
from ..ops.elementwise import Apply, Reduce
from ..ops.views import Reshape
from .channels import has_channels
from .sinking import sink_views
from .tidy import drop_dead_nodes

#: A group of a multiple of this many channels fills whole cache lines.
_WIDE_GROUP = 32
#: A smaller image gains less than the further launches cost.
LEAST_SIZE = 2**17


def ungroup_norms(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    normed = {node.inputs["input"] for node in graph.nodes if _is_group_moment(node)}
    if not normed:
        return
    #: For a grouped value or a group's statistic: the same with one axis of channels, and the groups' shape.
    plain: dict[Value, tuple[Value, tuple[int, ...]]] = {}
    for node in graph.take_nodes():
        graph.label, known = node.label, [plain[value] for value in node.inputs.values() if value in plain]
        result = None
        if isinstance(node.op, Reshape) and node.output in normed and _is_grouping(node):
            plain[node.output] = node.inputs["input"], node.output.shape[1:3]
        elif known and isinstance(node.op, Reduce) and _is_group_moment(node):
            result = _group_moment(node.op.kind, *known[0])
        elif known and isinstance(node.op, Apply) and not node.is_exact:
            result = _applied(node, plain, known[0][1])
        if result is None:
            graph.nodes.append(node)
            continue
        groups, shape = known[0][1], node.output.shape
        plain[node.output] = result, groups
        if shape[2] == 1:
            grouped = graph.reshape(result, (shape[0], *groups, *shape[3:]))
            result = graph.slice(grouped, [slice(None), slice(None), slice(1)])
        graph.nodes.append(Node(Reshape(shape), {"input": result}, node.outputs, node.label))
    drop_dead_nodes(graph)
    sink_views(graph)  # so that the merging loop finishes the statistics


def _is_group_moment(node: Node) -> bool:
    op = node.op
    if not isinstance(op, Reduce) or op.kind not in ("mean", "squares") or node.is_exact:
        return False
    return len(op.axes) > 1 and min(op.axes) == 2 and are_identical([math.prod(node.output.shape[2:])], [1])


def _is_grouping(node: Node) -> bool:
    """Whether the reshape splits the channels of a large image into narrow groups."""
    x, (batch, groups, width, *pixels) = node.inputs["input"], node.output.shape
    if not has_channels(x) or not are_identical(x.shape, (batch, groups * width, *pixels)):
        return False
    return width % _WIDE_GROUP != 0 and hint_of(x.size) >= LEAST_SIZE


def _group_moment(kind: str, x: Value, groups: tuple[int, ...]) -> Value:
    """For each image and channel, the mean of its group or the sum of that one's squared deviations."""
    g, (batch, channels, *pixels), (count, width) = x.graph, x.shape, groups
    shape, axes = (batch, channels, *[1] * len(pixels)), tuple(a for a, n in enumerate(pixels, 2) if n > 1)

    def merged(kind: str, of: str) -> Value:
        own = g.add(Reduce(of, axes), {"input": x}, shape, x.dtype)
        members = g.expand(g.reshape(own, (batch, count, 1, width)), (width, width))
        return g.add(Reduce(kind, (3,)), {"input": members}, (batch, count, width, 1), x.dtype)

    if kind == "mean":
        return g.reshape(merged("mean", "mean"), shape)
    return g.reshape(merged("squares", "mean") * math.prod(pixels) + merged("sum", "squares"), shape)


def _applied(
    node: Node, plain: dict[Value, tuple[Value, tuple[int, ...]]], groups: tuple[int, ...]
) -> Value | None:
    """The pointwise node's result with one axis of channels, or None if an argument cannot have that for free."""
    g, y, inputs = node.output.graph, node.output, {}
    if any(x in plain and (plain[x][1] != groups or x.ndim != y.ndim) for x in node.inputs.values()):
        return None
    if not are_identical(y.shape[1:3], groups) and not are_identical(y.shape[1:3], (groups[0], 1)):
        return None
    for name, x in node.inputs.items():
        shape = (1,) * (y.ndim - x.ndim) + x.shape
        if x in plain:
            inputs[name] = plain[x][0]
        elif not are_identical(shape[3:], (1,) * (y.ndim - 3)):
            return None
        elif are_identical(shape[1:3], (1, 1)):
            inputs[name] = g.reshape(x, (shape[0], *shape[2:])) if x.ndim else x
        elif x.constant or are_identical(shape[1:3], groups):
            each = g.expand(g.reshape(x, shape), (*groups, *shape[3:]))
            inputs[name] = g.reshape(each, (shape[0], math.prod(groups), *shape[3:]))
        else:
            return None
    return g.add(node.op, inputs, broadcast_shapes(*(x.shape for x in inputs.values())), y.dtype)
