"""Finds the nodes that must be computed as written, because a step function reads what they make.

A step function is a comparison, a rounding, a remainder, a cast to an integer or a bool, or a ranking. It turns an
error in the last bit into a wrong answer where values lie exactly on a step, as 25 / 25 does for `== 1`. They lie there
only if the arithmetic before was exact. A sum over learned weights is not: its last bits depend on its order, which no
framework defines. So what is computed from such a sum stays free to be rewritten, and a classifier that ends in an
ArgMax loses no speed.
"""

import numpy as np

from ...core.element_types import is_float
from ...core.layout import Array
from ...ops.pointwise.functions import FUNCTIONS, WHERE
from ..builder import Graph
from ..ir import Node, Value
from ..ops.attention import Attention
from ..ops.elementwise import Apply, is_cast
from ..ops.kinds import MatMul
from ..ops.products import Product
from ..ops.views import Concat
from .uniform import number_in

#: Weights on a binary grid of this many bits, such as a binomial filter's, are as good as whole numbers.
_GRID_BITS = 12
_SAMPLE = 256


def is_learned(weight: Array) -> bool:
    """False for what a designed filter holds: whole numbers, short binary fractions, or one magnitude throughout."""
    for part in weight.flat[:_SAMPLE], weight:  # the sample settles nearly every learned layer
        sizes = abs(part[np.isfinite(part) & (part != 0)].astype(np.float64))
        if sizes.size and sizes.min() < sizes.max():
            on_grid = np.ldexp(sizes, max(_GRID_BITS - int(np.frexp(sizes.max())[1]), 0))
            if (on_grid != np.rint(on_grid)).any():
                return True
    return False


def is_step(node: Node) -> bool:
    """Whether it is a step function of real numbers."""
    if not any(is_float(value.dtype) for value in node.inputs.values()):
        return False
    if isinstance(node.op, Apply):
        return node.op.function.is_step or (is_cast(node.op) and not is_float(node.output.dtype))
    return node.op.is_step


def mark_exact_nodes(graph: Graph) -> None:
    """Sets `is_exact` on each node that leads to a step function, unless it comes after a sum over learned weights."""
    learned = _learned_values(graph)
    watched, leading, learned_sums = set(graph.watched), set[Node](), set[Node]()
    for node in reversed(graph.nodes):
        if not watched.isdisjoint(node.outputs.values()):
            if not node.is_exact and _has_learned_weights(node, learned):
                learned_sums.add(node)
                continue
            leading.add(node)
        if node in leading or (is_step(node) and not _tests_for_infinity(node)):
            watched.update(value for value in node.inputs.values() if is_float(value.dtype))

    #: The values whose last bits are rounding errors already.
    inexact = set[Value]()
    for node in graph.nodes:
        if node in leading:
            reals = [value for value in node.inputs.values() if is_float(value.dtype)]
            variable = [value in inexact for value in reals if not value.constant]
            chooses = _chooses(node)
            node.is_exact |= not (any(variable) and (all(variable) or not chooses))
            # A clip's bounds are exact, and so is any other constant that is chosen.
            has_bounds = chooses and (len(variable) < len(reals) or len(reals) == 1)
            if node.is_exact or has_bounds or is_step(node):
                continue
        if node in leading or node in learned_sums:
            inexact.update(node.outputs.values())


def _tests_for_infinity(node: Node) -> bool:
    """Whether it compares with an infinity, as attention does to find hidden rows. No last bit changes the answer."""
    is_test = isinstance(node.op, Apply) and node.op.function.is_test
    return is_test and any(x.size == 1 and number_in(x) in (-np.inf, np.inf) for x in node.inputs.values())


def _learned_values(graph: Graph) -> set[Value]:
    """The learned inputs and all that is computed from them, such as transposed or normalised weights."""
    learned = set(graph.learned)
    for node in graph.nodes if learned else ():
        if not learned.isdisjoint(node.inputs.values()) and not is_step(node):
            learned.update(node.outputs.values())
    return learned


def _has_learned_weights(node: Node, learned: set[Value]) -> bool:
    if isinstance(node.op, Attention):
        return True  # it was fused only because none of its parts had to be exact
    if isinstance(node.op, Product):
        # With one weight for each channel, there is no sum.
        has_sum = node.inputs["weight"].size > node.output.shape[node.op.channel_axis]
        factors = [node.inputs["weight"]] * has_sum
    else:
        factors = list(node.inputs.values()) if isinstance(node.op, MatMul) else []
    return any(is_learned(value.constant.make()) if value.constant else value in learned for value in factors)


def _chooses(node: Node) -> bool:
    """Whether the node only selects among its arguments or bounds, as max, clip, where and concatenation do.

    ReLU does not count, since no rewrite changes a zero.
    """
    if not isinstance(node.op, Apply):
        return isinstance(node.op, Concat)
    function = node.op.function
    is_clip = function.name.startswith(("clip", "relu6", "hardsigmoid"))
    return is_clip or function in (WHERE, FUNCTIONS["max"], FUNCTIONS["min"])
