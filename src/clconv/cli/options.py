"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

LayersArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[LAYERS.CSV]", help="A list of layers, in place of the built-in one.", readable=False
    ),
]
SetsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME",
        help="A set of layers: resnet50, mobile, classic, go, deepbench, or all of those five; small_batch; or the 3-D "
        "and 1-D sets volume, video and audio. May be repeated.",
    ),
]
SigmasOption = Annotated[
    list[float] | None, typer.Option("--sigma", metavar="S", help="A Gaussian blur. May be repeated.")
]
RadiiOption = Annotated[
    list[int] | None, typer.Option("--box", metavar="RADIUS", help="A box blur. May be repeated.")
]
DtypeOption = Annotated[
    str | None,
    typer.Option(
        "--dtype",
        metavar="TYPE",
        help="float32 (the default), float16, bfloat16 or float64. "
        "For an image also uint8 (its default), uint16 or int16.",
    ),
]
PrecisionOption = Annotated[
    str,
    typer.Option(
        "--precision", metavar="NAME", help="exact (plain sums only), highest, or high (allows TF32)."
    ),
]
AlgorithmOption = Annotated[
    str | None, typer.Option("--algorithm", metavar="NAME", help="Use this algorithm alone.")
]
