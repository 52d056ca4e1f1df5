"""Times clconv's blurs: beside NPP, CuPy and a copy on a GPU, and beside OpenCV and SciPy on a CPU.

    python benchmarks/filters.py [--device cpu] [--no-scipy] [--json FILE]

Every library repeats the edge pixels, the one border that they all have, and every timed result is checked.
"""

import argparse
import itertools
import json
import math
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

import clconv
from timing import device_seconds, geometric_mean, wall_seconds

FORMATS = {"RGBA uint8": ((4,), np.uint8), "RGB uint8": ((3,), np.uint8), "grey float32": ((), np.float32)}
KINDS, RADII = ("Gaussian", "box"), (2, 8, 32)
SIZES = {"gpu": (4320, 7680), "cpu": (2160, 3840)}


class Case:
    def __init__(self, name, image, kind, radius):
        self.image, self.radius, self.is_box = image, radius, kind == "box"
        self.label = {"image": name, "filter": kind, "radius": radius}
        self.sigma, self.size = radius / 3, 2 * radius + 1
        taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / self.sigma) ** 2)
        self.taps = np.full(self.size, 1 / self.size) if self.is_box else taps / taps.sum()
        # Two opposite corners, with the borders that meet there.
        self.corners = [np.s_[:96, :700], np.s_[-96:, -700:]]
        around = [np.s_[:128, :732], np.s_[-128:, -732:]]
        self.expected = [
            self.scipy(image[wide].astype(np.float64))[corner]
            for wide, corner in zip(around, self.corners, strict=True)
        ]

    def clconv(self, image, **options):
        if self.is_box:
            return clconv.box_blur(image, self.radius, mode="nearest", **options)
        return clconv.gaussian_blur(image, self.sigma, radius=self.radius, mode="nearest", **options)

    def scipy(self, image, module=ndimage):
        channels = image.ndim - 2
        if self.is_box:
            return module.uniform_filter(image, (self.size,) * 2 + (1,) * channels, mode="nearest")
        return module.gaussian_filter(image, (self.sigma,) * 2 + (0,) * channels, mode="nearest", truncate=3)

    def opencv(self, image):
        import cv2

        if self.is_box:
            return cv2.blur(image, (self.size,) * 2, borderType=cv2.BORDER_REPLICATE)
        return cv2.GaussianBlur(image, (self.size,) * 2, self.sigma, borderType=cv2.BORDER_REPLICATE)

    def is_right(self, result, *, is_peer=False, to_host=np.asarray):
        """Peers truncate after each pass, or keep 8 bits of each tap."""
        allowed = (5 if is_peer else 0.503) if self.image.dtype == np.uint8 else 1e-3 if is_peer else 1e-5
        pairs = zip(self.corners, self.expected, strict=True)
        return all(np.abs(to_host(result[corner]) - wanted).max() <= allowed for corner, wanted in pairs)

    def check(self, who, result, **how):
        if not self.is_right(result, **how):
            sys.exit(f"{who} gave a wrong result for {self.label}")


def cases(device):
    rng = np.random.default_rng(0)
    for name, (channels, dtype) in FORMATS.items():
        shape = (*SIZES[device.kind], *channels)
        image = rng.integers(0, 256, shape, dtype) if dtype == np.uint8 else rng.random(shape, dtype)
        # Dark bars, so that a wide blur is not flat and a wrong one shows.
        for bar in range(20, 50):
            image[bar::120] = image[:, bar::120] = 0
        for kind, radius in itertools.product(KINDS, RADII):
            yield Case(name, image, kind, radius)


def timed_once(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def cuda_peers(case):
    """The time of each of NPP's and CuPy's ways that is right, and that of the fastest with transfers."""
    import cupy
    from cupyx.scipy import ndimage as cupy_ndimage

    import npp

    image, finish = cupy.asarray(case.image), cupy.cuda.Device().synchronize
    ways = {f"NPP {name}": blur for name, blur in npp.blurs(image, case.taps, case.is_box).items()}
    ways["CuPy"] = partial(case.scipy, module=cupy_ndimage)
    times = {}
    for name, blur in ways.items():
        try:
            result = blur(image)
        except RuntimeError as error:
            print(f"left out: {error} for {case.label}", file=sys.stderr)
            continue
        if not case.is_right(result, is_peer=True, to_host=cupy.asnumpy):
            print(f"left out: {name} is wrong for {case.label}", file=sys.stderr)
            continue
        _, times[name] = timed_once(lambda blur=blur: (blur(image), finish()))
        if times[name] < 0.005:
            times[name] = wall_seconds(partial(blur, image), finish, batch_seconds=0.005, batches=3)
    fastest = ways[min(times, key=times.get)]
    return times, wall_seconds(lambda: fastest(cupy.asarray(case.image)).get(), batches=3)


def gpu_copy_seconds(tensor):
    """The driver's own copy of a buffer."""
    import pyopencl

    origin, target = tensor.to_pyopencl(), tensor.copy().to_pyopencl()
    copy = partial(pyopencl.enqueue_copy, origin.queue, target.data, origin.data, byte_count=tensor.nbytes)
    return device_seconds(tensor.device, copy)


def gpu_row(case, device):
    tensor = clconv.asarray(case.image, device=device)
    case.check("clconv", case.clconv(tensor))
    case.check("clconv", case.clconv(case.image, device=device))
    copy, ours = gpu_copy_seconds(tensor), device_seconds(device, partial(case.clconv, tensor))
    row = {"copy ms": copy * 1e3, "clconv ms": ours * 1e3, "× copy": ours / copy}
    with_transfers = {
        "clconv with transfers ms": 1e3
        * wall_seconds(partial(case.clconv, case.image, device=device), batches=3)
    }
    if "NVIDIA" not in device.name:
        return row | with_transfers
    times, theirs = cuda_peers(case)
    npp_way = min((name for name in times if name != "CuPy"), key=times.get, default="none")
    row |= {
        "NPP ms": times.get(npp_way, math.nan) * 1e3,
        "NPP's way": npp_way.removeprefix("NPP "),
        "CuPy ms": times.get("CuPy", math.nan) * 1e3,
    }
    return (
        row
        | {"speed-up": min(times.values()) / ours}
        | with_transfers
        | {"peer with transfers ms": theirs * 1e3}
    )


def cpu_row(case, device, with_scipy):
    case.check("clconv", case.clconv(case.image, device=device))
    case.check("OpenCV", case.opencv(case.image), is_peer=True)
    tensor = clconv.asarray(case.image, device=device)
    ours = wall_seconds(partial(case.clconv, case.image, device=device))
    theirs = wall_seconds(partial(case.opencv, case.image))
    row = {"clconv ms": ours * 1e3, "OpenCV ms": theirs * 1e3, "speed-up": theirs / ours}
    row["clconv on a Tensor ms"] = wall_seconds(partial(case.clconv, tensor), device.synchronize) * 1e3
    if with_scipy:
        result, seconds = timed_once(partial(case.scipy, case.image))
        case.check("SciPy", result, is_peer=True)
        row["SciPy ms"] = seconds * 1e3
    return row


def volume_row(device):
    volume = np.random.default_rng(0).random((256, 256, 256), np.float32)
    runs = [timed_once(partial(ndimage.gaussian_filter, volume, 2)) for _ in range(3)]
    blur = partial(clconv.ndimage.gaussian_filter, volume, 2, device=device)
    if not np.abs(blur() - runs[0][0]).max() <= 1e-5:
        sys.exit("clconv gave a wrong result for the volume")
    ours, theirs = wall_seconds(blur), min(seconds for _, seconds in runs)
    return {
        "volume": "256³ float32, sigma 2",
        "clconv ms": ours * 1e3,
        "SciPy ms": theirs * 1e3,
        "speed-up": theirs / ours,
    }


def show(row, with_heading):
    if with_heading:
        print(f"\n| {' | '.join(row)} |\n|{'---|' * len(row)}")
    cells = (
        f"{v:.0f}" if isinstance(v, float) and v >= 100 else f"{v:.3g}" if isinstance(v, float) else str(v)
        for v in row.values()
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device")
    parser.add_argument("--no-scipy", action="store_true", help="leave SciPy out of the CPU's image table")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()
    device = clconv.device(options.device)
    print(f"{device!r}, images of {'x'.join(map(str, SIZES[device.kind][::-1]))}")
    measure = gpu_row if device.kind == "gpu" else partial(cpu_row, with_scipy=not options.no_scipy)
    rows = []
    for case in cases(device):
        rows.append(case.label | measure(case, device))
        show(rows[-1], with_heading=len(rows) == 1)
    if gains := [row["speed-up"] for row in rows if "speed-up" in row]:
        print(f"\nSpeed-up: geometric mean {geometric_mean(gains):.2f}, least {min(gains):.2f}")
    rows.append(volume_row(device))
    show(rows[-1], with_heading=True)
    if options.json:
        options.json.write_text(json.dumps({"device": repr(device), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
