"""Prints a position and a review."""

from string import ascii_lowercase
from typing import Any

from ...leela.features import BLACK, WHITE
from ...leela.games import COLUMNS
from .. import terminal
from .analysis import Position

_WORST_MOVES = 3


def show(position: Position, report: dict[str, Any]) -> None:
    if report.get("review"):
        _show_review(report["review"])
    marked = dict(zip(position.ranking()[: len(report["best"])], ascii_lowercase, strict=False))
    print(*_board(position, marked), sep="\n")
    print(f"\nAfter {report['move']} moves, {report['to_move']} to play. Win rate {report['win_rate']:.1%}\n")
    letters = [*marked.values(), *[""] * len(report["best"])]
    best = zip(letters, report["best"], strict=False)
    terminal.print_table([[letter, row["point"], f"{row['probability']:.1%}"] for letter, row in best], 2)


def _board(position: Position, marked: dict[int, str]) -> list[str]:
    """Black is X and White is O. The last move is in brackets."""
    size, last = position.game.size, position.last_move
    letters = "   " + " ".join(COLUMNS[:size])
    lines = []
    for row in reversed(range(size)):
        cells = [" "] * (2 * size + 1)
        for column, stone in enumerate(position.board[row]):
            point = row * size + column
            cells[2 * column + 1] = {BLACK: "X", WHITE: "O"}.get(stone) or marked.get(point, ".")
            if last and last.point == point:
                cells[2 * column], cells[2 * column + 2] = "()"
        lines.append(f"{row + 1:2}{''.join(cells)}{row + 1}")
    return [letters, *lines, letters]


def _show_review(rows: list[dict[str, Any]]) -> None:
    table = [["move", "side", "played", "best", "policy", "rank", "win rate", "change"]]
    for row in rows:
        words = [str(row[key]) for key in ("move", "side", "point", "best")]
        rates = f"{row['win_rate']:.1%}", f"{100 * row['change']:+.1f}"
        table.append([*words, f"{row['probability']:.1%}", str(row["rank"]), *rates])
    terminal.print_table(table, 4)
    losses = sorted((row for row in rows if row["change"] < 0), key=lambda row: row["change"])
    worst = [
        f"{r['move']} ({r['side']} {r['point']}, {100 * r['change']:+.1f})" for r in losses[:_WORST_MOVES]
    ]
    print(f"\nLargest losses: {', '.join(worst) or 'none'}\n")
