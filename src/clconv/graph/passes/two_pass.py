"""Rewrites the means and variances that must be exact as plain sums.

The usual kernel uses Welford's algorithm, whose running mean is rounded at each step, even for whole numbers.
"""

from dataclasses import replace

from ..builder import Graph
from ..ir import Node
from ..ops.elementwise import Reduce


def expand_exact_moments(graph: Graph, *, is_exact: bool) -> None:
    """Uses the corrected two-pass algorithm (Chan, Golub and LeVeque, 1983), which is as stable but reads twice."""
    # One builder for all, so that a mean and a variance share their sums.
    g, nodes = Graph(), list[Node]()
    for node in graph.nodes:
        op = node.op
        if not (isinstance(op, Reduce) and op.kind in ("mean", "squares") and (is_exact or node.is_exact)):
            nodes.append(node)
            continue
        x, g.label, g.nodes = node.inputs["input"], node.label, []
        rough_mean = g.reduce("mean", x, op.axes)
        deviations = g.apply("sub", x, rough_mean)
        rest = g.reduce("sum", deviations, op.axes)
        shift = rest / (x.size // rest.size)
        if op.kind == "mean":
            g.where(g.apply("isinf", rough_mean), rough_mean, rough_mean + shift)
        else:
            g.apply("max", g.reduce("sum", deviations * deviations, op.axes) - rest * shift, 0)
        g.nodes[-1].outputs = node.outputs
        nodes += [replace(step, is_exact=node.is_exact) for step in g.nodes]
    graph.nodes = nodes
