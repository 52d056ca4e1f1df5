"""RNN, GRU and LSTM against onnxruntime, with a CPU's kernels and with a GPU's."""

import numpy as np
import pytest

import clconv
import voice_detector
from clconv.onnx import InferenceSession
from clconv.ops.recurrent import sequence
from clconv.runtime.device import capabilities_of
from graphs import TINY, on_each_kind
from hard_data import draw
from onnx_models import assert_alike, assert_matches, normal, one_node, peer, serialized

thorough, slow = pytest.mark.thorough, pytest.mark.slow
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(operator, steps=5, batch=3, hidden=19, *, fed=1, peepholes=False, data="normal", **attributes):
    """A model with every input, sequences of unequal lengths, and its feed."""
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[operator] * hidden
    x = draw(np.random.default_rng(0), (steps, batch, 6), data)
    lengths = np.int32(steps - np.arange(batch) % (steps + 1))
    scale = np.float32(hidden**-0.5)
    inputs = [
        x,
        normal(ways, width, 6) / 3,
        normal(ways, width, hidden) * scale,
        normal(ways, 2 * width),
        lengths,
    ]
    inputs += [normal(ways, batch, hidden, seed=seed) for seed in range(1 + (operator == "LSTM"))]
    inputs += [normal(ways, 3 * hidden)] * peepholes
    return one_node(
        operator, inputs, fed=fed, outputs=2 + (operator == "LSTM"), hidden_size=hidden, **attributes
    )


def case(operator, marks=(), **options):
    return pytest.param(operator, options, marks=marks, id=f"{operator} {' '.join(options)}")


@on_each_kind
@pytest.mark.parametrize(
    ("operator", "options"),
    [
        case("LSTM", TINY, direction="bidirectional", batch=7),
        case("GRU", [thorough, *TINY], direction="bidirectional", batch=7),
        case("GRU", slow, direction="reverse", linear_before_reset=1, fed=6, data="sparse"),
        case("RNN", slow, direction="bidirectional", activations=["Relu", "Tanh"], data="whole"),
        case("LSTM", slow, peepholes=True, clip=0.7, input_forget=1, hidden=300, batch=1),
        case(
            "LSTM", slow, direction="bidirectional", data="outlier",
            activations=["HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "Elu", "Affine"],
            activation_alpha=[0.3, 0.9, 0.5, 0.1], activation_beta=[0.4, 1.2, 0.2],
        ),
    ],
)  # fmt: skip
def test_against_onnxruntime(each_kind, operator, options):
    assert_matches(*layer(operator, **options), device=each_kind, bound=2e-5)


@on_each_kind
@pytest.mark.kernels
@pytest.mark.parametrize("operator", ["LSTM", pytest.param("GRU", marks=thorough)])
@pytest.mark.parametrize("cut", ["units", "time"])
def test_a_sequence_in_many_launches(each_kind, monkeypatch, operator, cut):
    if cut == "units":
        monkeypatch.setattr(sequence, "_LAUNCH_SECONDS", {"cpu": -1, "gpu": -1})
    else:
        monkeypatch.setattr(sequence, "_LONGEST_LAUNCH_SECONDS", 1e-9)
    if cut == "units" and capabilities_of(each_kind).cores < 2:
        pytest.skip("one core has nothing to share")
    model, feed = layer(operator, batch=1, hidden=70)
    session = assert_matches(model, feed, device=each_kind, bound=2e-5)
    assert max(row.launches for row in session.profile(feed)) > 5


def test_the_length_is_an_argument():
    sessions = {}
    for steps in (5, 5000):
        model, feed = layer("LSTM", steps, batch=1, hidden=70)
        sessions[steps] = [row.operator for row in assert_matches(model, feed, bound=2e-5).profile(feed)]
    assert sessions[5] == sessions[5000]


@pytest.mark.parametrize(("steps", "batch"), [(0, 3), (4, 0)])
def test_nothing_to_do(steps, batch):
    model, feed = layer("GRU", steps, batch)
    y, last = InferenceSession(serialized(model)).run(None, feed)
    assert (y.shape, last.shape) == ((steps, 1, batch, 19), (1, batch, 19))
    assert not last.any()


@slow
@on_each_kind
@pytest.mark.parametrize(("dtype", "bound"), [(np.float16, 4e-3), (np.float64, 2e-6)])
def test_other_types(each_kind, dtype, bound):
    if dtype == np.float64 and not capabilities_of(each_kind).has("float64"):
        pytest.skip("the device has no float64")
    inputs = [normal(9, 2, 6), normal(1, 76, 6) / 3, normal(1, 76, 19) / 4]
    model, feed = one_node("LSTM", inputs, outputs=3, hidden_size=19)
    expected = peer(model).run(None, feed)
    if dtype == np.float16:
        assert_alike(InferenceSession(model, device=each_kind, dtype=dtype).run(None, feed), expected, bound)
    model, feed = one_node("LSTM", [x.astype(dtype) for x in inputs], outputs=3, hidden_size=19)
    found = InferenceSession(model, device=each_kind).run(None, feed)
    assert_alike(found, [y.astype(dtype) for y in expected], bound)


@on_each_kind
@pytest.mark.parametrize("operator", ["LSTM", pytest.param("GRU", marks=thorough)])
def test_the_kernel_passes_its_check(each_kind, monkeypatch, operator):
    from clconv.graph import program

    lowered, lower = [], program.lower
    monkeypatch.setattr(program, "lower", lambda *given: lowered.extend(found := lower(*given)) or found)
    model, feed = layer(operator, direction="bidirectional", batch=7)
    InferenceSession(model, device=each_kind).run(None, feed)
    (step,) = [step for step in lowered if step.node.op.name == operator.lower()]
    assert step.attempt.check() is None
    assert max(launch.parameter_count for launch in step.recipe.launches) <= 31


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["Swish"]}, "the activation 'Swish'"),
        ({"activations": ["Tanh"] * 3}, "needs 1 activ"),
    ],
)
def test_refusals(options, message):
    model, feed = layer("RNN", **options)
    with pytest.raises(clconv.Error, match=message):
        InferenceSession(model).run(None, feed)


def test_weights_of_the_wrong_shape_are_named():
    model, feed = one_node("LSTM", [normal(2, 1, 3), normal(1, 8, 3), normal(1, 12, 2)], hidden_size=2)
    with pytest.raises(clconv.Error, match=r"its R has shape \(1, 12, 2\), and must have \(1, 8, 2\)"):
        InferenceSession(model).run(None, feed)


@pytest.mark.parametrize(
    "counts", [pytest.param((1, 1875), marks=thorough), pytest.param((10_000,), marks=slow)]
)
def test_the_voice_detector(real_data, counts):
    path = real_data / "onnx" / "silero_vad_v6.onnx"
    ours, theirs = InferenceSession(path), peer(path)
    for windows in counts:
        feed = voice_detector.feed_of(windows)
        found, expected = ours.run(None, feed), theirs.run(None, feed)
        assert_alike(found, expected, 1e-4)
        assert windows == 1 or expected[0].min() < 0.1 < 0.9 < expected[0].max()
