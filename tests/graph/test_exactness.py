"""Rewrites stop before step functions and under `precision="exact"`, and never push weights out of their type."""

import numpy as np
import pytest
from scipy.signal import correlate

from clconv.core.element_types import FLOAT16, FLOAT32
from clconv.core.window import windows_of
from clconv.graph.passes.exactness import is_learned
from graphs import channels_last, compiled, normal, on_each_kind, run, steps
from hard_data import draw

thorough = pytest.mark.thorough

WHOLE = channels_last(draw(np.random.default_rng(0), (1, 8, 6, 10), "whole"))
ONES, LEARNED = np.ones((8, 8, 3, 3), np.float32), normal(8, 8, 3, 3)
SUMS = np.broadcast_to(correlate(WHOLE, ONES[:1], "valid", "direct"), (1, 8, 4, 8))

CONSUMERS = {
    "equal": lambda g, y: g.apply("equal", y, 1),
    "floor": lambda g, y: g.apply("floor", y),
    "fmod": lambda g, y: g.apply("fmod", y, 2),
    "cast": lambda g, y: g.cast(y, np.uint8),
    "arg_reduce": lambda g, y: g.arg_reduce("max", y, 1),
    "top_k": lambda g, y: g.top_k(y, 2, 1)[1],
    "through views": lambda g, y: g.apply("round", g.concat([g.transpose(y, (0, 1, 3, 2))] * 2, 1)),
    "through a pool": lambda g, y: g.apply(
        "less", g.pool("max", g.apply("relu", y), windows_of((2, 2), (2, 2))), 1
    ),
}


def names(found):
    return [step.node.op.name for step in found]


def test_designed_filters_are_told_from_learned_weights():
    binomial = np.outer(*[[1, 6, 15, 20, 15, 6, 1]] * 2) / 4096
    designed = ONES, ONES / 25, ONES * 0, WHOLE * 30_001, binomial
    late = np.concatenate([ONES, LEARNED])
    assert not any(map(is_learned, designed))
    assert all(map(is_learned, [LEARNED, LEARNED.astype(np.float16), LEARNED * 1e-9, late]))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_only_a_designed_filter_becomes_exact_before_a_step_function(device, consumer, dtype):
    def lowered(weight):
        found = steps(device, lambda g, x: CONSUMERS[consumer](g, g.conv(x, weight) / 41), WHOLE, dtype=dtype)
        [problem] = (step.problem for step in found if step.node.op.name.startswith("convolution"))
        return problem.is_exact, problem.dtype, any("div" in name for name in names(found))

    assert lowered(ONES) == (True, np.float32, True)
    assert lowered(LEARNED) == (False, dtype, False)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT16], ids=str)
def test_a_classifier_is_compiled_alike_with_and_without_its_arg_max(device, dtype):
    def logits(g, x):
        y = g.conv(x / 255, LEARNED, windows=windows_of((3, 3), padding=((1, 1), (1, 1))))
        y = g.apply("relu", g.batch_norm(y, normal(8), abs(normal(8)), normal(8), None, 1e-5))
        blurred = g.conv(y, ONES, windows=windows_of((3, 3), padding=((1, 1), (1, 1)))) / 72
        return g.apply("relu", blurred + y)

    alone = steps(device, logits, WHOLE, dtype=dtype)
    ranked = steps(device, lambda g, x: g.arg_reduce("max", logits(g, x), 1), WHOLE, dtype=dtype)
    assert [step.problem for step in alone] == [step.problem for step in ranked[: len(alone)]]


@on_each_kind
@pytest.mark.kernels
def test_quotients_and_products_reach_a_step_function_as_written(each_kind):
    def network(g, x):
        return g.apply("floor", g.conv(x, ONES * 41) / 41), g.apply("ceil", g.conv(x, ONES) * 0.1 - 0.3)

    quotients, products = run(each_kind, network, WHOLE)
    np.testing.assert_array_equal(quotients, SUMS)
    np.testing.assert_array_equal(products, np.ceil(SUMS * np.float32(0.1) - np.float32(0.3)))


@thorough
def test_the_bound_of_a_clip_is_exact_even_after_learned_weights(device):
    def network(g, x):
        return g.apply("floor", g.clip(g.conv(x, LEARNED, np.full(8, 1000)), 0, 41) / 41)

    assert (run(device, network, WHOLE)[0] == 1).all()


@thorough
def test_float16_is_rounded_at_each_node_before_a_step_function(device):
    h, x = np.float16, WHOLE.astype(np.float16)

    def network(g, x):
        there_and_back = g.cast(g.cast(g.cast(g.conv(x, ONES), np.float32) * 0.1, h), np.float32)
        return g.apply("floor", g.cast(there_and_back * 10, h)), g.apply("equal", x * 0.1 * 10, x)

    floors, equal = run(device, network, x)
    np.testing.assert_array_equal(
        floors, np.floor(((SUMS * np.float32(0.1)).astype(h) * np.float32(10)).astype(h))
    )
    np.testing.assert_array_equal(equal, x * h(0.1) * h(10) == x)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=thorough)])
def test_an_arg_max_of_computed_halves_finds_its_maximum(device, dtype):
    def network(g, x):
        scores = g.softmax(g.conv(x, LEARNED / 50), 1)
        return scores, g.arg_reduce("max", scores, 1, False)

    scores, places = run(device, network, WHOLE.astype(dtype), dtype=FLOAT16)
    np.testing.assert_array_equal(places, scores.argmax(1))


@thorough
def test_moments_of_whole_numbers_reach_a_comparison_exactly(device):
    x = np.random.default_rng(0).permuted(np.tile(np.float32([-3, 1, 3, 7, 7, -3, 3, 1]), (50, 41)), axis=1)

    def network(g, x):
        mean, variance = g.moments(x, 1)
        return g.apply("equal", mean, 2), g.apply("equal", variance, 13)

    assert np.all(run(device, network, x))


def test_exact_precision_folds_nothing_and_takes_no_reciprocal(device):
    wide = normal(16, 8, 1, 1)

    def network(g, x):
        return g.softmax((g.conv(x, wide) + g.conv(-x, wide)) * 3 / 41, 1)

    assert sum("convolution" in name for name in names(steps(device, network, WHOLE))) == 1
    _, *found = sorted(
        steps(device, network, WHOLE, is_exact=True), key=lambda step: step.node.op.name != "neg"
    )
    for step in found[:2]:
        np.testing.assert_array_equal(step.node.inputs["weight"].array, wide)
    assert names(found)[2:] == ["div+reduce_max+sub+exp+reduce_sum"]


@pytest.mark.parametrize("is_file", [True, pytest.param(False, marks=thorough)])
@pytest.mark.parametrize(
    ("pixel", "weight", "scale", "shift"),
    [(1e-3, 30, 4000, 0), (1000, 0.003, 1e-4, 0), (1000, [0.5, 0.001], 0.001, 0), (1, 20, -3000, 50_000)],
)
def test_a_scale_that_float16_weights_cannot_take_stays_in_the_epilogue(
    device, is_file, pixel, weight, scale, shift
):
    dtype = np.float16 if is_file else np.float32
    x, weights = np.float16([0, pixel]).astype(dtype).reshape(1, 2, 1, 1), np.full((8, 2), weight, np.float16)
    scale, shift = float(np.float16(scale)), float(np.float16(shift))

    def network(g, x):
        return (g.conv(x, weights[:, :, None, None]) + 0) * scale + shift + shift

    [found] = run(device, network, x, dtype=FLOAT32 if is_file else FLOAT16, any_layout=False)
    wanted = float(x[0, 1, 0, 0]) * float(weights[0, 1]) * scale + 2 * shift
    np.testing.assert_allclose(found, wanted, 2e-3)


@pytest.mark.parametrize("size", [1e-8, 1e6])
def test_a_float16_run_keeps_weights_beyond_its_range_in_float32(device, size):
    [step] = steps(device, lambda g, x: g.conv(x, LEARNED * size), WHOLE, dtype=FLOAT16)
    assert step.problem.dtype == np.float32
    *_, step = steps(device, lambda g, x: g.conv(x, LEARNED * size) / size, WHOLE, dtype=FLOAT16)
    assert (step.problem.dtype, step.node.op.name) == (np.float16, "convolution")


@pytest.mark.parametrize("is_viewed", [False, pytest.param(True, marks=thorough)])
def test_float16_statistics_stay_in_float32(device, is_viewed):
    x = normal(6, 64, dtype=np.float16)
    x[:, 7] = 3000

    def network(g, x):
        centred = x - g.reduce("mean", x, 1)
        squares = g.reshape(centred * centred, (6, 8, 8)) if is_viewed else centred * centred
        variance = g.reduce("mean", squares, range(1, squares.ndim), keepdims=False)
        return centred / g.apply("sqrt", g.reshape(variance, (6, 1)) + 1e-5)

    program, wide = compiled(device, network, x), x.astype(np.float64)
    [found] = program.run_on_host([x])
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, (wide - wide.mean(1)[:, None]) / wide.std(1)[:, None], 2e-3)
