"""Models whose shapes and branches depend on their data, against onnxruntime."""

import _thread
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import clconv
from clconv.graph import resizable
from clconv.onnx import InferenceSession, control_flow, runner
from clconv.runtime import binder
from clconv.runtime.device import restricted
from onnx_models import assert_alike, assert_matches, normal, one_node, parse, peer, serialized

thorough, slow = pytest.mark.thorough, pytest.mark.slow


@pytest.fixture(autouse=True)
def plans(monkeypatch):
    """The segments that have been planned. A failure with symbols raises, where a session would use plain numbers."""
    made, segment = [], runner.Segment
    monkeypatch.setattr(runner, "Segment", lambda *arguments: made.append(segment(*arguments)) or made[-1])
    monkeypatch.setattr(runner, "suppress", lambda kind: nullcontext())
    return made


def ints(*numbers):
    return np.array(numbers, np.int64)


def with_positives(count, length=40):
    x = -abs(normal(length))
    x[np.random.default_rng(count).permutation(length)[:count]] *= -1
    return x


POSITIVES = parse(
    """(float[n] x) => (y, places) {
        mask = Greater(x, zero)
        places = NonZero(mask)
        picked = Compress(x, mask)
        y = Neg(picked)
    }""",
    zero=np.float32(0),
)


def test_new_counts_and_lengths_share_a_plan(plans):
    session = assert_matches(POSITIVES, *({"x": with_positives(n, 2 * n + 1)} for n in (17, 20)))
    planned = len(plans)
    for count in range(16, 60, 3):
        x = with_positives(count, 130 - count)
        assert_alike(session.run(None, {"x": x}), [-x[x > 0], np.array(np.nonzero(x > 0))])
    assert len(plans) == planned


@pytest.mark.kernels  # on PoCL, a new size also takes over the team's job
def test_a_new_size_creates_no_kernel_objects_and_old_sizes_stay_right(monkeypatch, device):
    """A GPU's vectors divide the length, so there the counts are all odd. Each mask takes several chunks."""
    counts = range(33, 81, 2) if device.kind == "gpu" else range(17, 41)
    session = assert_matches(POSITIVES, *({"x": with_positives(n, 2 * n + 1)} for n in counts[:6]))
    monkeypatch.setattr(binder, "checked_kernel", None)
    for count in [*reversed(counts), *(counts[index] for index in (0, 13, 0, -1, 1))]:
        x = with_positives(count, 2 * count + 1)
        assert_alike(session.run(None, {"x": x}), [-x[x > 0], np.array(np.nonzero(x > 0))])


@thorough
@pytest.mark.kernels
@pytest.mark.parametrize("is_building", [False, True])
def test_a_size_that_needs_other_kernels_in_the_middle_of_a_run(monkeypatch, is_building):
    """Four elements take narrower vectors. While another thread builds, the run starts again."""
    session = assert_matches(POSITIVES, *({"x": with_positives(n, 2 * n + 1)} for n in (17, 20)))
    if is_building:
        busy = Mock(side_effect=resizable._NeedsKernelsError)
        monkeypatch.setattr(resizable.ResizableProgram, "_lower_all_at_once", busy)
    for count in 4, 30_000, 18, 19, 600_000, 21:
        x = with_positives(count, 2 * count + 40)
        assert_alike(session.run(None, {"x": x}), [-x[x > 0], np.array(np.nonzero(x > 0))])
    assert not is_building or busy.called


def test_segments_share_the_recipes_of_like_steps(plans):
    """Each round keeps the positive elements and lowers them, so every segment has another length."""
    rounds = (
        f"m{i} = Greater(v{i}, zero) p{i} = Compress(v{i}, m{i}) v{i + 1} = Sub(p{i}, step)" for i in range(4)
    )
    model = parse(f"(float[n] v0) => (v4) {{ {' '.join(rounds)} }}", zero=np.float32(0), step=np.float32(0.2))
    assert_matches(model, *({"v0": normal(n)} for n in (200, 300, 250, 200)))
    first, second = ({step.form for step in plan._program._steps} for plan in plans[2:4])
    assert first == second


def test_nothing_selected_and_nothing_given():
    assert_matches(POSITIVES, {"x": with_positives(0)}, {"x": np.zeros(0, np.float32)})


def test_tensors_threads_pickles_profiles_and_tuning():
    session, x = InferenceSession(serialized(POSITIVES)), with_positives(17, 35)
    on_device = session.run(None, {"x": clconv.asarray(x)})
    assert_alike([y.numpy() for y in on_device], peer(POSITIVES).run(None, {"x": x}))
    assert "partition" in [layer.operator for layer in session.profile({"x": x})]
    session.tune({"x": x})
    copy = pickle.loads(pickle.dumps(session))

    def check(count):
        x = with_positives(count, 70)
        np.testing.assert_array_equal(copy.run(["y"], {"x": x})[0], -x[x > 0])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [*range(16, 60)] * 2))


COUNTING = """(int64 trips, float[16] x) => (float[16] y, float[n, 16] history) {
    y, history = Loop(trips, "", x) <body = b (int64 i, bool on, float[16] before)
        => (bool more, float[16] after, float[16] seen) {
        more = Identity(on)
        after = Add(before, x)
        seen = Identity(before)
    }>
}"""


def test_a_loop_plans_its_body_once_and_may_not_run_at_all(plans):
    session = assert_matches(parse(COUNTING), *({"trips": np.array(n), "x": normal(16)} for n in (3, 0)))
    planned = len(plans)
    y, history = session.run(None, {"trips": np.array(100), "x": np.ones(16, np.float32)})
    np.testing.assert_array_equal(history[:, 0], np.arange(1, 101))
    assert y[0] == 101
    assert len(plans) <= planned + 1  # for the number of trips


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores SIGINT, and with it `interrupt_main`."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_a_loop_that_never_ends():
    session = InferenceSession(serialized(parse(COUNTING)))
    session.run(["y"], {"trips": np.array(2), "x": normal(16)})
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        session.run(["y"], {"trips": np.array(2**63 - 1), "x": normal(16)})
    assert session.run(["y"], {"trips": np.array(2), "x": np.ones(16, np.float32)})[0][0] == 3


ENDLESS = """
import signal, sys
import numpy as np
import clconv
from clconv.onnx import control_flow

def counter(iteration, plain=control_flow._counter):
    if iteration == 20:
        print("under way", flush=True)
    return plain(iteration)

signal.signal(signal.SIGINT, signal.default_int_handler)
control_flow._counter = counter
session, x = clconv.onnx.InferenceSession(sys.argv[1]), np.ones(16, np.float32)
try:
    session.run(["y"], {"trips": np.array(2**63 - 1), "x": x})
except KeyboardInterrupt:
    print(session.run(["y"], {"trips": np.array(2), "x": x})[0][0])
"""


@thorough
@pytest.mark.kernels  # so that it also runs on PoCL, where clconv's own threads run the kernels
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_real_sigint_stops_a_loop_and_the_session_still_works(tmp_path):
    (tmp_path / "loop.onnx").write_bytes(serialized(parse(COUNTING)))
    command = [sys.executable, "-c", ENDLESS, tmp_path / "loop.onnx"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "under way\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0] == "3.0\n"
        finally:
            process.kill()


@pytest.mark.parametrize(("seconds", "most_queued"), [(1e-6, 256), (0.01, 16), (3, 1)])
def test_a_loop_queues_little_work_that_ctrl_c_would_have_to_wait_for(monkeypatch, seconds, most_queued):
    done, waits = [], [0]
    monkeypatch.setattr(control_flow, "time", SimpleNamespace(perf_counter=lambda: waits[-1] * seconds))
    device = SimpleNamespace(synchronize=lambda: waits.append(len(done)))
    for iteration in control_flow._iterations(1000, device):
        done.append(iteration)
    assert done == list(range(1000))
    assert max(np.diff(waits)) == most_queued


def test_a_computed_shape_beyond_memory_is_refused_even_if_it_is_only_reduced():
    model = parse(
        "(int64[a, b] x) => (y) { size = Reshape(x, flat) many = Expand(x, size) y = ReduceSum(many) }",
        flat=ints(-1),
    )
    session = InferenceSession(serialized(model))
    for count in 2**44, 50, 2**45:
        with (
            nullcontext() if count == 50 else pytest.raises(MemoryError, match=rf"{count}\).*split the work")
        ):
            assert session.run(None, {"x": ints(count)[None]})[0].item() == 2500


@pytest.mark.parametrize("filling", ["ConstantOfShape(size)", "Expand(x, size)", "Range(zero, count, one)"])
def test_a_computed_shape_beyond_memory_is_refused(monkeypatch, filling):
    monkeypatch.undo()
    model = parse(
        f"(int64[a, b] x) => (y) {{ size = Reshape(x, flat) count = Squeeze(size) y = {filling} }}",
        flat=ints(-1), zero=np.int64(0), one=np.int64(1),
    )  # fmt: skip
    session = InferenceSession(serialized(model))
    for count in 5, 2**44, 7, 2**45, 2**62, -3 if "Range" not in filling else 2**63 - 1:
        with (
            nullcontext()
            if 0 < count < 9
            else pytest.raises(clconv.Error, match=r"largest buffer|shape|range")
        ):
            assert session.run(None, {"x": ints(count)[None]})[0].size == count


def test_random_numbers_of_a_computed_shape_do_not_fill_the_hosts_memory(monkeypatch):
    monkeypatch.undo()
    model = parse(
        "(int64[a, b] x) => (y) { size = Reshape(x, flat) c = ConstantOfShape(size) y = RandomUniformLike(c) }",
        flat=ints(-1),
    )
    with pytest.raises(clconv.Error, match=r"limit|largest buffer"):
        InferenceSession(serialized(model)).run(None, {"x": ints(2**40)[None]})


def test_sizes_from_an_input_stop_making_plans(plans):
    model = parse("(int64[1] n, float[99] x) => (y) { y = Slice(x, start, n) }", start=ints(0))
    assert_matches(model, *({"n": ints(n), "x": normal(99)} for n in range(16, 60)))
    assert 0 < len(plans) <= 2


#: Graphs from `x`, which is float[n, 6], to `y`. Its first column has `k` positive numbers, and `rows` are those rows.
GRAPHS = {
    "range": "r = Range(zero, k, one) f = Cast<to = 1>(k) s = Range(none, f, half) y = Cast<to = 1>(r) z = Abs(s)",
    "slice": "y = Slice(x, ks, end) z = Slice(x, ks, start, axis, back)",
    "reshape": "s = Concat<axis = 0>(ks, pair) y = Reshape(rows, s) z = Flatten<axis = 0>(rows)",
    "fill": "s = Concat<axis = 0>(ks, pair) c = ConstantOfShape(s) y = Cos(c) t = Shape(rows) z = Expand(half, t)",
    "top_k": "y, z = TopK<axis = 0>(x, ks)",
    "tile": "s = Concat<axis = 0>(ones, ks) y = Tile(x, s) d = Add(k, one) z = OneHot(start, d, levels)",
    "pad": "s = Concat<axis = 0>(ks, ones, start, ones) y = Pad(rows, s) z = Pad<mode = \"edge\">(x, s)",
    "split": "n = Shape<end = 1>(x) m = Sub(n, ks) s = Concat<axis = 0>(ks, m) y, z = Split(x, s)",
    "reduce": "y = ReduceSum(rows, axis) s = Softmax<axis = 0>(rows) z = CumSum(s, zero)",
    "products": "y = MatMul(rows, w) t = Transpose(rows) z = MatMul(rows, t)",
    "convolve": "t = Transpose(rows) s = Unsqueeze(t, axis) p = Pad(s, margins) y = Conv<strides = [2]>(p, taps) "
    "z = ConvTranspose<strides = [2]>(p, taps)",
    "resize": "s = Add(ks, three) t = Concat<axis = 0>(s, three) y = Resize<mode = \"linear\">(x, , , t) "
    "z = Resize(x, , scales)",
    "scatter": "t = Transpose(places) y = ScatterND<reduction = \"add\">(x, t, rows) s = Shape(rows) i = Expand(t, s) "
    "u = Neg(rows) z = ScatterElements(x, i, u)",
    "spectra": "s = Unsqueeze(rows, last) t = Transpose<perm = [1, 0, 2]>(s) p = Pad(t, around) n = Add(k, one) "
    "y = DFT(p, n) z = STFT(p, one, , four)",
    "regions": "image = Unsqueeze(x, planes) corners = Slice(rows, start, fourth, ones) boxes = Mul(corners, corners) "
    "images = ConstantOfShape<value = int64[1] {0}>(ks) y = RoiAlign<sampling_ratio = 2>(image, boxes, images) "
    "b = Unsqueeze(boxes, axis) t = Transpose(rows) s = Unsqueeze(t, axis) z = NonMaxSuppression(b, s, end, half)",
    "unique": "r = Round(x) y, first, inverse, z = Unique<sorted = 0>(r)",
    "branch": """many = Greater(k, four) y = If(many) <
        then_branch = t () => (p) { big = Greater(rows, half) p = NonZero(big) },
        else_branch = f () => (q) { q = Cast<to = 7>(rows) }>
        z = If(many) <then_branch = t () => (r) { r = Abs(x) }, else_branch = f () => (s) { s = Neg(rows) }>""",
    "while": """y, z = Loop(, yes, rows) <body = b (int64 i, bool on, float[k, 6] v) => (bool more, w2, top) {
        w2 = Mul(v, half) a = Abs(w2) total = ReduceSum<keepdims = 0>(a)
        more = Greater(total, half) top = Identity(i) }>""",
    "growing": """y = Loop(k, yes, x) <body = b (int64 i, bool on, float[m, 6] v) => (bool more, longer) {
        more = Identity(on) row = Gather(rows, i) line = Unsqueeze(row, axis) longer = Concat<axis = 0>(line, v) }>
        z = Identity(k)""",
    "sequence": """empty = SequenceConstruct(x) parts = SplitToSequence(x)
        all = Loop(k, yes, empty) <body = b (int64 i, bool on, seq(float[m, 6]) s) => (bool more, seq(float[m, 6]) t) {
        more = Identity(on) part = SequenceAt(parts, i) e = Exp(part) t = SequenceInsert(s, e) }>
        fewer = SequenceInsert(all, rows, zero) kept = SequenceErase(fewer) y = ConcatFromSequence<axis = 0>(kept)
        z = SequenceLength(all)""",
    "scan": """first = Gather(x, zero) y, z = Scan(first, x) <num_scan_inputs = 1, scan_input_directions = [1],
        scan_output_axes = [1], body = b (float[6] s, float[6] row) => (float[6] t, float[6] u) {
        t = Add(s, row) u = Relu(t) }>""",
}  # fmt: skip


def selecting(nodes):
    return parse(
        f"""(float[n, 6] x) => (y, z) {{
            column = Gather<axis = 1>(x, zero) mask = Greater(column, none) places = NonZero(mask)
            flags = Cast<to = 7>(mask) k = ReduceSum<keepdims = 0>(flags) ks = Unsqueeze(k, axis)
            rows = Compress<axis = 0>(x, mask)
            {nodes}
        }}""",
        zero=np.int64(0), one=np.int64(1), four=np.int64(4), none=np.float32(0), half=np.float32(0.5), yes=True,
        start=ints(0), end=ints(2**63 - 1), axis=ints(0), back=ints(-2), ones=ints(1), three=ints(3), pair=ints(2, 3),
        margins=ints(0, 0, 2, 0, 0, 2), levels=np.float32([0, 1]), scales=np.float32([1.7, 2]), w=normal(6, 4),
        taps=normal(6, 6, 3), last=ints(2), around=ints(0, 2, 0, 0, 2, 0), planes=ints(0, 1), fourth=ints(4),
    )  # fmt: skip


def feed_with(count, length):
    x = normal(length, 6)
    x[:, 0] = with_positives(count, length)
    return {"x": x}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=thorough if name in ("slice", "branch", "sequence") else slow)
        for name in GRAPHS
    ],
)
def test_operators_follow_a_computed_count(plans, name):
    model = selecting(GRAPHS[name])
    session = assert_matches(model, feed_with(17, 37), feed_with(21, 43), feed_with(18, 47))
    planned, theirs = len(plans), peer(model)
    for feed in feed_with(19, 50), feed_with(24, 33), feed_with(0, 35):
        assert len(plans) == planned or name == "sequence"  # SplitToSequence makes a value for each row
        assert_alike(session.run(None, feed), theirs.run(None, feed))


@slow
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_slices(axis, is_sorted):
    x = np.random.default_rng(0).integers(0, 2, (40, 3, 1)).astype(np.float32)
    model, feed = one_node(
        "Unique", [x], outputs=4, sorted=is_sorted, **({} if axis is None else {"axis": axis})
    )
    assert_matches(model, feed)


@thorough
def test_computed_indices_outside_their_axis_touch_nothing():
    data, places = normal(3, 4), ints(0, 4, 1, -5, -1, -1, 2**62, 0, -(2**63), 1).reshape(5, 2)
    model = parse(
        """(float[3, 4] x, int64[n, 2] places) => (taken, put) {
            taken = GatherND(x, places) put = ScatterND(x, places, nines)
        }""",
        nines=np.full(5, 9, np.float32),
    )
    taken, put = InferenceSession(serialized(model)).run(None, {"x": data, "places": places})
    np.testing.assert_array_equal(taken, [0, 0, data[-1, -1], 0, 0])
    data[-1, -1] = 9
    np.testing.assert_array_equal(put, data)


@slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_values_cross_a_cut(dtype):
    model = selecting("p = MatMul(x, w) q = Compress<axis = 0>(p, mask) y = Relu(q) z = Identity(p)")
    assert_matches(model, feed_with(17, 37), feed_with(21, 43), bound=2e-2, dtype=dtype)


@thorough
@pytest.mark.parametrize(
    "ending", ["y = Identity(p)", "on = Greater(x, x) off = Not(on) m = Squeeze(off) y = Compress(p, m)"]
)
def test_an_overflow_in_float16_warns_once(ending):
    model = parse(f"(float[1, 16] x) => (y) {{ p = MatMul(x, w) {ending} }}", w=abs(normal(16, 16)) + 1)
    session, x = InferenceSession(serialized(model), dtype="float16"), np.ones((1, 16), np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for scale in 1, np.nan:
            session.run(None, {"x": x * scale})
        assert not caught
        for _ in range(2):
            assert np.isinf(session.run(None, {"x": x * 3e4})[0]).all()
    (warning,) = caught
    assert "'y' holds infinity" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[2] x) => (y) { y = SequenceConstruct(x) }", r"outputs \(sequence type\).*plain tensors"),
        ("(float[2] x, bool on) => (y) { y = Dropout(x, , on) }", "training_mode.*export the model"),
        ("(float[1, 1, 2, 2, 2, 2] x) => (y) { y = Conv(x, x) }", "4 spatial axes.*fallback=True"),
        (
            "(float[2] x, int64 n) => (y) { y = Loop(n, , x) <body = b (i, on, v) => (on, w) {w = Cast<to = 8>(v)}> }",
            r"Cast \(to=string\)",
        ),
        (
            "(float[2] x, int64 n) => (y) { y = Loop(n, , x) <body = b (i, on) => (on, w) { w = Abs(x) }> }",
            "2 inputs",
        ),
        (
            "(float[2] x) => (y) { y = Scan(x) <num_scan_inputs = 2, body = b (v) => (w) { w = Abs(v) }> }",
            "cannot scan",
        ),
    ],
)
def test_refusals_come_at_load(graph, message):
    with pytest.raises(clconv.Error, match=message):
        InferenceSession(serialized(parse(graph)))


def test_weights_alone_show_a_convolution_of_four_axes():
    model = parse("(float[] x) => (y) { y = Conv(x, w) }", w=normal(1, 1, 1, 1, 1, 1))
    with pytest.raises(NotImplementedError, match="4 spatial axes"):
        InferenceSession(serialized(model))


@pytest.mark.parametrize("node", ["Cast<to = 11>", "RandomNormalLike<dtype = 11>"])
def test_float64_is_refused_at_load_by_a_device_without_it(device, node):
    lesser = restricted(device, hide=("float64",))
    with pytest.raises(NotImplementedError, match=rf"no float64.*{node[:4]}.*export the model in float32"):
        InferenceSession(serialized(parse(f"(float[2] x) => (y) {{ y = {node}(x) }}")), device=lesser)
