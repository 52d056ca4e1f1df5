"""The passes that remove launches and work from vision transformers keep their results."""

import numpy as np
import pytest

from clconv.core.element_types import FLOAT16
from clconv.core.window import Window
from clconv.graph import Graph
from clconv.graph.passes.attention import fuse_attention
from clconv.graph.passes.patches import widen_patches
from clconv.graph.passes.projections import merge_projections, pass_views_to_attention
from clconv.graph.passes.row_gathers import gather_rows
from clconv.graph.passes.sinking import sink_views
from clconv.graph.passes.slices import hoist_slices
from clconv.graph.passes.views import shorten_views
from clconv.graph.passes.weights import absorb_biases
from graphs import builder, channels_last, compiled, evaluated, names, normal, on_each_kind, placed, rewritten

C = 8
WEIGHTS, SHIFT = [normal(C, C, seed=seed) / 3 for seed in range(5)], normal(C)
PASSES = gather_rows, fuse_attention, pass_views_to_attention, hoist_slices
NORM = "reduce_mean+reduce_squares+div+add+rsqrt+sub+mul"
WHOLE = slice(None)


def attended(g, x, bias=None):
    """One head, over the second axis of (batch, tokens, C)."""
    q, k, v = (g.linear(x, weight) + SHIFT for weight in WEIGHTS[:3])
    scores = g.matmul(q, g.transpose(k, (0, 2, 1)))
    return g.matmul(g.softmax(scores if bias is None else scores + bias, -1), v)


def rolled(g, x, by):
    for axis in 1, 2:
        x = g.concat([g.slice(x, [WHOLE] * axis + [part]) for part in (slice(by, None), slice(by))], axis)
    return x


def shifted_windows(g, x):
    """As Swin, with windows of 3×3."""
    batch, height, width, _ = x.shape
    y = rolled(g, g.pad(g.normalize(x, -1, 1e-5), [(0, 0), (0, -height % 3), (0, -width % 3), (0, 0)]), 1)
    down, across = y.shape[1] // 3, y.shape[2] // 3
    windows = g.transpose(g.reshape(y, (batch, down, 3, across, 3, C)), (0, 1, 3, 2, 4, 5))
    mixed = g.linear(attended(g, g.reshape(windows, (-1, 9, C))), WEIGHTS[3]) + SHIFT
    image = g.transpose(g.reshape(mixed, (batch, down, across, 3, 3, C)), (0, 1, 3, 2, 4, 5))
    return x + g.slice(rolled(g, g.reshape(image, y.shape), -1), [WHOLE, slice(height), slice(width)])


@pytest.mark.parametrize("size", [(6, 9), (5, 7)])
def test_padding_rolling_and_windows_are_one_gather_each_way(device, size):
    x = normal(2, *size, C)
    rewritten(PASSES, shifted_windows, x)
    assert names(placed(device, shifted_windows, x)) == [
        NORM, "gather", "linear", "attention", "gather", "linear+residual",
    ]  # fmt: skip


def test_merging_patches_is_one_gather_and_rolling_an_image_is_none(device):
    def merged(g, x):
        corners = [[WHOLE, slice(top, None, 2), slice(left, None, 2)] for left in (0, 1) for top in (0, 1)]
        return g.normalize(g.concat([g.slice(x, corner) for corner in corners], -1), -1, 1e-5)

    x = normal(2, 4, 6, C)
    rewritten(PASSES, merged, x)
    assert names(placed(device, merged, x)) == ["gather", NORM]
    assert "gather" not in names(placed(device, lambda g, x: rolled(g, x, 1), x))


def test_padding_that_is_not_zero_or_follows_the_bias_keeps_its_value():
    def network(g, x, fill):
        return g.pad(g.linear(attended(g, x), WEIGHTS[3]) + SHIFT, [(0, 0), (2, -3), (0, 0)], fill=fill)

    for fill in 0, 2:
        rewritten(PASSES, lambda g, x, fill=fill: network(g, x, fill), normal(2, 5, C))


def test_a_batch_that_is_second_for_the_projections_costs_no_copy(device):
    def network(g, x):
        def turned(y):
            return g.transpose(y, (1, 0, 2))

        q, k, v = (turned(g.linear(turned(x), weight) + SHIFT) for weight in WEIGHTS[:3])
        mixed = turned(g.matmul(g.softmax(g.matmul(q, g.transpose(k, (0, 2, 1))), -1), v))
        projected = g.linear(g.reshape(mixed, (-1, C)), WEIGHTS[3]) + SHIFT
        return turned(g.reshape(projected, mixed.shape))

    x = normal(2, 5, C)
    rewritten(PASSES, lambda g, x: network(g, network(g, x)), x)
    assert names(placed(device, lambda g, x: x + network(g, x), x)) == [
        "linear",
        "attention",
        "linear+residual",
    ]


def test_a_weight_that_is_repeated_for_a_batch_makes_a_linear_layer_with_its_bias(device):
    """As PyTorch computes a linear layer of a transposed input."""

    def network(g, x, weight, bias):
        return x + (g.matmul(x, g.expand(weight, (2, C, C))) + bias)

    arrays = x, weight, bias = normal(2, 5, C), WEIGHTS[0], SHIFT
    assert names(placed(device, network, *arrays)) == ["linear+residual"]
    graph = Graph()
    builder(network, arrays)(graph)
    absorb_biases(graph)
    np.testing.assert_allclose(evaluated(graph, arrays)[0], x + x @ weight + bias, atol=1e-5)


def classifier(tokens, bias=None, reads_all=False):
    def network(g, x):
        x = x + g.linear(attended(g, x, bias), WEIGHTS[3])
        y = g.normalize(x + g.apply("gelu", g.linear(g.normalize(x, -1, 1e-5), WEIGHTS[4])), -1, 1e-5)
        return [g.slice(y, [WHOLE, tokens]), *[g.reduce("sum", x, 1)] * reads_all]

    return network


@pytest.mark.parametrize(
    ("network", "rows"),
    [
        (classifier(slice(1)), [1, 9, 9, 1, 1]),
        (classifier(slice(7, 2, -3), normal(9, 9)), [2, 9, 9, 2, 2]),
        (classifier(slice(8, 9), np.float32(np.where(np.tri(9), 0, -np.inf))), [9, 9, 9, 1, 1]),
        (classifier(slice(1), reads_all=True), [9, 9, 9, 9, 1]),
        (classifier(slice(5)), [9] * 5),
    ],
)
def test_layers_compute_only_the_tokens_that_are_read(network, rows):
    nodes = rewritten(PASSES, network, normal(2, 9, C))
    assert [node.output.shape[1] for node in nodes if node.op.name == "linear"] == rows


def random_step(rng, g, x, earlier):
    """`x` is (..., C), with two or three axes in front."""
    axis = rng.integers(x.ndim - 1)
    cut = rng.integers(x.shape[axis])

    def part(*bounds):
        return g.slice(x, [WHOLE] * axis + [slice(*bounds)])

    steps = [
        lambda: g.linear(x, WEIGHTS[rng.integers(5)]) + SHIFT,
        lambda: g.linear(attended(g, g.reshape(g.normalize(x, -1, 0.1), (x.shape[0], -1, C))), WEIGHTS[3]),
        lambda: g.apply("tanh", x * normal(*x.shape[axis:])),
        lambda: x + next(y for y in [*earlier, x] if y.shape == x.shape),
        lambda: g.transpose(x, (*rng.permutation(x.ndim - 1), -1)),
        lambda: g.reshape(x, (x.shape[axis], *[1] * (cut % 2), -1, C)),
        lambda: g.concat([part(cut, None), part(cut)], axis),
        lambda: g.pad(x, [(int(a == axis), 0) for a in range(x.ndim)]),
        lambda: part(cut, cut + 1),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("rounds", [20, pytest.param(500, marks=pytest.mark.slow)])
def test_random_networks_of_tokens_keep_their_results(rounds):
    rng = np.random.default_rng(0)

    def network(g, x):
        values = [x]
        for _ in range(10):
            values.append(random_step(rng, g, values[-1], values))
        return [values[-1], *[values[rng.integers(10)]] * rng.integers(2)]

    passes = *PASSES[:-1], shorten_views, sink_views, hoist_slices, merge_projections
    for _ in range(rounds):
        rewritten(passes, network, normal(2, 4, 6, C), tolerance=1e-4)


@pytest.mark.parametrize("width", [32, 37])
def test_a_patch_embedding_reads_each_line_of_a_patch_as_channels(device, width):
    x, weight = channels_last(normal(2, 3, 8, width)), normal(4, 3, 4, 16)

    def network(g, x):
        return g.conv(x, weight, windows=[Window(4, 4), Window(16, 16)])

    [(node, _)] = placed(device, network, x)
    assert node.inputs["input"].shape == (2, 48, 8, 2)
    graph = Graph()
    builder(network, [x])(graph)
    widen_patches(graph)
    *views, layer = graph.nodes
    lines = x
    for view in views:
        lines = view.op.fold(lines)
    found = np.einsum("nchrw,kcr->nkhw", lines.reshape(2, 48, 2, 4, 2), layer.inputs["weight"].array[..., 0])
    wanted = np.einsum("nchrws,kcrs->nkhw", x[..., :32].reshape(2, 3, 2, 4, 2, 16), weight)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@on_each_kind
@pytest.mark.thorough
def test_a_small_layer_scale_and_a_transposed_residual_join_the_layer(each_kind):
    """As ConvNeXt. The second image's residual is zero, so that the small values show."""
    scale = np.float32([1e-6, -2e-5, 0.5, 3] * 2)
    x, z = np.float16(normal(2, 4, 5, C) * 500), np.float16(normal(2, C, 4, 5) * [[[[1]]], [[[0]]]])

    def network(g, x, z):
        y = (g.linear(g.cast(x, np.float32), WEIGHTS[0]) + SHIFT) * scale
        return g.transpose(y, (0, 3, 1, 2)) + g.cast(z, np.float32)

    arrays = x, channels_last(z)
    [(node, _)] = placed(each_kind, network, *arrays, dtype=FLOAT16)
    assert node.op.activation.scales_residual
    [found] = compiled(each_kind, network, *arrays, dtype=FLOAT16).run_on_host(arrays)
    wanted = (np.float64(x) @ np.float16(WEIGHTS[0]).T + np.float16(SHIFT)) * scale
    wanted = wanted.transpose(0, 3, 1, 2) + z
    np.testing.assert_array_less(abs(found - wanted), 1e-3 * (abs(wanted) + abs(scale)[:, None, None]) + 1e-7)
