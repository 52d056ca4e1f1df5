"""Checks the bodies of If, Loop and Scan at load, and rewrites a Scan's as the body of a counted loop."""

from dataclasses import replace

import numpy as np

from .files import ModelError
from .model import OWN_PREFIX, Body, Node

#: The operators that have bodies, and the attributes that hold them, in the order of `Node.branches`.
BODIES = {"If": ("else_branch", "then_branch"), "Loop": ("body",), "Scan": ("body",)}


def prepare(node: Node, opset: int) -> None:
    """Completes a node whose `branches` have been read."""
    if node.operator == "If":
        for branch in node.branches:
            _check_counts(node, branch, inputs=0, least_outputs=len(node.outputs))
    elif node.operator == "Loop":
        states = len(node.inputs[2:])
        _check_counts(
            node, node.branches[0], inputs=2 + states, least_outputs=1 + max(states, len(node.outputs))
        )
    elif opset < 9:
        _over_batch(node)
    else:
        _prepare_scan(node)


def _check_counts(node: Node, body: Body, inputs: int, least_outputs: int) -> None:
    if len(body.inputs) != inputs or len(body.outputs) < least_outputs:
        raise ModelError(
            f"a body of {node} has {len(body.inputs)} inputs and {len(body.outputs)} outputs, "
            f"where it needs {inputs} and {least_outputs}"
        )


def _prepare_scan(node: Node) -> None:
    (body,), count = node.branches, node.attributes["num_scan_inputs"]
    states = len(node.inputs) - count
    if count < 1 or states < 0:
        raise ModelError(f"{node} has {len(node.inputs)} inputs, so it cannot scan {count}")
    _check_counts(node, body, inputs=len(node.inputs), least_outputs=max(states, len(node.outputs)))
    for side, wanted in ("input", count), ("output", len(body.outputs) - states):
        for name in f"scan_{side}_axes", f"scan_{side}_directions":
            if len(node.attributes.setdefault(name, [0] * wanted)) != wanted:
                raise ModelError(f"the attribute {name} of {node} must have {wanted} entries")
    node.branches = (scan_body(node, body, states),)


def scan_body(node: Node, body: Body, states: int) -> Body:
    """The body with other inputs: the iteration's number, the states, and the whole tensors, which it slices itself."""
    forward, backward, last = (OWN_PREFIX + name for name in ("forward", "backward", "last"))
    wholes = [f"{OWN_PREFIX}whole {name}" for name in body.inputs[states:]]
    directions, axes = (node.attributes[f"scan_input_{name}"] for name in ("directions", "axes"))
    slicing = [Node("Sub", node.label, (last, forward), (backward,))] * any(directions) + [
        Node("Gather", node.label, (whole, backward if is_reversed else forward), (name,), {"axis": axis})
        for whole, name, is_reversed, axis in zip(wholes, body.inputs[states:], directions, axes, strict=True)
    ]
    return replace(
        body, nodes=slicing + body.nodes, constants=body.constants | {last: np.array(-1, np.int64)},
        inputs=(forward, *body.inputs[:states], *wholes),
    )  # fmt: skip


def _over_batch(node: Node) -> None:
    """In opset 8 every input has a batch axis. That is a Scan along it, whose body is the later kind of Scan."""
    node.inputs, (body,) = node.inputs[1:], node.branches
    inputs = tuple(f"{OWN_PREFIX}input {index}" for index in range(len(node.inputs)))
    outputs = tuple(f"{OWN_PREFIX}output {index}" for index in range(len(body.outputs)))
    attributes = {"num_scan_inputs": node.attributes["num_scan_inputs"]}
    if "directions" in node.attributes:
        attributes["scan_input_directions"] = node.attributes["directions"]
    inner = Node("Scan", node.label, inputs, outputs, attributes, (body,))
    _prepare_scan(inner)
    node.attributes = {"num_scan_inputs": len(inputs)}
    node.branches = (Body([inner], {}, outputs, inputs, body.output_types),)
    _prepare_scan(node)
