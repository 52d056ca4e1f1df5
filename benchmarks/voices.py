"""Two public text-to-speech models, Piper's and Kokoro, with sentences to feed them.

Their files come from the Hugging Face hub. Kokoro speaks with a seeded style vector in the place of a voice.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

#: English, as the phonemes that both models take.
_WORDS = Path(__file__).with_name("phonemes.txt").read_text(encoding="utf-8").split()


class MissingModelError(Exception):
    """Neither the hub nor its cache has the file."""


def fetched(repository, name):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # which ones depends on the hub client's version and its HTTP library
        raise MissingModelError(f"cannot download {name} of {repository} ({type(error).__name__})") from None


def sentences(count, most_words=20):
    """Runs of three or more words, no two of which have the same number of phonemes."""
    rng, by_length = np.random.default_rng(0), {}
    for _ in range(100 * count):
        words = rng.integers(3, most_words + 1)
        first = rng.integers(len(_WORDS) - words)
        sentence = " ".join(_WORDS[first : first + words])
        by_length.setdefault(len(sentence), sentence)
    if len(by_length) < count:
        raise ValueError(f"sentences of up to {most_words} words have only {len(by_length)} lengths")
    return list(by_length.values())[:count]


def peer_of(model, threads):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 3, threads
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def _checked_error(found, expected, bound):
    assert found.shape == expected.shape, f"a result has the shape {found.shape}, not {expected.shape}"
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error < bound, f"a result's error is {error:.2g}, and the bound {bound}"
    return float(error)


class Piper:
    """The voice en_US-ljspeech-medium, a VITS model."""

    rate = 22050

    def __init__(self):
        source, name = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        self.path = self.model = fetched(source, name)
        self._ids = json.loads(fetched(source, f"{name}.json").read_text(encoding="utf-8"))["phoneme_id_map"]
        self._reference = peer_of(self.path, 1)

    def feed(self, sentence):
        """As piper-tts feeds it, but with the noise scaled to zero, so that results can be compared."""
        ids = [self._ids[symbol][0] for symbol in "_".join(f"^{sentence}$")]
        return {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.float32([0, 1, 0]),
        }

    def checked_error(self, feed, outputs):
        """The sound's error against onnxruntime. It raises if that is too large."""
        return _checked_error(outputs[0], self._reference.run(None, feed)[0], 1e-3)


class Kokoro:
    """Kokoro-82M v1.0, in float32.

    Its vocoder reads the magnitudes and the phases of a spectrum, in whose empty bins the phases are rounding noise.
    So onnxruntime's own sound changes by half with its level of optimisation. `model` therefore gives that spectrum as
    a second output. That is checked as complex numbers, and the sound against what onnxruntime makes of the same.
    """

    rate = 24000
    _SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"

    def __init__(self):
        source = "onnx-community/Kokoro-82M-v1.0-ONNX"
        self.path = fetched(source, "onnx/model.onnx")
        tokenizer = json.loads(fetched(source, "tokenizer.json").read_text(encoding="utf-8"))
        self._ids = tokenizer["model"]["vocab"]
        model = onnx.load(self.path)
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(self._SPECTRUM))
        self.model = model.SerializeToString()
        model.graph.input.append(onnx.helper.make_tensor_value_info("spectrum", onnx.TensorProto.FLOAT, None))
        for node in model.graph.node:
            node.input[:] = ["spectrum" if name == self._SPECTRUM else name for name in node.input]
        self._reference = peer_of(model.SerializeToString(), 1)

    def feed(self, sentence):
        return {
            "input_ids": np.array([[self._ids[symbol] for symbol in f"${sentence}$"]], np.int64),
            "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
            "speed": np.ones(1, np.float32),
        }

    def checked_error(self, feed, outputs):
        """The sound's error against onnxruntime. It raises if that or the spectrum's is too large."""
        sound, spectrum = self._reference.run(None, feed | {"spectrum": outputs[1]})
        # The spectrum is that of sines of angles up to 10⁵, whose last bits are worth a hundredth of a radian.
        _checked_error(_as_complex(outputs[1]), _as_complex(spectrum), 5e-2)
        return _checked_error(outputs[0], sound, 1e-3)


def _as_complex(spectrum):
    magnitudes, phases = np.split(spectrum, 2, axis=1)
    return magnitudes * np.exp(1j * phases)
