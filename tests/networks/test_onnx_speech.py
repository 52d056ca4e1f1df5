"""Public text-to-speech models, whose lengths depend on their data, against onnxruntime."""

import subprocess
import sys
import tomllib
import wave
from pathlib import Path

import numpy as np
import pytest

import voices
from clconv.onnx import InferenceSession, runner
from convolutions import error

ROOT = Path(__file__).parents[2]


def loaded(kind):
    try:
        return kind()
    except voices.MissingModelError as missing:
        pytest.skip(str(missing))


def speak(*arguments):
    command = [sys.executable, ROOT / "examples" / "speak.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "count", "most_words"), [(voices.Piper, 8, 20), (voices.Kokoro, 4, 5)])
def test_sentences_of_new_lengths_match_and_are_not_planned(monkeypatch, kind, count, most_words):
    voice = loaded(kind)
    session = InferenceSession(voice.model)
    for index, sentence in enumerate(voices.sentences(count, most_words)):
        if index == 2:
            monkeypatch.setattr(runner, "Segment", None)
        feed = voice.feed(sentence)
        assert voice.checked_error(feed, session.run(None, feed)) < 1e-3


@pytest.mark.slow
def test_the_example_says_what_onnxruntime_says(tmp_path):
    piper = pytest.importorskip("piper", reason="needs the speak extra")
    path, text = loaded(voices.Piper).path, "The fog lifted. By noon they could see the island. Good."
    finished = speak(text, "--steady", "--voice", path, "-o", tmp_path / "said.wav")
    assert finished.returncode == 0, finished.stderr
    with wave.open(str(tmp_path / "said.wav")) as wav:
        assert (wav.getnchannels(), wav.getframerate()) == (1, voices.Piper.rate)
        found = np.frombuffer(wav.readframes(wav.getnframes()), np.int16)
    settings = piper.SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    sentences = piper.PiperVoice.load(path).synthesize(text, settings)
    expected = np.concatenate([sentence.audio_int16_array for sentence in sentences])
    assert found.shape == expected.shape
    assert error(found.astype(float), expected.astype(float)) < 1e-3


@pytest.mark.slow
def test_the_example_names_a_voice_that_it_cannot_load(tmp_path):
    pytest.importorskip("piper", reason="needs the speak extra")
    finished = speak("--voice", tmp_path / "nobody.onnx", "-o", tmp_path / "said.wav")
    assert finished.stderr.startswith(f"speak: cannot load the voice {tmp_path / 'nobody.onnx'}")
    assert not list(tmp_path.iterdir())


def test_only_its_own_extra_brings_the_gpl_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = project["optional-dependencies"] | {"": project["dependencies"]}
    bringing = [name for name, needs in groups.items() if any("piper" in x or "speak" in x for x in needs)]
    assert bringing == ["speak"]
