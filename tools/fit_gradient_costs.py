"""Measures the weight gradient's candidates on a GPU, and fits its cost model's prices to them.

    PYTHONPATH=benchmarks python tools/fit_gradient_costs.py measure
    PYTHONPATH=benchmarks python tools/fit_gradient_costs.py fit --write

Worker processes compile side by side, and take turns on the device.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

import clconv
from clconv.cli.layers import Layer, read_layers
from clconv.planning.choice import Choice, choices
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import empty
from timing import device_seconds
from training_layers import Check, problem_for, random_operands

MEASURED = Path(__file__).with_name("measured") / "weight_gradient.jsonl"
#: How many of each algorithm's likeliest kernels are measured, each with all its splits.
KERNELS = {
    "float16": {"wgmma": 11, "mma": 3, "depthwise": 5},
    "float32": {"implicit_gemm": 4},
}
#: The shared main loop is measured apart, by `--matrix-unit`.
UNIT_KERNELS = {"float16": {"matrix_unit": 7}}


def entrants(problem, capabilities, wanted):
    kernels = defaultdict(dict)
    for choice in choices(problem, capabilities):
        own, name = kernels[choice.algorithm.name], choice.algorithm.name
        if choice.parameters[:-1] in own or len(own) < wanted.get(name, 0):
            own[choice.parameters[:-1]] = True
            yield choice


def measure(job):
    dtype, wanted, layer, deadline = job
    device, problem, plans, times = clconv.device(), problem_for("weight", layer, dtype), [], []
    for choice in entrants(problem, capabilities_of(device), wanted):
        if time.time() < deadline:
            plans.append((choice, Plan(choice.recipe(problem, capabilities_of(device)), device)))
    hosts = random_operands(problem) if plans else {}
    tensors = {name: clconv.asarray(array, device=device) for name, array in hosts.items()}
    check = Check("weight", problem, hosts) if plans else None
    with turn:
        for choice, plan in plans:
            tensors["output"] = output = empty(
                device, problem.output.shape, np.dtype(dtype), problem.output.order
            )
            device._backend.memory.fill(output._buffer, output.nbytes // 4 * 4, 0xFF)
            seconds = device_seconds(device, partial(plan.run, tensors), batch_seconds=0.0006, batches=2)
            if (error := check.error(output.numpy())) <= problem.tolerance:
                times.append([choice.algorithm.name, *map(int, choice.parameters), round(seconds * 1e6, 2)])
            else:
                print(f"{layer}: {choice} has an error of {error:.1e}", flush=True)
    return {"dtype": dtype, "layer": layer, "times": times}


def share(lock):
    global turn
    turn = lock


def measure_all(options):
    deadline, layers, device = time.time() + options.seconds, read_layers(), clconv.device()
    layers = [layer.on(device.kind) for layer in layers]
    jobs = [
        (dtype, wanted, layer, deadline)
        for dtype, wanted in (UNIT_KERNELS if options.matrix_unit else KERNELS).items()
        for layer in layers[:: 3 if dtype == "float32" else 1]
    ]
    context = multiprocessing.get_context("spawn")
    with (
        context.Pool(os.cpu_count(), share, (context.Lock(),)) as pool,
        options.file.open("w", buffering=1) as file,
    ):
        print(
            json.dumps({"device": device.name, **asdict(capabilities_of(device))}, default=sorted), file=file
        )
        for row in pool.imap_unordered(measure, jobs):
            print(json.dumps(row, separators=(",", ":")), file=file)


def read_sweeps(path):
    from measurements import Sweep, recorded_device

    head, *rows = map(json.loads, path.read_text().splitlines())
    device = recorded_device(head)
    for row in rows:
        layer = Layer(*row["layer"])
        problem, measured = (
            problem_for("weight", layer, row["dtype"]),
            {tuple(t[:-1]): t[-1] for t in row["times"]},
        )
        times = {
            Choice(algorithm, setting, 0.0): measured[algorithm.name, *setting] / 1e6
            for algorithm in problem.algorithms()
            if algorithm.refusal(problem, device) is None
            for setting in algorithm.settings(problem, device)
            if (algorithm.name, *setting) in measured
        }
        if times:
            yield Sweep(row["dtype"], layer, problem, device, times)


def fit_all(options):
    from fit_costs import report

    report(list(read_sweeps(options.file)), write=options.write)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("--file", type=Path, help="the measurements, as JSON lines; by default in measured/")
    parser.add_argument("--matrix-unit", action="store_true", help="measure only the shared main loop")
    parser.add_argument("--seconds", type=float, default=3600, help="compile nothing after this long")
    parser.add_argument("--write", action="store_true", help="replace the package's prices")
    options = parser.parse_args()
    options.file = options.file or MEASURED.with_stem("matrix_unit_" * options.matrix_unit + MEASURED.stem)
    (measure_all if options.action == "measure" else fit_all)(options)


if __name__ == "__main__":
    main()
