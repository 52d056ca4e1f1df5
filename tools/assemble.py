"""Compiles the kernels for NVIDIA's matrix units without a GPU, by clang to PTX and by ptxas to Hopper's machine code.

    python tools/assemble.py

It fails if a kernel does not compile, or if ptxas must serialise its wgmmas, and prints each one's registers and
spills. It needs Debian's clang-19 and libclc-19, and `ptxas` on the path (the wheel nvidia-cuda-nvcc-cu12 has it).
NVIDIA's driver has a front end of its own, so the counts are a guide only.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from clconv.core import architectures
from clconv.core.capabilities import Capabilities
from clconv.core.layout import CHANNELS_LAST, Layout
from clconv.core.source import expanded
from clconv.core.window import Window
from clconv.ops.conv.problem import ConvProblem, output_shape
from clconv.ops.conv.weight_gradient.problem import WeightGradientProblem
from clconv.ops.filter.axis import AxisFilter
from clconv.ops.filter.separable.problem import PlaneProblem
from clconv.planning.choice import choices
from clconv.runtime.compiler import retarget

HOPPER = Capabilities(
    kind="gpu", compute_units=132, clock_hz=1.98e9, vector_width=1, vector_registers=16, local_bytes=224 * 1024,
    max_group=1024, max_buffer=2**34, max_image=(0, 0), features=frozenset({"ptx", "mma", "wgmma", "large_local"}),
    architecture=architectures.HOPPER,
)  # fmt: skip
CLANG = [
    "clang-19", "-x", "cl", "-cl-std=CL1.2", "-w", "-Dasm=__asm__", "-Dinline=static __attribute__((always_inline))",
    "-target", "nvptx64-unknown-nvidiacl", "-march=sm_90a", "-Xclang", "-mlink-builtin-bitcode",
    "-Xclang", "/usr/lib/clc/nvptx64--nvidiacl.bc", "-O3", "-S", "-o", "-", "-",
]  # fmt: skip
#: (batch, input channels, side, output channels, taps, stride): shared rows, a plain matrix, split-K, and a stem.
LAYERS = (64, 64, 56, 64, 3, 1), (64, 256, 56, 128, 1, 1), (1, 512, 14, 512, 3, 2), (64, 3, 224, 64, 7, 2)


def problems():
    """Each with a label, and the algorithms to compile for it."""
    for batch, channels, side, outputs, taps, stride in LAYERS:
        shapes = [(batch, channels, side, side), (outputs, channels, taps, taps)]
        geometry = (Window(taps, stride, padding=(taps // 2, taps // 2)),) * 2, 1
        shapes.append(output_shape(*shapes, *geometry))
        for name in "float16", "tf32", "float32":
            dtype = np.dtype(name.replace("tf", "float"))
            x, weight, y = (Layout.dense(shape, dtype, CHANNELS_LAST) for shape in shapes)
            label, forward = (
                f"{shapes[0]} > {outputs} {name}",
                ConvProblem(x, weight, y, *geometry, allows_tf32=name == "tf32"),
            )
            yield label, forward, ["stem"] if channels < 16 else ["wgmma"] + ["mma"] * (name != "float32")
            if name == "float16":
                yield (
                    f"{label}, weight gradient",
                    WeightGradientProblem(x, y, weight, *geometry),
                    ["wgmma", "mma"],
                )
    image, bell = (
        Layout.dense((1, 1080, 1920, 4), np.dtype(np.uint8)),
        np.exp(-0.5 * np.linspace(-3, 3, 33) ** 2),
    )
    axis = AxisFilter.of(bell / bell.sum(), "renormalize")
    yield "a Gaussian blur", PlaneProblem(image, image, axis, axis), ["mma"]


def assemble(text):
    """What ptxas reports of the kernel with the most registers."""
    ptx = retarget(run(CLANG, expanded(text)))
    ptx = re.sub(
        r"^(\s*\.shared .*)\[\d+\];", r"\1[1024];", ptx, flags=re.MULTILINE
    )  # ptxas allows only 48 KB
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        report = run(["ptxas", "-arch=sm_90a", "-v", f"{folder}/kernel.ptx", "-o", f"{folder}/kernel.cubin"])
    if "serialized" in report:
        raise RuntimeError(report)
    registers, spilled = (
        max(map(int, re.findall(rf"(\d+) {what}", report))) for what in ("registers", "bytes spill")
    )
    return f"{registers} registers, {spilled} bytes spilled"


def run(command, text=""):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout + done.stderr


def main():
    jobs, failures = {}, 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for label, problem, names in problems():
            for name in names:
                choice = choices(problem, HOPPER, name)[0]
                jobs[f"{label}: {choice}"] = pool.submit(
                    assemble, choice.recipe(problem, HOPPER).launches[-1].source
                )
        for label, job in jobs.items():
            failures += job.exception() is not None
            print(f"{label}: {job.exception() or job.result()}")
    sys.exit(f"{failures} of {len(jobs)} kernels failed" if failures else 0)


if __name__ == "__main__":
    main()
