"""Weights that onnxruntime's `SessionOptions` and `RunOptions` put in the place of a model's own."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import clconv
from clconv.onnx import InferenceSession, patch
from onnx_models import parse, serialized

X = np.float32([1, 2, 3])
GAIN, SHIFT, OTHER = np.float32([2, 2, 2]), np.float32([10, 20, 30]), np.float32([0, -5, 7])
as_value = onnxruntime.OrtValue.ortvalue_from_numpy
VALUE = as_value(OTHER)
needs_files_in_memory = pytest.mark.skipif(
    not hasattr(onnxruntime.SessionOptions, "add_external_initializers_from_files_in_memory"),
    reason="this version of onnxruntime takes no files in memory",
)


def affine(inputs="float[3] x"):
    return parse(
        f"({inputs}) => (float[3] y) {{ z = Mul(x, gain) y = Add(z, shift) }}", gain=GAIN, shift=SHIFT
    )


def options_after(method, *arguments):
    options = onnxruntime.SessionOptions()
    getattr(options, method)(*arguments)
    return options


def result(session, run_options=None):
    return session.run(None, {"x": X}, run_options)[0].tolist()


@pytest.fixture
def external(tmp_path):
    """The model, with each weight in a file of the weight's name."""
    path = tmp_path / "model.onnx"
    onnx.save(affine(), path, save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    return path


def test_add_initializer_is_honoured_and_copied():
    gain = OTHER.copy()
    value = as_value(gain)
    options = options_after("add_initializer", "gain", value)
    with patch():
        patched = onnxruntime.InferenceSession(serialized(affine()), sess_options=options)
    sessions = [InferenceSession(serialized(affine()), options), patched]
    gain[:] = 99
    for session in [*sessions, *pickle.loads(pickle.dumps(sessions))]:
        assert result(session) == [10, 10, 51]


@pytest.mark.parametrize(
    "body",
    [
        "gain = Constant<value = float[3] {2, 2, 2}>() y = Mul(x, gain)",
        """y = If(yes) <then_branch = a () => (float[3] u) <float[3] gain = {2, 2, 2}> { u = Mul(x, gain) },
                        else_branch = b () => (float[3] v) { v = Neg(x) }>""",
    ],
    ids=["a Constant node", "a branch"],
)
def test_add_initializer_reaches(body):
    model = serialized(parse(f"(float[3] x) => (float[3] y) {{ {body} }}", yes=True))
    assert result(InferenceSession(model, options_after("add_initializer", "gain", VALUE))) == [0, -10, 21]


@pytest.mark.parametrize("wrong", [np.ones(4, np.float32), np.ones(3, np.int32)])
def test_a_weight_that_does_not_fit_is_refused(wrong):
    value = as_value(wrong)
    with pytest.raises(clconv.Error, match=r"'gain' as \w+\[\d\], but the model's are float32\[3\]"):
        InferenceSession(serialized(affine()), options_after("add_initializer", "gain", value))


@needs_files_in_memory
def test_external_weights_come_from_the_options_or_else_from_the_models_folder(external, monkeypatch):
    (elsewhere := external.parent / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    for name in ("gain", "shift"):
        OTHER.tofile(name)
    assert result(InferenceSession(external, onnxruntime.SessionOptions())) == [12, 24, 36]
    assert result(InferenceSession(external, options_after("add_initializer", "gain", VALUE))) == [10, 10, 51]
    names, data = ["gain", "shift"], OTHER.tobytes()
    for options in (
        options_after("add_external_initializers", names, [VALUE] * 2),
        options_after("add_external_initializers_from_files_in_memory", names, [data] * 2, [len(data)] * 2),
    ):
        for source in (external, external.read_bytes()):
            assert result(InferenceSession(source, options)) == [0, -15, 28]


@needs_files_in_memory
def test_external_weights_in_part_are_refused(external):
    data = OTHER.tobytes()
    for options in (
        options_after("add_external_initializers", ["gain"], [VALUE]),
        options_after("add_external_initializers", ["unknown"], [VALUE]),
        options_after("add_external_initializers_from_files_in_memory", ["gain"], [data], [len(data)]),
    ):
        with pytest.raises(clconv.Error, match="must add all of the model's"):
            InferenceSession(external, options)


def test_options_are_left_as_they_were_and_write_nothing(tmp_path, capfd):
    options = onnxruntime.SessionOptions()
    settings = {
        "optimized_model_filepath": str(tmp_path / "optimized.onnx"), "enable_profiling": True,
        "profile_file_prefix": str(tmp_path / "profile"), "log_severity_level": 0, "intra_op_num_threads": 3,
    }  # fmt: skip
    for name, value in settings.items():
        setattr(options, name, value)
    assert result(InferenceSession(serialized(affine()), options)) == [12, 24, 36]
    assert {name: getattr(options, name) for name in settings} == settings
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_an_active_adapter_replaces_optional_inputs(tmp_path):
    adapter_format, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    adapter_format.set_parameters({"gain": VALUE})
    adapter_format.export_adapter(str(tmp_path / "gain.onnx_adapter"))
    adapter.Load(str(tmp_path / "gain.onnx_adapter"))
    active = onnxruntime.RunOptions()
    active.add_active_adapter(adapter)
    session = InferenceSession(serialized(affine("float[3] x, float[3] gain, float[3] shift")))
    assert result(session, active) == [10, 10, 51]
    assert result(session, onnxruntime.RunOptions()) == [12, 24, 36]
    with pytest.raises(clconv.Error, match=r"run_options do not suit the model.*gain"):
        result(InferenceSession(serialized(affine("float[3] x, float[3] shift"))), active)
