"""Turns indices along several axes into flat positions, for the front ends' gathers and scatters."""

import math
from collections.abc import Sequence

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Shape
from .builder import Graph
from .builder.checks import Like
from .ir import Value


def flat_index(g: Graph, start: Like, places: Sequence[Value], lengths: Sequence[int]) -> Value:
    """The position in C order, or a negative number where an index lies outside its own axis.

    `start` is the position among the axes before these. If an index is a constant, one that lies outside raises.
    """
    index, is_inside = g.constant(start, np.int64), g.constant(True)
    for place, length in zip(places, lengths, strict=True):
        known = place.array
        if known is not None and known.size and not -length <= int(known.min()) <= int(known.max()) < length:
            raise ArgumentError(f"an index lies outside an axis of length {length}")
        place = g.cast(place, np.int64)
        place = g.where(g.apply("less", place, 0), place + length, place)
        fits = g.apply("and", g.apply("greater_equal", place, 0), g.apply("less", place, length))
        index, is_inside = index * length + place, g.apply("and", is_inside, fits)
    return g.where(is_inside, index, -1)


def element_targets(g: Graph, indices: Value, shape: Shape, axis: int) -> Value:
    """The flat positions to which `torch.scatter` sends its updates, with -1 for an index that lies outside.

    The result may lack the last axes. Its positions then count whole rows, which move faster than single elements.
    """
    others = [other for other in range(len(shape)) if other != axis]
    if indices.ndim != len(shape) or any(indices.shape[other] > shape[other] for other in others):
        raise ArgumentError(f"indices of shape {indices.shape} do not suit data of shape {shape}")
    indices = _of_whole_rows(g, indices, shape, axis)
    lengths = shape[: indices.ndim]
    place = flat_index(g, 0, [indices], [lengths[axis]])
    targets = place * math.prod(lengths[axis + 1 :])
    for other in others[: indices.ndim - 1]:
        targets += counting(g, indices.shape[other], indices.ndim - other) * math.prod(lengths[other + 1 :])
    return g.where(g.apply("less", place, 0), -1, targets)


def _of_whole_rows(g: Graph, indices: Value, shape: Shape, axis: int) -> Value:
    """The indices without the axes after `axis`, if they were only expanded along those, to their whole lengths."""
    source, kept = g.expanded_from.get(indices), indices.shape[: axis + 1]
    ones = (1,) * (indices.ndim - len(kept))
    if source is None or not indices.size or indices.shape[axis + 1 :] != shape[axis + 1 :]:
        return indices
    if any(length != 1 for length in source.shape[::-1][: len(ones)]):
        return indices
    return g.reshape(g.expand(source, kept + ones), kept)


def counting(g: Graph, length: int, rank: int) -> Value:
    """0, 1, 2 and so on, along the first of `rank` axes."""
    return g.reshape(g.arange(length), (length, *[1] * (rank - 1)))
