"""Checks and times the candidates of every algorithm on many layers: the data that `fit_costs.py` reads.

    PYTHONPATH=benchmarks python tools/sweep.py gpu

It writes tools/measured/SURVEY.jsonl. The first line is the device's capabilities. Each further one is a layer in one
mode, with a row of parameters and microseconds for each candidate. Worker processes compile side by side, and take
turns on a GPU.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

import clconv
from clconv.cli.layers import chosen_layers
from clconv.planning.building import build_all
from clconv.planning.choice import choices
from clconv.planning.operands import random_operands, within_poison
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from measurements import FOLDER, problem_of
from modes import MODES
from products import PRODUCTS
from timing import device_seconds

_ON_UNITS, _PORTABLE = ("wgmma", "stem", "depthwise"), ("implicit_gemm", "winograd", "depthwise")
_ON_CPU = "direct", "winograd", "toom_cook", "depthwise", "planar"
_OTHER_RANKS = "volume,video,audio"
#: A mode, the algorithms to measure in it, the sets of layers, a batch in place of theirs, and one layer in how many.
SURVEYS = {
    "gpu": (
        ("float16", _ON_UNITS, f"all,{_OTHER_RANKS}", None, 1),
        ("float16", (*_ON_UNITS, "mma", "sliced_k"), "mobile,classic,go,deepbench", 1, 1),
        ("float16", (*_ON_UNITS, "mma", "sliced_k"), "small_batch", None, 1),
        ("mma", ("mma",), "all", None, 1),
        ("portable", _PORTABLE, "all", None, 1),
        ("portable", _PORTABLE, "all", 1, 3),
        ("float32", ("wgmma", "stem"), "all", None, 1),
        ("float32", ("wgmma", "stem"), "all", 1, 3),
        ("tf32", ("wgmma", "stem", "mma"), "all", None, 2),
        ("tf32", ("wgmma", "stem", "mma"), "all", 1, 4),
    ),
    "weight_gradient": (
        ("float16", ("wgmma", "mma", "depthwise"), f"all,{_OTHER_RANKS}", None, 1),
        ("float32", ("implicit_gemm",), "all", None, 3),
    ),
    "narrow": (("float16", ("halo", "grouped"), "all", None, 1),),
    "matrix_unit": (("turing", ("matrix_unit",), "all", None, 1), ("turing", ("matrix_unit",), "all", 1, 2)),
    "matrix_unit_weight_gradient": (("float16", ("matrix_unit",), "all", None, 1),),
    "matmul": (
        ("float16", ("wgmma", "mma"), None, None, 1),
        ("float32", ("tiled",), None, None, 1),
        ("tf32", ("mma",), None, None, 2),
        ("turing", ("matrix_unit",), None, None, 2),
    ),
    "cpu": (("float32", _ON_CPU, "all", None, 1), ("float32", _ON_CPU, "all", 1, 1)),
    "cpu_volume": (("float32", _ON_CPU, "all", None, 1),),
}
#: The surveys that have layers of their own, in place of the built-in ones.
_LAYERS = {
    "cpu_volume": Path(__file__).with_name("volume_layers.csv"),
    "narrow": Path(__file__).with_name("narrow_layers.csv"),
}
SAMPLES, ROUNDS = 100, 3


def entrants(problem, capabilities, algorithms, options):
    """The likeliest candidates of those algorithms, with their recipes."""
    least, kernels = {}, defaultdict(set)
    for choice in choices(problem, capabilities):
        name = choice.algorithm.name
        if name in algorithms and choice.seconds <= options.hopeless * least.setdefault(name, choice.seconds):
            recipe = choice.recipe(problem, capabilities)
            if (sources := frozenset(recipe.sources)) in kernels[name] or len(kernels[name]) < options.most:
                kernels[name].add(sources)
                yield choice, recipe


def measure(job):
    mode, algorithms, layer, options = job
    if time.time() > options.deadline:
        return None
    device, problem = MODES[mode].device(), problem_of(options.survey, layer, mode)
    found = list(entrants(problem, capabilities_of(device), algorithms, options))
    if device.kind == "cpu":
        build_all([source for _, recipe in found for source in recipe.sources], device)
    plans = [(choice, Plan(recipe, device)) for choice, recipe in found if time.time() < options.deadline]
    if options.compile_only or not plans or len(plans) < len(found):
        return None
    times = {}
    for choice, seconds in timed(problem, device, plans).items():
        times.setdefault(choice.algorithm.name, []).append([*choice.parameters, round(seconds * 1e6, 2)])
    return {"mode": mode, "layer": layer, "times": times}


def timed(problem, device, plans):
    """The seconds of each choice whose result is right."""
    with turn:
        hosts, tensors = random_operands(problem.operands(), device)
    # Only the output's last part is fetched, since all of it would take longer than the timing.
    shape, rng = problem.output.shape, np.random.default_rng(1)
    starts = [0] * len(shape)
    for axis in problem.output.order[:2] if problem.output.size > 2**22 else ():
        starts[axis] = shape[axis] * 7 // 8
    points = [rng.integers(start, end, size=SAMPLES) for start, end in zip(starts, shape, strict=True)]
    expected, part = problem.reference(hosts, points), tuple(slice(start, None) for start in starts)
    within_part = tuple(at - start for at, start in zip(points, starts, strict=True))

    with turn:
        calls, shared_output = {}, within_poison(problem.output, device)
        for choice, plan in plans:
            output, packed = within_poison(problem.output, device), plan.pack(tensors)
            plan.run(tensors | {"output": output}, packed)
            error = np.linalg.norm(output[part].numpy()[within_part] - expected) / np.linalg.norm(expected)
            if error <= problem.tolerance:
                calls[choice] = partial(plan.run, tensors | {"output": shared_output}, packed)
            else:
                print(
                    f"WRONG: {choice} has an error of {error:.1e} on {problem.tuning_key()}", file=sys.stderr
                )
        # Whole rounds, so that a disturbance spoils one time of several candidates and not all the times of one.
        timer = partial(
            device_seconds, device, batch_seconds=0.001 if device.kind == "gpu" else 0.006, batches=1
        )
        rounds = [{choice: timer(call) for choice, call in calls.items()} for _ in range(ROUNDS)]
    return {choice: statistics.median(one_round[choice] for one_round in rounds) for choice in calls}


def layers_of(options, sets, batch, device):
    if options.survey == "matmul":
        return PRODUCTS
    layers = chosen_layers(options.layers, [] if options.layers else [sets], device.kind)
    return [layer._replace(batch=batch or layer.batch) for layer in layers]


def share(lock):
    global turn
    turn = lock


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("survey", choices=SURVEYS, help="what to measure")
    parser.add_argument("--results", type=Path, help="another file to write")
    parser.add_argument("--layers", type=Path, help="a CSV file, in place of the built-in layers")
    parser.add_argument("--seconds", type=float, default=3600, help="start nothing after this long")
    parser.add_argument(
        "--hopeless", type=float, default=1.7, help="skip what is estimated this much slower than its algorithm's best"
    )  # fmt: skip
    parser.add_argument("--most", type=int, default=16, help="the most kernels of one algorithm for a layer")
    parser.add_argument("--compile-only", action="store_true", help="fill the kernel cache, and time nothing")
    return parser.parse_args()


def main():
    options, device = parse(), clconv.device()
    options.layers = options.layers or _LAYERS.get(options.survey)
    options.deadline = time.time() + options.seconds
    jobs = dict.fromkeys(
        (mode, algorithms, layer)
        for mode, algorithms, sets, batch, step in SURVEYS[options.survey]
        for layer in layers_of(options, sets, batch, device)[::step]
    )
    context, workers = multiprocessing.get_context("spawn"), 1 if device.kind == "cpu" else os.cpu_count() - 1
    path = options.results or FOLDER / f"{options.survey}.jsonl"
    with context.Pool(workers or 1, share, (context.Lock(),)) as pool, path.open("w") as results:
        head = {"device": device.name, **asdict(capabilities_of(device))}
        print(json.dumps(head, default=sorted), file=results)
        for done, row in enumerate(pool.imap_unordered(measure, [(*job, options) for job in jobs]), 1):
            if row:
                print(json.dumps(row, separators=(",", ":")), file=results, flush=True)
                if done % 25 == 0:
                    print(f"{done} of {len(jobs)} layers", file=sys.stderr)


if __name__ == "__main__":
    main()
