"""On Apple's GPUs a kernel has at most 31 parameters, so wide loops are fused in parts."""

import numpy as np
import pytest

from clconv.core.window import Window
from clconv.graph import Graph
from clconv.ops.indexing import tables
from clconv.runtime import quirks
from clconv.runtime.device import compiler_of, restricted
from clconv.runtime.drivers import cl
from graphs import normal, run, steps

SLOTS = 31


@pytest.fixture(scope="module")
def apple(gpu):
    return restricted(gpu, kind="gpu", max_group=256, max_parameters=SLOTS)


def many_inputs(g, *xs):
    return sum(xs[1:], xs[0])


def many_outputs(g, *xs):
    results = [xs[0]]
    for _ in range(20):
        results.append(results[-1] + xs[1])
    return results[1:]


def many_numbers(g, *xs):
    x = sum(xs[1:11], xs[0])
    for i in range(14):
        x = x + (i + 0.5)
    return x


def many_totals(g, *xs):
    x = sum(xs[1:8], xs[0])
    return [*g.moments(x, (0, 1)), *g.moments(x * xs[8], (0, 1))]


def many_stages(g, *xs):
    return g.softmax(sum(xs[1:7], xs[0]), 1) * xs[7] + xs[8] * xs[9] + xs[10] * xs[11] + xs[12]


def recomputed(g, *xs):
    shared = [xs[2 * i] + xs[2 * i + 1] for i in range(7)]
    return sum(shared[1:], shared[0]), g.reduce("sum", shared[0] * shared[1], 1)


NETWORKS = many_inputs, many_outputs, many_numbers, many_totals, many_stages, recomputed
INPUTS = [normal(64, 1024, seed=seed) for seed in range(16)]


def widest(found):
    return max(launch.parameter_count for step in found for launch in step.recipe.launches)


def test_apples_driver_sets_the_limit(device, monkeypatch):
    def limit():
        return quirks.capabilities(device._handle, device._backend.queue, compiler_of(device)).max_parameters

    monkeypatch.setattr(quirks, "features_of", lambda *given, **more: set())
    monkeypatch.setattr(quirks, "kind_of", lambda handle: "gpu")
    monkeypatch.setattr(cl.Platform, "name", "Another")
    assert limit() is None
    monkeypatch.setattr(cl.Platform, "name", "Apple")
    assert limit() == SLOTS


@pytest.mark.parametrize("network", NETWORKS)
def test_a_wide_loop_is_divided_only_there(network, gpu, apple):
    whole, divided = steps(gpu, network, *INPUTS), steps(apple, network, *INPUTS)
    assert widest(whole) > SLOTS >= widest(divided)
    assert len(divided) <= 5 * len(whole)


@pytest.mark.parametrize(
    "network", [many_inputs, *(pytest.param(n, marks=pytest.mark.thorough) for n in NETWORKS[1:])]
)
def test_its_results_stay_the_same(network, apple):
    g = Graph()  # on constants, NumPy works each node out
    expected = network(g, *map(g.constant, INPUTS))
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for found, wanted in zip(run(apple, network, *INPUTS), expected, strict=True):
        np.testing.assert_allclose(found, wanted.array, 1e-4, 1e-4)


def test_a_narrow_loop_stays_whole(apple):
    assert len(steps(apple, lambda g, x, y: g.softmax(x * y + 1, 1), *INPUTS[:2])) == 1


def test_the_other_plain_recipes_fit(apple):
    def network(g, x, indices):
        windows = [Window(3, 2, 1, (1, 1))] * 2
        halves = {axis: tables.window_means(window, 9, 5, False) for axis, window in enumerate(windows, 2)}
        return [g.resample(x, halves), g.gather(x, indices, 1), *g.top_k(x, 3, 1), g.pool("max", x, windows)]

    assert widest(steps(apple, network, normal(2, 8, 9, 9), np.arange(3))) <= SLOTS
