"""What libraries do with onnxruntime's sessions beyond `run`: subclasses, bindings, private attributes, fallback."""

import json
import pickle
import warnings
from abc import ABC
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import OrtValue

import clconv
from clconv.onnx import InferenceSession, patch
from onnx_models import normal, parse, serialized

MODEL = serialized(
    parse("(float[n, 2, 2] x) => (float[n, 2, 2] y, float[n, 2, 2] z) { y = Neg(x) z = Identity(x) }")
)
REFUSED = serialized(parse("(float[n, 2, 2] x) => (float[n] y) { y = Det(x) }"))
X = normal(3, 2, 2)
ORIGINAL = onnxruntime.InferenceSession


class Reloading(onnxruntime.InferenceSession):
    """Pickles as its model, as insightface's does."""

    def __init__(self, model, **keywords):
        super().__init__(model, **keywords)
        self.source, self.device, self._model, self._options = model, "mine", "mine", "mine"

    def __getstate__(self):
        return {"source": self.source, "providers": self.get_providers()}

    def __setstate__(self, state):
        self.__init__(state["source"], providers=state["providers"])


class Doubling(onnxruntime.InferenceSession, ABC):
    """Calls its base by name."""

    def __init__(self, model):
        onnxruntime.InferenceSession.__init__(self, model)
        self.factor = 2

    def run(self, *arguments):
        return [self.factor * y for y in onnxruntime.InferenceSession.run(self, *arguments)]


def first(session):
    return session.run(None, {"x": X})[0]


def test_subclasses_from_before_the_patch():
    earlier, doubling = Reloading(MODEL), Doubling(MODEL)
    with patch():
        session = Reloading(MODEL, providers=["CPUExecutionProvider"], root="unknown", devise=1)
        assert isinstance(session, InferenceSession)
        assert isinstance(session, Reloading)
        assert (type(session).__name__, session.device, session._model) == ("Reloading", "mine", "mine")
        assert isinstance(earlier, onnxruntime.InferenceSession)
        assert not isinstance(earlier, InferenceSession)
        copy = pickle.loads(pickle.dumps(Doubling(MODEL)))
        assert isinstance(copy, InferenceSession)
        for doubled in copy, doubling:
            np.testing.assert_array_equal(first(doubled), -2 * X)
    assert not isinstance(Reloading(MODEL), InferenceSession)
    copy = pickle.loads(pickle.dumps(session))
    assert copy._providers[0] == "OpenCLExecutionProvider"
    for each in earlier, session, copy:
        np.testing.assert_array_equal(first(each), -X)


def test_a_subclass_that_is_defined_under_the_patch():
    with patch(fallback=True):

        class Later(onnxruntime.InferenceSession):
            pass

        assert not isinstance(onnxruntime.InferenceSession(MODEL), Later)
        assert Later(MODEL).device is clconv.device()
        with pytest.warns(UserWarning, match="Det"):
            session = Later(REFUSED)
    np.testing.assert_allclose(first(session), np.linalg.det(X), rtol=1e-5)
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_patches_nest():
    outer = patch()
    with patch(fallback=True), pytest.warns(UserWarning, match="Det"):
        Reloading(REFUSED)
    with pytest.raises(NotImplementedError, match="Det"):
        Reloading(REFUSED)
    outer.undo()
    outer.undo()
    assert onnxruntime.InferenceSession is ORIGINAL
    assert type(Reloading(REFUSED)) is Reloading


@pytest.mark.parametrize("kind", [None, Reloading])
def test_a_refused_model_goes_to_onnxruntime_with_one_warning(kind):
    with patch(fallback=True, dtype="float16"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        make = kind or onnxruntime.InferenceSession
        ours = make(MODEL)
        theirs = make(REFUSED, providers=ours.get_providers(), provider_options=[{}, {}])
        for _ in range(2):
            np.testing.assert_allclose(first(theirs), np.linalg.det(X), rtol=1e-5)
        assert isinstance(theirs, make)
        assert isinstance(onnxruntime.IOBinding(theirs), onnxruntime.IOBinding)
    assert isinstance(ours, InferenceSession)
    assert type(theirs) is (kind or ORIGINAL)
    (warning,) = caught
    assert "onnxruntime runs this model" in str(warning.message)
    assert str(warning.message).endswith("Det")
    assert warning.filename == __file__


def test_a_damaged_model_does_not_fall_back():
    with patch(fallback=True), warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(clconv.Error, match="cut short"):
            onnxruntime.InferenceSession(MODEL[:40])
    with pytest.raises(clconv.Error, match="fallback must be True or False"):
        patch(fallback="no")


@pytest.mark.parametrize("is_patched", [False, True])
def test_what_libraries_read(tmp_path, is_patched):
    path = tmp_path / "model.onnx"
    path.write_bytes(MODEL)
    with patch():
        make = onnxruntime.InferenceSession if is_patched else InferenceSession
        session = make(path, device_id=0, enable_fallback=False, anything=1)
        assert make(MODEL)._model_path is None
    assert session._model_path == pickle.loads(pickle.dumps(session))._model_path == str(path)
    assert session._providers == session.get_providers() == list(session._provider_options)
    assert (session.end_profiling(), session.get_profiling_start_time_ns()) == ("", 0)


def test_a_patched_session_has_onnxruntimes_other_attributes():
    theirs = ORIGINAL(MODEL)
    with patch():
        ours = onnxruntime.InferenceSession(MODEL)
    assert isinstance(ours.get_session_options(), onnxruntime.SessionOptions)
    for name in "_inputs_meta", "_outputs_meta":
        found, expected = ([(x.name, x.type, x.shape) for x in getattr(s, name)] for s in (ours, theirs))
        assert found == expected
    assert ours._model_meta.graph_name == theirs._model_meta.graph_name
    with pytest.raises(clconv.Error, match=r"no get_tuning_results, .* outside clconv.onnx.patch"):
        ours.get_tuning_results()


def test_the_optimised_model_is_still_saved_under_the_patch(tmp_path):
    """At the default level, onnxruntime would write operators for one kind of processor."""
    model = parse(
        "(float[1, 8, 5, 5] x) => (float[1, 8, 3, 3] y) { a = Conv(x, w) y = Relu(a) }", w=normal(8, 8, 3, 3)
    )
    options, path = onnxruntime.SessionOptions(), tmp_path / "saved.onnx"
    options.optimized_model_filepath = str(path)
    with patch():
        assert isinstance(onnxruntime.InferenceSession(serialized(model), options), InferenceSession)
        assert isinstance(onnxruntime.InferenceSession(path), InferenceSession)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["FusedConv"]
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL


def test_a_profile_has_each_run(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = InferenceSession(MODEL, options)
    for _ in range(3):
        first(session)
    assert session.get_profiling_start_time_ns() > 0
    assert pickle.loads(pickle.dumps(session)).end_profiling() == ""
    file = Path(session.end_profiling())
    assert list(tmp_path.iterdir()) == [file]
    assert [event["name"] for event in json.loads(file.read_text())] == ["model_run"] * 3
    assert session.end_profiling() == ""
    np.testing.assert_array_equal(first(session), -X)


@pytest.fixture(params=["onnxruntime", "clconv", "patched"])
def session(request):
    """The same test must pass on onnxruntime itself."""
    if request.param == "patched":
        with patch():
            return onnxruntime.InferenceSession(MODEL)
    return (InferenceSession if request.param == "clconv" else ORIGINAL)(MODEL)


def test_binding_arrays_and_new_outputs(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [X, -X])
    z, y = binding.get_outputs()
    assert (z.shape(), z.device_name(), z.data_type()) == ([3, 2, 2], "cpu", "tensor(float)")

    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", y)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [X])
    (z,) = session.run_with_ort_values(["z"], {"x": y})
    np.testing.assert_array_equal(z.numpy(), -X)


def test_binding_the_callers_memory(session):
    x, y, z = X.copy(), np.zeros_like(X), OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", z)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal([y, z.numpy()], [-x, x])
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


def test_onnxruntimes_constructor_gives_a_binding_for_a_patched_session():
    with patch():
        session = onnxruntime.InferenceSession(MODEL)
    binding, state = onnxruntime.IOBinding(session), OrtValue.ortvalue_from_numpy(X.copy())
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-X, X])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s, b: b.bind_cpu_input("w", X), "no input named 'w'"),
        (lambda s, b: b.bind_output("w"), "no output named 'w'"),
        (lambda s, b: b.bind_output("y", "cuda"), "only the host's memory"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, [1, 2, 2], 0), "no address"),
        (lambda s, b: b.bind_output("y", buffer_ptr=X.ctypes.data), "needs its element_type"),
        (lambda s, b: b.bind_ortvalue_output("y", X), "needs an OrtValue"),
        (lambda s, b: s.run_with_iobinding(b), "no output is bound"),
        (lambda s, b: b.bind_output("y") or b.get_outputs(), "call run_with_iobinding first"),
        (lambda s, b: InferenceSession(MODEL).run_with_iobinding(b), "another session's"),
        (
            lambda s, b: (
                b.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(X[:1].copy()))
                or s.run_with_iobinding(b)
            ),
            r"is float32\[3, 2, 2\], but is bound to float32\[1, 2, 2\]",
        ),
    ],
)
def test_a_misused_binding(misuse, message):
    session = InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    with pytest.raises(clconv.Error, match=message):
        misuse(session, binding)
