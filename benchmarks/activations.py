"""Checks and times a layer that waits for memory with each built-in activation, as a multiple of its time with ReLU.

    python benchmarks/activations.py
    python benchmarks/activations.py --dtypes float32 bfloat16

The layer is 1×1, from 96 to 384 channels at 56×56, as in ConvNeXt. The batch is 64 on a GPU, and 2 on a CPU.
"""

import argparse
import statistics
from dataclasses import replace
from functools import partial

import numpy as np

import clconv
from clconv.core.activation import NAMED, resolve
from clconv.core.element_types import dtype_named
from clconv.planning import tuner
from timing import device_seconds

IN_CHANNELS, OUT_CHANNELS, SIDE = 96, 384, 56
SLOPES = np.linspace(0, 0.5, OUT_CHANNELS)
ACTIVATIONS = {name: name for name in NAMED} | {"prelu": clconv.activations.prelu(SLOPES)}


def measure(device, dtype, rounds):
    """The seconds with each activation."""
    rng = np.random.default_rng(0)
    image = rng.standard_normal((SIDE, SIDE, IN_CHANNELS), np.float32).astype(dtype)
    weight = (rng.standard_normal((OUT_CHANNELS, IN_CHANNELS)) * 2 / IN_CHANNELS**0.5).astype(dtype)
    bias = rng.standard_normal(OUT_CHANNELS).astype(dtype)
    sums = image[-1].astype(np.float64) @ weight.astype(np.float64).T + bias.astype(np.float64)
    batch = np.tile(image, (64 if device.kind == "gpu" else 2, 1, 1, 1))
    x = clconv.asarray(batch, device=device).transpose(0, 3, 1, 2)

    layers = {
        name: clconv.Conv2d(weight[..., None, None], bias, activation=activation, device=device)
        for name, activation in ACTIVATIONS.items()
    }
    problem = layers["relu"]._problem(x)[0]
    tuner.precompile([replace(problem, activation=resolve(a)) for a in ACTIVATIONS.values()], device, 1)
    for name, layer in layers.items():
        found = layer(x)[-1, :, -1].numpy().T.astype(np.float64)
        expected = resolve(ACTIVATIONS[name]).apply(sums, SLOPES)
        if not (np.abs(found - expected) <= problem.tolerance * (np.abs(expected) + 0.5)).all():
            raise SystemExit(f"{name} is off by {np.abs(found - expected).max():.1e} in {dtype}")
    # They take turns, so that a busy spell hits all alike.
    times = [
        {name: device_seconds(device, partial(layer, x), batches=3) for name, layer in layers.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(turn[name] for turn in times) for name in layers}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dtypes", nargs="+", help="float16 on a GPU, and float32 on a CPU, by default")
    parser.add_argument("--rounds", type=int, default=3, help="how often each is timed")
    options, device = parser.parse_args(), clconv.device()
    names = options.dtypes or ["float16" if device.kind == "gpu" else "float32"]
    columns = [measure(device, dtype_named(name), options.rounds) for name in names]
    print(f"| {device.name} | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for name in ACTIVATIONS:
        cells = (f"{times[name] * 1e6:.0f} µs, {times[name] / times['relu']:.2f}×" for times in columns)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
