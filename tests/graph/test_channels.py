"""Concatenations, splits and shuffles cost no copies, odd channels are padded, and prologues are fused."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import blocks
from blocks import layer
from clconv.core.architectures import HOPPER
from clconv.core.element_types import FLOAT16, FLOAT32
from clconv.core.window import Window
from clconv.graph import ProgramCache
from clconv.graph.lengths import Symbols
from clconv.graph.ops.products import Product
from clconv.graph.passes.alignment import pad_channels
from clconv.graph.passes.concatenations import regroup_concatenations
from clconv.graph.passes.excitations import fuse_excitations
from clconv.graph.passes.precision import store_in_16_bits
from clconv.graph.passes.prologues import fuse_prologues
from clconv.graph.passes.ranges import WeightRanges
from clconv.graph.passes.separable import merge_separable_layers
from clconv.graph.passes.shuffles import absorb_shuffles
from clconv.runtime.device import capabilities_of
from graphs import channels_last, compiled, normal, on_each_kind, operators, planned, reference, rewritten

X = channels_last(normal(2, 8, 5, 6))
HALF = {"dtype": FLOAT16}

BLOCKS = {
    "dense": blocks.dense_block,
    "dense, growing by 6": partial(blocks.dense_block, growth=6),
    "c2f": blocks.c2f,
    "cross stage": blocks.cross_stage,
    "cross stage, last half": partial(blocks.cross_stage, kept=1),
    "shuffle": blocks.shuffle_stage,
    "res2net": blocks.res2net,
    "squeeze and excite": partial(blocks.squeeze_and_excite, width=14),
    "instance norm": blocks.instance_norm,
    "decoder": blocks.decoder,
}


@pytest.fixture
def limits(gpu):
    """Those of a GPU with tensor cores."""
    plain = capabilities_of(gpu)
    return replace(plain, features=plain.features | {"mma"}, architecture=HOPPER, compute_units=132)


def names(limits, network, **options):
    """The nodes, without the casts of the input and the output."""
    return [node.op.name for node, _ in planned(limits, network, X, **options) if node.op.name != "cast"]


def assert_close(found, wanted, dtype=FLOAT32):
    np.testing.assert_allclose(found, wanted, 0, (1e-5 if dtype == FLOAT32 else 5e-3) * abs(wanted).max())


@pytest.mark.parametrize("name", BLOCKS)
def test_no_block_copies_for_its_layout(device, limits, name):
    assert "copy" not in names(capabilities_of(device), BLOCKS[name])
    assert {"copy", "gather"}.isdisjoint(names(limits, BLOCKS[name], **HALF))


@pytest.mark.parametrize("name", BLOCKS)
def test_on_a_gpu_every_layer_has_whole_aligned_vectors(limits, name):
    for node, places in planned(limits, BLOCKS[name], X, **HALF):
        for layout in (places[n].layout for n in ("input", "output") if isinstance(node.op, Product)):
            assert (layout.shape[1] % 8, layout.vector_bytes(1)) == (0, 16)


@on_each_kind
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.thorough if n == "shuffle" else pytest.mark.slow) for n in BLOCKS],
)
def test_blocks_give_what_the_reference_does(each_kind, name):
    [found], [wanted] = compiled(each_kind, BLOCKS[name], X).run_on_host([X]), reference(BLOCKS[name], X)
    assert_close(found, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_blocks_in_float16_at_many_sizes(gpu, name):
    cache, symbols = ProgramCache(gpu, **HALF), Symbols([2, 5, 7])
    g, (batch, *size) = cache.graph(symbols), symbols.lengths
    g.output(BLOCKS[name](g, g.input((batch, 8, *size), FLOAT32)))
    program = cache.compiled(g)
    for batch, *size in (2, 5, 7), (3, 9, 11):
        x = normal(batch, 8, *size)
        [found], [wanted] = program.run([x], symbols.at([batch, *size])), reference(BLOCKS[name], x)
        assert_close(found.numpy(), wanted, FLOAT16)


@pytest.mark.parametrize(
    ("network", "wanted"),
    [
        (
            blocks.dense_block,
            ["convolution+relu", *["convolution+prologue"] * 3, "convolution+relu+prologue"],
        ),
        (
            blocks.squeeze_and_excite,
            ["convolution+relu", "excitation", "convolution+prologue"],
        ),
    ],
    ids=["dense", "squeeze and excite"],
)
def test_pointwise_work_in_front_of_a_1x1_layer_is_its_prologue(limits, network, wanted):
    assert names(limits, network, **HALF) == wanted


def test_an_instance_norm_leaves_only_its_statistics(limits):
    *_, (statistics, _), (last, _) = planned(limits, blocks.instance_norm, X, **HALF)
    assert last.op.name == "convolution+relu+prologue"
    assert [value.shape for value in statistics.outputs.values()] == [(2, 16, 1, 1)] * 2


def normed(g, x):
    return g.apply("relu", blocks.norm(g, blocks.pool(g, layer(g, x, 8))))


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (lambda g, x: layer(g, normed(g, x), 8, 3), HALF),
        (lambda g, x: [layer(g, y := normed(g, x), 8), y], HALF),
        (lambda g, x: layer(g, y := normed(g, x), 8) + y, HALF),
        (lambda g, x: layer(g, normed(g, x) * normal(5, 6), 8), HALF),
        (lambda g, x: layer(g, normed(g, x), 8), {}),
        (lambda g, x: layer(g, normed(g, x), 8), HALF | {"is_exact": True}),
    ],
    ids=["3x3", "an output", "a residual", "by pixel", "float32", "exact"],
)
def test_what_cannot_be_a_prologue_stays_a_loop(limits, network, options):
    assert "prologue" not in " ".join(names(limits, network, **options))


@pytest.mark.parametrize("name", ["shuffle", "res2net"])
def test_an_exact_graph_gets_no_weights_of_zero(limits, name):
    for node, _ in planned(limits, BLOCKS[name], X, is_exact=True):
        assert "weight" not in node.inputs or node.inputs["weight"].array.all()


def separable(g, x, channels=8, scale=1.0):
    """Both layers have a bias, and the first has padding and a stride."""
    y = blocks.depthwise(g, layer(g, x, channels), stride=2) * scale
    return g.conv(y, normal(channels, channels, 1, 1) * np.float32(scale), normal(channels))


def test_on_tensor_cores_a_narrow_separable_layer_is_one_dense_layer(limits):
    (_, _), (merged, _) = [
        step for step in planned(limits, separable, X, **HALF) if "weight" in step[0].inputs
    ]
    weight, bias = (merged.inputs[name].array for name in ("weight", "bias"))
    [wanted] = reference(separable, X)
    [found] = reference(lambda g, x: g.conv(layer(g, x, 8), weight, bias, merged.op.windows), X)
    assert_close(found, wanted, FLOAT16)


@pytest.mark.parametrize(
    ("settings", "options"),
    [({"channels": 1536}, HALF), ({"scale": 1000.0}, HALF), ({}, {}), ({}, HALF | {"is_exact": True})],
    ids=["wide", "overflowing", "float32", "exact"],
)
def test_other_separable_layers_stay_two(limits, settings, options):
    found = names(limits, partial(separable, **settings), **options)
    assert sum(name.startswith("convolution") for name in found) == 3


def test_a_dropped_channel_of_the_input_may_hold_nan(limits):
    def network(g, x):
        return layer(g, g.gather(x, [0, 1, 3, 4], 1), 8)

    (gather, _), (convolution, _) = planned(limits, network, X)
    assert (gather.op.name, convolution.inputs["input"].shape[1]) == ("gather", 4)


@pytest.mark.parametrize(("hiding", "dtype"), [(-np.inf, FLOAT32), (np.nan, FLOAT32), (-1e9, FLOAT16)])
def test_a_dropped_channel_may_be_masked(limits, hiding, dtype):
    def network(g, x):
        masked = layer(g, x, 8) + np.float32([0, hiding] * 4).reshape(8, 1, 1)
        return layer(g, g.slice(masked, [slice(None), slice(None, None, 2)]), 8)

    passes = partial(store_in_16_bits, narrow=dtype), partial(absorb_shuffles, device=limits)
    rewritten(passes[dtype == FLOAT32 :], network, X, tolerance=1e-2)


@pytest.mark.parametrize("kind", ["conv", "avg"])
def test_padding_with_zeros_joins_the_window(device, kind):
    def network(g, x, fill=0):
        x, windows = g.pad(x, [(0, 0), (0, 0), (0, 1), (2, 1)], fill=fill), [Window(3, 2)] * 2
        return g.conv(x, normal(8, 8, 3, 3), None, windows) if kind == "conv" else g.pool(kind, x, windows)

    assert len(names(capabilities_of(device), partial(network, fill=1))) == 2
    program = compiled(device, network, X)
    assert len(program.layers) == 1
    assert_close(program.run_on_host([X])[0], reference(network, X)[0])


@pytest.mark.thorough
def test_padded_channels_stay_finite_where_zeros_would_not(gpu):
    def network(g, x):
        y = layer(g, x, 7, activation=None)
        return layer(g, y / y, 8)

    program = compiled(gpu, network, X)
    assert program.layers[0].shape[1] == 8
    assert_close(program.run_on_host([X])[0], reference(network, X)[0])


def test_slices_that_rejoin_are_their_source(device):
    def network(g, x):
        return g.concat(blocks.split(g, -x, 4), 1)

    program = compiled(device, network, X)
    assert operators(program) == ["neg"]
    np.testing.assert_array_equal(program.run_on_host([X])[0], -X)


def random_step(rng, g, x, earlier):
    channels, seed = x.shape[1], rng.integers(100)
    start, width = rng.integers(channels), rng.choice([1, 3, 6, 7, 8, 14, 16])
    others = [earlier[index] for index in rng.permutation(len(earlier))]

    def part(*bounds):
        return g.slice(x, [slice(None), slice(*bounds)])

    def gate(filters):
        hidden = layer(g, g.reduce("mean", x, (2, 3)), width, seed=seed)
        return layer(g, hidden, filters, activation="sigmoid")

    steps = [
        *[lambda: layer(g, x, width, rng.choice([1, 3]), seed=seed, activation=rng.choice([None, "tanh"]))]
        * 4,
        *[lambda: g.concat([x, *others[: rng.integers(1, 3)]][:: rng.choice([1, -1])], 1)] * 3,
        lambda: g.conv_transpose(x, normal(channels, width, 1, 1) / channels, None, [Window()] * 2),
        lambda: blocks.depthwise(g, x, seed=seed),
        lambda: blocks.pool(g, x, rng.choice(["avg", "max"])),
        lambda: g.apply("relu", blocks.norm(g, x)),
        lambda: x * gate(rng.choice([1, channels])),
        lambda: x - g.reduce("max", x, rng.integers(4)),
        lambda: x + next(y for y in [*others, x] if y.shape[1] in (1, channels)),
        lambda: blocks.shuffle(g, x, next(n for n in (2, 3, 7, 1) if channels % n == 0)),
        lambda: g.gather(x, rng.integers(-channels, channels, width), 1),
        lambda: g.concat([part(start), part(start, None)][:: rng.choice([1, -1])], 1),
        lambda: g.pad(x, [(0, 0), (rng.integers(2), 0), (1, -1), (0, 0)]),
        lambda: part(start, None, rng.choice([1, 1, 2, -1, -2])),
        lambda: part(start + 1),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("rounds", [10, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
def test_random_networks_of_channels_keep_their_results(limits, dtype, rounds):
    rng = np.random.default_rng(dtype.itemsize)

    def network(g, x):
        values = [x, layer(g, x, 14)]
        for _ in range(12):
            values.append(random_step(rng, g, values[-rng.choice([1, 1, 1, 2])], values))
        return [layer(g, values[-1], 8), *[values[rng.integers(14)]] * rng.integers(2)]

    passes = [
        partial(merge_separable_layers, ranges=WeightRanges(), device=limits, run_type=dtype),
        *[partial(store_in_16_bits, narrow=dtype)] * (dtype == FLOAT16),
        regroup_concatenations, partial(absorb_shuffles, device=limits), pad_channels,
        partial(fuse_excitations, device=limits), fuse_prologues,
    ]  # fmt: skip
    for _ in range(rounds):
        rewritten(passes, network, X, tolerance=1e-4 if dtype == FLOAT32 else 5e-2)
