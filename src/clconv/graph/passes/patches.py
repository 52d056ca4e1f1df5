"""Lets a patch embedding read each line of a patch as one pixel of many channels.

Its windows do not overlap, and its input has about three channels, which suit no tile. In a channels-last image the
pixels of a window's line are adjacent, so they can be viewed as the channels of an image that is so much narrower.
"""

from dataclasses import replace

from ...core.window import Window
from ..builder import Graph
from ..ir import Node, Value
from ..ops.products import Convolution

#: So many channels fill a tile. With fewer in a line, the kernels for stems are as fast.
_MANY_CHANNELS = 32


def widen_patches(graph: Graph) -> None:
    layers = set(filter(_embeds_patches, graph.nodes))
    for node in graph.take_nodes() if layers else ():
        if node in layers:
            assert isinstance(node.op, Convolution)
            graph.label, width = node.label, node.op.windows[-1].size
            node.inputs |= {name: _as_channels(node.inputs[name], width) for name in ("input", "weight")}
            node.op = replace(node.op, windows=(*node.op.windows[:-1], Window()))
        graph.nodes.append(node)


def _embeds_patches(node: Node) -> bool:
    if not isinstance(node.op, Convolution) or node.op.groups > 1 or node.op.weights_change:
        return False
    window, channels = node.op.windows[-1], node.inputs["weight"].shape[1]
    return (
        window == Window(window.size, window.size) and channels * 4 < _MANY_CHANNELS <= channels * window.size
    )


def _as_channels(x: Value, width: int) -> Value:
    """(N, C, ..., W) as (N, width * C, ..., W // width), without the columns that are left over."""
    graph, (batch, channels, *outer, length), last = x.graph, x.shape, x.ndim - 1
    count = length // width
    whole = graph.slice(x, [*[slice(None)] * last, slice(count * width)])
    lines = graph.transpose(
        graph.reshape(whole, (*x.shape[:-1], count, width)), (0, last + 1, *range(1, last + 1))
    )
    return graph.reshape(lines, (batch, width * channels, *outer, count))
