"""Helpers for the tests of the graph engine and its kernels."""

import numpy as np
import pytest

from clconv.graph import Graph, ProgramCache
from clconv.graph.lowering import LoweringContext, lower, place

#: Runs a test with a CPU's kernels and with a GPU's. It takes the fixture `each_kind`.
on_each_kind = pytest.mark.parametrize("kind", ["cpu", "gpu"])
#: For the smallest case of each kernel.
TINY = [pytest.mark.kernels, pytest.mark.oclgrind]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def channels_last(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def builder(network, arrays, any_layout=False):
    """`network(g, *inputs)` gives a value or several. Each input has its array's order in memory."""

    def build(g):
        orders = (np.argsort([-stride for stride in array.strides], kind="stable") for array in arrays)
        results = network(
            g, *(g.input(a.shape, a.dtype, o.tolist()) for a, o in zip(arrays, orders, strict=True))
        )
        for result in results if isinstance(results, list | tuple) else [results]:
            g.output(result, any_layout=any_layout)

    return build


def compiled(device, network, *arrays, any_layout=True, **options):
    return ProgramCache(device, **options).program(None, builder(network, arrays, any_layout))


def run(device, network, *arrays, **options):
    return compiled(device, network, *arrays, **options).run_on_host(arrays)


def placed(device, network, *arrays, any_layout=True, **options):
    """The nodes that would run, with the places of their operands."""
    graph = Graph(is_exact=options.get("is_exact", False))
    builder(network, arrays, any_layout)(graph)
    return place(graph, LoweringContext(device, **options))[0]


def steps(device, network, *arrays, any_layout=True, **options):
    """What would run, without compiling it."""
    nodes = placed(device, network, *arrays, any_layout=any_layout, **options)
    return lower(nodes, LoweringContext(device, **options))


def operators(program):
    return [layer.operator for layer in program.layers]
