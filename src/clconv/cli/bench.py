"""`clconv bench`: each layer's or filter's checked rate, beside what the device can do at most."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

import typer

import clconv

from ..core.errors import ArgumentError, DeviceError, Error, UnsupportedError
from . import options, terminal

if TYPE_CHECKING:
    from ..core.layout import DType, Layout
    from ..ops.conv.problem import ConvProblem
    from ..runtime.device import Device
    from .ceilings import Ceilings
    from .layers import Layer
    from .timed_filters import TimedFilter

_T = TypeVar("_T")
_MEAN, _TUNED = "geometric mean", " (tuned)"
#: Rows are printed as they finish, so a column's width is fixed before its numbers are known.
_NUMBER_WIDTH = 8


def _sizes(flag: str, what: str) -> Any:
    return typer.Option(flag, metavar="SIZE", help=f"{what} of SIZE by SIZE pixels. May be repeated.")


def bench(
    layers_file: options.LayersArgument = None,
    sets: options.SetsOption = None,
    image: Annotated[
        str | None,
        typer.Option(
            "--image",
            metavar="HxW[xC]",
            help="Time filters on an image of this size: those named, or two of each kind.",
        ),
    ] = None,
    sigmas: options.SigmasOption = None,
    radii: options.RadiiOption = None,
    kernels: Annotated[list[int] | None, _sizes("--kernel", "A dense kernel")] = None,
    medians: Annotated[list[int] | None, _sizes("--median", "A median")] = None,
    maxima: Annotated[list[int] | None, _sizes("--maximum", "A maximum")] = None,
    dtype: options.DtypeOption = None,
    precision: options.PrecisionOption = "highest",
    algorithm: options.AlgorithmOption = None,
    every_algorithm: Annotated[
        bool, typer.Option("--all", help="Time every algorithm for each layer, side by side.")
    ] = False,
    device: terminal.DeviceOption = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Check and time convolution layers or filters, beside the device's measured limits."""
    from ..core.precision import precision_named
    from . import workloads
    from .layers import chosen_layers

    filters = sigmas or [], radii or [], kernels or [], medians or [], maxima or []
    if every_algorithm and algorithm:
        raise ArgumentError("give --algorithm or --all, not both")
    if image is None and any(filters):
        raise ArgumentError("--sigma, --box, --kernel, --median and --maximum go with --image HxWxC")
    if image is not None and (layers_file or sets or every_algorithm):
        raise ArgumentError("--image times filters, so it takes no list of layers, --set or --all")
    precision_named(precision)
    element = workloads.chosen_type(dtype, workloads.LAYER_TYPES if image is None else workloads.IMAGE_TYPES)
    chosen = clconv.device(device)
    run = _Run(chosen, element, precision, algorithm, json)
    if image is None:
        report = _time_layers(chosen_layers(layers_file, sets or [], chosen.kind), every_algorithm, run)
        results = [result for row in report["layers"] for result in (row, *row["algorithms"])]
    else:
        from .timed_filters import chosen_filters

        report = _time_filters(chosen_filters(*filters), workloads.image_layout(image, element, chosen), run)
        results = report["filters"]
    if json:
        about = {
            "device": chosen.name,
            "driver": chosen.driver,
            "dtype": element.name,
            "precision": precision,
        }
        terminal.print_json(about | report)
    if failures := sum(result["failure"] is not None for result in results):
        raise DeviceError(f"{failures} of {len(results)} runs failed")
    if not any(result["seconds"] for result in results):
        work = "layers" if image is None else "filters"
        raise UnsupportedError(f"{algorithm or 'clconv'} runs none of these {work} on {chosen.name}")


class _Run(NamedTuple):
    """The options that layers and filters share."""

    device: "Device"
    dtype: "DType"
    precision: str
    algorithm: str | None
    #: With JSON, nothing is printed until the end.
    is_json: bool

    def say(self, *lines: str) -> None:
        if not self.is_json:
            print(*map(terminal.printable, lines), sep="\n", flush=True)

    def announce(self, limits: str) -> None:
        device = self.device
        self.say(
            f"{device.name} ({device.driver}), {self.dtype.name}, {self.precision}",
            f"Measured limits: {limits}",
            "",
        )

    def table(self, header: list[str], words: Sequence[Iterable[str]]) -> Callable[[list[str]], None]:
        """Prints the header, and gives the function that prints a row. `words` lists each text column's cells."""
        widths = [max(map(len, [title, *cells])) for title, cells in zip(header, words, strict=False)]
        widths += [max(len(title), _NUMBER_WIDTH) for title in header[len(words) :]]

        def show(row: list[str]) -> None:
            if not self.is_json:
                terminal.print_row(row, widths, len(words))

        show(header)
        return show

    def each(self, items: Sequence[_T]) -> Iterator[_T]:
        """The items, under a progress bar unless rows show the progress."""
        with terminal.progress(is_wanted=self.is_json) as bar:
            task = bar.add_task("Timing", total=len(items))
            for item in items:
                yield item
                bar.advance(task)


def _time_layers(layers: Sequence["Layer"], every_algorithm: bool, run: _Run) -> dict[str, Any]:
    from ..planning.building import build_all
    from ..planning.choice import check_name
    from . import ceilings, workloads

    device = run.device
    problems = [workloads.layer_problem(layer, device, run.dtype, run.precision) for layer in layers]
    check_name(run.algorithm, problems[0].algorithms())
    runs = [(problem, _contenders(problem, device, run.algorithm, every_algorithm)) for problem in problems]
    with terminal.progress() as bar:
        task = bar.add_task("Compiling", total=None)
        sources = [text for problem, names in runs for text in _sources(problem, device, names)]
        build_all(sources, device, progress=lambda done, total: bar.update(task, completed=done, total=total))
        limits = ceilings.measure(device, run.dtype, run.precision)
    run.announce(
        f"FMA {limits.fma_flops / 1e9:,.0f} GFLOP/s, "
        + (
            f"tensor cores {limits.tensor_core_flops / 1e9:,.0f} GFLOP/s, "
            if limits.tensor_core_flops
            else ""
        )
        + f"copy {limits.copy_bytes_per_second / 1e9:,.1f} GB/s"
    )
    columns = list(dict.fromkeys(str(name) for _, names in runs for name in names[1:]))
    show = run.table(
        ["set", "layer", "algorithm", "ms", "GFLOP/s", "GB/s", "of limit", *columns],
        [
            [layer.set for layer in layers],
            [_MEAN, *map(str, layers)],
            [one.name + _TUNED for one in problems[0].algorithms()],
        ],
    )
    rows = []
    for layer, (problem, names) in run.each(list(zip(layers, runs, strict=True))):
        own, *others = (_row(layer, problem, device, name, limits) for name in names)
        rows.append(layer._asdict() | {"name": str(layer)} | own | {"algorithms": others})
        by_name = dict(zip(names[1:], others, strict=True))
        show([layer.set, str(layer), *_cells(own), *(_rate(by_name.get(name)) for name in columns)])
    means = _means(rows)
    for name, mean in means.items():
        show([name, _MEAN, "", "", f"{mean['flops'] / 1e9:,.0f}", "", f"{mean['share_of_limit']:.0%}"])
    run.say(
        "",
        "Rates count the direct method's operations. Winograd, or data that stays in cache, can pass 100%.",
        *(
            f"{row['name']}, {result['algorithm']}: {result['failure']}"
            for row in rows
            for result in (row, *row["algorithms"])
            if result["failure"]
        ),
    )
    return {"ceilings": limits._asdict(), "layers": rows, "sets": means}


def _time_filters(filters: Sequence["TimedFilter"], layout: "Layout", run: _Run) -> dict[str, Any]:
    from . import ceilings
    from .timed_filters import measure, random_image

    image, copy_rate, rows = random_image(layout), ceilings.copy_rate(run.device), []
    run.announce(f"copy {copy_rate / 1e9:,.1f} GB/s")
    show = run.table(
        ["filter", "ms", "Mpixel/s", "GB/s", "of copy", "NumPy ms"], [[one.name for one in filters]]
    )
    for one in run.each(filters):
        rows.append(row := measure(one, image, run.device, run.precision, run.algorithm))
        if seconds := row["seconds"]:
            rate = row["bytes_per_second"]
            rates = f"{row['pixels_per_second'] / 1e6:,.0f}", f"{rate / 1e9:,.1f}", f"{rate / copy_rate:.0%}"
            show([one.name, f"{seconds * 1e3:.3f}", *rates, f"{row['numpy_seconds'] * 1e3:.3f}"])
        else:
            show([one.name, _rate(row)])
    run.say(
        "",
        "The last column is from a NumPy array to a NumPy array. The others are for data on the device.",
        *(f"{row['name']}: {why}" for row in rows if (why := row["failure"] or row["refusal"])),
    )
    return {"shape": layout.shape, "ceilings": {"copy_bytes_per_second": copy_rate}, "filters": rows}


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


def _cells(row: dict[str, Any]) -> list[str]:
    """The columns from "algorithm" to "of limit"."""
    label = (row["algorithm"] or "") + _TUNED * row["tuned"]
    if not row["seconds"]:
        return [label, "", _rate(row), "", ""]
    traffic, share = f"{row['bytes_per_second'] / 1e9:,.1f}", f"{row['share_of_limit']:.0%}"
    return [label, f"{row['seconds'] * 1e3:.3f}", _rate(row), traffic, share]


def _rate(result: dict[str, Any] | None) -> str:
    if result is None or result["refusal"]:
        return "-"
    return "failed" if result["failure"] else f"{result['flops'] / 1e9:,.0f}"
