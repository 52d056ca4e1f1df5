"""Checks and times the benchmark layers, with bias and ReLU, beside cuDNN on a GPU or oneDNN on a CPU.

    python benchmarks/conv.py                  # as the cost model chooses
    python benchmarks/conv.py --set volume video audio
    python benchmarks/conv.py --tune           # and tuned
    python benchmarks/conv.py --avx2           # both sides held to AVX2
    python benchmarks/conv.py --tune --json results.json --chart chart.svg

Ratios are the peer's time over clconv's. Tuning results go to a folder of their own, so yours play no part.
"""

import argparse
import gc
import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import clconv
from clconv.cli.layers import chosen_layers
from clconv.core.layout import Layout
from clconv.planning import store, tuner
from clconv.runtime.device import caches_of
from conv_report import bfloat16_share, draw, print_row, summary
from modes import MODES, conv_problem
from timing import device_seconds, wall_seconds

SAMPLES = 500
_VALUES = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def arrays_for(layer, dtype):
    """The input, channels-last, the weights and the bias."""
    n, c, *size = layer.input_shape
    x = np.moveaxis(np.resize(_VALUES.astype(dtype), (n, *size, c)), -1, 1)
    weight = np.resize(_VALUES[::-1] * np.prod(layer.weight_shape[1:]) ** -0.5, layer.weight_shape).astype(
        dtype
    )
    return x, weight, _VALUES[: layer.out_channels].astype(dtype)


class Check:
    """Holds results to float64, at random points of the first image and the last."""

    def __init__(self, layer, problem, x, weight, bias):
        shapes = {"input": x.shape, "weight": weight.shape, "output": layer.output_shape}
        layouts = {name: Layout.dense(shape, x.dtype) for name, shape in shapes.items()}
        # With the layer's own axes, which `problem` may have merged.
        problem, rng = replace(problem, windows=layer.windows, **layouts), np.random.default_rng(1)
        self.image_shape = layer.output_shape[1:]
        self.points = tuple(rng.integers(length, size=SAMPLES) for length in problem.output.shape[1:])
        self.images, self.bias = (0, problem.batch - 1), bias[self.points[0]]
        operands = {"input": x, "weight": weight, "bias": bias}
        self.expected = np.array(
            [problem.reference(operands, [np.full(SAMPLES, n), *self.points]) for n in self.images]
        )

    def __call__(self, who, image_of, tolerance, is_complete=True):
        found = np.array(
            [image_of(n).reshape(self.image_shape)[self.points] for n in self.images], np.float64
        )
        found = found if is_complete else np.maximum(found + self.bias, 0)
        error = np.linalg.norm(found - self.expected) / np.linalg.norm(self.expected)
        if not error <= tolerance:
            raise SystemExit(f"{who} has an error of {error:.1e}, over {tolerance:.0e}")
        return float(error)


def measure(name, layer, options, peer_times):
    import peers

    mode = MODES[name]
    device, problem = mode.device(), conv_problem(layer, mode)
    # Else a layer would reuse the kernel of the same one at another batch, and its time would depend on the order.
    caches_of(device).chosen_kernels.forget_all()
    x, weight, bias = arrays_for(layer, mode.dtype)
    check, tensor = Check(layer, problem, x, weight, bias), clconv.asarray(x, device=device)
    row, timers = {"mode": name, "set": layer.set, "layer": str(layer), "flops": layer.flops}, {}

    def enter(column):
        kind = getattr(clconv, f"Conv{layer.rank}d")
        conv = kind(weight, bias, *layer.geometry, activation="relu", precision=mode.precision, device=device)
        result = conv(tensor)
        row[f"{column} error"] = check(f"clconv on {layer}", lambda n: result[n].numpy(), problem.tolerance)
        if device.kind == "gpu":
            timers[column] = partial(device_seconds, device, partial(conv, tensor), batches=3)
        else:  # each call waits, as the peer's does
            timers[column] = partial(wall_seconds, lambda: (conv(tensor), device.synchronize()), batches=3)
        return conv

    conv = enter("untuned")
    if options.tune:
        report = tuner.tune(*conv._problem(tensor), budget=None, limit=options.limit)
        row["choice"] = str(report.winner.choice)
        for trial in report.failures:
            print(f"{layer}: {trial.choice} {trial.failure}", file=sys.stderr)
        enter("tuned")

    key = mode.dtype, mode.precision, layer
    if key not in peer_times:
        forms = dict(peers.forms(device.kind, layer, x, weight, bias, problem.allows_tf32))
        calls = peers.contenders(device.kind, forms)
        for call in calls:
            # The peer's Winograd and FFT are not held to clconv's bound.
            tolerance = max(5e-3, 2 * problem.tolerance)
            check(f"the peer on {layer}", partial(peers.image_of, call()), tolerance, forms[call])
        timers["peer"] = lambda: min(peers.seconds(device.kind, call) for call in calls)
    # They take turns, so that a busy spell hits all alike.
    rounds = [{column: timer() for column, timer in timers.items()} for _ in range(options.rounds)]
    row |= {column: statistics.median(times[column] for times in rounds) for column in timers}
    row["peer"] = peer_times.setdefault(key, row.get("peer"))
    return row


def host_seconds(device):
    """What a warm `layer(tensor)` takes of the host's time, with the device kept from holding it up."""
    conv = clconv.Conv2d(np.ones((16, 16, 3, 3), np.float32), padding=1, device=device)
    tensor = clconv.asarray(np.ones((1, 8, 8, 16), np.float32), device=device).transpose(0, 3, 1, 2)
    times = []
    for _ in range(50):
        device.synchronize()
        start = time.perf_counter()
        for _ in range(50):
            conv(tensor)
        times.append((time.perf_counter() - start) / 50)
    return statistics.median(times)


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--modes", nargs="+", choices=MODES, help="all on a GPU, and float32 on a CPU, by default"
    )
    parser.add_argument("--layers", type=Path, help="a CSV file; the 50 benchmark layers by default")
    parser.add_argument(
        "--set", nargs="+", default=[], help="only these sets; volume, video and audio run only if named"
    )
    parser.add_argument("--tune", action="store_true", help="measure tuned layers too")
    parser.add_argument("--limit", type=int, help="tune among only this many of the likeliest candidates")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side is timed")
    parser.add_argument("--avx2", action="store_true", help="keep both sides from using AVX-512")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    parser.add_argument("--chart", type=Path, help="draw the ratios to this file")
    return parser.parse_args()


def main():
    options = parse()
    if options.avx2:  # before either library loads
        os.environ.update(
            ONEDNN_MAX_CPU_ISA="AVX2", CL_CONFIG_CPU_TARGET_ARCH="core-avx2", CLCONV_DISABLE="avx512"
        )
    import peers

    gc.freeze()  # each capture of a CUDA graph collects garbage, which would walk all of PyTorch
    device = clconv.device()
    layers = chosen_layers(options.layers, options.set, device.kind)
    names = options.modes or (MODES if device.kind == "gpu" else ["float32"])
    results = {"device": f"{device.name} ({device.driver})", "peer": peers.name_of(device.kind), "rows": []}
    print(f"{results['device']} against {results['peer']}")
    peer_times = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(store, "results_folder", return_value=Path(folder)),
    ):
        for name in names:
            problems = [conv_problem(layer, MODES[name]) for layer in layers]
            tuner.precompile(problems, MODES[name].device(), options.limit if options.tune else 1)
            print(f"\n{name}")
            for layer in layers:
                results["rows"].append(measure(name, layer, options, peer_times))
                print_row(results["rows"][-1])
                if options.json:
                    options.json.write_text(json.dumps(results))
    results["host"] = host_seconds(device)
    table = summary(results)
    print(
        f"\n{table}\n\n{bfloat16_share(results)}Host time for a warm layer(tensor): {results['host'] * 1e6:.1f} µs"
    )
    if options.json:
        options.json.write_text(json.dumps(results))
    if options.chart:
        draw(table, options.chart)


if __name__ == "__main__":
    main()
