"""Activation checkpointing: the backward pass computes a checkpointed region's values again, and none is saved."""

import operator
from collections.abc import Sequence

from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from .translation import needed_for

_RECOMPUTED = CheckpointPolicy.PREFER_RECOMPUTE, CheckpointPolicy.MUST_RECOMPUTE


def inside_regions(forward: Sequence[fx.Node], kept: set[fx.Node]) -> set[fx.Node]:
    """Those of the `kept` nodes that lie in a checkpointed region, and that nothing outside it reads."""
    regions = {node: region for node in forward if (region := _region_of(node)) is not None}
    if not regions:
        return set()
    leaving, every = set[fx.Node](), set(forward)
    for node in reversed(forward):
        # A value also leaves its region by way of a view that does.
        if any(
            regions.get(user) != regions.get(node) or (user in leaving and user not in kept)
            for user in node.users
            if user in every
        ):
            leaving.add(node)
    return (regions.keys() & kept) - leaving


def _region_of(node: fx.Node) -> int | None:
    meta = (node.all_input_nodes[0] if node.target is operator.getitem else node).meta
    return meta.get("ac_graph_id", 0) if meta.get("recompute") in _RECOMPUTED else None


def just_in_time(backward: Sequence[fx.Node], forward: set[fx.Node], kept: set[fx.Node]) -> list[fx.Node]:
    """The backward pass's nodes, with each one of the forward pass put off until it is needed.

    In the graph's own order all regions would be recomputed first, and take as much memory as if they were saved.
    """
    ordered: dict[fx.Node, None] = {}

    def is_given(node: fx.Node) -> bool:
        return node in ordered or node in kept

    for node in sorted(backward, key=forward.__contains__):
        ordered.update(dict.fromkeys(needed_for([node], is_given)))
    return list(ordered)
