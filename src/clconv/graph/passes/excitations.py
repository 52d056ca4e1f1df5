"""Makes one launch of the mean and the two small layers that compute the gate of squeeze-and-excite on a GPU.

Each of those would take longer to launch than to run. The price is that a work-group has a whole image and all the
weights to itself, so large layers stay as they are, and so does the mean of a large image.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...core.activation import IDENTITY, NAMED, BuiltIn
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, accumulator_type
from ...core.layout import round_up
from ...core.window import Window
from ...ops.excitation.gate import VECTOR, longest_row
from ...ops.pointwise.functions import FUNCTIONS
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import are_identical, hint_of
from ..ops.elementwise import Apply, Reduce
from ..ops.excitation import Excitation
from ..ops.products import Convolution, Linear
from ..ops.views import Reshape
from .channels import has_channels, taken
from .epilogues import is_conversion
from .tidy import makers_of, readers, replace_nodes

#: The bytes of weights that one core reads from the L2 cache in the time of about two launches: alone, and while all
#: read the same. An image is its own, and can be twice as large then.
_ALONE, _TOGETHER = 2**20, 2**17
#: So few bytes of an image are read by one core as quickly as by many.
_SMALL_IMAGE = 2**17


class _Layer(NamedTuple):
    """A linear layer on one vector for each image, with its activation."""

    input: Value
    node: Node
    activation: BuiltIn
    output: Value


def fuse_excitations(graph: Graph, device: Capabilities) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    makers, uses, replaced = makers_of(graph), readers(graph), dict[Node, list[Node]]()
    #: The layers that follow a global sum, by their results.
    firsts: dict[Value, tuple[_Layer, Node, Node]] = {}
    for node in graph.nodes:
        if not (layer := _layer(node, uses)):
            continue
        x = _before(layer.input, makers, uses)
        if x in firsts and len(uses[x]) == 1:
            if fused := _fused(*firsts[x], layer, makers, device):
                replaced[makers[layer.output]] = fused
        elif (division := makers.get(x)) and division.op == Apply(FUNCTIONS["div"]):
            total = makers.get(_before(division.inputs["x0"], makers, uses))
            if total and isinstance(total.op, Reduce) and total.op.kind == "sum":
                firsts[layer.output] = layer, total, division
    replace_nodes(graph, replaced)


def _layer(node: Node, uses: Mapping[Value, list[Node | None]]) -> _Layer | None:
    if not isinstance(node.op, Convolution | Linear) or node.is_exact or node.op.groups > 1:
        return None
    x, y, weight = node.inputs["input"], node.output, node.inputs["weight"]
    if not node.has_constant_parameters or x.ndim < 2:
        return None
    is_vector = are_identical(
        (x.size, x.shape[node.op.channel_axis]), (x.shape[0] * weight.shape[1], weight.shape[1])
    )
    if not is_vector or set(node.op.windows) != {Window()} or accumulator_type(y.dtype) != FLOAT32:
        return None
    followers = [use for use in uses[y] if use and isinstance(use.op, Apply) and not use.is_exact]
    if followers and len(followers) == len(uses[y]) and followers[-1].output.dtype == y.dtype:
        first, last = followers[0], followers[-1]
        assert isinstance(first.op, Apply)
        activation = first.op.function.activation
        if len(followers) == 1 and activation and not activation.slopes:
            return _Layer(x, node, activation, last.output)
        is_gated = last.op == Apply(FUNCTIONS["mul"]) and set(last.inputs.values()) == {y, first.output}
        if (
            len(followers) == 2
            and activation == NAMED["sigmoid"]
            and is_gated
            and uses[first.output] == [last]
        ):
            return _Layer(x, node, NAMED["silu"], last.output)
    return _Layer(x, node, IDENTITY, y)


def _before(value: Value, makers: Mapping[Value, Node], uses: Mapping[Value, list[Node | None]]) -> Value:
    """The value before any reshapes and casts among floats that lead to this one alone."""
    while len(uses[value]) == 1 and (node := makers.get(value)) and not node.is_exact:
        if not isinstance(node.op, Reshape) and not is_conversion(node):
            break
        [earlier] = node.inputs.values()
        if accumulator_type(earlier.dtype) != FLOAT32:
            break
        value = earlier
    return value


def _fused(
    first: _Layer,
    total: Node,
    division: Node,
    second: _Layer,
    makers: Mapping[Value, Node],
    device: Capabilities,
) -> list[Node]:
    (hidden, channels, *_), (outputs, inputs, *_) = (
        layer.node.inputs["weight"].shape for layer in (first, second)
    )
    g, dtype, batch = first.input.graph, second.output.dtype, first.input.shape[0]
    padded = round_up(hidden, VECTOR)
    if channels % VECTOR or outputs % VECTOR or max(channels, padded, outputs) > longest_row(device):
        return []
    most = min(_ALONE, _TOGETHER * device.cores // hint_of(batch))
    if (
        inputs != hidden
        or first.output.dtype != dtype
        or padded * (channels + outputs) * dtype.itemsize > most
    ):
        return []

    nodes, x = [], _averaged(total, division, makers)
    size = hint_of(x.size) // hint_of(batch) * dtype.itemsize if x else 0
    is_small = size <= (min(_ALONE // 2, 2 * most) if 4 * hint_of(batch) >= device.cores else _SMALL_IMAGE)
    if not (x and is_small and x.dtype == dtype and are_identical(x.shape[:2], (batch, channels))):
        x = Value(g, (batch, channels, 1), dtype)
        nodes.append(Node(Reshape(x.shape), {"input": first.input}, {"output": x}))
    operands, kept = {"input": x}, np.where(np.arange(padded) < hidden, np.arange(padded), -1)
    for index, (layer, axis) in enumerate(((first.node, 1), (second.node, 0)), 1):
        weight = layer.inputs["weight"]
        operands[f"w{index}"] = taken(g.transpose(g.reshape(weight, weight.shape[:2]), (1, 0)), kept, axis)
        operands[f"b{index}"] = layer.inputs.get("bias") or g.full(weight.shape[:1], 0, dtype)
    operands["b1"], gate = taken(operands["b1"], kept, 0), Value(g, (batch, outputs, 1), dtype)
    return [
        *nodes,
        Node(
            Excitation((first.activation, second.activation)), operands, {"output": gate}, second.node.label
        ),
        Node(Reshape(second.output.shape), {"input": gate}, {"output": second.output}),
    ]


def _averaged(total: Node, division: Node, makers: Mapping[Value, Node]) -> Value | None:
    """The images whose means the sum and the division are, if their size is fixed."""
    x, count = total.inputs["input"], division.inputs["x1"]
    if (cast := makers.get(x)) and is_conversion(cast) and x.dtype == FLOAT32:
        x = cast.inputs["x0"]
    if not has_channels(x) or count.array is None or count.size > 1 or total.is_exact or division.is_exact:
        return None
    found = count.array.item(), *total.output.shape
    return x if are_identical(found, (math.prod(x.shape[2:]), *x.shape[:2], *[1] * (x.ndim - 2))) else None
