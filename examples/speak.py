"""Speaks a text into a WAV file with the piper-tts package, unmodified, on clconv.

python examples/speak.py [TEXT] [-o speech.wav] [--voice VOICE.onnx]

It needs the `speak` extra, which brings piper-tts under the GPL. Without --voice it downloads one of 64 MB.
"""

import argparse
import sys
import time
import wave
from pathlib import Path

import clconv

SAMPLE = (
    "This voice is a neural network. It runs on any graphics card, or on the processor, through Open C L."
)
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def default_voice() -> Path:
    """The model's file. Piper looks for its settings beside it."""
    from huggingface_hub import hf_hub_download

    repository, name = VOICE
    try:
        hf_hub_download(repository, f"{name}.json")
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # which ones depends on the hub client's version and its HTTP library
        sys.exit(
            f"speak: cannot download a voice of {repository} ({type(error).__name__}); pass --voice FILE"
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", default=SAMPLE, metavar="TEXT", help="default: two sentences")
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"), help="default: speech.wav")
    parser.add_argument(
        "--voice", type=Path, help="a Piper voice's .onnx file, with its .onnx.json beside it"
    )
    parser.add_argument(
        "--steady", action="store_true", help="turn the voice's noise off, so that runs are alike"
    )
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    options = parser.parse_args(arguments)
    try:
        from piper import PiperVoice, SynthesisConfig
    except ModuleNotFoundError:
        sys.exit("speak: this needs the 'speak' extra: run pip install '.[speak]' in clconv's folder")

    path = options.voice or default_voice()
    # The one line that moves Piper's network from onnxruntime to clconv.
    with clconv.onnx.patch(device=options.device):
        try:
            voice = PiperVoice.load(path)
        except (OSError, ValueError, LookupError) as error:
            sys.exit(f"speak: cannot load the voice {path}: {error}")

    start = time.perf_counter()
    settings = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0) if options.steady else None
    sound = b"".join(sentence.audio_int16_bytes for sentence in voice.synthesize(options.text, settings))
    seconds, rate = time.perf_counter() - start, voice.config.sample_rate
    if not sound:
        sys.exit("speak: the text has nothing to say")
    with options.output.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setparams((1, 2, rate, 0, "NONE", ""))
        wav.writeframes(sound)
    print(
        f"{options.output}: {len(sound) / 2 / rate:.1f} s of speech in {seconds:.1f} s, with planning and compiling, "
        f"on {voice.session.device.name}"
    )


if __name__ == "__main__":
    try:
        main()
    except (clconv.Error, OSError) as error:
        sys.exit(f"speak: {error}")
