"""Public models on real input, against onnxruntime."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import clconv
import real_models
import resnets
from convolutions import error
from onnx_models import assert_matches, peer

BOUND = 1e-4


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "mnist" else pytest.mark.thorough)
        for name in real_models.MODELS
    ],
)
def test_real_model(real_data, name):
    file, make_input = real_models.MODELS[name]
    path = real_data / "onnx" / file
    theirs = peer(path)
    ours = assert_matches(path, {theirs.get_inputs()[0].name: make_input()}, bound=BOUND)
    for ask in ("get_inputs", "get_overridable_initializers"):
        found, expected = ([(x.name, x.type, x.shape) for x in getattr(s, ask)()] for s in (ours, theirs))
        assert sorted(found, key=str) == sorted(expected, key=str)
    assert [(x.name, x.type) for x in ours.get_outputs()] == [(x.name, x.type) for x in theirs.get_outputs()]
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)


@pytest.mark.thorough
def test_the_text_detector_at_other_sizes(real_data):
    path = real_data / "onnx" / real_models.MODELS["ocr-detector"][0]
    assert_matches(path, {"x": real_models.page(608, 320)}, {"x": real_models.page(672, 352)}, bound=BOUND)


@pytest.mark.thorough
@pytest.mark.parametrize("depth", [18, 50])
def test_resnet(depth, lacking):
    feed = {"input": resnets.photographs(2)}
    try:
        model = resnets.onnx_model(depth)
    except resnets.MissingWeightsError as missing:
        assert_matches(resnets.onnx_model(depth, resnets.seeded_weights(depth)), feed, bound=BOUND)
        lacking(f"it matched only with seeded weights: {missing}")
    session = assert_matches(model, feed, bound=BOUND)
    assert session.run(None, feed)[0][0].argmax() in resnets.CATS


@pytest.mark.slow
def test_resnet_in_half_precision():
    model, feed = resnets.onnx_model(18, resnets.seeded_weights(18)), {"input": resnets.photographs(2)}
    (found,) = clconv.onnx.InferenceSession(model, dtype="float16").run(None, feed)
    assert found.dtype == np.float32
    assert 1e-5 < error(found, peer(model).run(None, feed)[0]) < 2e-3


@pytest.mark.thorough
def test_the_ocr_example_reads_what_onnxruntime_reads(capsys, monkeypatch):
    pytest.importorskip("rapidocr")
    spec = importlib.util.spec_from_file_location("ocr", Path(__file__).parents[2] / "examples" / "ocr.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    expected = example.make_reader()(example.sample_picture())
    assert expected.txts == example.SAMPLE

    patches, sessions, patch, run = [], set(), clconv.onnx.patch, clconv.onnx.InferenceSession.run
    monkeypatch.setattr(clconv.onnx, "patch", lambda **options: patches.append(patch(**options)))
    monkeypatch.setattr(
        clconv.onnx.InferenceSession, "run", lambda s, *given: sessions.add(s) or run(s, *given)
    )
    try:
        example.main([])
    finally:
        patches.pop().undo()
    lines = [line.split("%  ") for line in capsys.readouterr().out.splitlines()[:-1]]
    assert len(sessions) == 3
    assert tuple(text for _, text in lines) == expected.txts
    assert [float(score) / 100 for score, _ in lines] == pytest.approx(expected.scores, abs=2e-3)
