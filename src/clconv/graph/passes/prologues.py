"""Prologue fusion: moves a scale, a shift and an activation in front of a 1×1 convolution into its kernel.

That is the norm and ReLU of a DenseNet or a pre-activation ResNet, and the scale of squeeze-and-excite. The planner
still decides whether a kernel applies the prologue in registers, or a launch before it does.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core.activation import IDENTITY, BuiltIn, leaky_relu
from ...core.element_types import FLOAT32, STORAGE_ONLY
from ...ops.pointwise.functions import CAST, FUNCTIONS, Function
from ..builder import Graph
from ..builder.checks import broadcast_shapes
from ..ir import Node, Value
from ..lengths import are_identical
from ..ops.elementwise import Apply
from ..ops.products import Convolution
from .epilogues import CONVERSIONS
from .tidy import makers_of, readers

_ADD, _SUB, _MUL = (FUNCTIONS[name] for name in ("add", "sub", "mul"))
#: Each layer that reads the value applies the prologue again.
_MOST_READERS = 2
_LONGEST_CHAIN = 12


def fuse_prologues(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    made_by, uses, nodes = makers_of(graph), readers(graph), list[Node]()
    for node in graph.nodes:
        nodes.append(node)
        if not isinstance(node.op, Apply) or len(layers := uses[node.output]) > _MOST_READERS:
            continue
        if not all(_takes_prologue(layer, node.output) for layer in layers):
            continue
        if found := _chain_to(node.output, made_by, uses):
            activation, operands = _composed(*found, nodes)
            for layer in filter(None, layers):
                assert isinstance(layer.op, Convolution)
                layer.op, layer.inputs = replace(layer.op, prologue=activation), layer.inputs | operands
    graph.nodes = nodes


def _takes_prologue(node: Node | None, x: Value) -> bool:
    if not node or not isinstance(op := node.op, Convolution) or node.is_exact or op.weights_change:
        return False
    is_1x1 = op.groups == 1 and all(w.size == 1 and w.padding == (0, 0) for w in op.windows)
    roles = [name for name, value in node.inputs.items() if value is x]
    return is_1x1 and roles == ["input"] and x.dtype in STORAGE_ONLY and x.shape[1] % 8 == 0


def _chain_to(
    result: Value, made_by: Mapping[Value, Node], uses: Mapping[Value, list[Node | None]]
) -> tuple[Value, list[Node]] | None:
    """The longest chain of nodes that can be a prologue and ends in `result`, after the value that it starts from."""
    value, chain, best, may_activate = result, list[Node](), None, True
    while len(chain) < _LONGEST_CHAIN and (value is result or len(uses[value]) == 1):
        node = made_by.get(value)
        if not node or not isinstance(node.op, Apply):
            break
        if node.is_exact or (argument := _argument(node, node.op.function, may_activate)) is None:
            return None  # a loop must compute this value anyway, and can finish the chain at no cost
        value, chain = argument, [node, *chain]
        may_activate &= node.op.function in CONVERSIONS
        best = (value, chain) if value.dtype == result.dtype and not may_activate else None
    return best


def _argument(node: Node, function: Function, may_activate: bool) -> Value | None:
    """The value to which the node applies a step of a prologue, or None if it does anything else."""
    y, values = node.output, list(node.inputs.values())
    if not all(value.dtype in STORAGE_ONLY or value.dtype == FLOAT32 for value in values):
        return None
    if function in CONVERSIONS or (may_activate and _activation(node)):
        return values[0]
    if function in (_ADD, _MUL) and _is_term(values[0], y):
        values.reverse()
    is_affine = function in (_ADD, _SUB, _MUL) and _is_term(values[1], y) and not _is_term(values[0], y)
    return (
        values[0]
        if is_affine and are_identical(values[0].shape, y.shape) and not values[0].constant
        else None
    )


def _activation(node: Node) -> BuiltIn | None:
    """The node's function, if it is an activation of a few instructions."""
    assert isinstance(node.op, Apply)
    function, (x, *others) = node.op.function, node.inputs.values()
    if (
        function is FUNCTIONS["prelu"]
        and others[0].size == 1
        and others[0].ndim <= x.ndim
        and others[0].constant
    ):
        slope = float(others[0].constant.array.item())
        return None if math.isnan(slope) else leaky_relu(slope)
    return function.activation if function.is_cheap else None


def _is_term(value: Value, result: Value) -> bool:
    """Whether it varies only by image and channel."""
    return are_identical(value.shape[2 - result.ndim :], (1,) * min(value.ndim, result.ndim - 2))


def _composed(x: Value, chain: Sequence[Node], nodes: list[Node]) -> tuple[BuiltIn, dict[str, Value]]:
    """The chain as one activation and the layer's inputs. It appends the nodes that work out the scale and shift."""
    graph, value, activation = x.graph, x, IDENTITY
    shape = 1, x.shape[1], *[1] * (x.ndim - 2)
    ones, zeros = (graph.constant(np.full(shape, number, FLOAT32)) for number in (1, 0))

    def applied(function: Function, *arguments: Value) -> Value:
        if all(argument.constant for argument in arguments):
            return graph.apply(function, *(graph.cast(argument, FLOAT32) for argument in arguments))
        wide = [a if a.dtype == FLOAT32 or function is CAST else applied(CAST, a) for a in arguments]
        result = Value(graph, broadcast_shapes(*(argument.shape for argument in arguments)), FLOAT32)
        inputs = {f"x{index}": argument for index, argument in enumerate(wide)}
        nodes.append(Node(Apply(function), inputs, {"output": result}, chain[-1].label))
        return result

    scale, shift = ones, zeros
    for node in chain:
        assert isinstance(node.op, Apply)
        function, terms = node.op.function, [v for v in node.inputs.values() if v is not value]
        if function is _MUL:
            is_ready = terms[0].dtype in (x.dtype, FLOAT32) and are_identical(terms[0].shape[1:], shape[1:])
            scale = terms[0] if is_ready and scale is ones else applied(_MUL, scale, *terms)
            shift = zeros if shift is zeros else applied(_MUL, shift, *terms)
        elif function in (_ADD, _SUB):
            shift = applied(function, shift, *terms)
        activation, value = _activation(node) or activation, node.output
    return activation, {"input": x, "scale": scale} | ({} if shift is zeros else {"shift": shift})
