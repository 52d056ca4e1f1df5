"""Times networks that take some tens of microseconds, beside onnxruntime on the CPU.

    python benchmarks/small_models.py [--device cpu]

The calls follow each other without a gap, and then come one each 2 ms, so that idle threads fall asleep as they do
between the windows of a stream. Every result is checked. The models come from the folder that CLCONV_TEST_DATA names.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import numpy as np

import clconv
import real_models
from networks import BOUNDS, DATA, checked_error, timed
from timing import wall_seconds
from voice_detector import feed_of
from voices import peer_of

#: The least speed that is wanted for MNIST, as a multiple of onnxruntime's.
FLOOR = 0.7
ROUNDS = 7
MODELS = {
    "MNIST": ("mnist.onnx", lambda: {"Input3": real_models.digit()}),
    "Silero, one window": ("silero_vad_v6.onnx", lambda: feed_of(1)),
}


def paced_seconds(call):
    times = []
    for _ in range(50):
        time.sleep(2e-3)
        times.append(timed(call)[1])
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    device = clconv.device(parser.parse_args().device)
    print(f"{device.name}, {device.driver}\n")
    print("| Model | Calls | clconv, µs | onnxruntime, µs | Ratio | Error |\n|---|---|---|---|---|---|")
    ratios = {}
    for name, (file, make_feed) in MODELS.items():
        path, feed = DATA / "onnx" / file, make_feed()
        for pace, timer in ("Without a gap", wall_seconds), ("Each 2 ms", paced_seconds):
            # The faster of onnxruntime's counts.
            peers = [peer_of(path, threads) for threads in {1, device._handle.max_compute_units}]
            sides = clconv.onnx.InferenceSession(path, device=device), *peers
            calls = [partial(side.run, None, feed) for side in sides]
            rounds = []
            for _ in range(ROUNDS):
                time.sleep(0.07)  # onnxruntime's threads may still be spinning
                rounds.append([timer(call) for call in calls])
            error = checked_error("clconv", calls[0](), calls[1](), BOUNDS["float32"])
            ours, *theirs = np.min(rounds, 0) * 1e6
            ratio = min(theirs) / ours
            ratios.setdefault(name, ratio)
            print(f"| {name} | {pace} | {ours:.0f} | {min(theirs):.0f} | {ratio:.2f} | {error:.0e} |")
    if ratios["MNIST"] < FLOOR:
        sys.exit(f"MNIST is below the floor of {FLOOR}× onnxruntime")


if __name__ == "__main__":
    main()
