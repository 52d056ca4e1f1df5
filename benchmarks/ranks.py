"""Times medians and maxima: beside CuPy on a GPU, and beside OpenCV and SciPy on a CPU.

    python benchmarks/ranks.py [--device cpu] [--shape 1080 1920] [--no-scipy] [--growth]

Every library repeats the edge pixels, the one border that they all have, and every timed result is checked.
`--growth` times clconv alone, with windows of ten and a hundred times the area.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import ndimage

import clconv
import clconv.ndimage
from timing import geometric_mean, wall_seconds

SHAPES = {"gpu": (4320, 7680), "cpu": (2160, 3840)}
TYPES = ("uint8", "uint16", "float32")
FILTERS = (("median", 3), ("median", 5), ("median", 15), ("maximum", 5), ("maximum", 51))
GROWTH = (
    ("median", 15),
    ("median", 47),
    ("median", 151),
    ("maximum", 51),
    ("maximum", 161),
    ("maximum", 511),
)
#: SciPy's medians take seconds, so they are timed on a band of rows with about this many window elements, and scaled.
SCIPY_ELEMENTS = 2**24


def picture(shape, dtype):
    """Waves under noise, over the whole range of an integer type."""
    y, x = np.indices(shape, np.float32, sparse=True)
    image = (
        0.3
        + 0.3 * np.sin(y / 70) * np.cos(x / 110)
        + 0.4 * np.random.default_rng(0).random(shape, np.float32)
    )
    return image if dtype == "float32" else (image * np.iinfo(dtype).max).astype(dtype)


class Case:
    def __init__(self, image, kind, size):
        self.image, self.kind, self.size = image, kind, size
        self.label = f"{kind} {size}² {image.dtype}"
        height, width = image.shape
        rng = np.random.default_rng(1)
        corners = itertools.product((0, height - 1), (0, width - 1))
        self.points = np.transpose([*corners, *rng.integers(0, image.shape, (200, 2))])
        reach = np.arange(size) - size // 2
        windows = (
            image[np.ix_(np.clip(y + reach, 0, height - 1), np.clip(x + reach, 0, width - 1))]
            for y, x in self.points.T
        )
        self.expected = [(np.median if kind == "median" else np.max)(window) for window in windows]

    def call(self, module, image, **options):
        return getattr(module, f"{self.kind}_filter")(image, self.size, mode="nearest", **options)

    def opencv(self):
        """None where it lacks the filter."""
        import cv2

        if self.kind == "maximum":
            box = np.ones((self.size,) * 2, np.uint8)
            return partial(cv2.dilate, self.image, box, borderType=cv2.BORDER_REPLICATE)
        has_it = self.size <= 5 or self.image.dtype == np.uint8
        return partial(cv2.medianBlur, self.image, self.size) if has_it else None

    def check(self, who, result, same_as=None):
        is_right = np.array_equal(result[tuple(self.points)], self.expected)
        if not is_right or (same_as is not None and not np.array_equal(result, same_as)):
            sys.exit(f"{who} gave a wrong result for {self.label}")
        return result


def on_cpu(case, device, peers):
    ours = partial(case.call, clconv.ndimage, case.image, device=device)
    result = case.check("clconv", ours())
    sides = {"clconv": ours}
    if "OpenCV" in peers and (theirs := case.opencv()):
        case.check("OpenCV", theirs(), result)
        sides["OpenCV"] = theirs
    turns = [
        {name: wall_seconds(call, batches=1) for name, call in sides.items()}
        for _ in range(3 if peers else 1)
    ]
    times = {name: min(turn[name] for turn in turns) for name in sides}
    if "SciPy" in peers:
        height, width = case.image.shape
        rows = (
            min(height, SCIPY_ELEMENTS // (width * case.size**2) + case.size)
            if case.kind == "median"
            else height
        )
        start = time.perf_counter()
        band = case.call(ndimage, case.image[:rows])
        times["SciPy"] = (time.perf_counter() - start) * height / rows
        if not np.array_equal(band[: rows - case.size // 2], result[: rows - case.size // 2]):
            sys.exit(f"SciPy and clconv differ for {case.label}")
    return times


def on_gpu(case, device, peers):
    ours = partial(case.call, clconv.ndimage, clconv.asarray(case.image, device=device))
    result = case.check("clconv", ours().numpy())
    times = {"clconv": wall_seconds(ours, device.synchronize, batch_seconds=0.01, batches=3)}
    if "CuPy" in peers:
        import cupy
        from cupyx.scipy import ndimage as cupy_ndimage

        theirs = partial(case.call, cupy_ndimage, cupy.asarray(case.image))
        case.check("CuPy", theirs().get(), result)
        finish = cupy.cuda.Device().synchronize
        start = time.perf_counter()
        theirs(), finish()
        times["CuPy"] = time.perf_counter() - start
        if times["CuPy"] < 0.05:
            times["CuPy"] = wall_seconds(theirs, finish, batch_seconds=0.01, batches=3)
    return times


def run_once(side, dtype, kind, size, shape, device):
    """Leaves the kernels of one case in its library's cache on disk."""
    if side == "CuPy":
        import cupy
        from cupyx.scipy import ndimage as module

        getattr(module, f"{kind}_filter")(cupy.zeros((64, 64), dtype), size, mode="nearest").get()
    else:
        image = clconv.asarray(np.zeros(shape, dtype), device=device)
        getattr(clconv.ndimage, f"{kind}_filter")(image, size, mode="nearest")
        image.device.synchronize()


def compile_in_parallel(shape, device):
    """On both sides a wide median takes seconds to compile. CuPy's compiler does not run in threads."""
    slowest_first = sorted(FILTERS, key=lambda one: (one[0] != "median", -one[1]))
    with ProcessPoolExecutor(min(os.cpu_count(), 14), multiprocessing.get_context("spawn")) as pool:
        cases = itertools.product(slowest_first, ("CuPy", "clconv"), TYPES)
        for job in [pool.submit(run_once, side, dtype, *one, shape, device) for one, side, dtype in cases]:
            job.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device")
    parser.add_argument("--shape", nargs=2, type=int, help="by default 4K on a CPU, and 8K on a GPU")
    parser.add_argument("--no-scipy", action="store_true")
    parser.add_argument("--growth", action="store_true")
    options = parser.parse_args()
    device = clconv.device(options.device)
    shape = options.shape or SHAPES[device.kind]
    if device.kind == "cpu":
        measure, peers = on_cpu, ["OpenCV"] + ["SciPy"] * (not options.no_scipy)
    else:
        measure, peers = on_gpu, ["CuPy"] * ("NVIDIA" in device.name)
    peers = [] if options.growth else peers
    print(f"{device.name}, {shape[0]}×{shape[1]}")
    if "CuPy" in peers:
        compile_in_parallel(shape, options.device)
    ratios = {peer: [] for peer in peers}
    for dtype in TYPES:
        image = picture(shape, dtype)
        for kind, size in GROWTH if options.growth else FILTERS:
            case = Case(image, kind, size)
            times = measure(case, device, peers)
            line = f"{case.label:22} clconv {1e3 * times['clconv']:9.3f} ms"
            for peer in filter(times.get, peers):
                ratios[peer].append(times[peer] / times["clconv"])
                line += f"   {peer} {1e3 * times[peer]:9.3f} ms {ratios[peer][-1]:6.1f}×"
            print(line, flush=True)
    for peer, found in ratios.items():
        print(f"against {peer}: geometric mean {geometric_mean(found):.2f}×, worst {min(found):.2f}×")


if __name__ == "__main__":
    main()
