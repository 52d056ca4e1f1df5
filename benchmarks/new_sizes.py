"""Times fifteen new image sizes after the first, with an empty kernel cache and with a filled one.

    python benchmarks/new_sizes.py [--against CHECKOUT] [--only NAME ...] [--detectors FILE ...] [--device cpu]

`--against` names another checkout of clconv, which runs the same sizes. `--detectors` adds ONNX files that take a
picture whose sides are any multiples of 32, such as YOLO's from `yolo export format=onnx dynamic=True`. Each
measurement has a process of its own, and every result is checked against onnxruntime.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from skimage import data

import real_models
import resnets
from checkouts import add_options, checkouts_of, run_in
from networks import BOUNDS, DATA, checked_error
from voices import peer_of

NEW_SIZES, FLOOR = 15, 3

#: Uses only the public interface, so that it runs on any release. Afterwards it repeats the last size.
WORKER = """
import json, sys, time
import numpy as np, clconv.onnx
model, inputs, outputs, device = sys.argv[1:]
session = clconv.onnx.InferenceSession(model, device=device)
name, arrays, seconds, results = session.get_inputs()[0].name, list(np.load(inputs).values()), [], []
for x in arrays + arrays[-1:] * 20:
    start = time.perf_counter()
    results.append(session.run(None, {name: x})[0])
    seconds.append(time.perf_counter() - start)
np.savez(outputs, *results[: len(arrays)], results[-1])
print(json.dumps([sum(seconds[1 : len(arrays)]), min(seconds[len(arrays) :])]))
"""


def pictures(picture, first, low, high, step):
    """The picture at the `first` height and width, and then at others whose sides are multiples of `step`."""
    rng, sizes = np.random.default_rng(0), {first: None}
    while len(sizes) <= NEW_SIZES:
        sizes[tuple(step * rng.integers(low // step, high // step + 1, 2))] = None
    return [real_models.planes(Image.fromarray(picture).convert("RGB"), w, h) for h, w in sizes]


def lines():
    """As RapidOCR sends them: six at a time, and fewer at the end of a page."""
    widths = np.random.default_rng(0).permutation(np.arange(321, 700))
    counts = 6, 6, 6, 3, 6, 6, 1, 6, 6, 2, 6, 6, 5, 6, 6
    return [real_models.lines(320), *map(real_models.lines, widths, counts)]


def resnet(folder):
    model = onnx.load_from_string(resnets.onnx_model(18, resnets.seeded_weights(18)))
    *_, height, width = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_param, width.dim_param = "height", "width"
    onnx.save(model, path := folder / "resnet18.onnx")
    return path, pictures(data.chelsea(), (224, 224), 160, 400, 1)


def cases(detectors):
    """By name, a function of a temporary folder that gives the model's file and its inputs."""
    detector, recogniser = (
        DATA / "onnx" / real_models.MODELS[f"ocr-{x}"][0] for x in ("detector", "recogniser")
    )
    return {
        path.stem: lambda _, path=path: (path, pictures(data.astronaut(), (480, 640), 256, 640, 32))
        for path in detectors
    } | {
        "ocr-detector": lambda _: (detector, pictures(data.page(), (384, 736), 256, 736, 32)),
        "ocr-recogniser": lambda _: (recogniser, lines()),
        "resnet18": resnet,
    }


def measured(checkout, model, folder, cache, device, expected):
    """The seconds for all the new sizes, and for one run of a size that recurs."""
    seconds = run_in(checkout, cache, WORKER, model, folder / "inputs.npz", folder / "outputs.npz", device)
    with np.load(folder / "outputs.npz") as found:
        checked_error(checkout, found.values(), [*expected, expected[-1]], BOUNDS["float32"])
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_options(parser)
    options = parser.parse_args()
    known = cases(options.detectors)
    if unknown := set(options.only or ()) - known.keys():
        parser.error(f"no model is named {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    checkouts = checkouts_of(options)

    print("| Model | Empty cache, s | Filled cache, s | The last size again, ms |\n|---|---|---|---|")
    too_slow = []
    for name in options.only or known:
        with tempfile.TemporaryDirectory() as temporary:
            model, inputs = known[name](folder := Path(temporary))
            np.savez(folder / "inputs.npz", *inputs)
            peer = peer_of(model, 0)
            expected = [peer.run(None, {peer.get_inputs()[0].name: x})[0] for x in inputs]
            del peer
            rows = []
            for index, checkout in enumerate(checkouts):
                arguments = checkout, model, folder, folder / f"cache{index}", options.device, expected
                (empty, _), (filled, again) = measured(*arguments), measured(*arguments)
                rows.append((empty, filled, again * 1e3))
        cells = [
            f"{ours:.3g}" + "".join(f" ({other / ours:.2f}× as fast as {other:.3g})" for other in others)
            for ours, *others in zip(*rows, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        too_slow += [name for other in rows[1:] if min(np.divide(other, rows[0])[:2]) < FLOOR]
    if too_slow:
        sys.exit(f"less than {FLOOR}× as fast on {', '.join(too_slow)}")


if __name__ == "__main__":
    main()
