"""A network's verdicts on a game's positions, as plain data."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...core.layout import Array
from ...leela import Network
from ...leela.features import BLACK
from ...leela.games import Game, Move, point_name


@dataclass(frozen=True)
class Position:
    game: Game
    played: int
    #: Zero on occupied points, as in Leela Zero's heat map. The last is the pass.
    policy: Array
    #: For the side to move.
    win_rate: float

    @property
    def board(self) -> Array:
        return np.asarray(self.game.boards[self.played])

    @property
    def to_move(self) -> int:
        return self.game.to_move(self.played)

    @property
    def last_move(self) -> Move | None:
        return self.game.moves[self.played - 1] if self.played else None

    def win_rate_of(self, side: int) -> float:
        return self.win_rate if side == self.to_move else 1 - self.win_rate

    def ranking(self) -> list[int]:
        """The empty points and the pass, best first."""
        is_open = np.append(self.board.ravel() == 0, True)
        return [int(point) for point in np.argsort(-self.policy, kind="stable") if is_open[point]]


def side_name(side: int) -> str:
    return "Black" if side == BLACK else "White"


def evaluate(network: Network, game: Game, numbers: range, symmetry: int | str) -> list[Position]:
    """The positions after those numbers of moves, from one batch."""
    policies, win_rates = network.evaluate(np.stack([game.planes(played) for played in numbers]), symmetry)
    return [
        Position(game, played, policy * np.append(game.boards[played].ravel() == 0, True), float(win_rate))
        for played, policy, win_rate in zip(numbers, policies, win_rates, strict=True)
    ]


def summary(position: Position, top: int) -> dict[str, Any]:
    size = position.game.size
    return {
        "move": position.played,
        "to_move": side_name(position.to_move),
        "win_rate": position.win_rate,
        "best": [
            {"point": point_name(point, size), "probability": position.policy[point]}
            for point in position.ranking()[:top]
        ],
        "policy": position.policy.tolist(),
    }


def review(positions: list[Position]) -> list[dict[str, Any]]:
    """A row for each move. Its win rates are those of the side that made it."""
    rows = []
    for before, after in pairwise(positions):
        (side, point), ranking = before.game.moves[before.played], before.ranking()
        rows.append({
            "move": after.played, "side": side_name(side), "point": point_name(point, before.game.size),
            "probability": before.policy[point], "rank": ranking.index(point) + 1,
            "best": point_name(ranking[0], before.game.size), "win_rate": after.win_rate_of(side),
            "change": after.win_rate_of(side) - before.win_rate_of(side),
        })  # fmt: skip
    return rows
