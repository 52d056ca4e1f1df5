"""Shows how time and memory grow when one size is made ten times larger. It needs Linux, for the peak of memory.

    python benchmarks/scaling.py

Every input is all ones, so each result is checked at its centre against a number known beforehand.
"""

import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import clconv
from timing import wall_seconds

FACTORS = 1, 10
#: More than the caches of a processor hold.
EVICTING_BYTES = 2**29


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def layer(input_shape, weight_shape, **settings):
    call = partial(clconv.Conv2d(ones(*weight_shape), padding="same", **settings), ones(*input_shape))
    return call, np.prod(weight_shape[1:])


def weight_gradient(batch):
    x = ones(batch, 64, 56, 56)
    return partial(clconv.grad.conv2d_weight, x, (64, 64, 3, 3), x, padding=1), batch * 56 * 56


def blur(function, height, size):
    return partial(function, ones(height, 3840, 3, dtype=np.uint8), size), 1


#: Each makes a call, and the value at the centre of its result, from the factor.
CASES = {
    "conv2d, batch": lambda n: layer((4 * n, 64, 56, 56), (64, 64, 3, 3)),
    "conv2d, height": lambda n: layer((1, 64, 224 * n, 224), (64, 64, 3, 3)),
    "conv2d, input channels": lambda n: layer((4, 256 * n, 14, 14), (256, 256 * n, 3, 3)),
    "conv2d, kernel width": lambda n: layer((1, 3, 512, 512), (3, 3, 7, 7 * n)),
    "conv2d, groups": lambda n: layer((4, 192 * n, 28, 28), (192 * n, 1, 3, 3), groups=192 * n),
    "conv2d_weight, batch": lambda n: weight_gradient(4 * n),
    "max_pool2d, batch": lambda n: (partial(clconv.max_pool2d, ones(4 * n, 64, 112, 112), 3, 2, 1), 1),
    "gaussian_blur, height": lambda n: blur(clconv.gaussian_blur, 2160 * n, 3),
    "gaussian_blur, sigma": lambda n: blur(clconv.gaussian_blur, 2160, 10 * n),
    "box_blur, radius": lambda n: blur(clconv.box_blur, 2160, 32 * n),
    "gaussian_filter, depth": lambda n: (
        partial(clconv.ndimage.gaussian_filter, ones(128 * n, 256, 256), 2),
        1,
    ),
}


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def cold_seconds(call):
    """Repeated calls find a small case in the caches and a large one in memory. These find both in memory."""
    other, times = np.zeros(EVICTING_BYTES, np.uint8), []
    for _ in range(5):
        other += 1
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def seconds(name, factor):
    call, expected = CASES[name](factor)
    result = call()
    np.testing.assert_allclose(result[tuple(n // 2 for n in result.shape)], expected, rtol=1e-3)
    return wall_seconds(call, batches=3), cold_seconds(call)


def extra_bytes(name, factor):
    """The host memory that a first call takes beyond its result. Later calls would reuse pooled blocks."""
    call, _ = CASES[name](factor)
    clconv.conv2d(ones(1, 1, 1, 1), ones(1, 1, 1, 1))  # loads the driver
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    result = call()
    return peak_bytes() - before - result.nbytes


def main():
    print(f"{clconv.device()!r}\n")
    print("| Ten times the | Time | Time, from empty caches | Extra memory, MiB |\n|---|---|---|---|")
    for name in CASES:
        # The sizes take turns, so that a busy spell favours neither.
        usual, large = np.min([[seconds(name, factor) for factor in FACTORS] for _ in range(5)], 0)
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_processes:
            for _ in range(2):  # the first round may count a compiler's memory
                found = list(fresh_processes.map(partial(extra_bytes, name), FACTORS))
        extras, (warm, cold) = (f"{count / 2**20:.0f}" for count in found), large / usual
        print(f"| {name} | {warm:.1f}× | {cold:.1f}× | {' → '.join(extras)} |", flush=True)


if __name__ == "__main__":
    main()
