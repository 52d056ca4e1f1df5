"""Replays SGF game records."""

import codecs
import operator
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import ArgumentError, ArgumentTypeError, FileError, MissingExtraError
from ..core.layout import Array
from .features import BLACK, HISTORY, WHITE, encode, stones

MAX_BYTES = 2**24
MAX_NODES = 10_000
#: Go's coordinates leave out the I.
COLUMNS = "ABCDEFGHJKLMNOPQRSTUVWXYZI"

_SIDES = {"b": BLACK, "w": WHITE}


class Move(NamedTuple):
    side: int
    #: The index into a policy: row * size + column, or size² for a pass.
    point: int


@dataclass(frozen=True)
class Game:
    """A record's main line."""

    #: (moves + 1, size, size): the position before each move, and the last one.
    boards: Array
    moves: tuple[Move, ...] = ()
    #: Whose turn it is at the end.
    last_to_move: int = BLACK

    @classmethod
    def empty(cls, size: int) -> "Game":
        return cls(np.zeros((1, size, size), np.int8))

    @property
    def size(self) -> int:
        return int(self.boards.shape[-1])

    def to_move(self, played: int) -> int:
        return self.moves[played].side if played < len(self.moves) else self.last_to_move

    def planes(self, played: int) -> Array:
        return encode(self.boards[max(0, played + 1 - HISTORY) : played + 1], self.to_move(played))


def planes(sgf_path: str | os.PathLike[str], moves: int | None = None) -> Array:
    """The input planes, (18, size, size), after that many moves of an SGF record, or at its end.

    The record's main line is replayed. A pass counts as a move, and handicap stones do not.
    """
    game = read_game(sgf_path)
    try:
        played = len(game.moves) if moves is None else operator.index(moves)
    except TypeError:
        raise ArgumentTypeError(f"moves must be an integer or None, not {moves!r}") from None
    if not 0 <= played <= len(game.moves):
        raise ArgumentError(f"moves is {played}, but {sgf_path} has positions 0 to {len(game.moves)}")
    return game.planes(played)


def point_name(point: int, size: int) -> str:
    row, column = divmod(point, size)
    return "pass" if row == size else f"{COLUMNS[column]}{row + 1}"


def read_game(path: str | os.PathLike[str]) -> Game:
    try:
        from sgfmill import sgf
    except ModuleNotFoundError:
        raise MissingExtraError("Reading SGF records", "leela") from None
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"sgf_path must name a file, not be a {type(path).__name__}")
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES:,} bytes")
        return _replay(sgf.Sgf_game.from_bytes(_plain(data), override_encoding="iso-8859-1"))
    except (OSError, ValueError) as error:
        reason = (
            getattr(error, "strerror", None) or str(error) or "a property has a value that makes no sense"
        )
        raise FileError(f"cannot read a game from {path}: {reason}") from None


def _plain(data: bytes) -> bytes:
    """The record as sgfmill's parser needs it. In Shift JIS and GBK, half of a character can be a bracket."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    elif declared := re.search(rb"CA\s*\[([\w-]{1,20})\]", data):
        name = declared[1].decode().lower()
        with suppress(LookupError, ValueError):  # a wrong declaration harms only the comments
            if b"(;" in (recoded := data.decode("gb18030" if name == "gb2312" else name).encode()):
                data = recoded
    return re.sub(rb"SZ\s*\[(\d+):\1\]", rb"SZ[\1]", data)


def _replay(record: Any) -> Game:
    from sgfmill.boards import Board

    root, size, nodes = record.get_root(), record.get_size(), record.get_main_sequence()
    if root.has_property("GM") and root.get_raw("GM").strip() not in (b"1", b""):
        raise ValueError("it records a game other than Go")
    if size < 2 or len(nodes) > MAX_NODES:
        raise ValueError(f"it needs a board of 2 to 26 lines and at most {MAX_NODES:,} moves")
    board = Board(size)
    board.apply_setup(_implied_handicap(record, nodes), (), ())
    boards, moves = [stones(board)], list[Move]()
    to_move = BLACK if board.is_empty() else WHITE
    for node in nodes:
        if node.has_setup_stones():
            board.apply_setup(*node.get_setup_stones())
            boards[-1] = stones(board)
            if not moves:
                to_move = WHITE if boards[-1].min() == 0 and _handicap(root) >= 2 else BLACK
        if node.has_property("PL"):
            to_move = WHITE if node.get_raw("PL").strip().lower() in (b"w", b"2") else BLACK
        if node.get_raw_move()[0] is not None:
            moves.append(_play(board, node, len(moves) + 1))
            boards.append(stones(board))
            to_move = -moves[-1].side
    return Game(np.stack(boards), tuple(moves), to_move)


def _play(board: Any, node: Any, number: int) -> Move:
    try:
        colour, place = node.get_move()
    except ValueError:
        raise ValueError(f"move {number} is not on the board") from None
    point = board.side**2 if place is None else place[0] * board.side + place[1]
    if place is not None:
        if board.get(*place):
            raise ValueError(f"move {number} is at {point_name(point, board.side)}, which is occupied")
        board.play(*place, colour)
    return Move(_SIDES[colour], point)


def _handicap(root: Any) -> int:
    text = root.get_raw("HA").strip() if root.has_property("HA") else b""
    return int(text) if text.isdigit() else 0


def _implied_handicap(record: Any, nodes: list[Any]) -> list[tuple[int, int]]:
    """Some servers give the number of stones alone, and mean the points that GTP's fixed_handicap takes."""
    count, size = _handicap(record.get_root()), record.get_size()
    first = next((n for n in nodes if n.has_setup_stones() or n.get_raw_move()[0]), None)
    if count < 2 or (first is not None and (first.has_setup_stones() or first.get_raw_move()[0] == "b")):
        return []
    if size < 7 or count > (9 if size % 2 and size > 7 else 4):
        raise ValueError(f"it has a handicap of {count}, but does not say where the stones are")
    low, middle = 3 if size >= 13 else 2, size // 2
    high = size - 1 - low
    corners = [(low, low), (high, high), (high, low), (low, high)]
    sides = [(middle, low), (middle, high), (low, middle), (high, middle)]
    centre = [(middle, middle)] if count > 4 and count % 2 else []
    return [*corners, *sides][: count - len(centre)] + centre
