"""Batches of FFTs on the device, against SciPy and PyTorch on all cores, or PyTorch's cuFFT on a GPU.

python benchmarks/fft.py
"""

import numpy as np
import scipy.fft
import torch

import clconv
from clconv.graph import ProgramCache
from clconv.graph.ops.fourier import Fourier
from timing import wall_seconds

#: (shape, axis, whether the input is real)
CASES = [
    ((24_000, 20), 1, True), ((3000, 400), 1, True), ((2000, 512), 1, True), ((256, 4096), 1, True),
    ((8192, 64), 1, False), ((2048, 256), 1, False), ((512, 1024), 1, False), ((1024, 512), 0, False),
    ((512, 1001), 1, False), ((512, 1009), 1, False), ((8, 44_100), 1, False), ((1, 2**20), 1, False),
]  # fmt: skip


def measure(device, shape, axis, is_real):
    parts = np.random.default_rng(0).standard_normal((*shape, 1 if is_real else 2), np.float32)
    x, op = (
        parts[..., 0] if is_real else parts.view(np.complex64)[..., 0],
        Fourier(axis, shape[axis], False, is_real),
    )

    def build(g):
        g.output(
            g.add(op, {"input": g.input(parts.shape, parts.dtype)}, op.result_shape(parts.shape), parts.dtype)
        )

    program, given = ProgramCache(device).program(None, build), clconv.asarray(parts, device=device)
    name, on_gpu = "rfft" if is_real else "fft", device.kind == "gpu" and torch.cuda.is_available()
    expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), axis=axis)
    found = program.run([given])[0].numpy().view(np.complex64)[..., 0]
    assert np.abs(found - expected).max() < 1e-5 * expected.std()
    theirs = torch.from_numpy(x).to("cuda" if on_gpu else "cpu")
    return (
        wall_seconds(lambda: program.run([given]), device.synchronize),
        wall_seconds(lambda: getattr(scipy.fft, name)(x, axis=axis, workers=-1)),
        wall_seconds(
            lambda: getattr(torch.fft, name)(theirs, dim=axis), torch.cuda.synchronize if on_gpu else int
        ),
    )


if __name__ == "__main__":
    print(
        f"{clconv.device().name}\n{'shape':>16} axis {'input':>8} {'clconv':>9} {'SciPy':>9} {'PyTorch':>9}  (µs)"
    )
    for shape, axis, is_real in CASES:
        times = "".join(
            f"{seconds * 1e6:10.0f}" for seconds in measure(clconv.device(), shape, axis, is_real)
        )
        print(f"{shape!s:>16} {axis:4} {'real' if is_real else 'complex':>8}{times}")
