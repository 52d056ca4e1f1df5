"""Checks and times the candidates of every algorithm on many layers: the data that `fit_costs.py` reads.

    PYTHONPATH=benchmarks python tools/sweep.py tools/measured/gpu.jsonl

The first line of the file is the device's capabilities. Each further one is a layer in one mode, with a row of
parameters and microseconds for each candidate. Worker processes compile side by side, and take turns on a GPU.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

import clconv
from clconv.cli.layers import read_layers
from clconv.planning.building import build_all
from clconv.planning.choice import choices
from clconv.planning.operands import random_operands, within_poison
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from modes import MODES, conv_problem
from timing import device_seconds

#: A mode, the algorithms to measure in it, a batch in place of the listed one, and one layer in how many.
SURVEYS = {
    "gpu": (
        ("float16", ("wgmma", "stem", "depthwise"), None, 1),
        ("mma", ("mma",), None, 1),
        ("portable", ("implicit_gemm", "winograd", "depthwise"), None, 1),
        ("float32", ("wgmma", "stem"), None, 1),
        ("float16", ("wgmma", "stem", "depthwise"), 1, 1),
        ("mma", ("mma",), 1, 1),
        ("tf32", ("wgmma", "stem", "mma"), None, 2),
        ("float32", ("wgmma", "stem"), 1, 3),
        ("portable", ("implicit_gemm", "winograd", "depthwise"), 1, 3),
        ("tf32", ("wgmma", "stem", "mma"), 1, 4),
        ("float16", ("wgmma", "stem", "depthwise"), 8, 2),
    ),
    "matrix_unit": (("turing", ("matrix_unit",), None, 1), ("turing", ("matrix_unit",), 1, 2)),
    "cpu": tuple(
        ("float32", ("direct", "winograd", "toom_cook", "depthwise", "planar"), batch, 1)
        for batch in (None, 1)
    ),
}
SAMPLES, ROUNDS = 300, 3


def measure(job):
    mode, algorithms, layer, options = job
    if time.time() > options.deadline:
        return None
    device = MODES[mode].device()
    capabilities, problem = capabilities_of(device), conv_problem(layer, MODES[mode])
    found, least = [], {}
    for choice in choices(problem, capabilities):
        name = choice.algorithm.name
        if name in algorithms and choice.seconds <= options.hopeless * least.setdefault(name, choice.seconds):
            found.append((choice, choice.recipe(problem, capabilities)))
    if device.kind == "cpu":
        build_all([source for _, recipe in found for source in recipe.sources], device)
    plans = [(choice, Plan(recipe, device)) for choice, recipe in found if time.time() < options.deadline]
    if options.compile_only or not plans or len(plans) < len(found):
        return None

    with turn:
        calls = dict(checked_calls(problem, device, plans))
        # Whole rounds, so that a disturbance spoils one time of several candidates and not all the times of one.
        batch_seconds = 0.001 if device.kind == "gpu" else 0.006
        rounds = [
            {
                choice: device_seconds(device, call, batch_seconds=batch_seconds, batches=1)
                for choice, call in calls.items()
            }
            for _ in range(ROUNDS)
        ]
    times = {}
    for choice in calls:
        seconds = statistics.median(one_round[choice] for one_round in rounds)
        times.setdefault(choice.algorithm.name, []).append([*choice.parameters, round(seconds * 1e6, 1)])
    return {"mode": mode, "layer": layer, "times": times}


def checked_calls(problem, device, plans):
    hosts, tensors = random_operands(problem.operands(), device)
    rng, shared_output = np.random.default_rng(1), within_poison(problem.output, device)
    points = [rng.integers(length, size=SAMPLES) for length in problem.output.shape[1:]]
    expected = problem.reference(hosts, [np.full(SAMPLES, problem.batch - 1), *points])
    for choice, plan in plans:
        output, packed = within_poison(problem.output, device), plan.pack(tensors)
        plan.run(tensors | {"output": output}, packed)
        error = np.linalg.norm(output[-1].numpy()[tuple(points)] - expected) / np.linalg.norm(expected)
        if error <= problem.tolerance:
            yield choice, partial(plan.run, tensors | {"output": shared_output}, packed)
        else:
            print(f"WRONG: {choice} has an error of {error:.1e} on {problem.tuning_key()}", file=sys.stderr)


def share(lock):
    global turn
    turn = lock


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path, help="the file to write")
    parser.add_argument("--survey", choices=SURVEYS, help="what to measure; by default, the device's kind")
    parser.add_argument("--layers", type=Path, help="a CSV file; the 50 benchmark layers by default")
    parser.add_argument("--seconds", type=float, default=3600, help="start nothing after this long")
    parser.add_argument(
        "--hopeless",
        type=float,
        default=1.7,
        help="skip what is estimated this much slower than its algorithm's best",
    )
    parser.add_argument("--compile-only", action="store_true", help="fill the kernel cache, and time nothing")
    options = parser.parse_args()
    options.deadline = time.time() + options.seconds
    device = clconv.device()
    layers = [layer.on(device.kind) for layer in read_layers(options.layers)]
    jobs = dict.fromkeys(
        (mode, algorithms, layer._replace(batch=batch or layer.batch))
        for mode, algorithms, batch, step in SURVEYS[options.survey or device.kind]
        for layer in layers[::step]
    )
    context, workers = multiprocessing.get_context("spawn"), 1 if device.kind == "cpu" else os.cpu_count() - 1
    with context.Pool(workers or 1, share, (context.Lock(),)) as pool, options.results.open("w") as results:
        print(
            json.dumps({"device": device.name, **asdict(capabilities_of(device))}, default=sorted),
            file=results,
        )
        for done, row in enumerate(pool.imap_unordered(measure, [(*job, options) for job in jobs]), 1):
            if row:
                print(json.dumps(row, separators=(",", ":")), file=results, flush=True)
                if done % 25 == 0:
                    print(f"{done} of {len(jobs)} layers", file=sys.stderr)


if __name__ == "__main__":
    main()
