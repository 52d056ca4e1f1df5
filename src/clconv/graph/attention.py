"""Attention for training. The forward pass keeps each log-sum-exp, from which the backward pass gets the weights.

All operands have one rank, and their leading lengths of 1 broadcast against the query's.
What the fused kernels do not take is spelt out, and stores the scores.
"""

import math
from typing import NamedTuple

from ..core.element_types import accumulator_type
from ..ops.attention.problem import MOST_HEAD_SIZE
from .builder import Graph
from .ir import Value
from .ops.attention import GRADIENTS, Attention, AttentionGradient


class Scores(NamedTuple):
    """scale * query @ keyᵀ + bias. If causal, those of query i are minus infinity for the keys after key i."""

    query: Value
    key: Value
    scale: float
    bias: Value | None
    is_causal: bool

    @property
    def op(self) -> Attention:
        return Attention(self.scale, is_causal=self.is_causal, zeroes_hidden_rows=True)

    def inputs(self, value: Value) -> dict[str, Value | None]:
        return {"query": self.query, "key": self.key, "value": value, "bias": self.bias}


def attend(g: Graph, scores: Scores, value: Value) -> list[Value]:
    """softmax(scores) @ value, and the log-sum-exp as one column. Both are zero for a query that sees no key."""
    if _can_fuse(g, scores, value):
        rows = scores.query.shape[:-1]
        results = {
            "output": ((*rows, value.shape[-1]), value.dtype),
            "log_sum_exp": ((*rows, 1), accumulator_type(value.dtype)),
        }
        return g.add_many(scores.op, scores.inputs(value), results)
    whole = _spelt_out(g, scores)
    largest = g.reduce("max", whole, -1)
    is_hidden = g.apply("equal", largest, -math.inf)
    origin = g.where(is_hidden, 0, largest)
    weights = g.apply("exp", whole - origin)
    total = g.where(is_hidden, 1, g.reduce("sum", weights, -1))
    output = g.matmul(weights / total, g.real(value))
    return [g.cast(output, value.dtype), origin + g.apply("log", total)]


def gradients(
    g: Graph, scores: Scores, value: Value, output: Value, log_sum_exp: Value, gradient: Value
) -> list[Value]:
    """Those of the query, the key and the value, from the results of `attend` and the gradient of its output."""
    operands = scores.query, scores.key, value
    if _can_fuse(g, scores, value):
        inputs = scores.inputs(value) | {"attended": output, "log_sum_exp": log_sum_exp, "gradient": gradient}
        stack = scores.query.shape[:-2]
        results = {name: (stack + x.shape[-2:], x.dtype) for name, x in zip(GRADIENTS, operands, strict=True)}
        found = g.add_many(AttentionGradient(scores.op), inputs, results)
    else:
        gradient, weights = g.real(gradient), g.apply("exp", _spelt_out(g, scores) - log_sum_exp)
        of_weights = g.matmul(gradient, _transposed(g, g.real(value)))
        of_scores = weights * (of_weights - g.reduce("sum", gradient * g.real(output), -1))
        found = [
            g.matmul(of_scores, g.real(scores.key)) * scores.scale,
            g.matmul(_transposed(g, of_scores), g.real(scores.query)) * scores.scale,
            g.matmul(_transposed(g, weights), gradient),
        ]
    return [_summed_as(g, *pair) for pair in zip(found, operands, strict=True)]


def _can_fuse(g: Graph, scores: Scores, value: Value) -> bool:
    """The kernels multiply by reciprocals, which `precision="exact"` forbids."""
    operands = scores.query, scores.key, value
    return not g.is_exact and all(x.size and x.shape[-1] <= MOST_HEAD_SIZE for x in operands)


def _spelt_out(g: Graph, scores: Scores) -> Value:
    """In float32 at least, as in the kernels."""
    whole = g.matmul(g.real(scores.query), _transposed(g, g.real(scores.key))) * scores.scale
    if scores.bias is not None:
        whole = whole + g.real(scores.bias)
    if not scores.is_causal:
        return whole
    queries, keys = whole.shape[-2:]
    is_seen = g.apply("less_equal", g.arange(keys), g.reshape(g.arange(queries), (queries, 1)))
    return g.where(is_seen, whole, -math.inf)


def _transposed(g: Graph, x: Value) -> Value:
    return g.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _summed_as(g: Graph, gradient: Value, x: Value) -> Value:
    """Sums a gradient over the axes along which `x` was broadcast."""
    axes = [axis for axis, length in enumerate(x.shape) if length != gradient.shape[axis]]
    return g.cast(g.reduce("sum", gradient, axes) if axes else gradient, x.dtype)
