"""Chooses the values that the forward pass saves for the backward pass."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import fx

from .rules import RANDOM, VIEWS, name_of
from .translation import inputs_of, shape_and_type

_BATCH_NORMS = "_native_batch_norm_legit_functional", "_native_batch_norm_legit", "native_batch_norm"
#: Their second argument is the activation's input, or its result.
_ACTIVATION_GRADIENTS = (
    "threshold_backward", "hardtanh_backward", "leaky_relu_backward", "hardswish_backward", "silu_backward",
    "gelu_backward",
)  # fmt: skip


@torch.library.custom_op("clconv::normalise_again", mutates_args=())
def _normalise_again(
    x: torch.Tensor, mean: torch.Tensor, inverse: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None
) -> torch.Tensor:  # fmt: skip
    raise NotImplementedError("clconv::normalise_again exists only in captured graphs")


def recompute_norms(graph: fx.Graph) -> None:
    """Has the gradient of an activation after a norm recompute the norm's result, in place of reading a saved array.

    The norm's own gradient reads the same operands in the same loops, so that costs no memory traffic.
    """
    for node in list(graph.nodes):
        if name_of(node.target) in _ACTIVATION_GRADIENTS and (operands := _norm_before(node)):
            with graph.inserting_before(node):
                again = graph.call_function(torch.ops.clconv.normalise_again.default, operands)
            again.meta["val"] = _source(node.args[1]).meta["val"]
            node.update_arg(1, again)


def _norm_before(gradient: fx.Node) -> tuple[Any, ...] | None:
    """The operands of `normalise_again`, if the activation's input comes from a norm that has saved its statistics."""
    value, name = _source(gradient.args[1]), name_of(gradient.target)
    # These two may read the activation's result, which has the sign of its input.
    is_relu = name == "threshold_backward" and gradient.args[2] == 0 and name_of(value.target) == "relu"
    if is_relu or (
        name == "leaky_relu_backward" and gradient.args[3] and name_of(value.target) == "leaky_relu"
    ):
        value = _source(value.args[0])
    if value.target is not operator.getitem or value.args[1] != 0:
        return None
    norm: Any = value.args[0]
    kind = name_of(norm.target)
    has_statistics = kind == "native_group_norm" or (kind in _BATCH_NORMS and norm.args[-3])
    results = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
    if not has_statistics or not results.keys() >= {1, 2}:
        return None
    return norm.args[0], results[1], results[2], *norm.args[1:3]


def _source(node: Any, skipped: Collection[str] = ("clone", "detach", "alias")) -> fx.Node:
    while name_of(node.target) in skipped:
        node = node.args[0]
    found: fx.Node = node
    return found


def worth_keeping(forward: list[fx.Node]) -> set[fx.Node]:
    """The forward values that may be saved for the backward pass.

    Views and constants are recomputed instead, and so are casts of the inputs, such as autocast's copies of weights.
    """
    varying, kept = set[fx.Node](), set[fx.Node]()
    for node in forward:
        name = name_of(node.target)
        if node.op == "placeholder" or name in RANDOM or not varying.isdisjoint(inputs_of(node)):
            varying.add(node)
            is_part = node.target is operator.getitem and name_of(node.all_input_nodes[0].target) in VIEWS
            is_made = node.op == "call_function" and name not in VIEWS and not is_part
            is_made &= name != "_to_copy" or _source(node.args[0], VIEWS).op != "placeholder"
            if is_made and isinstance(node.meta.get("val"), torch.Tensor):
                kept.add(node)
    return kept


def parts_of_concatenations(nodes: list[fx.Node]) -> dict[fx.Node, tuple[fx.Node, list[slice]]]:
    """Those of the nodes that are a slice of another, as a U-Net's skip connections are. Saving one would copy it.

    A whole comes before its parts.
    """
    found, known = {}, set(nodes)
    for whole in reversed([node for node in nodes if name_of(node.target) == "cat"]):
        (shape, dtype), start = shape_and_type(whole), 0
        arguments: tuple[Any, ...] = *whole.args, whole.kwargs.get("dim", 0)
        parts, axis = arguments[:2]
        for part in (part for part in parts if part.meta["val"].numel()):
            lengths, part_type = shape_and_type(part)
            taken = slice(start, start := start + lengths[axis])
            if part in known and part not in found and part_type == dtype:
                found[part] = whole, [slice(None)] * (axis % len(shape)) + [taken]
    return found
