"""The session as a drop-in: feeds, outputs, files, refusals, threads and patching."""

import multiprocessing
import pickle
import queue
import random
import subprocess
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import clconv
from clconv.onnx import InferenceSession, patch
from clconv.runtime.compiler import Compiler
from convolutions import error
from onnx_models import assert_alike, assert_matches, normal, one_node, parse, peer, serialized

GRAPH = """(float[n, 3, h, w] x) => (float[n, 4] scores, float[n, 8, h, w] features) {
    c = Conv<pads = [1, 1, 1, 1]>(x, weight, bias)
    features = Relu(c)
    pooled = GlobalAveragePool(features)
    flat = Flatten(pooled)
    scores = Gemm<transB = 1>(flat, head)
}"""
X = normal(2, 3, 6, 7)


def small_model():
    return parse(GRAPH, weight=normal(8, 3, 3, 3), bias=normal(8), head=normal(4, 8))


MODEL = serialized(small_model())
EXPECTED = peer(MODEL).run(None, {"x": X})


@pytest.fixture(scope="module")
def session():
    return InferenceSession(MODEL, onnxruntime.SessionOptions(), ["CUDAExecutionProvider"], [{}])


# Running.


def test_describes_the_model_as_onnxruntime_does(session):
    for ask in ("get_inputs", "get_outputs"):
        found, expected = (
            [(x.name, x.type, x.shape) for x in getattr(s, ask)()] for s in (session, peer(MODEL))
        )
        assert found == expected
    session.get_inputs()[0].shape[1] = 5
    assert session.get_inputs()[0].shape[1] == 3
    assert "CPUExecutionProvider" in session.get_providers()


def test_outputs_by_name_are_plain_arrays_of_their_own(session):
    first = session.run(["features", "scores", "features"], {"x": X})
    session.run(None, {"x": -X})
    assert_alike(first, [EXPECTED[1], EXPECTED[0], EXPECTED[1]])
    assert all(type(y) is np.ndarray and y.flags.c_contiguous and y.flags.writeable for y in first)
    assert not np.shares_memory(first[0], first[2])
    assert_alike(session.run([], input_feed={"x": X}, run_options=onnxruntime.RunOptions()), EXPECTED)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
        lambda x: x[..., ::-1].copy()[..., ::-1],
        onnxruntime.OrtValue.ortvalue_from_numpy,
    ],
)
def test_feeds_in_any_form(session, form):
    assert_alike(session.run(None, {"x": form(X)}), EXPECTED)


def test_tensors_give_tensors(session):
    found = session.run(None, {"x": clconv.asarray(np.concatenate([-X, X]))[2:]})
    assert all(isinstance(y, clconv.Tensor) for y in found)
    assert_alike([y.numpy() for y in found], EXPECTED)


def test_half_precision_keeps_the_models_types():
    session = InferenceSession(MODEL, dtype="float16")
    found = session.run(None, {"x": X})
    assert_alike(found, EXPECTED, 2e-3)
    assert error(found[1], EXPECTED[1]) > 1e-5
    assert_alike(session.run(None, {"x": X.astype(np.float16)}), EXPECTED, 2e-3)


def test_eight_threads_share_one_session():
    session, theirs = InferenceSession(MODEL), peer(MODEL)
    feeds = [{"x": normal(2, 3, 6 + seed % 3, 7, seed=seed)} for seed in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for feed, found in zip(feeds, pool.map(lambda feed: session.run(None, feed), feeds), strict=True):
            assert_alike(found, theirs.run(None, feed))


def test_a_pickled_session_needs_no_file(tmp_path, session):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    data = pickle.dumps(InferenceSession(path, onnxruntime.SessionOptions()))
    path.unlink()
    assert_alike(pickle.loads(data).run(None, {"x": X}), EXPECTED)


@pytest.mark.thorough
def test_a_session_goes_to_a_spawned_process(session):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_alike(pool.submit(session.run, None, {"x": X}).result(), EXPECTED)


def test_run_async(session):
    answers = queue.SimpleQueue()
    session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), "mine")
    outputs, *rest = answers.get(timeout=60)
    assert rest == ["mine", ""]
    assert_alike(outputs, EXPECTED)


@pytest.mark.parametrize("place", [np.array, clconv.asarray])
def test_run_async_has_read_its_inputs_when_it_returns(session, place, monkeypatch):
    started, answers, x = [], queue.SimpleQueue(), place(X)
    with monkeypatch.context() as patched:
        patched.setattr(threading.Thread, "start", lambda thread: started.append(thread))
        session.run_async(None, {"x": x}, lambda outputs, *_: answers.put(outputs), None)
    clconv.gaussian_blur(place(-X[0]), 0, out=x[0])
    np.testing.assert_array_equal(np.asarray(x)[0], -X[0])
    started[0].start()
    assert_alike([np.asarray(y) for y in answers.get(timeout=60)], EXPECTED)


def test_run_async_reports_any_failure_to_the_callback(monkeypatch):
    session, answers = InferenceSession(MODEL), queue.SimpleQueue()
    monkeypatch.setattr(session, "run", lambda *_: bytearray(2**62))
    session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), "mine")
    assert answers.get(timeout=60) == ([], "mine", "MemoryError()")


def test_inputs_that_decide_shapes_and_weights_that_a_feed_replaces():
    model = parse(
        "(float[6] x, int64[2] shape, float[1] gain) => (float[a, b] y) { z = Reshape(x, shape) y = Mul(z, gain) }",
        gain=np.float32([2]),
    )
    feeds = [{"x": normal(6), "shape": np.array(shape)} for shape in ([2, 3], [3, 2])]
    session = assert_matches(model, *feeds, feeds[0] | {"gain": np.float32([5])})
    assert [x.name for x in session.get_inputs()] == ["x", "shape"]
    assert [x.name for x in session.get_overridable_initializers()] == ["gain"]
    with pytest.raises(ValueError, match=r"Reshape node 'z' cannot take float32\[6\].*to \(4, 4\)"):
        session.run(None, feeds[0] | {"shape": np.array([4, 4])})


@pytest.mark.parametrize(
    ("names", "feed", "kind", "message"),
    [
        (None, {"input": X}, ValueError, r"no input named 'input'; it takes \['x'\]"),
        (None, {}, ValueError, "'x' is missing"),
        (None, X, TypeError, "must be a dict"),
        (None, {"x": X.astype(float)}, TypeError, "is float64, but the model takes float32"),
        (None, {"x": X.astype(np.float16)}, TypeError, "is float16"),
        (None, {"x": None}, TypeError, "not None"),
        (None, {"x": X[0]}, ValueError, r"shape \[3, 6, 7\], but the model takes \['n', 3, 'h', 'w'\]"),
        (None, {"x": X[:, :2]}, ValueError, r"shape \[2, 2, 6, 7\]"),
        (["logits"], {"x": X}, ValueError, "no output named 'logits'"),
        ("scores", {"x": X}, TypeError, "must be a list"),
    ],
)
def test_bad_feeds(session, names, feed, kind, message):
    with pytest.raises(kind, match=message) as caught:
        session.run(names, feed)
    assert isinstance(caught.value, clconv.Error)


@pytest.mark.parametrize("options", [{"dtype": "int8"}, {"precision": "low"}, {"devise": "cpu"}])
def test_bad_options(options):
    for call in (lambda: InferenceSession(MODEL, **options), lambda: patch(**options)):
        with pytest.raises(clconv.Error, match=next(iter(options))):
            call()


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [
        ("Pad", [X, [0, 0, 10**6, 10**6] * 2]),
        ("Resize", [X, None, np.float32([1, 1, 10**5, 10**5])]),
        ("Expand", [X, [10**5, 10**5, 1, 1, 1, 1]]),
    ],
)
def test_a_result_beyond_memory_is_refused_and_the_device_still_works(session, operator, inputs):
    model, feed = one_node(operator, inputs)
    with pytest.raises(MemoryError) as caught:
        InferenceSession(serialized(model)).run(None, feed)
    assert isinstance(caught.value, clconv.Error)
    assert_alike(session.run(None, {"x": X}), EXPECTED)


def test_names_never_reach_kernel_source(monkeypatch):
    model, sources, compile_program = small_model(), [], Compiler.program
    monkeypatch.setattr(
        Compiler, "program", lambda self, text: sources.append(text) or compile_program(self, text)
    )

    def odd(name):
        return f'*/ "zebra" \n#error {name}'

    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.name = odd(value.name)
    for node in model.graph.node:
        node.name, node.input[:], node.output[:] = (
            odd(node.op_type),
            map(odd, node.input),
            map(odd, node.output),
        )
    session = InferenceSession(serialized(model))
    assert_alike(session.run(None, {odd("x"): X}), EXPECTED)
    assert odd("Conv") in [layer.label for layer in session.profile({odd("x"): X})]
    assert sources
    assert not any("zebra" in text for text in sources)


# Loading.


def test_one_message_names_all_that_is_unsupported():
    model = parse(
        """(float[1, 1, 4, 4] x, string[1] words) => (float[n] y) {
            a = Det(x)
            b = com.microsoft.BeamSearch(a)
            c = Resize<mode = "area", flavour = 1>(b, "", scales)
            d = Cast<to = 17>(c)
            e = NonZero(d)
            y = If(flag) <then_branch = t () => (float[n] p) { p = StringSplit(e) },
                          else_branch = f () => (float[n] q) { q = Identity(e) }>
        }""",
        scales=np.ones(4, np.float32),
        flag=True,
    )
    with pytest.raises(NotImplementedError) as caught:
        InferenceSession(serialized(model))
    parts, _, ways_out = str(caught.value).partition(": ")[2].partition(". Either ")
    assert all(
        way in ways_out for way in ("convert those tensors", "export the model without", "fallback=True")
    )
    assert parts.split("; ") == [
        "Cast (to=float8e4m3fn)", "Det",
        "Resize (mode='area', the attribute flavour)", "StringSplit", "com.microsoft.BeamSearch", "inputs (string)",
    ]  # fmt: skip


def body(nodes, opset=17):
    return serialized(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}", opset))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (MODEL[: len(MODEL) // 2], "cut short"),
        (MODEL[:2], "cut short"),
        (b"\x89PNG\r\n\x1a\n", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x14\0\0\0ORTM\0\0", r"\.ort format"),
        (body("y = Add(x, x)", 6), "opset 6, and clconv reads 7"),
        (body("y = Relu(x)", 999), "opset 999"),
        (body("y = HardSwish(x)", 11), "not in opset 11"),
        (body("y = Relu(z)"), "uses 'z', which nothing in it makes"),
        (body("y = Relu(z) z = Relu(y)"), "depends on itself"),
        (body("y = Relu(x) y = Neg(x)"), "made by both"),
        (body("y = Add(x)"), "1 inputs, which is too few"),
        (body("y = Concat(x, x)"), "lacks the attribute axis"),
        (body("y = Softmax<axis = 0.5>(x)"), "must be of type INT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, content, message):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(clconv.Error, match=message):
        InferenceSession(path)


def test_bad_paths(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(OSError, match="cannot read"):
            InferenceSession(path)
    with pytest.raises(TypeError, match="path or bytes"):
        InferenceSession(None)


def test_local_functions_unsorted_nodes_and_branches():
    model = parse(
        """(float[n] x) => (float[n] y) {
            y = If(is_one) <then_branch = t () => (float[n] p) { p = Neg(z) },
                            else_branch = f () => (float[n] q) { q = Add(z, x) }>
            z = local.Twice(x)
            count = Size(x)
            is_one = Equal(count, one)
        }
        <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }""",
        one=1,
    )
    session = InferenceSession(serialized(model))
    assert session.run(None, {"x": [3]})[0].tolist() == [-6]
    assert session.run(None, {"x": [3, 4]})[0].tolist() == [9, 12]


@pytest.fixture
def external(tmp_path):
    """Saves the model in a folder with its weights beside it, under the location that the test then gives."""
    folder = tmp_path / "model"
    folder.mkdir()
    model = small_model()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)

    def located(location="weights"):
        for tensor in model.graph.initializer:
            next(entry for entry in tensor.external_data if entry.key == "location").value = str(location)
        (folder / "model.onnx").write_bytes(serialized(model))
        return folder / "model.onnx"

    return located


def test_external_weights_beside_below_and_in_a_hubs_cache(external, tmp_path):
    folder = external().parent
    assert_alike(InferenceSession(external()).run(None, {"x": X}), EXPECTED)
    (folder / "deep").mkdir()
    (folder / "weights").rename(folder / "deep" / "weights")
    assert_alike(InferenceSession(external("deep/weights")).run(None, {"x": X}), EXPECTED)
    (blobs := tmp_path / "blobs").mkdir()
    for number, file in enumerate((folder / "model.onnx", folder / "deep" / "weights")):
        file.symlink_to(file.rename(blobs / str(number)))
    assert_alike(InferenceSession(folder / "model.onnx").run(None, {"x": X}), EXPECTED)


def test_external_weights_stay_inside_the_folder(external, tmp_path):
    folder = external().parent
    outside = (folder / "weights").rename(tmp_path / "weights")
    (folder / "link").symlink_to(outside)
    for location in ("../weights", "deep/../../weights", outside, "link"):
        with pytest.raises(clconv.Error, match="outside the model's folder"):
            InferenceSession(external(location))


def test_external_weights_that_cannot_be_read(external):
    path = external()
    with pytest.raises(clconv.Error, match="pass the model's path"):
        InferenceSession(path.read_bytes())
    (path.parent / "weights").write_bytes(bytes(100))
    with pytest.raises(clconv.Error, match="cut short"):
        InferenceSession(path)
    with pytest.raises(clconv.Error, match="No such file"):
        InferenceSession(external("absent"))


FUZZED = parse(
    """(float[1, 2, 4, 4] x) => (float[n, m] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [1, 1], group = 2>(x, w)
        b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
        c = Resize<mode = "linear">(b, "", scales)
        d = Concat<axis = 1>(c, x)
        e, f = Split<axis = 1>(d)
        g = Pad(e, pads)
        h = Slice(g, starts, ends)
        i = Transpose<perm = [0, 2, 3, 1]>(h)
        s = Constant<value_ints = [2, -1]>()
        j = Reshape(i, s)
        y = Softmax<axis = 1>(j)
    }""",
    w=normal(2, 1, 3, 3), scales=np.float32([1, 1, 2, 2]), pads=[0, 0, 1, 1] * 2, starts=[0, 1], ends=[1, 2],
)  # fmt: skip


def mutations(count):
    rng, original = random.Random(count), serialized(FUZZED)
    for _ in range(count):
        data = bytearray(original)
        for place in rng.sample(range(len(data)), rng.choice([1, 1, 2])):
            data[place] = rng.choice([0, 1, 2, 3, 127, 255, data[place] ^ 1 << rng.randrange(8)])
        yield bytes(data[: rng.choice([None] * 19 + [rng.randrange(len(data))])])


@pytest.mark.parametrize(
    ("count", "compiles"),
    [
        pytest.param(1500, False, marks=pytest.mark.thorough),
        pytest.param(60, True, marks=pytest.mark.thorough),
        pytest.param(1000, True, marks=pytest.mark.slow),
    ],
)
def test_fuzzed_models_give_a_result_or_an_error(monkeypatch, count, compiles):
    # One changed byte of a padding makes a valid model of 15 GB.
    monkeypatch.setattr(clconv.device()._backend.memory, "_largest", 2**26)
    if not compiles:  # the graph is still built
        monkeypatch.setattr("clconv.graph.program_cache.Program", built_only)
    outcomes = set()
    for data in mutations(count):
        try:
            InferenceSession(data).run(None, {"x": normal(1, 2, 4, 4)})
            outcomes.add("ran")
        except clconv.Error:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def built_only(graph, store, options):
    return types.SimpleNamespace(run_on_host=lambda inputs: [])


# Patching.


def test_patch_reaches_modules_that_hold_the_class_and_is_undone(monkeypatch):
    original, library = onnxruntime.InferenceSession, types.ModuleType("library")
    library.InferenceSession = original
    monkeypatch.setitem(sys.modules, "library", library)
    earlier = original(MODEL)
    with patch(dtype="float16"):
        session = library.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
        assert isinstance(session, InferenceSession)
        assert isinstance(session, onnxruntime.InferenceSession)
        assert_alike(earlier.run(None, {"x": X}), EXPECTED)
    assert onnxruntime.InferenceSession is library.InferenceSession is original
    found = pickle.loads(pickle.dumps(session)).run(None, {"x": X})
    assert 1e-5 < error(found[1], EXPECTED[1]) < 2e-3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("hidden", "call", "extra"),
    [
        ("onnx", "clconv.onnx", "onnx"),
        ("onnxruntime", "clconv.onnx.patch()", "ocr"),
        ("sgfmill", "clconv.leela.planes('x')", "leela"),
    ],
)
def test_a_missing_extra_names_its_command(hidden, call, extra):
    script = f"import sys, clconv; sys.modules[{hidden!r}] = None; {call}"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert f"pip install '.[{extra}]'" in run.stderr.splitlines()[-1]
