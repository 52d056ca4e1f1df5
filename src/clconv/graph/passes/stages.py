"""Fuses a reduction with the loops that then go over the same rows again, as in softmax or layer norm."""

from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Loop
from ..ops.views import View
from .loops import fits

_MOST_STAGES = 3
#: Every device takes 1 KB of kernel arguments, each of 8 bytes at most. An array takes two: pointer and offset.
_MOST_ARGUMENTS = 100


def chain_stages(graph: Graph, max_parameters: int | None) -> None:
    """Views keep no stages apart. Those of the first stage's results move behind the last, and others ahead."""
    nodes, last, later_views = list[Node](), None, dict[Value, Node]()
    for node in graph.nodes:
        is_waiting = any(value in later_views for value in node.inputs.values())
        if isinstance(node.op, View):
            if is_waiting or (last and node.inputs["input"] in last.outputs.values()):
                later_views[node.output] = node
            else:
                nodes.append(node)
        elif last and not is_waiting and (joined := _joined(last, node)) and fits(joined, max_parameters):
            last = joined
        else:
            nodes += filter(None, [last, *later_views.values()])
            last, later_views = node, {}
    graph.nodes = [*nodes, *filter(None, [last, *later_views.values()])]


def _joined(first: Node, second: Node) -> Node | None:
    """One node that runs `second` as a further stage of `first`, or None if they cannot be fused.

    `second` reads no view of the first's results, and so reads each at the index where `first` stored it.
    """
    if not isinstance(first.op, Loop) or not isinstance(second.op, Loop):
        return None
    stages, (last,) = first.op.stages, second.op.stages
    if not stages[-1].totals or len(stages) == _MOST_STAGES:
        return None
    if last.shape != stages[0].shape or last.reduced not in ((), stages[0].reduced):
        return None
    if set(first.outputs.values()).isdisjoint(second.inputs.values()):
        return None
    inputs, outputs = dict(first.inputs), dict(first.outputs)
    names = {value: name for name, value in (inputs | outputs).items()}
    for prefix, joined, own in ("x", inputs, second.inputs), ("y", outputs, second.outputs):
        for value in own.values():
            if value not in names:
                names[value] = f"{prefix}{len(joined)}"
                joined[names[value]] = value
    stages += (
        last.renamed({old: names[v] for old, v in (second.inputs | second.outputs).items()}, len(stages)),
    )
    if 2 * len(names) + sum(stage.number_count for stage in stages) > _MOST_ARGUMENTS:
        return None
    return Node(Loop(stages), inputs, outputs, second.label)
