"""Times text-to-speech models on sentences of changing length, beside onnxruntime on the CPU.

    python benchmarks/speech.py [piper] [kokoro] [--device cpu] [--sentences N] [--profile]

Each sentence has a length that the session has not seen, so planning and compiling count. Only the first three do
not. "Again" is a second run of the same sentence, which leaves the host nothing to prepare. Every result is checked.
"""

import argparse
import sys
import time
from functools import partial

import numpy as np

import clconv
import voices
from networks import timed

#: On a CPU, the least speed that is wanted for Piper, as a multiple of onnxruntime's.
FLOOR = 1.0
UNTIMED = 3
#: For each model: its class, the number of timed sentences, and the most words in one.
MODELS = {"piper": (voices.Piper, 30, 20), "kokoro": (voices.Kokoro, 6, 8)}
#: The two sides take turns after this many sentences, so that a drift of the machine's speed reaches both.
_TURN = 3


def spoken(session, feeds):
    """The outputs and the seconds of each."""
    time.sleep(0.1)  # the other side's threads may still be spinning
    return [timed(partial(session.run, None, feed)) for feed in feeds]


def measure(name, options):
    """Prints the model's row, and gives its speed."""
    kind, count, most_words = MODELS[name]
    voice = kind()
    feeds = list(map(voice.feed, voices.sentences(UNTIMED + (options.sentences or count), most_words)))
    session = clconv.onnx.InferenceSession(voice.model, device=options.device)
    is_cpu = session.device.kind == "cpu"
    peer = voices.peer_of(voice.path, session.device._handle.max_compute_units if is_cpu else 0)
    ours, theirs, again = [], [], []
    for first in range(0, len(feeds), _TURN):
        for runs, side in (ours, session), (theirs, peer), (again, session):
            runs += spoken(side, feeds[first : first + _TURN])
    for (first, _), (second, _) in zip(ours, again, strict=True):
        np.testing.assert_array_equal(first[0], second[0])
    worst = max(voice.checked_error(feed, outputs) for feed, (outputs, _) in zip(feeds, ours, strict=True))
    new, peers, known = (
        np.mean([seconds for _, seconds in runs[UNTIMED:]]) * 1e3 for runs in (ours, theirs, again)
    )
    speech = np.mean([outputs[0].size for outputs, _ in theirs[UNTIMED:]]) / voice.rate
    start = ", ".join(f"{seconds:.1f}" for _, seconds in ours[:UNTIMED])
    print(
        f"| {name.title()} | {speech:.1f} | {new:.0f} | {peers:.0f} | {peers / new:.2f}× | {peers / known:.2f}× "
        f"| {worst:.0e} | {start} |"
    )
    for layer in session.profile(feeds[-1]) if options.profile else ():
        print(f"    {layer.seconds * 1e3:8.3f} ms  {layer.operator} {layer.shape} {layer.algorithm}")
    return peers / new


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=" or ".join(MODELS) + "; default: both")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--sentences", type=int, help="how many to time")
    parser.add_argument("--profile", action="store_true", help="list the time of each layer")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"no model is named {min(unknown)}")

    device = clconv.device(options.device)
    print(f"{device.name}\n")
    print("| Model | Speech, s | clconv, ms | onnxruntime, ms | Speed | Again | Error | First three, s |")
    print("|---" * 8 + "|")
    try:
        speeds = {name: measure(name, options) for name in options.models or MODELS}
    except voices.MissingModelError as missing:
        sys.exit(str(missing))
    if device.kind == "cpu" and speeds.get("piper", FLOOR) < FLOOR:
        sys.exit(f"Piper is below the floor of {FLOOR}× onnxruntime")


if __name__ == "__main__":
    main()
