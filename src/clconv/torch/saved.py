"""Chooses the values that the forward pass saves for the backward pass."""

import operator
from typing import Any

import torch
from torch import fx

from .rules import RANDOM, VIEWS, name_of
from .translation import inputs_of, shape_and_type


def worth_keeping(forward: list[fx.Node]) -> set[fx.Node]:
    """The forward values that may be saved for the backward pass. Views and constants are recomputed instead."""
    varying, kept = set[fx.Node](), set[fx.Node]()
    for node in forward:
        name = name_of(node.target)
        if node.op == "placeholder" or name in RANDOM or not varying.isdisjoint(inputs_of(node)):
            varying.add(node)
            is_part = node.target is operator.getitem and name_of(node.all_input_nodes[0].target) in VIEWS
            is_made = node.op == "call_function" and name not in VIEWS and not is_part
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
