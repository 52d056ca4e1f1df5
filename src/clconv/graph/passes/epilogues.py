"""Epilogue fusion: moves the pointwise work that follows a convolution or a linear layer into its kernel."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT16, FLOAT32, STORAGE_ONLY, is_float
from ...core.layout import Array
from ...core.source import literal
from ...ops.common.activations import for_result
from ...ops.common.epilogue import CHANNEL_OPERANDS, FusedEpilogue
from ...ops.pointwise.functions import CAST, FUNCTIONS, ROUND_TO_STORAGE, WHERE, Function
from ..builder import Graph
from ..ir import Node, Value
from ..ops.elementwise import Apply, Reduce
from ..ops.products import Product
from .tidy import makers_of, readers

_LONGEST_CHAIN = 16
CONVERSIONS = CAST, ROUND_TO_STORAGE


def is_conversion(node: Node) -> bool:
    """Whether it casts or rounds one float to another."""
    is_cast = isinstance(node.op, Apply) and node.op.function in CONVERSIONS
    return is_cast and is_float(node.output.dtype) and is_float(node.inputs["x0"].dtype)


def by_channel(term: Value, result: Value, op: Product) -> Array | None:
    """The value of `term` for each channel of `result`. None unless it is a constant that varies only by channel."""
    shape = (1,) * (result.ndim - term.ndim) + term.shape
    if term.constant is None or term.size != shape[op.channel_axis]:
        return None
    return np.broadcast_to(term.constant.array.reshape(-1).astype(np.float64), result.shape[op.channel_axis])


def fusable_function(node: Node, result: Value) -> Function | None:
    """The node's function, if the kernel that makes `result` could apply it to its accumulators."""
    if not isinstance(node.op, Apply) or node.output.shape != result.shape or node.op.function is WHERE:
        return None
    dtypes = {value.dtype for value in (node.output, *node.inputs.values())}
    return (
        node.op.function
        if dtypes <= ({result.dtype, FLOAT32} if result.dtype in STORAGE_ONLY else {result.dtype})
        else None
    )


def fuse_epilogues(graph: Graph, device: Capabilities, *, is_exact: bool) -> None:
    """Fuses the longest chain of pointwise nodes that fits into each layer's epilogue.

    The fused node takes the position of the last node in the chain, by which time the residual has been computed.
    """
    uses, places = readers(graph), {node: place for place, node in enumerate(graph.nodes)}
    makers, replaced = makers_of(graph), dict[Node, Node | None]()
    for node in graph.nodes:
        if isinstance(node.op, Product):
            chains = reversed(list(_chains(node, uses, places, replaced, is_exact)))
            for chain in chains:
                if (fused := _fused(node, chain)) and not _suits_a_loop(fused, makers, uses, device):
                    replaced |= dict.fromkeys([node, *chain]) | {chain[-1]: fused}
                    break
    graph.nodes = [kept for node in graph.nodes if (kept := replaced.get(node, node))]


def _suits_a_loop(
    fused: Node, makers: Mapping[Value, Node], uses: Mapping[Value, list[Node | None]], device: Capabilities
) -> bool:
    """Whether the epilogue is an activation's gradient that is better left to the loop which sums its result.

    That loop can recompute the activation's input without storing it. On a GPU it also reads a saved one faster than
    an epilogue does, whose loads wait between its stores.
    """
    op = fused.op
    assert isinstance(op, Product)
    if not (op.weights_change and isinstance(op.activation, FusedEpilogue) and op.activation.takes_residual):
        return False
    maker = makers.get(fused.inputs["residual"])
    is_computed = maker is not None and isinstance(maker.op, Apply)
    is_summed = any(reader and isinstance(reader.op, Reduce) for reader in uses[fused.output])
    return is_summed and (is_computed or device.kind == "gpu")


def _chains(
    node: Node,
    uses: Mapping[Value, list[Node | None]],
    places: Mapping[Node, int],
    taken: Mapping[Node, object],
    is_exact: bool,
) -> Iterator[list[Node]]:
    """The chains of pointwise nodes after `node`, shortest first, in which only the last result is read elsewhere."""
    chain, waiting = list[Node](), set(uses[node.output])
    while waiting and None not in waiting and len(chain) < _LONGEST_CHAIN:
        follower = min(filter(None, waiting), key=places.__getitem__)
        if follower in taken or not (function := fusable_function(follower, node.output)):
            return
        if function.rounded and (is_exact or follower.is_exact):
            return  # an epilogue may divide roughly, or by a reciprocal
        if (node.is_exact or follower.is_exact) and not _rounds_as_written(node, chain, function):
            return
        waiting.remove(follower)
        chain.append(follower)
        # A value that is only reduced, such as a square, may overflow float16 if it is stored. Leave it to the
        # reduction's loop, which keeps it in float32.
        is_only_reduced = all(reader and isinstance(reader.op, Reduce) for reader in uses[follower.output])
        dtype = follower.output.dtype
        if not waiting and dtype == node.output.dtype and not (dtype in STORAGE_ONLY and is_only_reduced):
            yield list(chain)
        waiting.update(uses[follower.output])


def _rounds_as_written(node: Node, chain: Sequence[Node], function: Function) -> bool:
    """Whether `function` would round in the epilogue just as it does alone.

    An epilogue does not round intermediate values to 16 bits, and the compiler may contract a product and a later sum
    into one fma.
    """
    has_product = any(isinstance(link.op, Apply) and "*" in str(link.op.function.real) for link in chain)
    may_fuse = has_product and function in (FUNCTIONS["add"], FUNCTIONS["sub"])
    return node.output.dtype not in STORAGE_ONLY and not may_fuse


def _fused(node: Node, chain: Sequence[Node]) -> Node | None:
    """`node` with `chain` as its epilogue. None if the chain has more operands than an epilogue can read."""
    op, result = node.op, node.output
    assert isinstance(op, Product)
    names, per_channel, residual = {result: "x"}, list[tuple[float, ...]](), None
    #: Each function, with the names of its result and of its arguments.
    calls: list[tuple[Function, str, list[str]]] = []
    for follower in chain:
        assert isinstance(follower.op, Apply)
        function, arguments = follower.op.function, list(follower.inputs.values())
        for value in (value for value in arguments if value not in names):
            values = by_channel(value, result, op)
            if values is not None and value.size == 1 and not math.isnan(values[0]):
                names[value] = f"((T){literal(values[0])})"
            elif values is not None and len(per_channel) < len(CHANNEL_OPERANDS):
                names[value] = CHANNEL_OPERANDS[len(per_channel)]
                per_channel.append(tuple(values.tolist()))
            elif residual is None and value.dtype == result.dtype:
                if op.channel_axis == -1 and value.shape != result.shape:
                    return None
                names[value], residual = "z", value
            else:
                return None
        words, divisor = [names[value] for value in arguments], arguments[-1]
        number = float(divisor.constant.array.item()) if divisor.constant and divisor.size == 1 else 0
        if function is FUNCTIONS["div"] and 1e-30 < abs(number) < 1e30:
            function, words[1] = FUNCTIONS["mul"], f"((T){literal(1 / number)})"
        names[follower.output] = words[0] if function in CONVERSIONS else f"v{len(calls)}"
        if function not in CONVERSIONS:
            calls.append((function, names[follower.output], words))

    later = {word for _, _, words in calls[1:] for word in words}
    adds_first = bool(calls) and calls[0][0] is FUNCTIONS["add"] and sorted(calls[0][2]) == ["x", "z"]
    if adds_first := adds_first and later.isdisjoint("xz"):
        calls = [(f, name, ["x" if word == "v0" else word for word in words]) for f, name, words in calls[1:]]
    if scales_residual := not adds_first and _can_scale_residual(result, calls, per_channel):
        per_channel.append(tuple(1 / factor for factor in per_channel[0]))
        calls = calls[:1]
    if len(calls) == 1 and (activation := calls[0][0].activation):
        op = replace(op, activation=activation)
    elif calls:
        types = {name: value.dtype for value, name in reversed(names.items())}
        plain = [(name, f.real, words) for f, name, words in calls]
        fast = [
            (name, for_result(f.fast, types[name]) if f.fast else f.real, words) for f, name, words in calls
        ]
        takes_residual = residual is not None and not adds_first and not scales_residual
        epilogue = FusedEpilogue(
            _statements(plain), tuple(per_channel), takes_residual, _statements(fast), scales_residual
        )
        op = replace(op, activation=epilogue)
    inputs = node.inputs | ({"residual": residual} if residual else {})
    return replace(node, op=op, inputs=inputs, outputs=chain[-1].outputs)


def _can_scale_residual(
    result: Value, calls: Sequence[tuple[Function, str, list[str]]], per_channel: Sequence[tuple[float, ...]]
) -> bool:
    """Whether the chain is x * slope + z, and may be computed as (x + z / slope) * slope.

    That is a layer scale too small for float16 weights. A GPU's kernel then loads the residual before its main loop,
    where the loads overlap, and not between its stores. The accumulators have the range and the digits to spare.
    """
    is_scaled_sum = [(f.name, sorted(words)) for f, _, words in calls] == [
        ("mul", ["slope", "x"]),
        ("add", ["v0", "z"]),
    ]
    has_room = len(per_channel) == 1 and all(1e-25 < abs(factor) < 1e25 for factor in per_channel[0])
    return is_scaled_sum and has_room and result.dtype == FLOAT16


def _statements(steps: Sequence[tuple[str, str | None, Sequence[str]]]) -> str:
    """C that returns the last step's result. A step is its result's name, a function's form, and its arguments."""
    definitions = (f"const T {name} = {_written(form, arguments)}; " for name, form, arguments in steps)
    return f"{''.join(definitions)}return {steps[-1][0]};"


def _written(form: str | None, arguments: Sequence[str]) -> str:
    assert form
    return re.sub(r"\b[xyzw]\b", lambda found: arguments["xyzw".index(found[0])], form)
