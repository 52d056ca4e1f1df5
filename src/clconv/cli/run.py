"""`clconv run`: runs an ONNX model on files."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.errors import ArgumentError, UnsupportedError
from . import options, terminal

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL", readable=False, help="An ONNX file.")],
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...",
            help="A .npy file or a picture for each input, in order or as NAME=FILE; NAME=NUMBER; or an .npz file of "
            "them all. Several files or a folder for one input give a run each. Without any, "
            "the model's inputs and outputs are listed.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="OUTPUT",
            help="A folder, an .npz file, or for one output a .npy file or a picture. By default the folder "
            "MODEL-outputs, unless --top or --profile is given.",
        ),
    ] = None,
    top: Annotated[
        int | None, typer.Option("--top", metavar="K", min=1, help="Print the K best classes of the first output.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option("--labels", metavar="FILE", help="For --top: one class name to a line.")
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Print each layer's time. Fixed shapes need no files.")
    ] = False,
    tune: Annotated[bool, typer.Option("--tune", help="First find and remember the fastest kernels.")] = False,
    budget: Annotated[
        float, typer.Option("--budget", metavar="SECONDS", min=0, help="For --tune: the time for each layer.")
    ] = 10.0,
    size: Annotated[
        str | None, typer.Option("--size", metavar="HxW", help="Resize pictures, where the model fixes no size.")
    ] = None,
    white: Annotated[
        float | None,
        typer.Option("--white", metavar="VALUE", help="The value of white: 1 by default, 255 for integer inputs."),
    ] = None,
    mean: Annotated[str | None, typer.Option("--mean", metavar="R,G,B", help="Subtracted from pictures.")] = None,
    std: Annotated[str | None, typer.Option("--std", metavar="R,G,B", help="Then divides them.")] = None,
    imagenet: Annotated[bool, typer.Option("--imagenet", help="Use ImageNet's --mean and --std.")] = False,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes blue first.")] = False,
    dtype: Annotated[str, typer.Option("--dtype", metavar="TYPE", help="float32, float16 or bfloat16.")] = "float32",
    precision: options.PrecisionOption = "highest",
    device: terminal.DeviceOption = None,
    json: terminal.JsonFlag = False,
) -> None:  # fmt: skip
    """Run an ONNX model on arrays or pictures."""
    from ..onnx import InferenceSession
    from ..onnx.files import ModelError, read_proto
    from ..onnx.metadata import describe_ends
    from .models import feeding, reports, saving, sources

    if labels and not top:
        raise ArgumentError("--labels goes with --top K")
    if white is not None and not 0 < white < math.inf:
        raise ArgumentError(f"--white is {white}: it must be above 0")
    usual = _IMAGENET if imagenet else ((0.0,), (1.0,))
    means, deviations = _channels("--mean", mean) or usual[0], _channels("--std", std) or usual[1]
    if 0 in deviations:
        raise ArgumentError("--std must not be 0")
    preparation = feeding.Preparation(_size(size), white, means, deviations, bgr)
    names = reports.read_labels(labels) if labels else []
    only_lists, only_times = (
        not (inputs or output or top or profile or tune),
        (profile or tune) and not (output or top),
    )
    try:
        session = InferenceSession(model, device=device, dtype=dtype, precision=precision)
    except UnsupportedError:
        if only_lists:
            reports.show_model(*describe_ends(read_proto(model)[0]), json)
        raise
    required, optional = session.get_inputs(), session.get_overridable_initializers()
    if required and only_lists:
        reports.show_model(required, session.get_outputs(), json)
        return
    if required and not inputs and not only_times:
        raise ArgumentError(f"give a file for each of the inputs {[x.name for x in required]}")

    jobs = sources.assign(
        [x.name for x in required], [x.name for x in optional], inputs or [], may_sample=only_times
    )
    has_samples = any(isinstance(source, sources.Sample) for source in jobs[0].values())
    if output is None and not (top or profile or has_samples):
        output = Path(f"{model.stem}-outputs")
    output_names = [x.name for x in session.get_outputs()]
    places = saving.destinations(output, output_names, jobs, model) if output else [{}] * len(jobs)
    results: list[dict[str, Any]] = []
    for job, place in zip(jobs, places, strict=True):
        feed = {
            x.name: feeding.read(job[x.name], x, preparation) for x in required + optional if x.name in job
        }
        try:
            with terminal.progress() as bar:
                task = bar.add_task("Tuning" if tune else "Compiling and running", total=None)
                if tune:

                    def advance(done: int, total: int, bar: Any = bar, task: Any = task) -> None:
                        bar.update(task, completed=done, total=total)

                    session.tune(feed, budget=budget, progress=advance)
                arrays = dict(zip(output_names, session.run(None, feed), strict=True))
                layers = session.profile(feed) if profile else None
        except ModelError as error:
            raise ModelError(f"{error}{feeding.size_advice(job, required, feed)}") from None
        results.append(reports.result(job, arrays, place, top, names, layers))
        saving.write(arrays, place, preparation)
        if not json:
            reports.show_result(results[-1], headed=len(jobs) > 1)
    if json:
        terminal.print_json({"device": session.device.name, "runs": results})


def _channels(flag: str, text: str | None) -> tuple[float, ...] | None:
    try:
        values = None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        values = (math.nan,)
    if values and not all(map(math.isfinite, values)):
        raise ArgumentError(f"{flag} is {text!r}: give one number, or one for each channel as R,G,B")
    return values


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    parts = text.lower().split("x")
    if len(parts) > 2 or not all(part.isdecimal() and len(part) < 6 and int(part) for part in parts):
        raise ArgumentError(f"--size is {text!r}: give HxW, such as 480x640, with each under 100000")
    return int(parts[0]), int(parts[-1])
