"""Shortens chains of reshapes, transposes and broadcasts, since a shape on the way may need a copy.

For example, a model folds the heads of attention into the batch, transposes, and unfolds them again. The folded shape
is no view of a projection's result, but the last one is.
"""

import math
from typing import NamedTuple

from ...core.layout import Shape
from ..arrangement import Arrangement, Factor
from ..builder import Graph
from ..ir import Node, Value
from ..lengths import are_identical, hint_of
from ..ops.views import Expand, Reshape, Transpose, View
from .tidy import readers


class _Chain(NamedTuple):
    source: Value
    arrangement: Arrangement
    views: int


def shorten_views(graph: Graph) -> None:
    """It leaves dead nodes behind, for `drop_dead_nodes`."""
    uses, chains, continued = readers(graph), dict[Value, _Chain](), set[Value]()
    for node in graph.nodes:
        if not isinstance(node.op, Reshape | Transpose | Expand):
            continue
        x = node.inputs["input"]
        chain = chains.get(x) if len(uses[x]) == 1 else None
        if chain and (arrangement := chain.arrangement.through(node.op)):
            chains[node.output] = _Chain(chain.source, arrangement, chain.views + 1)
            continued.add(x)
        elif arrangement := Arrangement.of(x.shape).through(node.op):
            chains[node.output] = _Chain(x, arrangement, 1)

    nodes = []
    for node in graph.nodes:
        chain = (
            chains.get(node.output) if isinstance(node.op, View) and node.output not in continued else None
        )
        if chain and chain.views > 1 and len(views := _fewest_views(chain, node.output.shape)) < chain.views:
            x = chain.source
            for view, shape in views:
                result = node.output if view is views[-1][0] else Value(graph, shape, x.dtype)
                nodes.append(Node(view, {"input": x}, {"output": result}, node.label))
                x = result
        else:
            nodes.append(node)
    graph.nodes = nodes


def _fewest_views(chain: _Chain, shape: Shape) -> list[tuple[View, Shape]]:
    """At most a reshape, a transpose, a broadcast and another reshape, each with its result's shape."""
    factors = [factor for axis in chain.arrangement.axes for factor in _merged(axis) or [Factor(1, 0)]]
    stored = [place for place, factor in enumerate(factors) if factor.stride]
    ranked = iter(sorted(stored, key=lambda place: -hint_of(factors[place].stride)))
    order = [next(ranked) if place in stored else place for place in range(len(factors))]
    whole = tuple(factor.length for factor in factors)
    turned = tuple(factor.length if factor.stride else 1 for factor in factors)
    split, axes = tuple(turned[place] for place in order), tuple(map(order.index, range(len(order))))

    views: list[tuple[View, Shape]] = []
    if order != sorted(order):
        views.append((Transpose(axes), turned))
    if hint_of(math.prod(whole)) > hint_of(chain.source.size):
        views.append((Expand(whole), whole))
    if not views or not are_identical(whole, shape):
        views.append((Reshape(shape), shape))
    if not isinstance(views[0][0], Reshape) and not are_identical(split, chain.source.shape):
        views.insert(0, (Reshape(split), split))
    return views


def _merged(axis: tuple[Factor, ...]) -> list[Factor]:
    factors: list[Factor] = []
    for factor in axis:
        both = factors[-1].merged(factor) if factors else None
        factors = [*factors[:-1], both] if both else [*factors, factor]
    return factors
