"""The random operators: their distributions, and when they repeat."""

import pickle

import numpy as np
import pytest
from scipy import stats

from clconv.core.errors import UnsupportedError
from clconv.onnx import InferenceSession
from onnx_models import one_node, parse, serialized

SHAPE = [3, 101, 203]
#: The tests are seeded. A sound generator fails each with this probability.
LEVEL = 1e-4


def runner(operator, *inputs, **attributes):
    model, feed = one_node(operator, inputs, opset=22, **attributes)
    session = InferenceSession(serialized(model))
    return lambda: session.run(None, feed)[0]


@pytest.mark.parametrize(
    ("operator", "attributes", "distribution"),
    [
        ("RandomNormal", {"mean": 3.0, "scale": 0.5}, stats.norm(3, 0.5)),
        ("RandomUniform", {"low": -2.0, "high": 5.0}, stats.uniform(-2, 7)),
    ],
)
def test_numbers_follow_their_distribution_and_are_independent(operator, attributes, distribution):
    run = runner(operator, shape=SHAPE, seed=1.0, **attributes)
    first, second = run(), run()
    assert (first.shape, first.dtype) == (tuple(SHAPE), np.float32)
    assert stats.kstest(first.ravel(), distribution.cdf).pvalue > LEVEL
    for a, b in [(first, second), *((first, np.roll(first, 1, axis)) for axis in range(3))]:
        assert stats.pearsonr(a.ravel(), b.ravel()).pvalue > LEVEL
    like = runner(f"{operator}Like", np.zeros(SHAPE, np.int32), dtype=1, seed=1.0, **attributes)
    np.testing.assert_array_equal(like(), first)


def test_a_seed_repeats_a_sequence_of_runs_and_nothing_else_does():
    def two_runs(**seed):
        run = runner("RandomUniform", shape=SHAPE, **seed)
        return [run().tobytes(), run().tobytes()]

    seeded = two_runs(seed=7.0)
    assert two_runs(seed=7.0) == seeded
    assert len({*seeded, *two_runs(seed=7.5), *two_runs(), *two_runs()}) == 8


def test_nodes_and_unpickled_sessions_draw_their_own_numbers():
    model = parse(
        "(float[64] x) => (float[64] a, float[64] b) { a = RandomUniformLike(x) b = RandomUniformLike(x) }"
    )
    session = InferenceSession(serialized(model))
    sessions = session, *(pickle.loads(pickle.dumps(session)) for _ in range(2))
    assert len({y.tobytes() for s in sessions for y in s.run(None, {"x": np.zeros(64, np.float32)})}) == 6


@pytest.mark.thorough
def test_rounding_never_reaches_the_upper_bound():
    y = runner("RandomUniformLike", np.zeros(SHAPE, np.float16), low=1.0, high=2.0, seed=0.0)()
    assert (y.dtype, y.min(), y.max()) == (np.float16, 1, 2 - 2.0**-10)
    assert runner("RandomNormalLike", np.zeros((2, 0), np.float64))().shape == (2, 0)


def test_bernoulli():
    chances = np.repeat(np.float32([[0], [0.02], [0.5], [0.9], [1]]), 20_000, 1)
    y = runner("Bernoulli", chances, dtype=9, seed=2.0)()
    assert y.dtype == bool
    for row, chance in zip(y, chances[:, 0], strict=True):
        assert stats.binomtest(row.sum(), row.size, chance).pvalue > LEVEL


@pytest.mark.thorough
def test_multinomial():
    logits = np.float32([[0, 1, -np.inf, 2, -1], [1000, np.nan, 1001, 999, -np.inf]])
    y = runner("Multinomial", logits, sample_size=20_000, dtype=7, seed=3.0)()
    assert (y.shape, y.dtype) == ((2, 20_000), np.int64)
    for row, given in zip(y, logits.astype(float), strict=True):
        counts, possible = np.bincount(row, minlength=5), np.isfinite(given)
        weights = np.exp(given[possible] - given[possible].max())
        assert not counts[~possible].any()
        assert stats.chisquare(counts[possible], weights / weights.sum() * row.size).pvalue > LEVEL


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("RandomNormal", [], {"shape": [2], "dtype": 6}, "dtype=int32"),
        ("RandomNormal", [], {"shape": [-2]}, r"shape=\[-2\]"),
        ("RandomUniform", [], {"shape": [2], "low": 2.0}, "low=2.0 with high=1.0"),
        ("Multinomial", [np.zeros((1, 2), np.float32)], {"sample_size": 0}, "sample_size=0"),
    ],
)
def test_bad_attributes_are_refused_at_load(operator, inputs, attributes, message):
    with pytest.raises(UnsupportedError, match=message):
        runner(operator, *inputs, **attributes)
