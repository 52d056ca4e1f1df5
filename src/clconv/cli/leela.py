"""`clconv leela`: what a Leela Zero network thinks of a position or a game."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import ArgumentError
from . import options, terminal


def leela(
    weights: Annotated[
        Path,
        typer.Argument(
            metavar="WEIGHTS", readable=False, help="A Leela Zero network, plain, gzipped or zipped."
        ),
    ],
    record: Annotated[
        Path | None,
        typer.Argument(metavar="[GAME.sgf]", readable=False, help="A game. Without one, the empty board."),
    ] = None,
    move: Annotated[
        int | None, typer.Option("--move", metavar="N", help="Stop after N moves, not at the game's end.")
    ] = None,
    top: Annotated[int, typer.Option("--top", metavar="K", min=1, help="How many moves to list.")] = 5,
    symmetry: Annotated[
        str | None,
        typer.Option(
            "--symmetry", metavar="S", help="0 to 7, or average. The default is 0, and average for --review."
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            "--plot", metavar="FILE", help="Draw the heat map, and a review's win rates: PNG, SVG or PDF."
        ),
    ] = None,
    review: Annotated[bool, typer.Option("--review", help="Rate every move of the game.")] = False,
    dtype: Annotated[
        str, typer.Option("--dtype", metavar="TYPE", help="float32, float16 or bfloat16.")
    ] = "float32",
    precision: options.PrecisionOption = "highest",
    device: terminal.DeviceOption = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Show the best moves and the win rate in a game of Go."""
    from ..leela import Network
    from ..leela.features import PLANES
    from ..leela.games import Game, read_game
    from .go import analysis, text

    view = _symmetry(symmetry, review)
    if record is None and (review or move):
        raise ArgumentError(f"{'--review' if review else '--move'} needs a game: give GAME.sgf")
    if plot:
        from .go import chart

        chart.check_format(plot)
    game = read_game(record) if record else None
    length = len(game.moves) if game else 0
    played = length if move is None else move
    if not 0 <= played <= length:
        raise ArgumentError(f"--move is {move}, but {record or 'the empty board'} has {length} moves")

    with terminal.progress() as bar:
        task = bar.add_task("Loading the network", total=2)
        network = Network.load(weights, device=device, dtype=dtype, precision=precision)
        if not network.has_policy:
            raise ArgumentError(
                f"{weights} is the earlier Leela's network, whose {network.input_planes} planes are not Leela "
                f"Zero's {PLANES}; pass your own to clconv.leela.Network.evaluate"
            )
        game = game or Game.empty(network.board_size)
        if game.size != network.board_size:
            raise ArgumentError(
                f"{record} is played on {game.size} lines, but {weights} is for {network.board_size}"
            )
        bar.update(task, description="Evaluating", advance=1)
        positions = analysis.evaluate(network, game, range(0 if review else played, played + 1), view)

    report = analysis.summary(positions[-1], top) | {"symmetry": view}
    if review:
        report["review"] = analysis.review(positions)
    if plot:
        chart.draw(plot, positions)
    if json:
        terminal.print_json(report)
    else:
        text.show(positions[-1], report)


def _symmetry(given: str | None, review: bool) -> int | str:
    if given is None:
        return "average" if review else 0
    if given not in (*"01234567", "average"):
        raise ArgumentError(f"--symmetry is {given!r}: use 0 to 7, or average")
    return given if given == "average" else int(given)
