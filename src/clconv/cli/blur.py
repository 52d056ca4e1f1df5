"""`clconv blur`: blurs picture files, and keeps the rest of what they hold."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

import clconv
from clconv.cli import options, terminal
from clconv.core.errors import ArgumentError, FileError
from clconv.core.precision import precision_named
from clconv.pictures import DEFAULT_MAX_PIXELS

_MODES = "renormalize", "reflect", "mirror", "nearest", "wrap", "constant"


def blur(
    context: typer.Context,
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            readable=False,
            help="PNG, JPEG, TIFF, WebP, GIF, BMP or .npy files, or folders of them.",
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="OUTPUT", help="A file, whose extension sets the format, or a folder."
        ),
    ] = None,
    sigma: Annotated[
        str | None,
        typer.Option(
            "--sigma", metavar="S", help="A Gaussian's deviation in pixels: S, Y,X, or Z,Y,X for a stack."
        ),
    ] = None,
    box: Annotated[
        str | None,
        typer.Option(
            "--box", metavar="RADIUS", help="A box's radius in pixels: R, Y,X, or Z,Y,X for a stack."
        ),
    ] = None,
    mode: Annotated[
        str, typer.Option("--mode", metavar="MODE", help=f"What lies past the edges: {', '.join(_MODES)}.")
    ] = "renormalize",
    nodata: Annotated[
        str | None,
        typer.Option(
            "--nodata",
            metavar="VALUE",
            help="Pixels with this value, or nan, take no part and stay as they are. "
            "By default a GeoTIFF's own; none ignores that.",
        ),
    ] = None,
    precision: options.PrecisionOption = "highest",
    device: terminal.DeviceOption = None,
    max_pixels: Annotated[
        int,
        typer.Option(
            "--max-pixels", metavar="N", help="Refuse a file with more pixels, over all its frames."
        ),
    ] = DEFAULT_MAX_PIXELS,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Replace each input with its result. With -o, only allow that.")
    ] = False,
) -> None:
    """Blur pictures, keeping their depth, profile, pages and metadata."""
    # Imported here, so that other commands start without NumPy.
    from clconv.pictures import batch, blurring, jobs

    if output is None and not in_place:
        context.fail("Missing option '--output' / '-o', or else --in-place")
    sizes = _sizes(sigma, box)
    if mode not in _MODES:
        raise ArgumentError(f"--mode is {mode!r}: use one of {', '.join(_MODES)}")
    if max_pixels < 1:
        raise ArgumentError(f"--max-pixels is {max_pixels}: it must be at least 1")
    precision_named(precision)  # refused once, and not for each file
    missing = _nodata(nodata)
    if output is None:
        planned = jobs.plan_in_place(inputs, terminal.complain)
    else:
        planned = jobs.plan(inputs, output, in_place=in_place, tell=terminal.complain)
    chosen = blurring.Blur(sizes, box is not None, mode, clconv.device(device), missing, precision)

    failures = 0
    with _quiet_codecs(), terminal.progress() as bar:
        task = bar.add_task("Blurring", total=len(planned))
        work = batch.Batch(chosen, max_pixels, lambda share: bar.advance(task, share))
        with closing(work.run(planned)) as outcomes:
            for job, notes, failure in outcomes:
                if failure and len(planned) == 1:
                    raise type(failure)(f"{job.source}: {failure}") from failure
                failures += failure is not None
                for message in [failure] if failure else [f"note: {note}" for note in notes]:
                    # The bar's own console prints above the bar.
                    bar.console.print(terminal.printable(f"clconv: {job.source}: {message}"), soft_wrap=True)
    if failures:
        raise FileError(f"{failures} of {len(planned)} files failed")


def _sizes(sigma: str | None, box: str | None) -> tuple[float, ...]:
    """(y, x) or (z, y, x)."""
    if (sigma is None) == (box is None):
        raise ArgumentError("give one of --sigma S and --box RADIUS")
    flag, text, kind = ("--sigma", sigma, float) if box is None else ("--box", box, int)
    try:
        sizes = tuple(kind(part) for part in str(text).split(","))
    except ValueError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or not all(0 <= size < math.inf for size in sizes):
        number = "number" if box is None else "whole number"
        raise ArgumentError(
            f"{flag} is {text!r}: give a {number} that is 0 or more, or several as Y,X or Z,Y,X"
        )
    return sizes * 2 if len(sizes) == 1 else sizes


def _nodata(text: str | None) -> float | Literal["none"] | None:
    from clconv.pictures.nodata import parse

    if text is None:
        return None
    try:
        return "none" if text.lower() == "none" else parse(text)
    except ValueError:
        raise ArgumentError(f"--nodata is {text!r}: give a number, nan, or none") from None


@contextmanager
def _quiet_codecs() -> Iterator[None]:
    """Hides the codecs' own warnings, which name no file. The readers report what matters."""
    loggers, sink = (
        [logging.getLogger(name) for name in ("PIL", "imagecodecs", "tifffile")],
        logging.NullHandler(),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        for logger in loggers:
            logger.addHandler(sink)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeHandler(sink)
