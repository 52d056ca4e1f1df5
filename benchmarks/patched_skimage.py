"""Times scikit-image's own functions with and without `clconv.ndimage.patch()`, and checks that the results are equal.

python benchmarks/patched_skimage.py [--size 1024] [--rounds 3] [--only canny frangi]
"""

import argparse
import time

import numpy as np
from skimage import data, feature, filters, metrics, morphology, transform, util

import clconv
from timing import geometric_mean


def cases(size):
    grey = transform.resize(data.camera(), (size, size))
    single, small = grey.astype(np.float32), util.img_as_ubyte(grey)
    noisy, mask = util.random_noise(grey, rng=0), grey > 0.5
    return {
        "gaussian, sigma 2": lambda: filters.gaussian(grey, 2),
        "gaussian, sigma 8, float32": lambda: filters.gaussian(single, 8),
        "sobel": lambda: filters.sobel(grey),
        "canny, sigma 2": lambda: feature.canny(grey, 2),
        "frangi, 3 sigmas": lambda: filters.frangi(grey, (1, 3, 5)),
        "blob_log, 4 sigmas": lambda: feature.blob_log(grey, 4, 16, 4),
        "gabor": lambda: filters.gabor(grey, 0.2)[0],
        "structural_similarity": lambda: metrics.structural_similarity(grey, noisy, data_range=1),
        "median, disk 3, uint8": lambda: filters.median(small, morphology.disk(3)),
        "opening, disk 7, uint8": lambda: morphology.opening(small, morphology.disk(7)),
        "closing, disk 5, bool": lambda: morphology.closing(mask, morphology.disk(5)),
        "peak_local_max, distance 10": lambda: feature.peak_local_max(grey, 10, 0.8),
    }


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def warm_up(call):
    """The patch leaves calls to SciPy while their kernels compile, and a short one until it recurs."""
    with clconv.ndimage.patch():
        call()
    while True:
        with clconv.ndimage.patch() as patch:
            call()
        if not patch.counts["compiling"]:
            return
        time.sleep(0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=1024, help="the side of the picture")
    parser.add_argument("--rounds", type=int, default=3, help="each side's best of so many runs counts")
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of some cases' names")
    options = parser.parse_args()
    print(f"{clconv.device()!r}, {options.size}x{options.size}")
    print("| Function | SciPy, ms | Patched, ms | Speed-up | Passes |\n|---|--:|--:|--:|---|")
    gains = []
    for name, call in cases(options.size).items():
        if not name.startswith(tuple(options.only)):
            continue
        warm_up(call)
        theirs, ours = [], []
        for _ in range(options.rounds):
            seconds, expected = timed(call)
            theirs.append(seconds)
            with clconv.ndimage.patch() as patch:
                seconds, found = timed(call)
            ours.append(seconds)
            np.testing.assert_array_equal(found, expected, name, strict=True)
        gains.append(min(theirs) / min(ours))
        passes = ", ".join(f"{count} {where}" for where, count in patch.counts.items())
        print(
            f"| {name} | {min(theirs) * 1e3:.1f} | {min(ours) * 1e3:.1f} | {gains[-1]:.1f}× | {passes} |",
            flush=True,
        )
    print(f"| Geometric mean | | | {geometric_mean(gains):.1f}× | |")


if __name__ == "__main__":
    main()
