"""Helpers for the tests of the graph engine and its kernels."""

import numpy as np
import pytest

import clconv
from clconv.core.layout import Layout
from clconv.core.window import Window
from clconv.graph import Graph, ProgramCache
from clconv.graph.lowering import LoweringContext, lower, place
from clconv.graph.ops.attention import Attention
from clconv.graph.ops.excitation import Excitation
from clconv.graph.ops.kinds import Gather, MatMul, Pool
from clconv.graph.ops.products import Convolution, Linear, TransposedConvolution
from clconv.graph.passes.tidy import drop_dead_nodes
from convolutions import torch_conv

#: Runs a test with a CPU's kernels and with a GPU's. It takes the fixture `each_kind`.
on_each_kind = pytest.mark.parametrize("kind", ["cpu", "gpu"])
#: For the smallest case of each kernel.
TINY = [pytest.mark.kernels, pytest.mark.oclgrind]


class ReferenceGraph(Graph):
    """Where all inputs are constants, it computes convolutions and pools at once too, by PyTorch in float64."""

    def conv(self, x, weight, bias=None, windows=None, groups=1):
        _, stride, dilation, padding = zip(*windows or [Window()] * (x.ndim - 2), strict=True)
        return self.constant(torch_conv(x.array, weight, bias, stride, padding, dilation, groups), x.dtype)

    def conv_transpose(self, x, weight, bias, windows, groups=1):
        stride = [window.stride for window in windows]
        return self._by_torch(f"conv_transpose{len(windows)}d", x, weight, bias, stride=stride, groups=groups)

    def linear(self, x, weight, bias=None):
        return self._by_torch("linear", x, weight, bias)

    def pool(self, kind, x, windows, counts_padding=False):
        size, stride, _, padding = zip(*windows, strict=True)
        settings = {"kernel_size": size, "stride": stride, "padding": [before for before, _ in padding]}
        settings |= {"count_include_pad": counts_padding} if kind == "avg" else {}
        return self._by_torch(f"{kind}_pool{len(windows)}d", x, **settings)

    def _by_torch(self, name, x, *others, **settings):
        import torch

        arrays = (None if a is None else torch.tensor(np.array(a, np.float64)) for a in (x.array, *others))
        return self.constant(getattr(torch.nn.functional, name)(*arrays, **settings).numpy(), x.dtype)


def reference(network, *arrays):
    """What `network(g, *inputs)` gives, without any pass or kernel."""
    g = ReferenceGraph()
    results = network(g, *map(g.constant, arrays))
    return [result.array for result in (results if isinstance(results, list | tuple) else [results])]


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


def placed(device, network, *arrays, any_layout=True, limits=None, **options):
    """The nodes that would run, with the places of their operands."""
    graph = Graph(is_exact=options.get("is_exact", False))
    builder(network, arrays, any_layout)(graph)
    context = LoweringContext(device, **options)
    context.target = context.target._replace(device=limits or context.target.device)
    return place(graph, context)[0]


def steps(device, network, *arrays, any_layout=True, **options):
    """What would run, without compiling it."""
    nodes = placed(device, network, *arrays, any_layout=any_layout, **options)
    return lower(nodes, LoweringContext(device, **options))


def planned(limits, network, *arrays, **options):
    """The nodes, with their places, that a device with these `Capabilities` would run."""
    return placed(clconv.device(), network, *arrays, limits=limits, **options)


def operators(program):
    return [layer.operator for layer in program.layers]


def names(steps):
    return [node.op.name + "+residual" * ("residual" in node.inputs) for node, _ in steps]


def evaluated(graph, arrays):
    """The outputs of a graph without epilogues and loops, computed on the host."""
    known = dict(zip(graph.inputs, arrays, strict=True))
    for node in graph.nodes:
        op, given = node.op, {name: known.get(x, x.array) for name, x in node.inputs.items()}
        with np.errstate(all="ignore"):
            if isinstance(op, Attention):
                layouts = {
                    name: Layout.dense(x.shape, x.dtype) for name, x in (node.inputs | node.outputs).items()
                }
                problem = op.lower(layouts, None)
                result = problem.whole_reference(
                    {name: np.broadcast_to(x, problem.operands()[name].shape) for name, x in given.items()}
                )
            elif isinstance(op, MatMul | Linear):
                left, right, *bias = given.values()
                result = left @ (right.T if isinstance(op, Linear) else right) + sum(bias)
            elif isinstance(op, Convolution | TransposedConvolution | Pool):
                result = _windowed(op, given)
            elif isinstance(op, Excitation):
                result = op.expected(given | {"output": np.empty(node.output.shape, node.output.dtype)})[
                    "output"
                ][0]
            elif op == Gather(0):  # an index past the end gives zero
                result = op.fold(np.concatenate([given["input"], 0 * given["input"][:1]]), given["indices"])
            else:
                result = op.fold(*given.values())
            known[node.output] = result.astype(node.output.dtype)
        assert result.shape == node.output.shape
    return [known[output.value] for output in graph.outputs]


def _windowed(op, arrays):
    g, x = ReferenceGraph(), arrays["input"]
    if isinstance(op, Pool):
        return g.pool(op.kind, g.constant(x), op.windows, op.counts_padding).array
    if "scale" in arrays:
        x = op.prologue.apply(x.astype(np.float64) * arrays["scale"] + arrays.get("shift", 0))
    layer = g.conv if isinstance(op, Convolution) else g.conv_transpose
    return layer(g.constant(x), arrays["weight"], arrays.get("bias"), op.windows, op.groups).array


def rewritten(passes, network, *arrays, tolerance=1e-5):
    """The nodes after those passes, which must keep each element of the results."""
    graph = Graph()
    builder(network, arrays)(graph)
    wanted = evaluated(graph, arrays)
    drop_dead_nodes(graph)
    for rewrite in passes:
        rewrite(graph)
        drop_dead_nodes(graph)
    for found, expected in zip(evaluated(graph, arrays), wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    return graph.nodes
