"""Compiles clconv's default kernels for GPUs that are not here, with their vendors' own compilers.

    python tools/cross_compile.py
    python tools/cross_compile.py --targets gfx1100 dg2 --layers 0 10-12 --passes forward --algorithm implicit_gemm

It plans the benchmark layers, their gradients, matrix products and filters as each GPU would, and prints each kernel's
registers, spills and occupancy. It fails on a build error, a spill, local memory past the limit, or a missing matrix
instruction. docs/cross-compiling.md says how to get the compilers.
"""

import argparse
import math
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))

import clconv
from clconv.cli.layers import read_layers
from clconv.planning.choice import choices
from cross import checks, workloads
from cross.compilers import BuildError, MissingToolError
from cross.targets import TARGETS


def planned(target, options):
    """Yields each recipe to build, with a title and a pattern for the matrix instruction that it must have."""
    device = target.device
    for feature, recipe in workloads.self_tests(device) if "self-test" in options.passes else ():
        yield f"the self-test of {feature}", recipe, checks.instruction_of(feature)
    variants = [device] if options.plain else [device, replace(device, has_fast_unit=True)]
    for label, problem in workloads.problems(device, options.layers, options.passes, options.dtypes):
        if options.sample and not workloads.is_in_sample(label):
            continue
        seen = set()
        for variant in variants:
            for choice in _ranked(problem, variant, options.algorithm)[: options.candidates]:
                recipe = choice.recipe(problem, variant)
                if (sources := tuple(recipe.sources)) not in seen:
                    seen.add(sources)
                    yield f"{label}  {_short(choice)}", recipe, checks.instruction_for(choice, device)


def _ranked(problem, device, algorithm):
    return [choice for choice in choices(problem, device) if algorithm in (None, choice.algorithm.name)]


def compile_target(name, builder, options, pool):
    """Prints a row for each kernel, and returns the target's summary and its failures."""
    target, jobs, rows = TARGETS[name], {}, []
    for title, recipe, instruction in planned(target, options):
        launches = checks.launches_of(recipe)
        keys = [(launch.source, instruction if launch in recipe.launches else None) for launch in launches]
        for key in keys:
            jobs[key] = jobs.get(key) or pool.submit(builder.outcome, *key)
        rows.append((f"{name}  {title}", launches, keys, instruction))

    failures, usages = [], {}
    for title, launches, keys, instruction in rows:
        outcomes = [jobs[key].result() for key in keys]
        faults, lines = checks.faults(target, launches, outcomes, instruction), [title]
        for launch, outcome in zip(launches, outcomes, strict=True):
            usage = outcome.kernels.get(launch.kernel)
            if usage and (faults or (launch.source, launch.kernel) not in usages):
                usages[launch.source, launch.kernel] = usage
                lines.append(f"    {launch.kernel:18}{_described(target.device, launch, usage, outcome)}")
        if faults or (lines[1:] and not options.quiet):
            print(*lines, *(f"    FAILED: {fault}" for fault in faults), sep="\n", flush=True)
        failures += [title] * bool(faults)

    registers = max((usage.registers for usage in usages.values()), default=0)
    summary = (
        f"{name:8}{target.product:20}{len(rows):8}{len(usages):9}{sum(bool(row[-1]) for row in rows):12}"
        f"{registers or '-':>11}{sum(usage.spilled_bytes > 0 for usage in usages.values()):10}"
        f"{max((usage.local_bytes for usage in usages.values()), default=0):13}{len(failures):8}"
    )
    return summary, len(rows), len(failures)


_SUMMARY_HEAD = f"{'target':28} choices  kernels  on a unit   registers  spilling  local bytes  failed"


def _short(choice):
    return f"{choice.algorithm.name}({', '.join(map(str, choice.parameters))})"


def _described(device, launch, usage, outcome):
    local = f"{usage.local_bytes:6} bytes local"
    if not usage.registers:
        return local
    threads = math.prod(launch.group_size)
    occupancy = device.occupancy(threads, usage.registers, usage.local_bytes)
    return (
        f"{local}, {usage.registers:3} registers, {usage.spilled_bytes:4} bytes spilled, {usage.lanes:2} lanes, "
        f"occupancy {occupancy:2} x {threads}"
        + f", {usage.private_bytes} bytes private" * bool(usage.private_bytes)
        + f", {outcome.instructions} matrix instructions in the program" * bool(outcome.instructions)
    )


def chosen_layers(parser, words, path):
    """The layers by row number. Each word is a row, a range such as 3-7, or a set's name."""
    layers, rows = read_layers(path), set()
    for word in words or {layer.set for layer in layers}:
        if bounds := re.fullmatch(r"(\d+)(?:-(\d+))?", word):
            named = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)
        else:
            named = [row for row, layer in enumerate(layers) if layer.set == word]
        if not named or named[-1] >= len(layers):
            sets = ", ".join(dict.fromkeys(layer.set for layer in layers))
            parser.error(f"--layers {word!r} is unknown; use rows from 0 to {len(layers) - 1}, or {sets}")
        rows.update(named)
    return {row: layers[row] for row in sorted(rows)}


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    add(
        "--layers",
        nargs="+",
        metavar="ROWS",
        help="rows counted from 0, ranges such as 3-7, or names of sets",
    )
    add("--file", help="a CSV file of layers, as for `clconv bench`, in place of the built-in ones")
    add("--passes", nargs="+", choices=workloads.PASSES, help="all, or with --layers the first three")
    add(
        "--dtypes",
        nargs="+",
        choices=workloads.DTYPES,
        default=workloads.DTYPES,
        help="for all but the blurs",
    )
    add(
        "--algorithm",
        help="this algorithm's best choice, for the problems that it takes, in place of the default",
    )
    add(
        "--plain", action="store_true", help="only the defaults of a device whose matrix unit lost its timing"
    )
    add("--candidates", type=int, default=1, metavar="N", help="the best N choices for each problem")
    add("--sample", action="store_true", help="only a few problems of each kind, as CI does")
    add("--keep", type=Path, metavar="FOLDER", help="compile anew, and leave each source and listing there")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="compilers at once")
    add("--quiet", action="store_true", help="print only the failures and the summary")
    options = parser.parse_args(arguments)
    if min(options.candidates, options.jobs) < 1:
        parser.error("--candidates and --jobs must be at least 1")
    options.passes = options.passes or workloads.PASSES[: 3 if options.layers or options.file else None]
    if options.algorithm:
        options.passes = [name for name in options.passes if name != "self-test"]
    try:
        options.layers = chosen_layers(parser, options.layers, options.file)
    except clconv.Error as error:
        parser.error(str(error))
    return options


def main(arguments=None):
    """Returns the exit status, or a message for a failure."""
    options, builders, missing = parse(arguments), {}, {}
    for name in options.targets:
        try:
            builders[name] = checks.Builder(TARGETS[name].toolchain, options.keep)
        except (MissingToolError, BuildError) as error:
            missing.setdefault(str(error).strip(), []).append(name)
    if missing:
        reasons = (f"cannot compile for {', '.join(names)}: {why}" for why, names in missing.items())
        return "\n".join([*reasons, "See docs/cross-compiling.md, or leave them out of --targets."])

    pool = ThreadPoolExecutor(options.jobs)
    try:
        results = [compile_target(name, builder, options, pool) for name, builder in builders.items()]
    finally:
        pool.shutdown(cancel_futures=True)
    summaries, counts, failures = zip(*results, strict=True)
    print("", _SUMMARY_HEAD, *summaries, sep="\n")
    if not sum(counts):
        return "nothing was compiled: no problem that the options select takes that algorithm or type"
    return f"{sum(failures)} of {sum(counts)} choices failed" if sum(failures) else 0


if __name__ == "__main__":
    sys.exit(main())
