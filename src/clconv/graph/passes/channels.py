"""What the passes that rearrange channels share. The channels are axis 1, and their number is never symbolic there."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...core.layout import Array
from ..constants import Constant
from ..ir import Node, Value
from ..ops.kinds import Gather
from ..ops.products import Convolution, TransposedConvolution
from ..ops.views import Slice, Span


def has_channels(value: Value) -> bool:
    return value.ndim >= 3 and type(value.shape[1]) is int and not value.is_on_host


def with_channels(value: Value, count: int) -> Value:
    """A new value like this one, but for its number of channels."""
    return Value(value.graph, (value.shape[0], count, *value.shape[2:]), value.dtype)


def taken(constant: Value, indices: Array, axis: int) -> Value:
    """As `numpy.take`, but an index of -1 gives zeros."""
    assert constant.constant
    shape = (*constant.shape[:axis], len(indices), *constant.shape[axis + 1 :])
    parts = constant.constant, Constant.of(indices)
    return constant.graph.known(
        Constant.derived(("taken", axis), partial(_take, axis), parts, shape, constant.dtype)
    )


def _take(axis: int, array: Array, indices: Array) -> Array:
    result = array.take(indices, axis)
    np.moveaxis(result, axis, 0)[indices < 0] = 0
    return result


def inverse(places: Array, length: int) -> Array:
    """For each of `length` channels, its index in `places`, or -1."""
    found = np.full(length, -1)
    found[places] = np.arange(len(places))
    return found


def _may_rearrange(node: Node) -> bool:
    return node.has_constant_parameters and not node.is_exact and has_channels(node.inputs["input"])


def is_dense(node: Node) -> bool:
    """Whether it is a layer of one group, whose constant weights can follow any order of its input or its result."""
    op = node.op
    return isinstance(op, Convolution | TransposedConvolution) and op.groups == 1 and _may_rearrange(node)


def is_depthwise(node: Node) -> bool:
    """Whether it is a layer with constant weights that makes each channel from the same one of its input."""
    op = node.op
    return (
        isinstance(op, Convolution | TransposedConvolution)
        and _may_rearrange(node)
        and 1 < op.groups == node.inputs["input"].shape[1] == node.output.shape[1]
    )


def reading(node: Node, x: Value, places: Array) -> Node:
    """The dense layer with `x` as its input, in which the channels that it had lie at `places`."""
    axis = 1 if isinstance(node.op, Convolution) else 0
    weight = taken(node.inputs["weight"], inverse(places, x.shape[1]), axis)
    return replace(node, inputs=node.inputs | {"input": x, "weight": weight})


def writing(node: Node, y: Value, channels: Array) -> Node:
    """The dense or depthwise layer with `y` as its result, which holds these `channels` of the one that it had.

    A depthwise layer must then be given an input that is arranged alike.
    """
    op, inputs = node.op, dict(node.inputs)
    assert isinstance(op, Convolution | TransposedConvolution)
    axis = 1 if isinstance(op, TransposedConvolution) and op.groups == 1 else 0
    inputs["weight"] = taken(inputs["weight"], channels, axis)
    if "bias" in inputs:
        inputs["bias"] = taken(inputs["bias"], channels, 0)
    op = replace(op, groups=len(channels)) if op.groups > 1 else op
    return replace(node, op=op, inputs=inputs, outputs={"output": y})


def slicing(x: Value, y: Value, start: int, label: str, step: int = 1) -> Node:
    """The node that makes `y` a view of some channels of `x`."""
    spans = [Span(0, length) for length in y.shape]
    spans[1] = Span(start, y.shape[1], step)
    return Node(Slice(tuple(spans)), {"input": x}, {"output": y}, label)


def gathering(x: Value, y: Value, channels: Array, label: str) -> Node:
    """The node that copies these channels of `x` to `y`."""
    indices = x.graph.constant(channels.astype(np.int32).reshape(1, -1, *[1] * (x.ndim - 2)))
    return Node(Gather(1, is_in_range=True), {"input": x, "indices": indices}, {"output": y}, label)


def gathered_channels(node: Node) -> Array | None:
    """The channels that the node copies, if it is a gather that takes the same ones at every pixel."""
    if not isinstance(node.op, Gather) or node.op.axis != 1:
        return None
    x, indices = node.inputs["input"], node.inputs["indices"]
    if not has_channels(x) or not has_channels(node.output):
        return None
    if (
        not indices.constant
        or indices.ndim != x.ndim
        or not indices.size == indices.shape[1] == node.output.shape[1]
    ):
        return None
    return np.asarray(indices.constant.array.reshape(-1).astype(np.int64) % x.shape[1])
