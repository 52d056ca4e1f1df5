"""`clconv bench`: each layer's checked rate, beside what the device can do at most."""

import statistics
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

import clconv

from ..core.errors import ArgumentError, DeviceError, Error, UnsupportedError
from . import options, terminal

if TYPE_CHECKING:
    from ..ops.conv.problem import ConvProblem
    from ..runtime.device import Device
    from .ceilings import Ceilings
    from .layers import Layer


def bench(
    layers_file: options.LayersArgument = None,
    sets: options.SetsOption = None,
    dtype: Annotated[
        str, typer.Option("--dtype", metavar="TYPE", help="float32, float16, bfloat16 or float64.")
    ] = "float32",
    precision: options.PrecisionOption = "highest",
    algorithm: options.AlgorithmOption = None,
    every_algorithm: Annotated[
        bool, typer.Option("--all", help="Time every algorithm, side by side.")
    ] = False,
    device: terminal.DeviceOption = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Check and time convolution layers, beside the device's measured limits."""
    from ..planning.building import build_all
    from ..planning.choice import check_name
    from . import ceilings, workloads
    from .layers import chosen_layers

    if every_algorithm and algorithm:
        raise ArgumentError("give --algorithm or --all, not both")
    element, chosen = workloads.chosen_type(dtype, workloads.LAYER_TYPES), clconv.device(device)
    layers = chosen_layers(layers_file, sets or [], chosen.kind)
    problems = [workloads.layer_problem(layer, chosen, element, precision) for layer in layers]
    check_name(algorithm, problems[0].algorithms())
    runs = [(problem, _contenders(problem, chosen, algorithm, every_algorithm)) for problem in problems]
    with terminal.progress() as bar:
        task = bar.add_task("Compiling", total=None)
        sources = [text for problem, names in runs for text in _sources(problem, chosen, names)]
        build_all(sources, chosen, progress=lambda done, total: bar.update(task, completed=done, total=total))
        bar.update(task, description="Timing", completed=0, total=len(layers))
        limits, rows = ceilings.measure(chosen, element, precision), []
        for layer, (problem, names) in zip(layers, runs, strict=True):
            own, *others = (_row(layer, problem, chosen, name, limits) for name in names)
            rows.append(layer._asdict() | {"name": str(layer)} | own | {"algorithms": others})
            bar.advance(task)
    report = {
        "device": chosen.name, "driver": chosen.driver, "dtype": dtype, "precision": precision,
        "ceilings": limits._asdict(), "layers": rows, "sets": _means(rows),
    }  # fmt: skip
    (terminal.print_json if json else _print_table)(report)
    results = [result for row in rows for result in (row, *row["algorithms"])]
    if failures := sum(result["failure"] is not None for result in results):
        raise DeviceError(f"{failures} of {len(results)} runs failed")
    if not report["sets"]:
        raise UnsupportedError(f"{algorithm} runs none of these layers on {chosen.name}")


def _contenders(
    problem: "ConvProblem", device: "Device", algorithm: str | None, every_algorithm: bool
) -> list[str | None]:
    from ..planning.ranking import algorithm_names

    return [algorithm, *(algorithm_names(problem, device) if every_algorithm else ())]


def _sources(problem: "ConvProblem", device: "Device", names: list[str | None]) -> Iterable[str]:
    from ..planning.planner import choose
    from ..runtime.device import capabilities_of

    for name in names:
        with suppress(Error):  # its row will say why
            yield from choose(problem, device, name)[0].recipe(problem, capabilities_of(device)).sources


def _row(
    layer: "Layer", problem: "ConvProblem", device: "Device", algorithm: str | None, limits: "Ceilings"
) -> dict[str, Any]:
    from ..planning import planner
    from ..planning.verifier import Verifier
    from .workloads import checked_seconds

    row: dict[str, Any] = {"algorithm": algorithm, "parameters": None, "tuned": False}
    row |= dict.fromkeys(("seconds", "flops", "bytes_per_second", "share_of_limit", "refusal", "failure"))
    try:
        plan = planner.plan_for(problem, device, algorithm)
        choice, _ = planner.choose(problem, device, algorithm)
        row |= {"algorithm": choice.algorithm.name, "parameters": choice.parameters._asdict()}
        row["tuned"] = planner.is_tuned(problem, device, algorithm)
        seconds = checked_seconds(plan, Verifier(problem, device), device)
    except UnsupportedError as error:
        return row | {"refusal": str(error)}
    except (DeviceError, MemoryError) as error:
        return row | {"failure": str(error)}
    return row | {
        "seconds": seconds,
        "flops": layer.flops / seconds,
        "bytes_per_second": problem.least_bytes / seconds,
        "share_of_limit": limits.least_seconds(layer.flops, problem.least_bytes) / seconds,
    }


def _means(rows: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """The geometric means over the layers of each set that ran."""
    sets: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        if row["seconds"]:
            sets.setdefault(row["set"], []).append(row)
    return {
        name: {
            field: statistics.geometric_mean(r[field] for r in ran) for field in ("flops", "share_of_limit")
        }
        for name, ran in sets.items()
    }


def _print_table(report: dict[str, Any]) -> None:
    limits, rows = report["ceilings"], report["layers"]
    tensor_cores = limits["tensor_core_flops"]
    print(
        terminal.printable(
            f"{report['device']} ({report['driver']}), {report['dtype']}, {report['precision']}"
        )
    )
    print(
        f"Measured limits: FMA {limits['fma_flops'] / 1e9:,.0f} GFLOP/s, "
        + (f"tensor cores {tensor_cores / 1e9:,.0f} GFLOP/s, " if tensor_cores else "")
        + f"copy {limits['copy_bytes_per_second'] / 1e9:,.1f} GB/s\n"
    )
    names = list(dict.fromkeys(result["algorithm"] for row in rows for result in row["algorithms"]))
    table = [["set", "layer", "algorithm", "ms", "GFLOP/s", "GB/s", "of limit", *names]]
    for row in rows:
        others = {result["algorithm"]: result for result in row["algorithms"]}
        label = (row["algorithm"] or "") + " (tuned)" * row["tuned"]
        rates = [_rate(row), "", ""]
        if row["seconds"]:
            rates[1:] = f"{row['bytes_per_second'] / 1e9:,.1f}", f"{row['share_of_limit']:.0%}"
        time = f"{row['seconds'] * 1e3:.3f}" if row["seconds"] else ""
        table.append([row["set"], row["name"], label, time, *rates, *(_rate(others.get(n)) for n in names)])
    for name, mean in report["sets"].items():
        rates = [f"{mean['flops'] / 1e9:,.0f}", "", f"{mean['share_of_limit']:.0%}"]
        table.append([name, "geometric mean", "", "", *rates])
    terminal.print_table(table, words=3)
    print(
        "\nRates count the direct method's operations. Winograd, or data that stays in cache, can pass 100%."
    )
    for row in rows:
        for result in (row, *row["algorithms"]):
            if result["failure"]:
                print(terminal.printable(f"{row['name']}, {result['algorithm']}: {result['failure']}"))


def _rate(result: dict[str, Any] | None) -> str:
    if result is None or result["refusal"]:
        return "-"
    return "failed" if result["failure"] else f"{result['flops'] / 1e9:,.0f}"
