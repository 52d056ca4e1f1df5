"""Turns boards into the planes that a Leela Zero network takes."""

from typing import Any

import numpy as np

from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array

BLACK, WHITE = 1, -1
#: The positions that a network sees.
HISTORY = 8
#: Both sides' stones in each position, and then whose turn it is.
PLANES = 2 * HISTORY + 2
SYMMETRIES = 8

_COLOURS = {"b": BLACK, "black": BLACK, "w": WHITE, "white": WHITE}


def encode(history: Any, to_move: Any) -> Array:
    """The input planes for boards in memory, as float32 of shape (..., 18, size, size).

    `history` has shape (..., positions, size, size), oldest position first, so the last is the one to
    evaluate. Only the last eight count, and fewer will do. A point is 1 for Black, -1 for White or 0, and
    `[0, 0]` is A1. One board, and a list of sgfmill boards, are taken too.

    `to_move` is 1 or "black", -1 or "white": one for all, or one for each history in the batch.
    """
    boards = _recent_boards(history)
    *batch, count, size, _ = boards.shape
    try:
        side = np.broadcast_to(sides := _sides(to_move), batch)[..., None, None, None]
    except ArgumentError:
        raise
    except ValueError:
        raise ArgumentError(
            f"to_move has shape {sides.shape}, but history holds a batch of shape {tuple(batch)}"
        ) from None
    newest_first = boards[..., ::-1, :, :]
    planes = np.zeros((*batch, PLANES, size, size), np.float32)
    planes[..., :count, :, :] = newest_first == side
    planes[..., HISTORY : HISTORY + count, :, :] = newest_first == -side
    planes[..., -2:-1, :, :] = side == BLACK
    planes[..., -1:, :, :] = side == WHITE
    return planes


def stones(board: Any) -> Array:
    """An sgfmill board as an array."""
    points = np.zeros((board.side, board.side), np.int8)
    for colour, point in board.list_occupied_points():
        points[point] = _COLOURS[colour]
    return points


def symmetry_table(size: int) -> Array:
    """(8, size²): the point of the board that each symmetry shows at each point. The numbers are Leela Zero's."""
    table = []
    for symmetry in range(SYMMETRIES):
        row, column = np.indices((size, size))
        if symmetry & 4:
            row, column = column, row
        if symmetry & 2:
            column = size - 1 - column
        if symmetry & 1:
            row = size - 1 - row
        table.append((row * size + column).ravel())
    return np.stack(table)


def _recent_boards(history: Any) -> Array:
    try:
        boards = np.asarray(_as_arrays(history))
    except (TypeError, ValueError):
        raise ArgumentError("the boards and histories in history must all have one shape") from None
    if boards.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"history must hold the numbers 1, -1 and 0, not {boards.dtype}")
    shape = boards.shape
    if len(shape) < 2 or shape[-1] != shape[-2] or 0 in shape[-3:]:
        raise ArgumentError(f"history must have shape (..., positions, size, size), not {shape}")
    boards = (boards[None] if boards.ndim == 2 else boards)[..., -HISTORY:, :, :]
    if (wrong := (boards != 0) & (boards != BLACK) & (boards != WHITE)).any():
        raise ArgumentError(f"history holds {boards[wrong][0]}; use 1 for Black, -1 for White and 0")
    return boards


def _as_arrays(history: Any) -> Any:
    if hasattr(history, "list_occupied_points"):
        return stones(history)
    return [_as_arrays(part) for part in history] if isinstance(history, list | tuple) else history


def _sides(to_move: Any) -> Array:
    given = np.asarray(to_move, object if isinstance(to_move, list | tuple) else None)
    sides = [_COLOURS.get(s.lower(), s) if isinstance(s, str) else s for s in given.ravel().tolist()]
    for side in sides:
        if isinstance(side, bool) or not np.isscalar(side) or side not in (BLACK, WHITE):
            raise ArgumentError(f"to_move must be 1 or 'black', or -1 or 'white', not {side!r}")
    return np.array(sides, np.int8).reshape(given.shape)
