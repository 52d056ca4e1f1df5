"""Checks and times every candidate for a list of blurs: the data that the filters' cost models are fitted to.

export PYTHONPATH=benchmarks
python tools/filter_sweep.py results.jsonl 4320x7680x4:uint8:gaussian:8 1080x1920:float32:box:2:nearest
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np

import clconv
from clconv.core.layout import Layout
from clconv.ops.filter.axis import AxisFilter
from clconv.ops.filter.separable.problem import PlaneProblem
from clconv.planning.building import build_all
from clconv.planning.choice import choices
from clconv.planning.verifier import Verifier
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from timing import device_seconds


def problem_of(case):
    size, dtype, kind, radius, mode = (*case.split(":"), "renormalize")[:5]
    layout = Layout.dense((1, *map(int, size.split("x")), 1)[:4], np.dtype(dtype))
    bell = np.exp(-0.5 * np.linspace(-3, 3, 2 * int(radius) + 1) ** 2)
    axis = AxisFilter.box(len(bell), mode) if kind == "box" else AxisFilter.of(bell / bell.sum(), mode)
    return PlaneProblem(layout, layout, axis, axis, exact=kind == "box" and layout.dtype.kind in "iu")


def entrants(problem, capabilities, limit):
    """The cheapest few of each algorithm, with their recipes."""
    ranked = choices(problem, capabilities)
    kept = [c for i, c in enumerate(ranked) if sum(o.algorithm is c.algorithm for o in ranked[:i]) < limit]
    return [(choice, choice.recipe(problem, capabilities)) for choice in kept]


def measure(case, candidates, device):
    verifier = Verifier(problem_of(case), device)
    operands = verifier.operands()
    for choice, recipe in candidates:
        row = {"case": case, "algorithm": choice.algorithm.name, "parameters": choice.parameters}
        try:
            plan = Plan(recipe, device)
            row["failure"] = verifier.fault(plan.run)
            row["seconds"] = device_seconds(
                device, partial(plan.run, operands), batch_seconds=0.001, batches=3
            )
        except clconv.Error as error:
            row["failure"] = str(error)[:1000]
        yield row


def summary(row):
    return row["failure"] or f"{row['seconds'] * 1e6:.0f} µs {row['algorithm']}{tuple(row['parameters'])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path, help="a file of JSON lines, which is added to")
    parser.add_argument("cases", nargs="+", metavar="SIZE:TYPE:KIND:RADIUS[:MODE]")
    parser.add_argument("--limit", type=int, default=100, help="only this many of each algorithm")
    parser.add_argument("--compile-only", action="store_true")
    options = parser.parse_args()
    device = clconv.device()
    found = {
        case: entrants(problem_of(case), capabilities_of(device), options.limit) for case in options.cases
    }
    sources = [text for candidates in found.values() for _, recipe in candidates for text in recipe.sources]
    build_all(sources, device, load=False)
    if options.compile_only:
        return
    for case, candidates in found.items():
        rows = list(measure(case, candidates, device))
        with options.results.open("a") as results:
            results.writelines(json.dumps(row) + "\n" for row in rows)
        right = [row for row in rows if not row["failure"]]
        best = min(right, key=lambda row: row["seconds"], default=rows[0])
        print(
            f"{case}: picked {summary(rows[0])}, best {summary(best)}; {len(right)}/{len(rows)} right",
            flush=True,
        )


if __name__ == "__main__":
    main()
