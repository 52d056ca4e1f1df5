import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import clconv
from clconv.core.recipe import Launch, Operand, Recipe
from clconv.core.window import windows_of
from clconv.graph import Graph, Op, ProgramCache
from clconv.graph.program_cache import PROGRAMS_KEPT
from clconv.planning import planner
from clconv.runtime.device import restricted
from convolutions import error
from graphs import builder, channels_last, compiled, normal, on_each_kind, run

WEIGHT = normal(96, 64) / 8


def network(g, x):
    return g.linear(g.apply("relu", g.linear(x, WEIGHT)), WEIGHT.T)


def reference(x):
    return np.maximum(x.astype(np.float64) @ WEIGHT.T, 0) @ WEIGHT


def program_for(cache, x):
    return cache.program(x.shape, builder(network, [x]))


def test_inputs_may_be_any_array_or_tensor(device):
    x = normal(20, 64)
    program = program_for(ProgramCache(device), x)
    wide = clconv.asarray(np.concatenate([x * 0, x]), device=device)
    odd = clconv.asarray(np.concatenate([[0], x.ravel()]), np.float32, device=device)[1:].reshape(20, 64)
    unaligned = np.concatenate([[0], x.ravel()], dtype=np.float32)[1:].reshape(20, 64)
    for given in (
        x,
        np.asfortranarray(x),
        x.astype(">f8"),
        unaligned,
        wide[20:],
        odd,
        clconv.asarray(x.T, device=device).T,
    ):
        assert error(program.run([given])[0].numpy(), reference(x)) < 1e-5
        assert error(program.run_on_host([given])[0], reference(x)) < 1e-5


def test_a_later_run_leaves_earlier_results_alone(device):
    x = normal(20, 64)
    program = program_for(ProgramCache(device), x)
    first, second = program.run([x]), program.run([-x])
    assert error(first[0].numpy(), reference(x)) < 1e-5
    assert error(second[0].numpy(), reference(-x)) < 1e-5


def test_outputs_may_be_inputs_constants_repeats_scalars_and_empty(device):
    x = normal(4, 8)

    def outputs(g, x):
        return (
            x,
            g.constant([1.5, 2.5], np.float32),
            -x,
            -x,
            g.reduce("max", x, None, False),
            g.slice(x, [slice(0)]),
        )

    wanted = x, np.float32([1.5, 2.5]), -x, -x, np.array(x.max()), x[:0]
    for found, expected in zip(run(device, outputs, x, any_layout=False), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.c_contiguous


def test_weights_may_change_between_runs(device):
    x, bias = normal(20, 64), normal(96)
    program = compiled(device, lambda g, x, w, b: g.linear(x, w, b), x, WEIGHT, bias)
    for weight in WEIGHT, -2 * WEIGHT:
        assert error(program.run_on_host([x, weight, bias])[0], x @ weight.T + bias) < 1e-5


def test_threads_share_a_program_cache_while_it_grows(device):
    cache = ProgramCache(device)

    def work(seed):
        arrays = [normal(20 + turn % 5 * 4, 64, seed=seed) for turn in range(seed, seed + 30)]
        return max(error(program_for(cache, x).run_on_host([x])[0], reference(x)) for x in arrays)

    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(work, range(8))) < 1e-5


def test_many_sizes_share_weights_and_leave_memory_bounded(device):
    cache, scale, built = ProgramCache(device), normal(300, 64), []

    def program(rows):
        def build(g):
            built.append(rows)
            g.output(g.input((rows, 1, 64), np.float32) * g.apply("abs", scale))

        return cache.program(rows, build)

    def use(sizes):
        for rows in sizes:
            program(rows), program(2)
        gc.collect()
        return device._backend.memory._pool.active_bytes, device._backend.compiler.builds

    assert use(range(2, 4)) == use(range(4, 3 * PROGRAMS_KEPT))
    program(3)
    assert (built.count(2), built.count(3)) == (1, 2)


def test_a_nearby_size_keeps_its_choices_and_compiles_nothing(device, monkeypatch):
    cache, x = ProgramCache(device), normal(1210, 64)
    first = program_for(cache, x[:1200])
    builds = device._backend.compiler.builds
    monkeypatch.delattr(planner, "choice_for")
    second = program_for(cache, x)
    assert [layer.algorithm for layer in second.layers] == [layer.algorithm for layer in first.layers]
    assert device._backend.compiler.builds == builds
    assert error(second.run_on_host([x])[0], reference(x)) < 1e-5


def test_a_profile_names_each_layer_and_times_it(device):
    x = normal(20, 64)

    def labelled(g, x):
        g.label = "first */ layer"
        y = g.apply("relu", g.linear(x, WEIGHT))
        g.label = "second"
        return g.linear(y, WEIGHT.T)

    layers = compiled(device, labelled, x).profile([x])
    assert [layer[:3] for layer in layers] == [
        ("first */ layer", "linear+relu", (20, 96)),
        ("second", "linear", (20, 64)),
    ]
    assert all(layer.seconds > 0 and layer.algorithm for layer in layers)


@pytest.mark.thorough
def test_tuning_covers_every_layer_and_keeps_the_result(device, tmp_path, monkeypatch):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    x, cache, calls = normal(20, 64), ProgramCache(device), []
    before = program_for(cache, x)
    cache.tune(before, limit=2, progress=lambda *done: calls.append(done))
    after = program_for(cache, x)
    assert after is not before
    assert calls == [(1, 2), (2, 2)]
    assert all(planner.is_tuned(problem, device) for problem in after.problems)
    assert error(after.run_on_host([x])[0], reference(x)) < 1e-5


def test_a_kind_of_node_can_be_added_from_outside(device):
    text = "kernel void sums(global float *x, long i, global float *y, long j) { y[j] = x[i] + x[i + 1]; }"

    @dataclass(frozen=True)
    class FirstTwo(Op):
        def order(self, name, shape, layouts):
            return tuple(range(len(shape)))

        def accepts(self, name, layout):
            return layout.is_dense()

        def lower(self, layouts, target):
            return Recipe((Launch(text, "sums", (Operand("input"), Operand("output")), (1,), (1,)),))

    x = channels_last(normal(1, 2, 3, 4))
    [found] = run(device, lambda g, x: g.add(FirstTwo(), {"input": x}, (), np.float32), x)
    assert found == x[0, 0, 0, 0] + x[0, 0, 0, 1]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda g, x: x + np.zeros(3), "do not broadcast"),
        (lambda g, x: g.reshape(x, (7, -1)), "cannot reshape"),
        (lambda g, x: g.transpose(x, (0, 0, 1, 2)), "cannot transpose"),
        (lambda g, x: g.reduce("sum", x, 4), "no axis 4"),
        (lambda g, x: g.concat([x, np.zeros((1, 2, 3, 5))], 1), "cannot concatenate"),
        (lambda g, x: g.conv(x, normal(4, 3, 1, 1)), "has 2 channels"),
        (
            lambda g, x: g.conv(x, normal(4, 2, 1, 1), windows=windows_of((1, 1), stride=(0, 1))),
            "out of range",
        ),
        (lambda g, x: g.matmul(x, normal(3, 3)), "cannot multiply"),
        (lambda g, x: g.pool("max", x, windows_of((9, 9))), "does not suit"),
        (lambda g, x: g.gather(x, [2], 1), "outside axis 1"),
        (lambda g, x: g.top_k(x, 5, 3), "top 5"),
        (lambda g, x: g.apply("xor", x, x), "takes integers"),
        (lambda g, x: g.pad(x, [(0, 2**40), (0, 0), (0, 0), (0, 0)]), "limit"),
    ],
)
def test_a_mistake_in_a_graph_is_named(mistake, words):
    g = Graph()
    with pytest.raises(clconv.Error, match=words):
        mistake(g, g.input((1, 2, 3, 4), np.float32))


def test_a_wrong_feed_is_refused(device):
    program = program_for(ProgramCache(device), normal(20, 64))
    with pytest.raises(clconv.Error, match=r"shape \(20, 64\), not \(3, 64\)"):
        program.run([normal(3, 64)])
    with pytest.raises(clconv.Error, match="takes 1 inputs"):
        program.run([])
    with pytest.raises(clconv.Error, match="move it"):
        program.run([clconv.asarray(normal(20, 64), device=restricted(device))])


def test_what_a_device_cannot_hold_or_compute_is_refused(device):
    with pytest.raises(MemoryError, match="needs"):
        run(device, lambda g, x: g.expand(x, (2**20, 2**20, 4)) + 1, normal(4))
    with pytest.raises(clconv.Error, match="no float64"):
        run(restricted(device, hide=("float64",)), lambda g, x: g.cast(x, np.float64), normal(4))


def sum_and_flipped(g, x):
    """The second output reads the input after the first has been written."""
    y = network(g, x)
    return y, g.linear(g.slice(x, (slice(None, None, -1), slice(None))) + y, WEIGHT)


@on_each_kind
def test_a_program_writes_straight_into_given_tensors(each_kind, monkeypatch):
    x = normal(20, 64)
    program = compiled(each_kind, sum_and_flipped, x, any_layout=False)
    expected = program.run_on_host([x])
    whole = clconv.asarray(np.zeros((60, 64), np.float32), device=each_kind)
    monkeypatch.setattr("clconv.graph.program.copy_into", None)
    for start in 20, 0:
        given = whole[start : start + 20]
        first, second = program.run([x], out=[given, None])
        assert first is given
        np.testing.assert_array_equal(second.numpy(), expected[1])
    np.testing.assert_array_equal(whole.numpy(), np.concatenate([expected[0], expected[0], x * 0]))


@on_each_kind
def test_given_tensors_may_have_any_strides_or_be_inputs(each_kind):
    x = normal(20, 64)
    program = compiled(each_kind, sum_and_flipped, x, any_layout=False)
    expected = program.run_on_host([x])
    tensor = clconv.asarray(x, device=each_kind)
    transposed = clconv.asarray(np.zeros((96, 20), np.float32), device=each_kind).T
    program.run([tensor], out=[tensor, transposed])
    np.testing.assert_array_equal(tensor.numpy(), expected[0])
    np.testing.assert_array_equal(transposed.numpy(), expected[1])


def test_unsuitable_tensors_for_the_outputs_are_refused(device):
    x = normal(4, 6)
    program = compiled(device, lambda g, x: (x + 1, x * 2), x)
    good = clconv.asarray(x, device=device)
    for out, message in (
        ([good], "2 outputs"),
        ([x, None], "must be a Tensor"),
        ([good[1:], None], "has shape"),
        ([None, good.astype(np.float16)], r"out\[1\] has type"),
        ([good, good[::-1]], "overlaps an earlier"),
        ([clconv.asarray(x, device=restricted(device)), None], "the network runs on"),
    ):
        with pytest.raises(clconv.Error, match=message):
            program.run([x], out=out)


def test_a_program_runs_through_pinned_memory_where_it_cannot_borrow(gpu):
    variant, x = restricted(gpu), normal(20, 64)
    variant._backend.shares_host_memory = False
    program = program_for(ProgramCache(variant), x)
    assert error(program.run_on_host([x])[0], reference(x)) < 1e-5
    assert error(program.run([x])[0].numpy(), reference(x)) < 1e-5
