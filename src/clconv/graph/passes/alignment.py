"""Pads channels through the weights, so that a GPU's kernels can use whole aligned vectors.

With 58 channels in float16, or a slice that starts at channel 26, a tensor-core layer would first copy its input, and
other kernels would take narrow vectors. So the layer that makes such channels makes a few more, and the layers that
read them skip those by weights of zero.

A *region* is the values between such layers, joined by nodes that keep channels apart: pointwise work, pools, depthwise
layers, slices and concatenations. Every slice and concatenation *cuts* all the values of its region, and each piece is
padded. Padding repeats a piece's last channel, so it is finite wherever that is, whatever is computed from it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ...core.layout import FULL_ALIGNMENT, Array, round_up
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import hint_of
from ..ops.elementwise import Apply, Reduce
from ..ops.kinds import LazyResample, Pool, Resample
from ..ops.products import Product
from ..ops.views import Concat, Slice
from . import channels

#: Padding may make a region's values this much larger together. One that has a single pixel to an image costs nothing.
_MOST_GROWTH = 1.35
#: A region stays as it is if one of its values has more cuts. That keeps the pass linear.
_MOST_CUTS = 64


class _Link(NamedTuple):
    """Channel c of one value is, or is computed from, channel `c + offset` of the other."""

    other: Value
    offset: int


class _Padded(NamedTuple):
    value: Value
    #: Which of the original's channels each of its own holds, and where each of the original's lies in it.
    channels: Array
    places: Array


def pad_channels(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    regions, padded, seen = _Regions(graph), dict[Value, _Padded](), set[Value]()
    for value in regions.gaining:
        if value not in seen:
            seen.update(region := regions.around(value))
            itemsize = min(member.dtype.itemsize for member in region if member in regions.gaining)
            padded |= regions.padded(region, FULL_ALIGNMENT // itemsize)
    if padded:
        graph.nodes = [new for node in graph.nodes for new in _rewritten(node, padded)]


class _Regions:
    def __init__(self, graph: Graph) -> None:
        self.links: dict[Value, list[_Link]] = defaultdict(list)
        #: The values that their nodes can make with padding, and those that a convolution, pool or resizing reads.
        self.adaptable, self.gaining = set[Value](), dict[Value, None]()
        #: The values that a node needs without padding. A view can leave that out only at the end.
        self.viewed: set[Value] = set()
        self.outputs = {output.value for output in graph.outputs}
        for node in graph.nodes:
            offsets, is_free = _passed_on(node), _rearranges(node)
            for name, offset in offsets.items():
                self.links[node.inputs[name]].append(_Link(node.output, offset))
                self.links[node.output].append(_Link(node.inputs[name], -offset))
            if offsets or is_free:
                self.adaptable.add(node.output)
                if isinstance(node.op, Product | Pool | Resample | LazyResample):
                    self.gaining[node.inputs["input"]] = None
            if not is_free:
                self.viewed.update(value for name, value in node.inputs.items() if name not in offsets)

    def around(self, value: Value) -> list[Value]:
        region, found = [value], {value}
        for member in region:
            for other, _ in self.links[member]:
                if other not in found:
                    found.add(other)
                    region.append(other)
        return region

    def padded(self, region: list[Value], multiple: int) -> dict[Value, _Padded]:
        """The values that change. None does if that is impossible for one of them, or would cost too much."""
        bounds = (
            n for value in region for n in (value.shape[1], *(link.offset for link in self.links[value]))
        )
        if not any(bound % multiple for bound in bounds) or not (cuts := self._cuts(region)):
            return {}
        found, growth = {}, 0.0
        for value, own in cuts.items():
            lengths = [end - start for start, end in pairwise(sorted(own))]
            count = sum(round_up(length, multiple) for length in lengths)
            if (pixels := hint_of(value.size) // value.shape[1]) > hint_of(value.shape[0]):
                growth += pixels * (count - _MOST_GROWTH * value.shape[1])
            if count == value.shape[1]:
                continue
            if value not in self.adaptable or value in self.outputs:
                return {}
            if value in self.viewed and any(length % multiple for length in lengths[:-1]):
                return {}
            found[value] = _padded(value, lengths, multiple)
        return found if growth <= 0 else {}

    def _cuts(self, region: Iterable[Value]) -> dict[Value, set[int]] | None:
        cuts = {value: {0, value.shape[1]} for value in region}
        waiting = [(value, cut) for value, own in cuts.items() for cut in own]
        while waiting:
            value, cut = waiting.pop()
            for other, offset in self.links[value]:
                if 0 < cut + offset < other.shape[1] and cut + offset not in cuts[other]:
                    if len(cuts[other]) > _MOST_CUTS:
                        return None
                    cuts[other].add(cut + offset)
                    waiting.append((other, cut + offset))
        return cuts


def _padded(value: Value, lengths: list[int], multiple: int) -> _Padded:
    pieces = zip(accumulate(lengths, initial=0), lengths, strict=False)
    held = np.concatenate(
        [start + np.minimum(np.arange(round_up(n, multiple)), n - 1) for start, n in pieces]
    )
    return _Padded(
        channels.with_channels(value, len(held)), held, np.searchsorted(held, np.arange(sum(lengths)))
    )


def _rearranges(node: Node) -> bool:
    """Whether the node can follow any order of channels in its input, and give any order in its result."""
    return channels.is_dense(node) or channels.gathered_channels(node) is not None


def _passed_on(node: Node) -> dict[str, int]:
    """If the node keeps channels apart: the inputs that have them, each with the place of its first in the result."""
    op, inputs = node.op, node.inputs
    if node.is_exact or "output" not in node.outputs or not channels.has_channels(y := node.output):
        return {}
    if isinstance(op, Apply):
        varying = {
            name: x for name, x in inputs.items() if not x.constant and _channel_axis(x, y) is not None
        }
        is_plain = all(x.ndim == y.ndim and channels.has_channels(x) for x in varying.values())
        return dict.fromkeys(varying, 0) if is_plain else {}
    if isinstance(op, Concat) and all(map(channels.has_channels, inputs.values())):
        counts = [x.shape[1] * (op.axis == 1) for x in inputs.values()]
        return dict(zip(inputs, accumulate(counts, initial=0), strict=False))
    if "input" not in inputs or not channels.has_channels(inputs["input"]):
        return {}
    if isinstance(op, Slice):
        start, _, step = op.spans[1]
        return {"input": -start} if type(start) is int and step == 1 else {}
    is_across_pixels = (
        isinstance(op, Pool)
        or (isinstance(op, Reduce) and 1 not in op.axes)
        or (isinstance(op, Resample | LazyResample) and 1 not in dict(op.taps))
    )
    return {"input": 0} if is_across_pixels or channels.is_depthwise(node) else {}


def _channel_axis(x: Value, result: Value) -> int | None:
    """The axis of an argument that meets the result's channels, unless it is broadcast along them."""
    axis = x.ndim - result.ndim + 1
    return axis if axis >= 0 and hint_of(x.shape[axis]) == result.shape[1] else None


def _rewritten(node: Node, padded: Mapping[Value, _Padded]) -> list[Node]:
    """The node on padded values, and a view of its result without the padding, where one can give that."""
    if padded.keys().isdisjoint([*node.inputs.values(), *node.outputs.values()]):
        return [node]
    if not (offsets := _passed_on(node)) and not _rearranges(node):
        return [node]

    def version(value: Value) -> _Padded:
        return padded.get(value) or _Padded(value, *[np.arange(value.shape[1])] * 2)

    y = version(node.output)
    new = replace(node, outputs={"output": y.value})
    new.inputs = node.inputs | {name: version(node.inputs[name]).value for name in offsets}
    if isinstance(node.op, Apply):
        for name, x in node.inputs.items():
            if x.constant and (axis := _channel_axis(x, node.output)) is not None:
                new.inputs[name] = channels.taken(x, y.channels, axis)
    elif isinstance(node.op, Slice):
        batch, span, *others = node.op.spans
        start = int(version(node.inputs["input"]).places[span.start])
        new.op = Slice((batch, span._replace(start=start, length=len(y.channels)), *others))
    elif isinstance(node.op, Product):
        if not offsets and (x_padded := padded.get(node.inputs["input"])):
            new = channels.reading(new, x_padded.value, x_padded.places)
        if node.output in padded:
            new = channels.writing(new, y.value, y.channels)
    elif (gathered := channels.gathered_channels(node)) is not None:
        source = version(node.inputs["input"])
        new = channels.gathering(source.value, y.value, source.places[gathered[y.channels]], node.label)
    if node.output in padded and y.places[-1] == len(y.places) - 1:
        return [new, channels.slicing(y.value, node.output, 0, node.label)]
    return [new]
