"""Times Silero's voice detector, which is 1-D convolutions and an LSTM, beside onnxruntime on the CPU.

    python benchmarks/voice_detector.py [--device cpu] [--windows 1 1875 10000] [--profile]

A window is 32 ms, so 1,875 are a minute. Every timed result is checked. The model comes from the folder that
CLCONV_TEST_DATA names.
"""

import argparse
from functools import partial

import numpy as np
from scipy import signal

import clconv
from networks import BOUNDS, DATA, ROUNDS, checked_error
from timing import wall_seconds

RATE, WINDOW, CONTEXT = 16000, 512, 64
#: On a CPU, the least speed that is wanted for a minute, as a multiple of onnxruntime's.
FLOOR, FLOOR_WINDOWS = 0.8, 1875
#: The first three resonances of some vowels, in hertz.
VOWELS = (730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410), (530, 1840, 2480), (300, 870, 2240)


def babble(samples):
    """Synthetic syllables, with pauses: pulses at a falling pitch, through a vowel's resonances."""
    rng, parts = np.random.default_rng(0), []
    while sum(map(len, parts)) < samples:
        length = int(RATE * rng.uniform(0.15, 0.3))
        cycles = np.cumsum(np.linspace(rng.uniform(110, 170), 100, length) / RATE)
        sound = signal.lfilter([1], [1, -0.95], np.diff(np.floor(cycles), prepend=0))
        for hertz in VOWELS[rng.integers(len(VOWELS))]:
            sound = signal.lfilter([1], [1, -2 * 0.98 * np.cos(2 * np.pi * hertz / RATE), 0.98**2], sound)
        sound = np.diff(sound, prepend=0)
        parts += [0.3 * np.hanning(length) * sound / abs(sound).max(), np.zeros(RATE * (rng.random() < 0.15))]
    return np.concatenate(parts)[:samples] + rng.normal(0, 1e-3, samples)


def feed_of(windows):
    """Each window starts with the end of the one before, as faster-whisper feeds it."""
    sound = babble(windows * WINDOW + CONTEXT).astype(np.float32)
    rows = np.lib.stride_tricks.sliding_window_view(sound, WINDOW + CONTEXT)[::WINDOW]
    return {
        "input": rows.copy(),
        "h": np.zeros((1, 1, 128), np.float32),
        "c": np.zeros((1, 1, 128), np.float32),
    }


def main():
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--windows", type=int, nargs="+", default=[1, FLOOR_WINDOWS, 10_000])
    parser.add_argument("--profile", action="store_true", help="list the time of each layer")
    options = parser.parse_args()

    path = DATA / "onnx" / "silero_vad_v6.onnx"
    session, settings = (
        clconv.onnx.InferenceSession(path, device=options.device),
        onnxruntime.SessionOptions(),
    )
    is_cpu = session.device.kind == "cpu"
    peers = []
    for threads in {1, session.device._handle.max_compute_units if is_cpu else 0}:  # the faster one counts
        settings.log_severity_level, settings.intra_op_num_threads = 3, threads
        peers.append(onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"]))
    print(
        f"{session.device.name}\n\n| Windows | clconv, ms | onnxruntime, ms | Speed | Error |\n|---|---|---|---|---|"
    )
    is_too_slow = False
    for windows in options.windows:
        feed = feed_of(windows)
        calls = [partial(side.run, None, feed) for side in (session, *peers)]
        error = checked_error("clconv", calls[0](), calls[1](), BOUNDS["float32"])
        ours, *theirs = np.min([[wall_seconds(call, batches=3) for call in calls] for _ in range(ROUNDS)], 0)
        speed = min(theirs) / ours
        print(f"| {windows:,} | {ours * 1e3:.2f} | {min(theirs) * 1e3:.2f} | {speed:.2f}× | {error:.0e} |")
        is_too_slow |= is_cpu and windows == FLOOR_WINDOWS and speed < FLOOR
        for layer in session.profile(feed) if options.profile else ():
            print(f"    {layer.seconds * 1e3:8.3f} ms  {layer.operator} {layer.shape} {layer.algorithm}")
    if is_too_slow:
        raise SystemExit(f"a minute is below the floor of {FLOOR}× onnxruntime")


if __name__ == "__main__":
    main()
