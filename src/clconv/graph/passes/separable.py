"""Merges a depthwise layer with the 1×1 layer after it, where no activation lies between them, as in ShuffleNet.

The merged layer is dense, and has as many times the 1×1 layer's multiply-adds as it has taps. On tensor cores a narrow
one still takes less time than the two.
"""

import math
from dataclasses import replace

import numpy as np

from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, STORAGE_ONLY, finfo
from ...core.layout import Array, DType
from ...core.window import Window
from ..builder import Graph
from ..constants import Constant
from ..ir import Node, Value
from ..lengths import hint_of
from ..ops.products import Convolution
from .channels import is_dense, is_depthwise
from .ranges import WeightRanges
from .tidy import makers_of, readers, replace_nodes
from .tradeoffs import saves_time


def merge_separable_layers(graph: Graph, ranges: WeightRanges, device: Capabilities, run_type: DType) -> None:
    """float32 runs as `run_type`."""
    makers, uses, replaced = makers_of(graph), readers(graph), dict[Node, list[Node]]()
    for node in graph.nodes:
        if not isinstance(node.op, Convolution) or not is_dense(node) or set(node.op.windows) != {Window()}:
            continue
        between = node.inputs["input"]
        first, dtype = makers.get(between), run_type if between.dtype == FLOAT32 else between.dtype
        if (
            not first
            or not isinstance(first.op, Convolution)
            or not is_depthwise(first)
            or uses[between] != [node]
        ):
            continue
        added = node.inputs["weight"].size * (math.prod(first.inputs["weight"].shape[2:]) - 1)
        products, saved = added * hint_of(between.size) // between.shape[1], 2 * hint_of(between.size) - added
        if dtype in STORAGE_ONLY and saves_time(
            graph, device, dtype, products=products, saved_bytes=saved * dtype.itemsize
        ):
            op, (weight, bias) = replace(first.op, groups=1), _merged_constants(first, node)
            if ranges.of(op, weight).fits(dtype) and abs(bias.array).max() <= finfo(dtype).max:
                inputs = {
                    "input": first.inputs["input"],
                    "weight": graph.known(weight),
                    "bias": graph.known(bias),
                }
                replaced |= {first: [], node: [replace(node, op=op, inputs=inputs)]}
    replace_nodes(graph, replaced)


def _merged_constants(first: Node, second: Node) -> tuple[Constant, Constant]:
    """The weight and the bias."""
    dtype, (filters, channels, *_) = second.output.dtype, second.inputs["weight"].shape

    def constant(node: Node, name: str) -> Constant:
        value: Value = node.inputs.get(name) or node.output.graph.full(node.output.shape[1:2], 0, dtype)
        assert value.constant
        return value.constant

    weights = constant(second, "weight"), constant(first, "weight")
    biases = constant(first, "bias"), constant(second, "bias")
    return (
        Constant.derived("separable", _weight, weights, (filters, channels, *weights[1].shape[2:]), dtype),
        Constant.derived("separable bias", _bias, (weights[0], *biases), (filters,), dtype),
    )


def _weight(pointwise: Array, depthwise: Array) -> Array:
    return np.asarray(pointwise.astype(FLOAT32) * depthwise[:, 0].astype(FLOAT32))


def _bias(pointwise: Array, first: Array, second: Array) -> Array:
    matrix = pointwise.reshape(len(second), -1).astype(np.float64)
    return np.asarray(matrix @ first.astype(np.float64) + second.astype(np.float64))
