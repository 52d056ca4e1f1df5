"""`clconv tune`: measures the candidates for layers or blurs, and stores the best."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import clconv

from ..core.errors import ArgumentError, DeviceError, UnsupportedError
from . import options, terminal

if TYPE_CHECKING:
    from ..core.problem import Problem
    from ..planning.report import Report, Trial


def tune(
    layers_file: options.LayersArgument = None,
    sets: options.SetsOption = None,
    image: Annotated[
        str | None, typer.Option("--image", metavar="HxW[xC]", help="Tune blurs of an image of this size.")
    ] = None,
    sigmas: options.SigmasOption = None,
    radii: options.RadiiOption = None,
    dtype: options.DtypeOption = None,
    precision: options.PrecisionOption = "highest",
    channels_first: Annotated[
        bool, typer.Option("--channels-first", help="Inputs lie in memory as NCHW, not channels last.")
    ] = False,
    algorithm: options.AlgorithmOption = None,
    budget: Annotated[
        float, typer.Option("--budget", metavar="SECONDS", help="The time for each layer or blur.")
    ] = 60.0,
    limit: Annotated[
        int | None, typer.Option("--limit", metavar="N", min=1, help="Try only the N likeliest candidates.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure anew what was measured before.")] = False,
    device: terminal.DeviceOption = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Find and remember the fastest kernels. After Ctrl-C, the same command goes on where it stopped."""
    from ..planning import tuner
    from . import workloads
    from .layers import chosen_layers

    if (image is not None) == bool(layers_file or sets):
        raise ArgumentError("say what to tune: a CSV file of layers or --set NAME, or else --image HxWxC")
    if (image is not None) != bool(sigmas or radii):
        raise ArgumentError("--image goes with --sigma or --box, and they with it")
    element = workloads.chosen_type(dtype, workloads.LAYER_TYPES if image is None else workloads.IMAGE_TYPES)
    chosen, problems = clconv.device(device), list["Problem"]()
    if image is not None:
        problems += workloads.blur_problems(image, element, sigmas or [], radii or [], chosen, precision)
    else:
        for layer in chosen_layers(layers_file, sets or [], chosen.kind):
            problems += [
                workloads.layer_problem(layer, chosen, element, precision, channels_first=channels_first)
            ]
    problems = list({problem.tuning_key(): problem for problem in problems}.values())
    if not problems:
        raise ArgumentError("these blurs change nothing, so there is nothing to tune")

    results: list[dict[str, Any]] = []
    try:
        for number, problem in enumerate(problems, 1):
            with terminal.progress() as bar:
                task = bar.add_task(f"Tuning {number} of {len(problems)}", total=None)

                def advance(done: int, total: int, bar: Any = bar, task: Any = task) -> None:
                    bar.update(task, completed=done, total=total)

                try:
                    settings: dict[str, Any] = {"budget": budget, "limit": limit, "again": again}
                    result = _result(tuner.tune(problem, chosen, algorithm, progress=advance, **settings))
                except UnsupportedError as error:
                    result = {"problem": problem.tuning_key(), "refusal": str(error), "winner": None}
                    result["candidates"] = []
            results.append(result)
            if not json:
                print(*map(terminal.printable, _lines(result)), sep="\n", flush=True)
    finally:
        if json and results:
            terminal.print_json({"device": chosen.name, "driver": chosen.driver, "problems": results})
    if failed := sum(not result["winner"] and not result["refusal"] for result in results):
        raise DeviceError(f"no candidate passed for {failed} of {len(results)} problems")
    if all(result["refusal"] for result in results):
        raise UnsupportedError(f"{algorithm or 'clconv'} runs none of these on {chosen.name}")


def _result(report: "Report") -> dict[str, Any]:
    def described(trial: "Trial") -> dict[str, Any]:
        choice = trial.choice
        return {
            "algorithm": choice.algorithm.name, "parameters": choice.parameters._asdict(),
            "estimate": choice.seconds, "seconds": trial.seconds, "failure": trial.failure,
        }  # fmt: skip

    return {
        "problem": report.problem,
        "refusal": None,
        "winner": report.winner and described(report.winner),
        "candidates": [described(trial) for trial in report.trials],
    }


def _lines(result: dict[str, Any]) -> list[str]:
    if result["refusal"]:
        return [result["refusal"]]

    def named(candidate: dict[str, Any]) -> str:
        return (
            f"{candidate['algorithm']}({', '.join(f'{k}={v}' for k, v in candidate['parameters'].items())})"
        )

    winner, candidates, lines = result["winner"], result["candidates"], [result["problem"]]
    tried = sum(bool(candidate["seconds"] or candidate["failure"]) for candidate in candidates)
    if winner:
        untuned = candidates[0]["seconds"]
        gain = f", {untuned / winner['seconds']:.2f}x the untuned speed" if untuned else ""
        lines.append(
            f"  {winner['seconds'] * 1e3:.3f} ms{gain}, {tried} of {len(candidates)} tried: {named(winner)}"
        )
    return lines + [f"  failed: {named(c)}: {c['failure']}" for c in candidates if c["failure"]]
