"""Times a Gaussian blur from a NumPy array to a NumPy array on a GPU, beside OpenCV on all cores.

    python benchmarks/transfers.py [--against SOURCE_FOLDER] [--device gpu]

`--against` names the folder that holds another version's `clconv` package, which then runs in a process of its own.
Every timed result is checked against SciPy, down the whole height of the image.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage

import clconv

SIZES = {"1080p": (1080, 1920), "8K": (4320, 7680)}
FORMATS = {"RGBA uint8": ((4,), np.uint8), "RGB uint8": ((3,), np.uint8), "grey float32": ((), np.float32)}
SIGMA, RADIUS, CHECKED_COLUMNS = 2.5, 8, 24
WARM_UPS, LEAST_CALLS, SECONDS = 3, 7, 0.1


def images():
    rng = np.random.default_rng(0)
    for (size, shape), (name, (channels, dtype)) in itertools.product(SIZES.items(), FORMATS.items()):
        yield f"{size} {name}", rng.integers(0, 256, shape + channels, np.uint8).astype(dtype, copy=False)


def seconds(blur, image, allowed):
    """The median time of a call in a loop `result = blur(image)`, where each result outlives the next call."""
    times = []
    while len(times) < WARM_UPS + LEAST_CALLS or sum(times[WARM_UPS:]) < SECONDS:
        start = time.perf_counter()
        result = blur(image)
        times.append(time.perf_counter() - start)
    edge = image[:, : CHECKED_COLUMNS + RADIUS].astype(np.float64)
    wanted = ndimage.gaussian_filter(edge, SIGMA, mode="nearest", radius=RADIUS, axes=(0, 1))
    if not np.abs(result[:, :CHECKED_COLUMNS] - wanted[:, :CHECKED_COLUMNS]).max() <= allowed:
        sys.exit(f"{blur.__name__} gave a wrong result for {image.shape} {image.dtype}")
    return statistics.median(times[WARM_UPS:])


def clconv_times(image, device):
    def blur(image, out=None):
        return clconv.gaussian_blur(image, SIGMA, radius=RADIUS, mode="nearest", out=out, device=device)

    def into_out(image):
        return blur(image, out)

    allowed, out = 0.503 if image.dtype == np.uint8 else 1e-3, np.zeros_like(image)
    times = {"new": seconds(blur, image, allowed), "out": seconds(into_out, image, allowed)}
    return times | {"again": seconds(blur, blur(image), allowed)}


def opencv_seconds(image):
    import cv2

    def opencv(image):
        return cv2.GaussianBlur(image, (2 * RADIUS + 1,) * 2, SIGMA, borderType=cv2.BORDER_REPLICATE)

    return seconds(opencv, image, 5 if image.dtype == np.uint8 else 1e-3)  # it keeps 8 bits of each tap


def times_of(source, device):
    command = [sys.executable, __file__, "--device", device, "--as-json"]
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    times = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))
    if not Path(times.pop("package")).resolve().is_relative_to(source.resolve()):
        sys.exit(f"{source} holds no clconv package")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=Path, metavar="SOURCE_FOLDER")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--as-json", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    device = clconv.device(options.device)
    if options.as_json:
        print(
            json.dumps({"package": clconv.__file__} | {name: clconv_times(x, device) for name, x in images()})
        )
        return
    old = times_of(options.against, options.device) if options.against else None
    heads = ["Image", "clconv, ms", "With `out=`", "From a result", "OpenCV, ms", "Ratio"]
    heads += ["Other version, ms", "With `out=`", "Speed-up"] if old else []
    print(f"{device!r}, {os.cpu_count()} cores\n\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    ratios, gains = [], []
    for name, image in images():
        ours, theirs = clconv_times(image, device), opencv_seconds(image)
        time.sleep(0.07)  # OpenCV's threads may still be spinning
        ratios.append(theirs / ours["new"])
        cells = [*(1e3 * x for x in (*ours.values(), theirs)), ratios[-1]]
        if old:
            gains.append(old[name]["new"] / ours["new"])
            cells += [1e3 * old[name]["new"], 1e3 * old[name]["out"], gains[-1]]
        print(f"| {name} | {' | '.join(f'{cell:.3g}' for cell in cells)} |", flush=True)
    print(f"\nGeometric mean against OpenCV: {statistics.geometric_mean(ratios):.2f}")
    if old:
        print(f"Geometric mean against the other version: {statistics.geometric_mean(gains):.2f}")


if __name__ == "__main__":
    main()
