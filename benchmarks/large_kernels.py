"""Times large kernels and Richardson-Lucy: beside CuPy on a GPU, and beside SciPy, OpenCV and scikit-image on a CPU.

    python benchmarks/large_kernels.py [--device cpu] [--cases main|other|growth|data] [--json FILE]

Everything is float32 with zeros beyond the border, and the result has the input's shape. No kernel factors. On a GPU
all arrays are resident. Each library transforms the kernel in every call, and every timed result is checked.
"""

import argparse
import json
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.signal

import clconv
from filters import show, timed_once
from timing import geometric_mean, wall_seconds

IMAGE, VOLUME, MINUTE = (2160, 3840), (64, 256, 256), (60 * 48000,)
#: Each is the input's shape and the kernel's.
CASES = {
    "main": [(IMAGE, (31, 31)), (IMAGE, (63, 63)), (IMAGE, (101, 101)), (VOLUME, (31, 31, 31)), (MINUTE, (4000,))],
    "other": [
        ((1080, 1920), (45, 45)), ((1000, 1000), (21, 75)), ((3000, 3000), (255, 255)), ((100, 200, 300), (15, 21, 21)),
        ((441000,), (513,)), (MINUTE, (96000,)),
    ],
    # Ten times the input, and ten times the weights.
    "growth": [
        (IMAGE, (63, 63)), ((6830, 12143), (63, 63)), (IMAGE, (199, 199)),
        (MINUTE, (4000,)), ((600 * 48000,), (4000,)), (MINUTE, (40000,)),
    ],
}  # fmt: skip
#: What makes `clconv.ndimage` take another method, for 63×63 weights on the image.
KINDS = "random", "rank-1 kernel", "sparse input", "10 NaNs", "10000 NaNs"
ITERATIONS = 10


class Case:
    def __init__(self, shape, window, kind="random"):
        rng = np.random.default_rng(0)
        self.array, kernel = rng.random(shape, np.float32), rng.random(window, np.float32)
        if kind == "rank-1 kernel":
            kernel = np.outer(kernel[0], kernel[1])
        elif kind == "sparse input":
            self.array *= rng.random(shape) < 1e-3
        elif kind.endswith("NaNs"):
            self.array.flat[rng.integers(self.array.size, size=int(kind.split()[0]))] = np.nan
        self.kernel = kernel / kernel.sum()
        self.label = {"input": "×".join(map(str, shape)), "kernel": "×".join(map(str, window))}
        # The corners and some random places, as plain sums in float64.
        self.points = tuple(np.r_[0, n - 1, rng.integers(n, size=200)] for n in shape)
        padded = np.pad(self.array, [(size // 2, size // 2) for size in window])
        flipped = np.flip(self.kernel).astype(np.float64)
        self.expected = np.array([
            (padded[tuple(map(slice, point, np.add(point, window)))] * flipped).sum()
            for point in zip(*self.points, strict=True)
        ])  # fmt: skip

    def check(self, who, result):
        is_close = np.allclose(result[self.points], self.expected, rtol=0, atol=1e-5, equal_nan=True)
        if result.shape != self.array.shape or not is_close:
            sys.exit(f"{who} gave a wrong result for {self.label}")


def own_ways(case, array, kernel, device):
    return {
        "signal": partial(clconv.signal.fftconvolve, array, kernel, "same", device=device),
        "ndimage": partial(
            clconv.ndimage.convolve, array, case.kernel, mode="constant", device=device,
            origin=[size % 2 - 1 for size in case.kernel.shape],
        ),
    }  # fmt: skip


def cpu_peers(case):
    import cv2

    def with_all_cores(function):
        with scipy.fft.set_workers(-1):
            return function(case.array, case.kernel, "same")

    def opencv():
        image, kernel = np.atleast_2d(case.array, np.flip(case.kernel))
        return cv2.filter2D(image, -1, kernel.copy(), borderType=cv2.BORDER_CONSTANT).reshape(
            case.array.shape
        )

    ways = {
        f"SciPy {name}": partial(with_all_cores, getattr(scipy.signal, name))
        for name in ("fftconvolve", "oaconvolve")
    }
    return ways | ({"OpenCV": opencv} if case.array.ndim < 3 else {})


def gpu_peers(case):
    import cupy
    from cupyx.scipy import signal

    array, kernel = cupy.asarray(case.array), cupy.asarray(case.kernel)
    return {
        f"CuPy {name}": partial(getattr(signal, name), array, kernel, "same")
        for name in ("fftconvolve", "oaconvolve")
    }


def resident(case, device):
    arrays = case.array, case.kernel
    return [clconv.asarray(array, device=device) for array in arrays] if device.kind == "gpu" else arrays


def row_of(case, device, *, with_peers=True):
    ours, times = own_ways(case, *resident(case, device), device), {}
    for name, way in ours.items():
        case.check(f"clconv.{name}", np.asarray(way()))
        times[name] = wall_seconds(way, device.synchronize, batches=3)
    row = case.label | {f"clconv.{name} ms": times[name] * 1e3 for name in ours}
    if not with_peers or (device.kind == "gpu" and "NVIDIA" not in device.name):
        return row
    peers = {}
    for name, way in (gpu_peers(case) if device.kind == "gpu" else cpu_peers(case)).items():
        result = way()
        case.check(name, result if device.kind == "cpu" else result.get())
        finish = (lambda: None) if device.kind == "cpu" else result.device.synchronize
        peers[name] = wall_seconds(way, finish, batches=3)
    best = min(peers, key=peers.get)
    row |= {"fastest peer": best, "peer ms": peers[best] * 1e3}
    return row | {f"{name} speed-up": peers[best] / times[name] for name in ours}


def data_rows(device):
    for kind, precision in [*((kind, "highest") for kind in KINDS), ("random", "exact")]:
        case = Case(IMAGE, (63, 63), kind)
        way = partial(own_ways(case, *resident(case, device), device)["ndimage"], precision=precision)
        case.check("clconv.ndimage", np.asarray(way()))
        yield {
            "data": kind,
            "precision": precision,
            "ms": wall_seconds(way, device.synchronize, batches=3) * 1e3,
        }


def richardson_lucy_row(device):
    """On a GPU the peer is scikit-image's loop, on CuPy."""
    case = Case(VOLUME, (31, 31, 31))
    image, psf = resident(case, device)[0], case.kernel
    ours = partial(clconv.signal.richardson_lucy, image, psf, ITERATIONS, clip=False, device=device)
    found = np.asarray(ours())
    row = case.label | {
        "iterations": ITERATIONS,
        "clconv ms": wall_seconds(ours, device.synchronize, batches=3) * 1e3,
    }
    if device.kind == "cpu":
        from skimage.restoration import richardson_lucy

        with scipy.fft.set_workers(-1):
            runs = [
                timed_once(partial(richardson_lucy, image, psf, ITERATIONS, clip=False)) for _ in range(2)
            ]
        expected, theirs = runs[0][0], min(seconds for _, seconds in runs)
    elif "NVIDIA" in device.name:
        import cupy

        peer = partial(cupy_richardson_lucy, cupy.asarray(case.array), cupy.asarray(psf))
        expected, theirs = peer().get(), wall_seconds(peer, cupy.cuda.Device().synchronize, batches=3)
    else:
        return row
    if not np.abs(found - expected).max() <= 1e-4 * expected.max():
        sys.exit("clconv's Richardson-Lucy differs from its peer's")
    return row | {"peer ms": theirs * 1e3, "speed-up": theirs * 1e3 / row["clconv ms"]}


def cupy_richardson_lucy(image, psf):
    import cupy
    from cupyx.scipy.signal import fftconvolve

    estimate, mirrored = cupy.full_like(image, 0.5), cupy.flip(psf).copy()
    for _ in range(ITERATIONS):
        estimate *= fftconvolve(image / (fftconvolve(estimate, psf, "same") + 1e-12), mirrored, "same")
    return estimate


def compile_in_parallel(cases, device):
    def first_call(case, name):
        own_ways(case, *resident(case, device), device)[name]()

    with ThreadPoolExecutor(2 * len(cases)) as pool:
        for name in [pool.submit(first_call, case, name) for case in cases for name in ("signal", "ndimage")]:
            name.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device")
    parser.add_argument("--cases", choices=[*CASES, "data"], default="main")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()
    device = clconv.device(options.device)
    print(repr(device))
    if options.cases == "data":
        for number, row in enumerate(data_rows(device)):
            show(row, with_heading=not number)
        return
    cases, rows = [Case(*sizes) for sizes in CASES[options.cases]], []
    if device.kind == "gpu":
        compile_in_parallel(cases, device)
    for case in cases:
        rows.append(row_of(case, device, with_peers=options.cases != "growth"))
        show(rows[-1], with_heading=len(rows) == 1)
    for name in "signal", "ndimage":
        if not math.isnan(min(gains := [row.get(f"{name} speed-up", math.nan) for row in rows])):
            print(f"\nSpeed-up of {name}: geometric mean {geometric_mean(gains):.2f}, least {min(gains):.2f}")
    if options.cases == "main":
        rows.append(richardson_lucy_row(device))
        show(rows[-1], with_heading=True)
    if options.json:
        options.json.write_text(json.dumps({"device": repr(device), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
