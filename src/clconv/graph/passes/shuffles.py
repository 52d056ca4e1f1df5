"""Moves channel shuffles, and the slices and gathers of channels around them, into the weights of the layers after.

A layer of one group can read its channels in any order, and skip others by weights of zero. Where those would cost
more than a copy, and for any other reader, one gather replaces the whole chain.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.capabilities import Capabilities
from ...core.element_types import finfo, is_float
from ...core.layout import Array
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import are_identical, hint_of
from ..ops.elementwise import Apply
from ..ops.kinds import Gather, Pool
from ..ops.products import Product
from ..ops.views import Concat, Reshape, Slice, Transpose, View
from . import channels
from .tidy import makers_of, readers
from .tradeoffs import saves_time

#: A concatenation grows around channels that are no longer wanted, up to this many times its own.
_MOST_SPREAD = 5
#: A value with more readers is not moved, which bounds the search among them.
_MOST_READERS = 16


class _Selection(NamedTuple):
    """A value as some channels of another."""

    source: Value
    channels: Array


def absorb_shuffles(graph: Graph, device: Capabilities) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    absorber = _Absorber(graph, device)
    graph.nodes = [new for node in graph.nodes for new in absorber.rewritten(node)]


class _Absorber:
    def __init__(self, graph: Graph, device: Capabilities) -> None:
        self.device, self.makers, self.readers = device, makers_of(graph), readers(graph)
        self.selections: dict[Value, _Selection] = {}
        #: The values that have been made part of a concatenation.
        self.joined: set[Value] = set()
        self._nodes = graph.nodes

    @cached_property
    def mixed(self) -> set[Value]:
        """The values in which a NaN seldom stays within one channel, since a layer has mixed all channels into each."""
        return _mixed_values(self._nodes)

    def rewritten(self, node: Node) -> list[Node]:
        if found := self._selected_by(node):
            if earlier := self.selections.get(found.source):
                found = _Selection(earlier.source, earlier.channels[found.channels])
            self.selections[node.output] = found
            # A CPU copies one whole shuffle faster by transposing than by gathering.
            return [node if self.device.kind == "cpu" and not earlier else _selecting(found, node)]
        if node.op == Concat(1):
            return self._grown(node) or self._beside_its_source(node) or [node]
        if not isinstance(node.op, Product) or node.inputs["input"] not in self.selections:
            return [node]
        source, places = self.selections[node.inputs["input"]]
        if self._can_absorb(node, node.inputs["input"], places):
            start, nodes = int(places.min()), []
            if (count := int(places.max()) + 1 - start) < source.shape[1]:
                nodes.append(
                    channels.slicing(source, channels.with_channels(source, count), start, node.label)
                )
            return [*nodes, channels.reading(node, nodes[0].output if nodes else source, places - start)]
        is_permutation = np.array_equal(np.sort(places), np.arange(source.shape[1]))
        if is_permutation and channels.is_depthwise(node) and self._all_absorb(node.output, places):
            y = channels.with_channels(node.output, len(places))
            self.selections[node.output] = _Selection(y, places)
            return [
                channels.writing(replace(node, inputs=node.inputs | {"input": source}), y, np.argsort(places))
            ]
        return [node]

    def _can_absorb(self, node: Node | None, x: Value, places: Array) -> bool:
        if not node or not channels.is_dense(node) or len(np.unique(places)) < len(places):
            return False
        skipped = int(places.max() - places.min()) + 1 - len(places)
        if skipped and x not in self.mixed:  # a model may drop a channel of its input that is full of NaN
            return False
        pixels = hint_of(node.output.size) // node.output.shape[1]
        products = pixels * skipped * node.inputs["weight"].size // len(places)
        saved = (2 * len(places) - skipped) * hint_of(x.size) // len(places) * x.dtype.itemsize
        return saves_time(x.graph, self.device, x.dtype, products=products, saved_bytes=saved)

    def _all_absorb(self, value: Value, places: Array) -> bool:
        return all(self._can_absorb(reader, value, places) for reader in self.readers[value])

    def _selected_by(self, node: Node) -> _Selection | None:
        """What the node takes, if it only slices, shuffles or gathers channels."""
        if isinstance(node.op, Reshape):
            return self._shuffled_by(node)
        if (gathered := channels.gathered_channels(node)) is not None:
            return _Selection(node.inputs["input"], gathered)
        span = _channel_span(node)
        if span is None or (span.step == 1 and node.inputs["input"] not in self.selections):
            return None  # any reader takes such a view as it is
        return _Selection(node.inputs["input"], np.arange(span.start, span.stop, span.step))

    def _shuffled_by(self, node: Node) -> _Selection | None:
        """A shuffle splits the channels into two axes, swaps those, and merges them again."""
        swap = self.makers.get(node.inputs["input"])
        split = self.makers.get(swap.inputs["input"]) if swap and isinstance(swap.op, Transpose) else None
        if not swap or not split or not isinstance(split.op, Reshape):
            return None
        x, parts = split.inputs["input"], split.output.shape
        if not channels.has_channels(x) or swap.op != Transpose((0, 2, 1, *range(3, len(parts)))):
            return None
        if not are_identical((*node.output.shape, parts[0], parts[1] * parts[2]), (*x.shape, *x.shape[:2])):
            return None
        return _Selection(x, np.arange(x.shape[1]).reshape(parts[1:3]).T.ravel())

    def _grown(self, node: Node) -> list[Node]:
        """A first part that is picked from an earlier concatenation stays there, and that one grows by the others.

        So the half of the channels that passes a unit of ShuffleNet by is never copied.
        """
        first, *others = node.inputs.values()
        if first not in self.selections or not all(map(channels.has_channels, others)):
            return []
        source, places = self.selections[first]
        maker, added = self.makers.get(source), np.arange(node.output.shape[1] - first.shape[1])
        whole = channels.with_channels(source, source.shape[1] + len(added))
        is_sparse = whole.shape[1] > _MOST_SPREAD * node.output.shape[1]
        if not maker or maker.op != node.op or source in self.joined or is_sparse:
            return []
        inputs = {f"x{index}": part for index, part in enumerate([source, *others])}
        self.joined.add(source)
        self.makers[whole] = Node(node.op, inputs, {"output": whole}, node.label)
        self.selections[node.output] = _Selection(whole, np.concatenate([places, source.shape[1] + added]))
        return [self.makers[whole], _selecting(self.selections[node.output], node)]

    def _beside_its_source(self, node: Node) -> list[Node]:
        """A part that is the first or the last channels of a value stays there, and the others are put beside it.

        That is how a cross-stage partial block passes half of its channels on.
        """
        parts = list(node.inputs.values())
        for index, part in enumerate(parts):
            maker = self.makers.get(part)
            if not maker or (span := _channel_span(maker)) is None or span.step != 1:
                continue
            source = maker.inputs["input"]
            is_first = span.start == 0
            if not (is_first or span.stop == source.shape[1]) or not self._can_move(source):
                continue
            if not all(map(channels.has_channels, parts)):
                return []
            before, total = sum(p.shape[1] for p in parts[:index]), node.output.shape[1]
            others = np.arange(total - len(span)) + (0 if is_first else source.shape[1])
            places = np.insert(others, before, np.array(span) + (len(others) if is_first else 0))
            if not self._all_absorb(node.output, places):
                return []
            rest = parts[:index] + parts[index + 1 :]
            inputs = {f"x{i}": x for i, x in enumerate([*rest, source] if is_first else [source, *rest])}
            whole = channels.with_channels(node.output, len(others) + source.shape[1])
            self.joined.add(source)
            self.selections[node.output] = _Selection(whole, places)
            return [Node(node.op, inputs, {"output": whole}, node.label)]
        return []

    def _can_move(self, value: Value) -> bool:
        """Whether its kernel can write it anywhere, and nothing else wants it in another place."""
        maker = self.makers.get(value)
        if not maker or not isinstance(maker.op, Apply | Product) or value in self.joined:
            return False
        uses = self.readers[value]
        return len(uses) <= _MOST_READERS and all(use and isinstance(use.op, Slice | Product) for use in uses)


def _mixed_values(nodes: Sequence[Node]) -> set[Value]:
    """The results of dense layers, and what is made of those by nodes that keep finite numbers finite."""
    mixed: set[Value] = set()
    for node in nodes:
        op = node.op
        is_defined = isinstance(op, View | Concat | Gather | Pool | Product) or (
            isinstance(op, Apply) and (op.function.is_cheap or op.function.activation)
        )
        is_made_of_mixed = is_defined and all(x.constant or x in mixed for x in node.inputs.values())
        if (channels.is_dense(node) or is_made_of_mixed) and not _may_mask(node):
            mixed.add(node.output)
    return mixed


def _may_mask(node: Node) -> bool:
    """Whether a constant other than its weights is not finite in its result's type, as a mask of minus infinity."""
    dtype = node.output.dtype
    terms = (x.constant.array for name, x in node.inputs.items() if x.constant and name != "weight")
    return is_float(dtype) and not all((abs(term) <= finfo(dtype).max).all() for term in terms)


def _channel_span(node: Node) -> range | None:
    """The channels that the node takes, if it is a slice that leaves the other axes whole."""
    if not isinstance(node.op, Slice) or not channels.has_channels(x := node.inputs["input"]):
        return None
    (batch, (start, length, step), *others), shape = node.op.spans, (x.shape[0], *x.shape[2:])
    is_whole = all(are_identical(span, (0, n, 1)) for span, n in zip((batch, *others), shape, strict=True))
    return (
        range(start, start + length * step, step) if is_whole and type(start) is type(length) is int else None
    )


def _selecting(selection: _Selection, node: Node) -> Node:
    """Makes the node's result straight from the source: as a view if its channels are evenly spaced there."""
    source, places = selection
    step = int(places[1] - places[0]) if len(places) > 1 else 1
    if step and (np.diff(places) == step).all():
        return channels.slicing(source, node.output, int(places[0]), node.label, step)
    return channels.gathering(source, node.output, places, node.label)
