"""Rewrites patterns that exporters write for tensors of changing size into forms that are cheaper to plan and run."""

from collections import Counter
from dataclasses import replace

import numpy as np

from .dataflow import in_running_order
from .model import OWN_PREFIX, Body, Node
from .operators.shapes import BORDER


def rewritten(body: Body) -> Body:
    """The bodies of its nodes must have been rewritten already."""
    makers, uses = _makers(body), _uses(body)
    nodes: list[Node] = []
    for node in body.nodes:
        if node.operator == "Loop":
            nodes += _appending_to_sequences(node)
        else:
            nodes.append(_as_border(node, makers, uses) if node.operator == "Concat" else node)
    return replace(body, nodes=in_running_order(nodes, body.outputs))


def _makers(body: Body) -> dict[str, Node]:
    return {name: node for node in body.nodes for name in node.outputs}


def _uses(body: Body) -> Counter[str]:
    return Counter([*body.outputs, *(name for node in body.nodes for name in node.reads())])


def _as_border(concat: Node, makers: dict[str, Node], uses: Counter[str]) -> Node:
    """Concat(fill, x, fill) is padding. As that, it needs no plan of its own for a fill that is empty or one wide."""
    if len(concat.inputs) != 3:
        return concat
    ends = [makers[name] for name in concat.inputs[::2] if name in makers and uses[name] == 1]
    values = [
        node.attributes.get("value", np.zeros(1, np.float32))
        for node in ends
        if node.operator == "ConstantOfShape"
    ]
    if len(values) != 2 or values[0].size != 1 or len({(x.dtype, x.tobytes()) for x in values}) > 1:
        return concat
    inputs = ends[0].inputs[0], concat.inputs[1], ends[1].inputs[0]
    return Node(BORDER, concat.label, inputs, concat.outputs, concat.attributes | {"value": values[0]})


def _appending_to_sequences(loop: Node) -> list[Node]:
    """A loop that only appends to a tensor would copy all of it in each iteration. It collects the parts instead."""
    (body,), inputs, outputs = loop.branches, list(loop.inputs), list(loop.outputs)
    makers, uses, nodes, before, after = _makers(body), _uses(body), body.nodes, [], []
    for place, (state, result, final) in enumerate(
        zip(body.inputs[2:], body.outputs[1 : len(inputs) - 1], loop.outputs, strict=False)
    ):
        concat = makers.get(result)
        is_append = concat and concat.operator == "Concat" and concat.inputs[:-1] == (state,)
        if not (concat and is_append and final and uses[state] == uses[result] == 1):
            continue
        insert = Node("SequenceInsert", concat.label, concat.inputs, concat.outputs)
        nodes = [insert if node is concat else node for node in nodes]
        first, parts = (f"{OWN_PREFIX}{word} of {final}" for word in ("start", "parts"))
        before.append(Node("SequenceConstruct", concat.label, (inputs[2 + place],), (first,)))
        after.append(Node("ConcatFromSequence", concat.label, (parts,), (final,), concat.attributes))
        inputs[2 + place], outputs[place] = first, parts
    if not before:
        return [loop]
    branches = (replace(body, nodes=nodes),)
    return [*before, replace(loop, inputs=tuple(inputs), outputs=tuple(outputs), branches=branches), *after]
