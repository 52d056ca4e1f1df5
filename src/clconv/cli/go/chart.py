"""Draws a position's heat map, and a game's win rates."""

from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import ArgumentError, MissingExtraError
from ...leela.features import BLACK, WHITE
from ...leela.games import COLUMNS
from ...pictures.atomic import replacing
from .analysis import Position, side_name

try:
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle
except ModuleNotFoundError:
    raise MissingExtraError("--plot", "leela") from None

_FORMATS = "png", "svg", "pdf", "jpg", "jpeg", "webp"
_INCHES = 7.5
#: Less likely moves are not drawn, and those under ten times this get no number.
_FAINTEST = 0.001


def check_format(path: Path) -> None:
    if path.suffix[1:].lower() not in _FORMATS:
        raise ArgumentError(f"--plot is {str(path)!r}: its name must end in .{', .'.join(_FORMATS)}")


def draw(path: Path, positions: list[Position]) -> None:
    """The last position, with the win rates below it where there are several."""
    heights = [_INCHES, _INCHES / 3][: min(len(positions), 2)]
    figure = Figure((_INCHES, sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    _board(panels[0], positions[-1])
    _heat(panels[0], positions[-1])
    if len(positions) > 1:
        _win_rates(panels[1], positions)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _board(axes: Any, position: Position) -> None:
    size = position.game.size
    lines, limits = range(size), (-0.7, size - 0.3)
    axes.set(aspect="equal", facecolor="#e8cf9c", xlim=limits, ylim=limits)
    axes.set_xticks(lines, COLUMNS[:size])
    axes.set_yticks(lines, range(1, size + 1))
    axes.tick_params(length=0)
    for rule in (axes.hlines, axes.vlines):
        rule(lines, 0, size - 1, color="#5b4a2c", linewidth=0.6, zorder=1)
    for side, colour in ((BLACK, "black"), (WHITE, "white")):
        for row, column in np.argwhere(position.board == side):
            axes.add_patch(Circle((column, row), 0.47, facecolor=colour, edgecolor="black", zorder=2))
    if (last := position.last_move) and last.point < size * size:
        row, column = divmod(last.point, size)
        axes.add_patch(Circle((column, row), 0.22, fill=False, edgecolor="grey", linewidth=2, zorder=3))
    axes.set_title(
        f"After {position.played} moves, {side_name(position.to_move)} to play: "
        f"win rate {position.win_rate:.1%}, pass {position.policy[-1]:.1%}"
    )


def _heat(axes: Any, position: Position) -> None:
    heat = position.policy[:-1].reshape(position.board.shape)
    for row, column in np.argwhere(heat >= _FAINTEST):
        share = float(heat[row, column])
        strength = 0.1 + 0.9 * (share / float(heat.max())) ** 0.5
        axes.add_patch(Circle((column, row), 0.45, color="#e8411c", alpha=strength, linewidth=0, zorder=2))
        if share >= 10 * _FAINTEST:
            axes.text(column, row, f"{100 * share:.0f}", ha="center", va="center_baseline", weight="bold")


def _win_rates(axes: Any, positions: list[Position]) -> None:
    axes.axhline(50, color="grey", linewidth=0.6)
    axes.plot([p.played for p in positions], [100 * p.win_rate_of(BLACK) for p in positions], color="black")
    axes.set(xlabel="Move", ylabel="Black's win rate, %", xlim=(0, positions[-1].played), ylim=(0, 100))
