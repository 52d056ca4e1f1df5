"""Changes constant weights, so that a network needs fewer launches and moves fewer bytes."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...core.element_types import FLOAT32, accumulator_type, finfo
from ...core.layout import Array, DType, channels_last
from ...core.window import Window
from ...ops.pointwise.functions import FUNCTIONS
from ..builder import Graph
from ..constants import Constant
from ..ir import Node, Value
from ..lengths import are_identical
from ..ops.elementwise import Apply
from ..ops.products import Convolution, Linear, Product
from ..ops.views import Concat, Reshape, Slice, Span, Transpose
from .epilogues import CONVERSIONS, by_channel, fusable_function
from .ranges import WeightRanges
from .tidy import makers_of, readers, replace_nodes

#: Parts of a concatenation stay aligned if their channels are a multiple of this.
_ALIGNED = 8


def fold_into_weights(graph: Graph, ranges: WeightRanges, *, run_type: DType) -> None:
    """Folds batch norm, and any other constant scale and shift for each channel, into the layer before.

    Where the weights' type cannot hold the result, those nodes become one scaling and one shift, for the epilogue.
    """
    uses, replaced = readers(graph), dict[Node, list[Node]]()
    for node in graph.nodes:
        op = node.op
        if not isinstance(op, Product) or node.is_exact:
            continue
        weight = node.inputs["weight"].constant
        if not weight or ("bias" in node.inputs and not node.inputs["bias"].constant):
            continue
        taken, scale, shift = _affine_followers(node, op, uses)
        if not taken:
            continue
        dtype, is_scaled = node.output.dtype, (scale != 1).any()
        stored = run_type if dtype == FLOAT32 else dtype
        if abs(shift).max() <= finfo(stored).max and (
            not is_scaled or ranges.of(op, weight).survives(scale, stored)
        ):
            if is_scaled:
                parts = weight, Constant.of(scale.astype(accumulator_type(dtype)))
                how = type(op).__name__, op.groups
                node.inputs["weight"] = graph.known(
                    Constant.derived(how, op.scaled, parts, weight.shape, dtype)
                )
            node.inputs["bias"], node.outputs = graph.constant(shift, dtype), taken[-1].outputs
            replaced |= {follower: [] for follower in taken}
        elif len(taken) > 2:
            node.inputs.pop("bias", None)
            replaced |= {follower: [] for follower in taken}
            replaced[taken[-1]] = _scale_and_shift(graph, node.output, op, scale, shift, taken[-1])
        elif len(taken) == 2 and "bias" not in node.inputs and taken[0].op == Apply(FUNCTIONS["add"]):
            # Only the scale need stay, as for ConvNeXt's layer scale after a product and its bias.
            first = _affine(taken[0], node.output, op, np.ones_like(scale), np.zeros_like(shift))
            if first and abs(first[1]).max() <= finfo(stored).max and taken[0].output.dtype == dtype:
                node.inputs["bias"], node.outputs = graph.constant(first[1], dtype), taken[0].outputs
                replaced[taken[0]] = []
    replace_nodes(graph, replaced)


def absorb_biases(graph: Graph) -> None:
    """Makes an input that is added to each row of a linear layer's result its bias, which frees the epilogue."""
    uses, absorbed = readers(graph), set[Node]()
    for node in graph.nodes:
        is_plain = isinstance(node.op, Linear) and node.op.weights_change and "bias" not in node.inputs
        if not is_plain or len(uses[node.output]) != 1:
            continue
        [total], shape = uses[node.output], node.output.shape
        if not total or total.op != Apply(FUNCTIONS["add"]) or node.is_exact or total.is_exact:
            continue
        for term in total.inputs.values():
            if term in graph.inputs and len(shape) > 1 and are_identical(term.shape, shape[-1:]):
                node.inputs["bias"], node.outputs = term, total.outputs
                absorbed.add(total)
    graph.nodes = [node for node in graph.nodes if node not in absorbed]


def _affine_followers(
    node: Node, op: Product, uses: Mapping[Value, list[Node | None]]
) -> tuple[list[Node], Array, Array]:
    """The longest run of nodes that only scale and shift the layer's result, with their combined scale and shift.

    The shift includes the layer's own bias.
    """
    result, channels = node.output, node.output.shape[op.channel_axis]
    bias = node.inputs["bias"].array if "bias" in node.inputs else np.zeros(channels)
    scale, shift, limits = (
        np.ones(channels),
        np.asarray(bias, np.float64),
        finfo(accumulator_type(result.dtype)),
    )
    value, taken = result, list[Node]()
    count, best = 0, (scale, shift)
    while (
        len(uses[value]) == 1
        and (follower := uses[value][0])
        and not follower.is_exact
        and (function := fusable_function(follower, result))
    ):
        if function not in CONVERSIONS:
            changed = _affine(follower, value, op, scale, shift)
            if changed is None or not (abs(np.array(changed)) <= limits.max).all():
                break
            scale, shift = changed
            if ((scale != 0) & (abs(scale) < limits.tiny)).any():
                break
        value = follower.output
        taken.append(follower)
        if value.dtype == result.dtype:
            count, best = len(taken), (scale, shift)
    return taken[:count], *best


def _scale_and_shift(
    graph: Graph, x: Value, op: Product, scale: Array, shift: Array, last: Node
) -> list[Node]:
    dtype, shape = accumulator_type(x.dtype), (-1, *[1] * (x.ndim - 1 - op.channel_axis % x.ndim))
    factors, terms = (graph.constant(values.reshape(shape), dtype) for values in (scale, shift))
    scaled = Value(graph, x.shape, x.dtype)
    return [
        Node(Apply(FUNCTIONS["mul"]), {"x0": x, "x1": factors}, {"output": scaled}, last.label),
        Node(Apply(FUNCTIONS["add"]), {"x0": scaled, "x1": terms}, last.outputs, last.label),
    ]


def spare_unfit_weights(graph: Graph, ranges: WeightRanges, run_type: DType) -> None:
    """A layer stays in float32 if its constant weights or bias would overflow or vanish in `run_type`."""
    for node in graph.nodes:
        if isinstance(node.op, Product) and node.output.dtype == FLOAT32:
            weight, bias = node.inputs["weight"].constant, node.inputs.get("bias")
            if weight and not ranges.of(node.op, weight).fits(run_type):
                node.is_exact = True
            if bias and bias.array is not None and abs(bias.array).max() > finfo(run_type).max:
                node.is_exact = True


def _affine(node: Node, value: Value, op: Product, scale: Array, shift: Array) -> tuple[Array, Array] | None:
    """The combined scale and shift after `node` too. None if it does anything but scale or shift by channel."""
    assert isinstance(node.op, Apply)
    function, (first, *others) = node.op.function, node.inputs.values()
    terms = by_channel(others[0] if first is value else first, value, op) if len(others) == 1 else None
    if terms is None:
        return None
    with np.errstate(all="ignore"):
        if function is FUNCTIONS["add"]:
            return scale, shift + terms
        if function is FUNCTIONS["sub"]:
            return (scale, shift - terms) if first is value else (-scale, terms - shift)
        if function is FUNCTIONS["mul"]:
            return scale * terms, shift * terms
        return (scale / terms, shift / terms) if function is FUNCTIONS["div"] and first is value else None


def join_shortcuts(graph: Graph) -> None:
    """Rewrites the sum of two 1×1 convolutions as one convolution of their concatenated inputs.

    This is a ResNet's projection shortcut. The rewrite saves storing and loading the residual.
    """
    uses, makers, nodes = readers(graph), makers_of(graph), list[Node]()
    for node in graph.nodes:
        is_sum = isinstance(node.op, Apply) and node.op.function is FUNCTIONS["add"]
        terms = [v for v in dict.fromkeys(node.inputs.values()) if is_sum and v.shape == node.output.shape]
        pair = [makers[v] for v in terms if uses[v] == [node] and v in makers and _is_plain(makers[v])]
        nodes += (_joined(graph, pair, node) if len(pair) == 2 else []) or [node]
    graph.nodes = nodes


def _is_plain(node: Node) -> bool:
    """Whether it is an unpadded, ungrouped 1×1 convolution with constant weights and aligned channels."""
    if not isinstance(node.op, Convolution) or node.is_exact:
        return False
    unpadded_1x1 = tuple(Window(stride=window.stride) for window in node.op.windows)
    if node.op != Convolution(windows=unpadded_1x1):
        return False
    channels = node.inputs["weight"].shape[1]
    is_constant = [value.constant is not None for value in node.inputs.values()]
    return channels % _ALIGNED == 0 and all(is_constant[1:]) and not is_constant[0]


def _joined(graph: Graph, pair: list[Node], total: Node) -> list[Node]:
    (batch, channels, *size), dtype = total.output.shape, total.output.dtype
    weight = graph.concat([part.inputs["weight"] for part in pair], 1)
    if weight.shape[1] > channels:  # copying the inputs could cost more than the residual does
        return []
    nodes, parts = [], {}
    for index, part in enumerate(pair):
        assert isinstance(part.op, Convolution)
        x = part.inputs["input"]
        stride = tuple(window.stride for window in part.op.windows)
        if max(stride) > 1:
            spans = tuple(map(Span, [0] * x.ndim, (*x.shape[:2], *size), (1, 1, *stride)))
            nodes.append(
                Node(Slice(spans), {"input": x}, {"output": Value(graph, (*x.shape[:2], *size), dtype)})
            )
            x = nodes[-1].output
        parts[f"x{index}"] = x
    both = Value(graph, (batch, weight.shape[1], *size), dtype)
    biases = (part.inputs["bias"] for part in pair if "bias" in part.inputs)
    inputs = {"input": both, "weight": weight, "bias": sum(biases, graph.full([channels], 0, dtype))}
    label = pair[0].label
    return [
        *nodes,
        Node(Concat(1), parts, {"output": both}, label),
        Node(Convolution(windows=(Window(),) * len(size)), inputs, total.outputs, label),
    ]


def flatten_channels_last(graph: Graph) -> None:
    """Lets a linear layer read flattened images in channels-last order, by permuting its weights. It saves a copy."""
    makers, nodes = makers_of(graph), list[Node]()
    for node in graph.nodes:
        flattening = makers.get(node.inputs["input"]) if isinstance(node.op, Linear) else None
        if flattening and isinstance(flattening.op, Reshape) and node.inputs["weight"].constant:
            images, weight, flat = flattening.inputs["input"], node.inputs["weight"], flattening.output
            is_whole = images.ndim in (4, 5) and math.prod(images.shape[1:]) == flat.shape[-1]
            is_view = images in makers and isinstance(makers[images].op, Reshape | Transpose)
            if is_whole and images in makers and not is_view and 1 < images.shape[1] < flat.shape[-1]:
                order = channels_last(images.ndim)
                turned = Value(graph, tuple(images.shape[axis] for axis in order), images.dtype)
                nodes.append(Node(Transpose(order), {"input": images}, {"output": turned}))
                rows = Value(graph, flat.shape, flat.dtype)
                nodes.append(replace(flattening, inputs={"input": turned}, outputs={"output": rows}))
                filters = graph.transpose(graph.reshape(weight, (-1, *images.shape[1:])), order)
                node.inputs |= {"input": rows, "weight": graph.reshape(filters, weight.shape)}
        nodes.append(node)
    graph.nodes = nodes
