"""Checks and times every candidate of every algorithm on a list of layers: the data that cost models are fitted to.

    python benchmarks/sweep.py results.jsonl --modes float16 tf32 float32 portable

Worker processes compile side by side, and take turns on the device.
"""

import argparse
import json
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np

import clconv
from clconv.cli.layers import in_sets, read_layers
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import copy_into, empty, view
from clconv.tuning.choice import choices
from modes import MODES, conv_problem
from timing import device_seconds

POOL = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
SAMPLES = 1000


def operands_for(problem, device):
    """Random operands on the host and on the device, in the problem's layouts."""
    hosts = {}
    for name, layout in problem.operands().items():
        if name != "output":
            scale = problem.depth**-0.5 if name == "weight" else 1
            values = np.resize((np.roll(POOL, 1000 * len(hosts)) * scale).astype(layout.dtype), layout.size)
            strides = [stride * values.itemsize for stride in layout.strides]
            hosts[name] = np.ndarray(layout.shape, layout.dtype, values, 0, strides)
    tensors = {name: clconv.asarray(array, device=device) for name, array in hosts.items()}
    return hosts, tensors | {"output": empty(device, problem.output.shape, problem.dtype, (0, 2, 3, 1))}


def measure(job):
    mode, layer, options = job
    if time.time() > options.deadline:
        return []
    device = MODES[mode].device()
    capabilities, problem = capabilities_of(device), conv_problem(layer, MODES[mode])
    wanted = options.algorithms or MODES[mode].algorithms
    found = [c for c in choices(problem, capabilities) if c.algorithm.name in wanted][: options.limit]
    started, plans, rows = time.time(), [], []
    for choice in found:
        if time.time() > options.deadline:
            break
        row = {
            "mode": mode,
            "layer": layer,
            "algorithm": choice.algorithm.name,
            "parameters": choice.parameters,
        }
        rows.append(row)
        try:
            plans.append((row, Plan(choice.recipe(problem, capabilities), device)))
        except clconv.Error as error:
            row["failure"] = str(error)[:1000]
    compiling = time.time() - started

    hosts, tensors = operands_for(problem, device)
    output, poison = tensors["output"], clconv.asarray(np.full((), np.nan, problem.dtype), device=device)
    rng, last = np.random.default_rng(1), problem.batch - 1
    points = [rng.integers(length, size=SAMPLES) for length in problem.output.shape[1:]]
    expected = problem.reference(hosts, [np.full(SAMPLES, last), *points])
    with turn:
        for row, plan in plans:
            copy_into(output[last], view(poison, lambda a: np.broadcast_to(a, output.shape[1:])))
            packed = plan.pack(tensors)
            row["seconds"] = device_seconds(
                device,
                lambda plan=plan, packed=packed: plan.run(tensors, packed),
                batch_seconds=0.002,
                batches=3,
            )
            error = np.linalg.norm(output[last].numpy()[tuple(points)] - expected) / np.linalg.norm(expected)
            row["error"] = float(error)
            if not error <= problem.tolerance:
                row["failure"] = f"error {error:.1e}"
    good = [row for row in rows if "failure" not in row]
    best = min(good, key=lambda row: row["seconds"], default=None)
    summary = (
        f"{best['seconds'] * 1e6:.1f} µs, {best['algorithm']}{tuple(best['parameters'])}" if best else "none"
    )
    print(f"{mode} {layer}: {summary}; {len(good)}/{len(rows)} right, {compiling:.0f} s to build", flush=True)
    return rows


def share(lock):
    global turn
    turn = lock


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path, help="a file of JSON lines, which is added to")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["float32"])
    parser.add_argument("--layers", type=Path, help="a CSV file; the 50 benchmark layers by default")
    parser.add_argument("--set", nargs="+", default=[])
    parser.add_argument("--only", nargs="+", type=int, help="the numbers of the layers, from 0")
    parser.add_argument("--algorithms", nargs="+")
    parser.add_argument("--limit", type=int, help="only this many of the cheapest candidates")
    parser.add_argument("--seconds", type=float, default=3600, help="start nothing after this long")
    options = parser.parse_args()
    options.deadline = time.time() + options.seconds
    layers = in_sets(read_layers(options.layers), options.set)
    layers = [layers[number] for number in options.only] if options.only else layers
    jobs = [(mode, layer, options) for mode in options.modes for layer in layers]
    context = multiprocessing.get_context("spawn")
    with context.Pool(os.cpu_count(), share, (context.Lock(),)) as pool, options.results.open("a") as results:
        for rows in pool.imap_unordered(measure, jobs):
            results.writelines(json.dumps(row) + "\n" for row in rows)
            results.flush()


if __name__ == "__main__":
    main()
