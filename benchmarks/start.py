"""Times a model from its file to the first result, in a new process, with empty caches and with filled ones.

    python benchmarks/start.py [--against CHECKOUT] [--only NAME ...] [--detectors FILE ...] [--device cpu]

`--against` names another checkout of clconv, which starts the same models. `--detectors` adds ONNX files that take a
picture of 640×640, such as YOLO's from `yolo export format=onnx`. Every result is checked against onnxruntime.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import real_models
from checkouts import add_options, checkouts_of, run_in
from networks import BOUNDS, CPU_MODELS, checked_error, model_and_input
from timing import geometric_mean
from voices import peer_of

FLOORS = {"cold": 2, "cached": 1.5}
CACHED_RUNS = 2

#: Uses only the public interface, so that it runs on any release.
WORKER = """
import json, sys, time
began = time.perf_counter()
import numpy as np, clconv.onnx
imported = time.perf_counter()
model, inputs, outputs, device = sys.argv[1:]
session = clconv.onnx.InferenceSession(model, device=device)
results = session.run(None, {session.get_inputs()[0].name: np.load(inputs)})
ended = time.perf_counter()
np.savez(outputs, *results)
print(json.dumps([imported - began, ended - imported]))
"""


def prepared(name, detectors, folder):
    """The model's file, and what onnxruntime makes of the input, which is saved in the folder."""
    if name in detectors:
        path, x = detectors[name], real_models.planes(Image.fromarray(data.astronaut()), 640, 640, 0, 1)
    else:
        path, (model, x) = folder / "model.onnx", model_and_input(name)
        path.write_bytes(model)
    np.save(folder / "input.npy", x)
    peer = peer_of(path, 0)
    return path, peer.run(None, {peer.get_inputs()[0].name: x})


def measured(checkout, model, folder, cache, device, expected):
    """The seconds for the imports, and from there to the first result."""
    seconds = run_in(checkout, cache, WORKER, model, folder / "input.npy", folder / "outputs.npz", device)
    with np.load(folder / "outputs.npz") as found:
        checked_error(checkout, found.values(), expected, BOUNDS["float32"])
    return seconds


def starts(name, detectors, checkouts, device):
    """For each checkout: the cold start and the best cached one, each as `measured` gives it, and its programs."""
    with tempfile.TemporaryDirectory() as temporary:
        model, expected = prepared(name, detectors, folder := Path(temporary))
        caches = {checkout: folder / f"cache{index}" for index, checkout in enumerate(checkouts)}
        cold, *cached = (
            [measured(checkout, model, folder, cache, device, expected) for checkout, cache in caches.items()]
            for _ in range(1 + CACHED_RUNS)
        )
        return [
            {"cold": first, "cached": list(best), "programs": len(list(cache.glob("kernels/*.bin")))}
            for first, best, cache in zip(cold, np.min(cached, 0), caches.values(), strict=True)
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_options(parser)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    detectors = {path.stem: path for path in options.detectors}
    known, checkouts = [*CPU_MODELS, *detectors], checkouts_of(options)
    if unknown := set(options.only or ()) - set(known):
        parser.error(f"no model is named {', '.join(sorted(unknown))}; there are {', '.join(known)}")

    print(
        "| Model | Programs | Cold, s | with imports | Cached, s | with imports |\n|---|---|---|---|---|---|"
    )
    report, gains = {}, {}
    for name in options.only or known:
        report[name] = sides = starts(name, detectors, checkouts, options.device)
        times = np.array([[t for kind in FLOORS for t in (side[kind][1], sum(side[kind]))] for side in sides])
        cells = [f"{ours:.2f}" + "".join(f" ({t / ours:.1f}×)" for t in others) for ours, *others in times.T]
        programs = str(sides[0]["programs"]) + "".join(f" ({side['programs']})" for side in sides[1:])
        print(f"| {name} | {programs} | {' | '.join(cells)} |", flush=True)
        gains[name] = times[-1] / times[0]
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
    imports = np.min([[side["cached"][0] for side in sides] for sides in report.values()], 0)
    print(f"Imports take {' s, against '.join(f'{seconds:.2f}' for seconds in imports)} s")
    if options.against:
        means = (f"{geometric_mean(column):.1f}×" for column in zip(*gains.values(), strict=True))
        print(f"Geometric means: {', '.join(means)}")
        if too_slow := [
            name for name, gain in gains.items() if (gain < np.repeat([*FLOORS.values()], 2)).any()
        ]:
            sys.exit(f"below the floors of {FLOORS} on {', '.join(too_slow)}")


if __name__ == "__main__":
    main()
