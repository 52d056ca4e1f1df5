"""Planning takes work in proportion to the graph. The work is counted in lines of Python, and not timed."""

import sys

import numpy as np
import pytest

import blocks
from clconv.graph import Graph
from clconv.graph.lowering import LoweringContext, place
from clconv.graph.passes import alignment, loops, memory, placement
from clconv.graph.passes.memory import share_buffers
from graphs import normal, run, steps

X = normal(4, 8)
WEIGHT = normal(8, 8) / 3


def unrolled_cell(g, x, count):
    state = cell = x
    for _ in range(count):
        gates = g.linear(state, WEIGHT)
        cell = g.apply("sigmoid", gates) * cell + g.apply("tanh", gates)
        state = g.apply("tanh", cell) * gates
    return state


def forward_and_backward(g, x, count):
    """Each node of the second half reads one of the first, with all between them on a path."""
    saved = []
    for _ in range(count):
        saved.append(g.apply("exp", x))
        x = g.softmax(g.linear(saved[-1], WEIGHT), -1)
    for value in reversed(saved):
        x = g.linear(x * value + value, WEIGHT)
    return x


def fan_out(g, x, count):
    shared = g.apply("exp", x)
    return g.concat([g.reduce("sum", shared * (index + 2.0), 1) for index in range(count)], 1)


def growing_concatenation(g, x, count):
    whole = x
    for index in range(count):
        whole = g.concat([whole, x + float(index)], 0)
    return whole


def chain_of_views(g, x, count):
    x, results = g.apply("exp", x), []
    for _ in range(count):
        x = g.transpose(x, (1, 0))
        results.append(g.top_k(x, 1, 1)[1])
    return g.concat(results, 0)


def all_live_at_once(g, x, count):
    parts = [g.linear(x, WEIGHT, np.full(8, index, np.float32)) for index in range(count)]
    x = g.reduce("sum", g.concat([g.linear(part, WEIGHT) for part in reversed(parts)], 0), 0)
    for _ in range(count):
        x = g.linear(x, WEIGHT)
    return x


def shuffle_units(g, x, count):
    """One region of odd channels, in which concatenations grow."""
    x = g.reshape(x, (1, 8, 2, 2))
    for _ in range(count):
        kept, other = blocks.split(g, x, 2)
        x = blocks.shuffle(g, g.concat([kept, blocks.layer(g, other, 4)], 1))
    return x


def sliding_channels(g, x, count):
    """Each slice cuts all the values of one region in a new place."""
    x = blocks.layer(g, g.reshape(x, (1, 8, 2, 2)), count + 8)
    for _ in range(count):
        x = g.slice(x, [slice(None), slice(1, None)]) + g.slice(x, [slice(None), slice(-1)])
    return blocks.layer(g, x, 8)


def lines_to_plan(device, network, count):
    graph, context, lines = Graph(), LoweringContext(device), 0
    graph.output(network(graph, graph.input(X.shape, X.dtype), count))

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        placed, _ = place(graph, context)
        share_buffers([{at.block: at.block.nbytes for at in places.values()} for _, places in placed])
    finally:
        sys.settrace(before)
    return lines


@pytest.fixture
def low_bounds(monkeypatch):
    """Small graphs then reach the bounds that large ones do."""
    monkeypatch.setattr(loops, "_MOST_SEARCHED", 24)
    monkeypatch.setattr(memory, "_MOST_CONSIDERED", 8)
    monkeypatch.setattr(placement, "_FIRST_VISITS", 0)
    monkeypatch.setattr(alignment, "_MOST_CUTS", 8)


def attention_layers(g, x, count):
    for _ in range(count // 8):
        scores = g.matmul(g.linear(x, WEIGHT), g.transpose(g.linear(x, WEIGHT.T), (1, 0)))
        x = x + g.matmul(g.softmax(scores, -1), x)
    return g.slice(x, [slice(1)])


NETWORKS = (
    attention_layers,
    unrolled_cell,
    forward_and_backward,
    fan_out,
    growing_concatenation,
    chain_of_views,
    all_live_at_once,
)


@pytest.mark.usefixtures("low_bounds")
@pytest.mark.parametrize("network", NETWORKS)
def test_four_times_the_graph_takes_four_times_the_work(device, network):
    assert lines_to_plan(device, network, 160) < 4.3 * lines_to_plan(device, network, 40)


@pytest.mark.thorough
@pytest.mark.usefixtures("low_bounds")
@pytest.mark.parametrize("network", [shuffle_units, sliding_channels])
def test_arranging_a_gpus_channels_takes_work_in_proportion(gpu, network):
    assert lines_to_plan(gpu, network, 160) < 4.3 * lines_to_plan(gpu, network, 40)


def test_a_long_graph_is_fused_as_well_as_a_short_one(device):
    counts = [len(steps(device, lambda g, x, n=n: unrolled_cell(g, x, n), X)) for n in (2, 3, 200)]
    assert counts[2] == counts[0] + 198 * (counts[1] - counts[0])


@pytest.mark.thorough
@pytest.mark.usefixtures("low_bounds")
def test_a_move_that_is_given_up_becomes_a_copy(device):
    (found,) = run(device, lambda g, x: growing_concatenation(g, x, 30), X)
    np.testing.assert_array_equal(found, np.concatenate([X, *(X + np.float32(i) for i in range(30))]))
