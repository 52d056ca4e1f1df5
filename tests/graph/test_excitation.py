"""On a GPU, the gate of squeeze-and-excite is one launch."""

from functools import partial

import numpy as np
import pytest

import blocks
from clconv.core.element_types import dtype_named
from clconv.graph import ProgramCache
from clconv.graph.lengths import Symbols
from clconv.runtime.device import capabilities_of, restricted
from graphs import TINY, channels_last, compiled, normal, operators, planned, reference

X = channels_last(normal(2, 24, 5, 7) + normal(2, 24, 1, 1))


def by_convolutions(g, x, hidden=5):
    return blocks.layer(g, blocks.layer(g, g.reduce("mean", x, (2, 3)), hidden), 16, activation="sigmoid")


def by_linear_layers(g, x):
    """With SiLU spelt out, no biases, and no last activation."""
    y = g.linear(
        g.reduce("mean", x, (2, 3), keepdims=False), g.cast(normal(12, x.shape[1]) / 5, x.dtype).array
    )
    return g.linear(g.apply("sigmoid", y) * y, g.cast(normal(8, 12) / 3, x.dtype).array)


def on_a_slice(g, x):
    return by_convolutions(g, g.slice(x, [slice(None), slice(8, None)]))


@pytest.mark.parametrize(
    ("network", "dtype"),
    [
        pytest.param(by_convolutions, "float32", marks=TINY),
        (on_a_slice, "float32"),
        pytest.param(by_linear_layers, "float16", marks=pytest.mark.thorough),
        pytest.param(by_linear_layers, "bfloat16", marks=pytest.mark.slow),
    ],
)
def test_it_gives_what_the_reference_does(gpu, network, dtype):
    x = X.astype(dtype_named(dtype))
    program = compiled(gpu, network, x)
    assert operators(program) == ["excitation"]
    [found], [wanted] = program.run_on_host([x]), reference(network, x.astype(np.float32))
    error = {"float32": 1e-6, "float16": 2e-3, "bfloat16": 2e-2}[dtype]
    np.testing.assert_allclose(found.astype(np.float32), wanted, 0, error)


@pytest.mark.slow
@pytest.mark.parametrize("limits", [{}, {"max_group": 32}, {"max_group": 1}], ids=str)
@pytest.mark.parametrize(("shape", "hidden"), [((3, 2056, 2, 3), 21), ((2, 8, 41, 43), 300)])
def test_rows_and_columns_beyond_one_round(gpu, limits, shape, hidden):
    x, network = (
        channels_last(normal(*shape) + normal(*shape[:2], 1, 1)),
        partial(by_convolutions, hidden=hidden),
    )
    program = compiled(restricted(gpu, kind="gpu", local_bytes=48 * 1024, **limits), network, x)
    assert operators(program) == ["excitation"]
    np.testing.assert_allclose(program.run_on_host([x])[0], reference(network, x)[0], 0, 2e-6)


@pytest.mark.slow
def test_a_symbolic_size_leaves_the_mean_its_own_launch(gpu):
    cache, symbols = ProgramCache(gpu), Symbols([2, 5])
    g, (batch, height) = cache.graph(symbols), symbols.lengths
    g.output(by_convolutions(g, g.input((batch, 24, height, 7), "float32")))
    program, x = cache.compiled(g), normal(3, 24, 9, 7) + 1
    assert [layer.operator for layer in program.profile([x], symbols.at([3, 9]))][1:] == ["excitation"]
    [found] = program.run([x], symbols.at([3, 9]))
    np.testing.assert_allclose(found.numpy(), reference(by_convolutions, x)[0], 0, 1e-6)


def read_twice(g, x):
    hidden = blocks.layer(g, g.reduce("mean", x, (2, 3)), 8)
    return blocks.layer(g, hidden, 8), hidden


def truncated(g, x):
    hidden = blocks.layer(g, g.reduce("mean", x, (2, 3)), 8)
    return blocks.layer(g, g.cast(g.cast(hidden, np.int32), np.float32), 8)


def summed_and_halved(g, x):
    return blocks.layer(g, blocks.layer(g, g.reduce("sum", x, (2, 3)) / 2, 8), 8)


@pytest.mark.parametrize(
    ("network", "shape", "options", "wanted"),
    [
        (by_convolutions, (1, 24, 200, 200), {}, ["reduce_sum+div", "excitation"]),
        (summed_and_halved, X.shape, {}, ["reduce_sum+div", "excitation"]),
        (partial(by_convolutions, hidden=2000), (1, 512, 2, 2), {}, None),
        (by_convolutions, X.shape, {"is_exact": True}, None),
        (read_twice, X.shape, {}, None),
        (truncated, X.shape, {}, None),
    ],
    ids=["a large image", "no mean", "large weights", "exact", "read twice", "a cast to integers"],
)
def test_what_stays_apart(gpu, network, shape, options, wanted):
    found = [
        node.op.name
        for node, _ in planned(capabilities_of(gpu), network, channels_last(normal(*shape)), **options)
    ]
    assert found == wanted if wanted else "excitation" not in found
