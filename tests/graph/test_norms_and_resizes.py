"""Group norms, resizes into outputs and transposing copies run in whole vectors."""

import numpy as np
import pytest

import blocks
from clconv.core.element_types import FLOAT16
from clconv.graph import ProgramCache
from clconv.graph.lengths import Symbols
from clconv.graph.ops.kinds import LazyTaps
from clconv.graph.passes import group_norms, resizes
from clconv.ops.indexing import tables
from graphs import channels_last, compiled, normal, on_each_kind, reference, steps

pytestmark = pytest.mark.usefixtures("at_any_size")
X = channels_last(normal(2, 24, 5, 8))


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(group_norms, "LEAST_SIZE", 0)
    monkeypatch.setattr(resizes, "LEAST_SIZE", 0)


def test_a_group_norm_touches_its_image_only_by_channel(device):
    found = steps(device, blocks.group_norm, X)
    shapes = [{where.layout.shape for where in step.places.values()} for step in found]
    assert [X.shape in own for own in shapes] == [True, False, True]
    assert (2, 4, 6, 5, 8) not in set.union(*shapes)


def test_a_groups_statistic_may_be_broadcast_in_other_ways(device):
    def network(g, x):
        mean, _ = g.moments(g.reshape(x, (2, 4, 6, 5, 8)), (2, 3, 4))
        return mean * normal(3, 1, 1), mean * normal(3, 1, 1, 1, 1, 1)

    shapes = {value.shape for step in steps(device, network, X) for value in step.node.outputs.values()}
    assert {(2, 4, 3, 1, 1), (3, 2, 4, 1, 1, 1)} <= shapes


@on_each_kind
@pytest.mark.thorough
def test_a_group_norm_by_channel_keeps_its_digits(each_kind):
    program = compiled(each_kind, blocks.group_norm, X)
    for x, error in (X + normal(2, 24, 1, 1), 1e-5), (X + 1000, 5e-4), (np.full_like(X, 1234.5), 1e-6):
        [wanted] = reference(blocks.group_norm, x.astype(np.float64))
        np.testing.assert_allclose(program.run_on_host([x])[0], wanted, 0, error)


@pytest.mark.slow
def test_a_group_norm_gives_its_statistics_and_takes_a_learned_scale_at_many_sizes(device):
    def network(g, x, scale):
        parts = g.reshape(x, (x.shape[0], 4, 6, *x.shape[2:]))
        mean, variance = g.moments(parts, (2, 3, 4))
        inverse = g.apply("rsqrt", variance + 1e-5)
        y = (parts - mean) * (inverse * g.reshape(scale, (4, 6, 1, 1)))
        return g.reshape(y, x.shape), mean, g.reshape(inverse, (-1, 4)), y * g.reduce("max", parts, (2, 3, 4))

    cache, symbols, scale = ProgramCache(device), Symbols([2, 5, 7]), normal(24)
    g, (batch, *size) = cache.graph(symbols), symbols.lengths
    for value in network(g, g.input((batch, 24, *size), "float32", (0, 2, 3, 1)), g.input([24], "float32")):
        g.output(value)
    program = cache.compiled(g)
    for batch, *size in (2, 5, 7), (3, 9, 11):
        x = normal(batch, 24, *size) + normal(24, 1, 1)
        found = program.run([x, scale], symbols.at([batch, *size]))
        for result, wanted in zip(found, reference(network, x, scale), strict=True):
            np.testing.assert_allclose(result.numpy(), wanted, 1e-5, 1e-5, strict=True)


def bilinear(length):
    return tables.linear((np.arange(4 * length) + 0.5) / 4 - 0.5, length)


def nearest(length):
    return tables.picking(np.arange(4 * length) // 4)


def enlarged(g, x, table=bilinear):
    taps = {axis: LazyTaps(4 * x.shape[axis], table is bilinear, table, (x.shape[axis],)) for axis in (2, 3)}
    return g.resample_lazily(blocks.layer(g, x, 21), taps)


def test_a_resize_writes_the_output_itself_along_its_lines(gpu):
    *_, width, height = steps(gpu, enlarged, X, any_layout=False, dtype=FLOAT16)
    assert (width.node.op.name, width.places["input"].layout.dtype) == ("resample", FLOAT16)
    assert list(height.node.op.taps) == [2]
    assert all(where.layout.is_dense() for where in height.places.values())


@on_each_kind
@pytest.mark.parametrize(
    "table",
    [pytest.param(bilinear, marks=pytest.mark.thorough), pytest.param(nearest, marks=pytest.mark.slow)],
)
def test_a_split_resize_at_many_sizes(each_kind, table):
    cache, symbols = ProgramCache(each_kind, dtype=FLOAT16), Symbols([5, 8])
    g = cache.graph(symbols)
    g.output(enlarged(g, g.input((2, 24, *symbols.lengths), "float32"), table))
    program = cache.compiled(g)
    for size in [5, 8], [7, 6]:
        x = normal(2, 24, *size)
        [wanted] = reference(lambda g, x: enlarged(g, x, table), x)
        np.testing.assert_allclose(program.run([x], symbols.at(size))[0].numpy(), wanted, 0, 5e-3)


@pytest.mark.kernels
@pytest.mark.oclgrind
def test_a_gpu_transposes_in_tiles(gpu):
    for shape in (2, 5, 3, 8), (2, 21, 4, 32):
        x = channels_last(normal(*shape, dtype=np.float16))
        [found] = compiled(gpu, lambda g, x: g.cast(x, "float32"), x, any_layout=False).run_on_host([x])
        np.testing.assert_array_equal(found, x)
