"""Attention that is spelt out becomes one node where that keeps the results, and its operands stay views.

Most cases evaluate the graph in NumPy before and after the passes, so they compile nothing.
"""

import math

import numpy as np
import pytest

from clconv.core.element_types import FLOAT16
from clconv.core.window import Window
from clconv.graph import ProgramCache
from clconv.graph.lengths import Symbols
from clconv.graph.ops.attention import Attention
from clconv.graph.passes.attention import fuse_attention
from clconv.graph.passes.views import shorten_views
from graphs import compiled, names, normal, on_each_kind, operators, placed, rewritten

B, H, L, S, D = 2, 3, 5, 7, 8
Q, K, V = normal(B, H, L, D), normal(B, H, S, D), normal(B, H, S, D, seed=1)
BIAS, PADDING = normal(H, L, S), np.arange(S) < np.reshape([4, S], (B, 1, 1, 1))
#: It hides every key from one query.
HIDING = normal(L, S) > np.reshape([0, 9, -1, -1, -9], (L, 1))
PAST, LOWEST = np.tri(L, S, dtype=bool), float(np.finfo(np.float32).min)
SWAP = 0, 1, 3, 2


def fused(network, *arrays, tolerance=1e-5):
    nodes = rewritten([fuse_attention, shorten_views], network, *arrays, tolerance=tolerance)
    return [node for node in nodes if isinstance(node.op, Attention)]


def attention(on_scores=lambda g, s, *more: s, on_weights=lambda g, s, w: w):
    def network(g, q, k, v, *more):
        scores = on_scores(g, g.matmul(q, g.transpose(k, SWAP)), *more)
        return g.matmul(on_weights(g, scores, g.softmax(scores, -1)), v)

    return network


def of_windows(g, s, mask):
    """As Swin: the batch holds windows, which each have a mask."""
    return g.reshape(g.reshape(s + BIAS, (1, B, H, L, S)) + mask, s.shape)


#: What a model does to the scores, its further inputs, and the fused node with the shapes of its bias and mask.
ON_SCORES = {
    "times a scale": (lambda g, s: 0.25 * s, [], Attention(0.25), {}),
    "over a scale": (lambda g, s: s / 4, [], Attention(0.25), {}),
    "a scale for each head": (lambda g, s: s * normal(H, 1, 1), [], Attention(1), {}),
    "a negative scale": (lambda g, s: s * -0.5, [], Attention(1), {}),
    "a bias, then a scale": (lambda g, s, b: (b + s) / 2, [BIAS], Attention(0.5), {"bias": (1, H, L, S)}),
    "less a bias": (lambda g, s: s - BIAS[0, 0], [], Attention(1), {"bias": (1, 1, 1, S)}),
    "a broadcast constant": (lambda g, s: s + g.expand(BIAS[:, :1], s.shape), [], Attention(1), {"bias": (1, H, 1, S)}),
    "a bias of zeros": (lambda g, s: s + np.zeros((B, 1, L, S), np.float32), [], Attention(1), {}),
    "two biases": (of_windows, [normal(B, 1, L, S)], Attention(1), {"bias": (B, H, L, S)}),
    "where": (lambda g, s, m: g.where(m, s, -math.inf), [HIDING], Attention(1), {"mask": (1, 1, L, S)}),
    "masked_fill": (lambda g, s, m: g.where(m, -8, s) / 2, [~HIDING], Attention(0.5, -4), {"mask": (1, 1, L, S)}),
    "two masks and a bias": (
        lambda g, s, m: g.where(m, g.where(HIDING, s, -math.inf) + BIAS, -math.inf), [PADDING],
        Attention(1), {"bias": (1, H, L, S), "mask": (B, 1, L, S)},
    ),
    "a causal bias": (lambda g, s: s + g.where(PAST, 0, LOWEST), [], Attention(1, is_causal=True), {}),
    "a causal mask": (lambda g, s: g.where(~PAST, -math.inf, s), [], Attention(1, is_causal=True), {}),
    "causal and padded": (
        lambda g, s, m: g.where(m, s + g.where(PAST, 0, -math.inf), -math.inf), [PADDING],
        Attention(1, is_causal=True), {"mask": (B, 1, 1, S)},
    ),
    "a causal bias that does not hide": (
        lambda g, s: s + g.where(PAST, 0, -3.0), [], Attention(1), {"bias": (1, 1, L, S)}
    ),
    "a finite causal bias beside a mask": (
        lambda g, s, m: g.where(m, s + g.where(PAST, 0, LOWEST), -math.inf), [~PADDING[:1]],
        Attention(1), {"bias": (1, 1, L, S), "mask": (1, 1, 1, S)},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", ON_SCORES)
def test_scales_biases_and_masks_are_taken_in(name):
    on_scores, more, op, shapes = ON_SCORES[name]
    [node] = fused(attention(on_scores), Q, K, V, *more)
    assert node.op == op
    assert {name: x.shape for name, x in node.inputs.items() if name in ("bias", "mask")} == shapes


def scale_on_both(g, q, k, v):
    return g.matmul(g.softmax(g.matmul(q * 0.5, g.transpose(k, SWAP) / 2), -1), v)


def in_float32(g, *halves):
    q, k = (g.cast(x, np.float32) for x in halves[:2])
    return g.matmul(g.cast(g.softmax(g.matmul(q, g.transpose(k, SWAP)) / 4, -1), np.float16), halves[2])


def transposed(g, q, k, v):
    """As YOLO11, whose values are wider than its keys."""
    weights = g.softmax(g.matmul(g.transpose(q, SWAP), k) / 4, -1)
    return g.matmul(v, g.transpose(weights, SWAP))


def keys_first(g, q, k, v):
    weights = g.softmax(g.matmul(k, g.transpose(q, SWAP)) / 4 + BIAS.swapaxes(1, 2), -2)
    return g.matmul(g.transpose(v, SWAP), weights)


def grouped(g, q, k, v):
    """Several heads share a key, and are more rows of its product."""
    scores = g.matmul(g.reshape(q, (B, 1, H * L, D)), g.transpose(k, SWAP)) / 4
    weights = g.softmax(g.reshape(scores, (B, H, L, S)) + BIAS, -1)
    return g.matmul(g.reshape(weights, (B, 1, H * L, S)), v)


def flattened(g, q, k, v):
    """As Softmax before opset 13."""
    scores = g.matmul(q, g.transpose(k, SWAP)) / 4
    return g.matmul(g.reshape(g.softmax(g.reshape(scores, (-1, S)), 1), scores.shape), v)


def single(g, q, k, v):
    return g.matmul(g.softmax(g.matmul(q, g.transpose(k, (1, 0))) / 4, -1), v)


@pytest.mark.parametrize(
    ("network", "arrays"),
    [
        (scale_on_both, (Q, K, V)),
        (scale_on_both, (Q[:, :, :1], K, V)),
        (scale_on_both, (Q[:1, :1], K[:, :1], V[:1, :1, :, :1])),
        (in_float32, [x.astype(np.float16) for x in (Q, K, V)]),
        (transposed, (normal(B, H, D, L), normal(B, H, D, S), normal(B, H, 2 * D, S))),
        (keys_first, (Q, K, V)),
        (grouped, (Q, K[:, :1], V[:, :1])),
        (flattened, (Q, K, V)),
        (single, (Q[0, 0], K[0, 0], V[0, 0])),
        (single, (Q, K[0, 0], V[0, 0])),
    ],
)
def test_any_arrangement_of_the_products_is_recognised(network, arrays):
    [node] = fused(network, *arrays, tolerance=2e-3 if network is in_float32 else 1e-5)
    assert node.op == Attention(0.25)


def safe_softmax(g, scores, weights):
    """PyTorch's decomposition."""
    is_seen = g.apply("not", g.apply("equal", scores, -math.inf))
    return g.where(
        g.apply("not", g.reduce("max", is_seen, -1)), g.full(weights.shape, 0, np.float32), weights
    )


GUARDS = {
    "none": lambda g, s, w: w,
    "isnan": lambda g, s, w: g.where(g.apply("isnan", w), 0, w),
    "safe softmax": safe_softmax,
    "largest": lambda g, s, w: g.where(g.apply("equal", g.reduce("max", s, -1), -math.inf), 0, w),
}


def faulty_queries():
    """One has NaN scores, and one has infinite ones."""
    queries = Q.copy()
    queries[0, 1, 2, 3], queries[1, 0, 4, 0] = np.nan, np.inf
    return queries


@pytest.mark.parametrize("guard", GUARDS)
def test_hidden_rows_and_nan_give_what_the_model_says(guard):
    network = attention(lambda g, s, mask: s + g.where(mask, 0, -math.inf), GUARDS[guard])
    if guard == "isnan":  # it would hide a fault of the queries alone, but a NaN token also has a NaN value
        arrays = Q, *(np.where(np.arange(S)[:, None] == S * PADDING[..., -1:] - 1, np.nan, x) for x in (K, V))
    else:
        arrays = faulty_queries(), K, V
    [node] = fused(network, *arrays, HIDING)
    assert node.op.zeroes_hidden_rows == (guard != "none")


def with_weights(g, q, k, v):
    weights = g.softmax(g.matmul(q, g.transpose(k, SWAP)), -1)
    return g.matmul(weights, v), g.reduce("mean", weights, 1)


def with_scores(g, q, k, v):
    scores = g.matmul(q, g.transpose(k, SWAP))
    return g.matmul(g.softmax(scores, -1), v), scores


def over_the_queries(g, q, k, v):
    return g.matmul(g.softmax(g.matmul(q, g.transpose(k, SWAP)), -2), v)


@pytest.mark.parametrize(
    "network",
    [
        with_weights,
        with_scores,
        over_the_queries,
        attention(lambda g, s: s + g.apply("abs", s)),
        attention(lambda g, s: g.apply("tanh", s)),
        attention(lambda g, s: s * BIAS),
        attention(lambda g, s: BIAS - s),
        attention(lambda g, s: g.where(HIDING, s, BIAS)),
        attention(lambda g, s: g.where(HIDING, s, -2) + BIAS),
        attention(lambda g, s: s + normal(2, 1, 1, 1, S)),
        attention(on_weights=lambda g, s, w: w * BIAS),
        attention(on_weights=lambda g, s, w: g.where(HIDING, 0, w)),
        attention(on_weights=lambda g, s, w: g.where(g.apply("equal", s, -math.inf), 0, w)),
        lambda g, *arrays: g.apply("round", attention()(g, *arrays)),
    ],
)
def test_other_arithmetic_stays_as_it_is(network):
    assert not fused(network, Q, K, V)


def test_heads_that_no_kernel_takes_and_exact_runs_stay_spelt_out(device):
    assert not fused(attention(), *[normal(1, 1, 2, 257)] * 3)
    assert names(placed(device, attention(), Q, K, V, is_exact=True)).count("matmul") == 2


def test_a_ranking_after_learned_keys_and_values_costs_no_speed(device):
    def network(g, q):
        return g.top_k(attention()(g, q, g.constant(K), g.constant(V)), 1, -1)[1]

    [node] = (node for node, _ in placed(device, network, Q, dtype=FLOAT16) if node.op.name == "attention")
    assert node.output.dtype == FLOAT16


def test_random_chains_of_views_keep_their_elements():
    rng = np.random.default_rng(0)

    def network(g, x):
        for kind in rng.integers(0, 5, 6):
            if kind < 2:
                x = g.transpose(x, rng.permutation(x.ndim))
            elif kind < 4:
                lengths = []
                for _ in range(rng.integers(1, 4)):
                    left = x.size // math.prod(lengths)
                    lengths.append(rng.choice([n for n in range(1, 13) if left % n == 0]))
                x = g.reshape(x, [*lengths, -1])
            else:
                x = g.expand(x, [2 if n == 1 else n for n in x.shape])
        return x

    for _ in range(200):
        assert not fused(network, normal(2, 3, 1, 4, 6), tolerance=0)


E = H * D
X, WEIGHTS = normal(B, L, E), [normal(E, E, seed=seed) / 5 for seed in range(4)]


def block(g, x, padding):
    """As BART and DETR: a projection each, with the heads folded into the batch."""
    batch, length, _ = x.shape

    def heads(y):
        split = g.transpose(g.reshape(y, (batch, length, H, D)), (0, 2, 1, 3))
        return g.reshape(split, (batch * H, length, D))

    q, k, v = (g.linear(x, weight, weight[0] if weight is WEIGHTS[0] else None) for weight in WEIGHTS[:3])
    hidden = g.expand(g.reshape(padding, (batch, 1, 1, length)), (batch, H, length, length))
    scores = g.matmul(heads(q / 4), g.transpose(heads(k), (0, 2, 1)))
    mixed = g.matmul(g.softmax(scores + g.reshape(hidden, scores.shape), -1), heads(v))
    merged = g.transpose(g.reshape(mixed, (batch, H, length, D)), (0, 2, 1, 3))
    return x + g.linear(g.reshape(merged, x.shape), WEIGHTS[3])


def block_in_numpy(x, padding):
    x = x.astype(np.float64)
    q, k, v = (x @ w.T + (w[0] if w is WEIGHTS[0] else 0) for w in WEIGHTS[:3])
    q, k, v = (y.reshape(*x.shape[:2], H, D) for y in (q, k, v))
    scores = np.einsum("blhd,bshd->bhls", q, k) / 4 + padding[:, None, None]
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = np.einsum("bhls,bshd->blhd", weights / weights.sum(-1, keepdims=True), v)
    return x + mixed.reshape(x.shape) @ WEIGHTS[3].T


def padding_for(batch, length):
    """The first sequence is hidden whole, by a number that float16 does not hold, so its weights are all equal."""
    return np.float32(np.where(np.arange(length) < 3 * np.arange(batch)[:, None], 0, LOWEST))


def test_a_block_takes_three_launches_and_its_mask_stays_broadcast(device):
    steps = placed(device, block, X, padding_for(B, L))
    assert names(steps) == ["linear", "attention", "linear+residual"]
    assert steps[1].places["bias"].layout.strides == (L, 0, 0, 1)


def test_the_projections_of_an_image_are_merged_and_read_in_place(device):
    def network(g, x):
        def projected(y, weight):
            return g.conv(y, weight[..., None, None], windows=[Window()] * 2)

        q, k, v = (g.reshape(projected(x, weight), (B, H, D, L * S)) for weight in WEIGHTS[:3])
        return projected(g.reshape(transposed(g, q, k, v), x.shape), WEIGHTS[3])

    assert names(placed(device, network, normal(B, E, L, S))) == ["convolution", "attention", "convolution"]


@on_each_kind
@pytest.mark.thorough
def test_a_float16_run_keeps_the_masks_large_numbers(each_kind):
    arrays = X, padding_for(B, L)
    program = compiled(each_kind, block, *arrays, any_layout=False, dtype=FLOAT16)
    assert "attention" in operators(program)
    np.testing.assert_allclose(program.run_on_host(arrays)[0], block_in_numpy(*arrays), atol=1e-2)


def test_one_program_serves_any_batch_and_length(device):
    cache, symbols = ProgramCache(device), Symbols([H, D])  # lengths that equal others by chance
    g = cache.graph(symbols)
    g.output(block(g, g.input((*symbols.lengths, E), np.float32), g.input(symbols.lengths, np.float32)))
    program = cache.compiled(g)
    assert [node.op.name for node in g.nodes].count("attention") == 1
    for size in (H, D), (2, 37):
        arrays = normal(*size, E), padding_for(*size)
        [found] = program.run(arrays, symbols.at(size))
        np.testing.assert_allclose(found.numpy(), block_in_numpy(*arrays), atol=2e-5)


def random_views(rng, g, x):
    """Transposes and reshapes that keep the last two axes whole, and the function that undoes them."""
    split = g.reshape(x, [*(n for length in x.shape[:-2] for n in (2, length // 2)), *x.shape[-2:]])
    axes = rng.permutation(split.ndim)
    turned = g.transpose(split, axes)
    return turned, axes.tolist(), lambda y: g.reshape(g.transpose(y, np.argsort(axes)), x.shape)


@pytest.mark.parametrize("rounds", [20, pytest.param(300, marks=pytest.mark.slow)])
def test_random_shapes_on_the_way_keep_the_results(rounds):
    rng = np.random.default_rng(0)

    def some_of(shape):
        return [length if rng.random() < 0.6 else 1 for length in shape]

    def network(g, q, k, v):
        scores = g.matmul(q, g.transpose(k, SWAP))
        for _ in range(rng.integers(3)):
            turned, _, undo = random_views(rng, g, scores)
            term = normal(*some_of(turned.shape)[rng.integers(3) :])
            scores = undo(turned + term if rng.random() < 0.6 else g.where(term > -1, turned, -math.inf))
        turned, axes, undo = random_views(rng, g, scores)
        weights = undo(g.softmax(turned, axes.index(len(axes) - 1)))
        if rng.random() < 0.5:
            return g.matmul(weights, v)
        return g.matmul(g.transpose(v, SWAP), g.transpose(weights, SWAP))

    for _ in range(rounds):
        stack, (queries, keys) = rng.choice([2, 4, 6], 2).tolist(), rng.integers((1, 2), 5).tolist()
        shapes = (*stack, queries, 3), (*some_of(stack), keys, 3), (*some_of(stack), keys, rng.integers(1, 4))
        assert len(fused(network, *(normal(*shape, seed=seed) for seed, shape in enumerate(shapes)))) == 1
