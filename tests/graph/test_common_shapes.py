"""Moving pointwise nodes and reductions across views keeps every result, and lets a backward pass fuse."""

import math
from itertools import pairwise

import numpy as np

from clconv.graph.ops.elementwise import Apply, Reduce
from clconv.graph.ops.products import Linear
from clconv.graph.passes.common_shapes import share_shapes
from graphs import normal, rewritten


def random_view(g, x, rng):
    if rng.random() < 0.5:
        return g.transpose(x, rng.permutation(x.ndim).tolist())
    factors = [p for n in x.shape for p in ((2, n // 2) if n in (4, 6) else (n,))] + [1] * rng.integers(2)
    cuts = [0, *(i for i in range(1, len(factors)) if rng.random() < 0.6), len(factors)]
    return g.reshape(x, [math.prod(factors[a:b]) for a, b in pairwise(cuts)])


def random_network(seed):
    def network(g, *inputs):
        rng, values = np.random.default_rng(seed), list(inputs)
        for _ in range(14):
            x, kind = values[-1 - min(rng.geometric(0.5) - 1, len(values) - 1)], rng.integers(9)
            axes = [axis for axis in range(x.ndim) if rng.random() < 0.4]
            alike = [y for y in values if y.size == x.size]
            if kind < 3:
                y = random_view(g, x, rng)
            elif kind == 3:
                y = g.apply("tanh", x) + g.reshape(alike[rng.integers(len(alike))], x.shape)
            elif kind == 4:
                y = x - g.reduce(("mean", "max")[rng.integers(2)], x, axes)
            elif kind == 5:
                y = x * normal(*[1 if a in axes else n for a, n in enumerate(x.shape)][rng.integers(2) :])
            elif kind == 6:
                y = g.expand(g.reduce("mean", x, axes), x.shape) * 0.5
            elif kind == 7:
                rows = g.reshape(x, (-1, x.shape[-1]))
                y = g.reshape(g.linear(rows, normal(x.shape[-1], x.shape[-1]) / x.shape[-1]), x.shape)
            else:
                y = g.reduce("mean", g.reshape(g.concat([x, -x * x], 0), (2, *x.shape)), 0, keepdims=False)
            values.append(y)
        return [values[-1], values[-4], g.reduce("mean", values[-2], 0)]

    return network


def test_random_graphs_keep_their_results():
    for seed in range(150):
        arrays = normal(2, 6, 1, 4) / 2, normal(4, 3, 4) / 2
        rewritten([share_shapes], random_network(seed), *arrays, tolerance=1e-4)


def test_the_sums_of_a_gradient_take_the_shape_that_it_was_computed_in():
    def network(g, image, saved):
        rows = g.reshape(
            g.transpose(g.apply("tanh", g.reduce("sum", image, 1) * image), (0, 2, 3, 1)), (-1, 6)
        )
        back = g.reshape(g.linear(rows, normal(5, 6)), (2, 3, 4, 5)) * g.reshape(saved * 2, (2, 3, 4, 5))
        return g.reduce("sum", rows, 0), g.reduce("sum", g.reshape(back, (-1, 5)), 0)

    nodes = rewritten([share_shapes], network, normal(2, 6, 3, 4), normal(24, 5), tolerance=1e-4)
    shapes = {node.output.shape for node in nodes if isinstance(node.op, Apply | Linear)}
    assert shapes == {(2, 6, 3, 4), (2, 3, 4, 5)}
    assert [node.op.axes for node in nodes if isinstance(node.op, Reduce)] == [(1,), (0, 2, 3), (0, 1, 2)]
