"""Computes only the slice that is read, where a model computes all of an axis and then takes a small part of it.

A classifier reads one token of a transformer's last block. That block's queries, projection, norms and perceptron treat
each token alone, so they can run on that one.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ..builder import Graph
from ..ir import Node, Value
from ..lengths import are_identical, hint_of
from ..ops.attention import Attention
from ..ops.elementwise import Apply, Reduce
from ..ops.products import Linear
from ..ops.views import Reshape, Slice, Span, Transpose

#: A slice must keep at most one part in so many, since the smaller layers may need kernels of their own.
_LEAST_SAVING = 4


class _Part(NamedTuple):
    axis: int
    span: Span

    def is_like(self, other: "_Part | None") -> bool:
        return other is not None and are_identical((self.axis, *self.span), (other.axis, *other.span))

    def shape_in(self, value: Value) -> tuple[int, ...]:
        return tuple(self.span.length if axis == self.axis else n for axis, n in enumerate(value.shape))


def hoist_slices(graph: Graph) -> None:
    #: The part of each value that all its readers want, or None for the whole.
    wanted: dict[Value, _Part | None] = dict.fromkeys(output.value for output in graph.outputs)
    #: For each node that computes or takes only a part, the parts of its inputs that it needs.
    needs: dict[Node, dict[str, _Part]] = {}
    for node in reversed(graph.nodes):
        part = wanted.get(node.output) if list(node.outputs) == ["output"] else None
        if found := _sliced_by(node) or (part and _needed_for(node, part)):
            needs[node] = found
        for name, x in node.inputs.items():
            own = (found or {}).get(name)
            wanted[x] = own if own and own.is_like(wanted.get(x, own)) else None
    if not any(isinstance(node.op, Linear) for node in needs):
        return

    narrowed: dict[Value, Value] = {}
    for node in graph.take_nodes():
        if node not in needs:
            graph.nodes.append(node)
            continue
        inputs = {
            name: narrowed.get(x) or _slice_of(x, needs[node].get(name)) for name, x in node.inputs.items()
        }
        if isinstance(node.op, Slice):
            graph.nodes.append(replace(node, op=Reshape(node.output.shape), inputs=inputs))
        elif part := wanted[node.output]:
            result = narrowed[node.output] = Value(graph, part.shape_in(node.output), node.output.dtype)
            op = Reshape(result.shape) if isinstance(node.op, Reshape) else node.op
            graph.nodes.append(replace(node, op=op, inputs=inputs, outputs={"output": result}))


def _slice_of(x: Value, part: _Part | None) -> Value:
    if not part:
        return x
    spans = tuple(part.span if axis == part.axis else Span(0, n) for axis, n in enumerate(x.shape))
    return x.graph.add(Slice(spans), {"input": x}, part.shape_in(x), x.dtype)


def _sliced_by(node: Node) -> dict[str, _Part]:
    """What a slice takes of its input, if it is a small part of one axis other than the last."""
    if not isinstance(node.op, Slice):
        return {}
    shape = node.inputs["input"].shape
    cut = [
        _Part(a, span) for a, span in enumerate(node.op.spans) if not are_identical(span, Span(0, shape[a]))
    ]
    if len(cut) != 1 or cut[0].axis == len(shape) - 1:
        return {}
    [(axis, span)] = cut
    return {"input": cut[0]} if hint_of(span.length) * _LEAST_SAVING <= hint_of(shape[axis]) else {}


def _needed_for(node: Node, part: _Part) -> dict[str, _Part]:
    """The parts of the inputs that give this part of the result. Those left out are needed whole."""
    op, (axis, span), rank = node.op, part, node.output.ndim
    if isinstance(op, Transpose):
        return {"input": _Part(op.axes[axis], span)}
    if isinstance(op, Reshape):
        own = _same_axis(node.output.shape, node.inputs["input"].shape, axis)
        return {} if own is None else {"input": _Part(own, span)}
    if isinstance(op, Apply):
        names = list(node.inputs)
    elif isinstance(op, Reduce) or (isinstance(op, Linear) and axis < rank - 1):
        names = ["input"]
    elif isinstance(op, Attention) and axis == rank - 2 and not op.is_causal:
        names = [name for name in node.inputs if name not in ("key", "value")]
    else:
        return {}
    axes = {name: axis - rank + node.inputs[name].ndim for name in names}
    return {
        name: _Part(own, span) for name, own in axes.items() if own >= 0 and node.inputs[name].shape[own] > 1
    }


def _same_axis(shape: tuple[int, ...], other: tuple[int, ...], axis: int) -> int | None:
    """The axis of the other shape that a reshape keeps as this one, if it neither splits nor merges it."""
    own = shape[axis], math.prod(shape[axis:])
    return next((a for a, n in enumerate(other) if are_identical(own, (n, math.prod(other[a:])))), None)
