"""Tables that say which inputs make each output along one axis: for resizing, padding and the like."""

from typing import Literal, NamedTuple

import numpy as np

from ...core.errors import ArgumentError
from ...core.layout import Array
from ...core.window import Window

PadMode = Literal["constant", "reflect", "edge", "wrap"]

#: The most that padding may add to a table, which the host has to make.
LONGEST = 2**26


class Taps(NamedTuple):
    """output[i] = sum over t of weights[i, t] * input[indices[i, t]]. An index of -1 adds nothing.

    Without weights there is one tap, which is copied exactly whatever its type, and -1 gives the fill value.
    """

    indices: Array  # (outputs, taps)
    weights: Array | None = None

    def transposed(self, inputs: int) -> "Taps":
        """The table that takes the output's gradient to that of an input of this length."""
        output, tap = np.nonzero(self.indices >= 0)
        order = np.argsort(self.indices[output, tap], kind="stable")
        output, tap = output[order], tap[order]
        row = self.indices[output, tap]
        column = np.arange(len(row)) - np.searchsorted(row, row)
        shape = inputs, int(column.max(initial=0)) + 1
        indices, weights = np.full(shape, -1), np.zeros(shape)
        indices[row, column] = output
        weights[row, column] = 1 if self.weights is None else self.weights[output, tap]
        return Taps(indices, weights)


def picking(indices: Array) -> Taps:
    return Taps(np.asarray(indices, np.int64).reshape(-1, 1))


def linear(positions: Array, length: int) -> Taps:
    """Interpolates at `positions`, where input i lies at i. Beyond the ends, it repeats them."""
    positions = np.clip(positions, 0, length - 1)
    below = np.floor(positions).astype(np.int64)
    share = positions - below
    return Taps(np.stack([below, np.where(share > 0, below + 1, -1)], 1), np.stack([1 - share, share], 1))


def padding(length: int, before: int, after: int, mode: PadMode) -> Taps:
    """The modes are those of `numpy.pad`."""
    places = np.arange(-before, length + after)
    if mode == "constant":
        return picking(np.where((places >= 0) & (places < length), places, -1))
    if mode == "wrap":
        return picking(places % length)
    if mode == "edge" or length == 1:
        return picking(np.clip(places, 0, length - 1))
    places %= 2 * length - 2
    return picking(np.minimum(places, 2 * length - 2 - places))


def window_indices(window: Window, length: int, outputs: int) -> Array:
    """(outputs, taps): the input under each tap of each window, or -1 for padding."""
    if outputs * window.size > LONGEST:
        raise ArgumentError(f"{outputs:,} windows of {window.size:,} are past the limit of {LONGEST:,} taps")
    places = window.positions(outputs)
    return np.where((places >= 0) & (places < length), places, -1)


def adaptive_windows(length: int, outputs: int) -> Array:
    """(outputs, taps): the inputs in each window of an adaptive pool. A shorter window ends with -1."""
    edges = np.arange(outputs + 1) * length
    starts, ends = edges[:-1, None] // outputs, -(-edges[1:, None] // outputs)
    places = starts + np.arange((ends - starts).max())
    return np.where(places < ends, places, -1)


def window_means(window: Window, length: int, outputs: int, counts_padding: bool) -> Taps:
    places = window.positions(outputs)
    is_inside = (places >= 0) & (places < length)
    counted = places < length + window.padding[1] if counts_padding else is_inside
    return Taps(np.where(is_inside, places, -1), is_inside / np.maximum(counted.sum(1, keepdims=True), 1))
