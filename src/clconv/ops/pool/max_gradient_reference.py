"""The max pool that records its argmax, and its gradient, in NumPy, for the check of new kernels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.layout import Array, Shape
from ...core.window import Windows, meeting


def pooled_with_taps(x: Array, windows: Windows, shape: Shape) -> tuple[Array, Array]:
    """Each window's largest value, and the number of the first tap that has it."""
    best, taps = np.full(shape, -np.inf), np.full(shape, -1)
    for tap, inputs, outputs in _meetings(windows, x.shape, shape):
        wins = x[inputs] > best[outputs]
        best[outputs][wins], taps[outputs][wins] = x[inputs][wins], tap
    return best, taps


def routed(gradient: Array, taps: Array, windows: Windows, shape: Shape) -> Array:
    """For each input, the sum of the gradients of the windows that it won."""
    total = np.zeros(shape)
    for tap, inputs, outputs in _meetings(windows, shape, gradient.shape):
        total[inputs] += gradient[outputs] * (taps[outputs] == tap)
    return total


def _meetings(windows: Windows, large: Shape, small: Shape) -> Iterator[tuple[int, Any, Any]]:
    for number, tap in enumerate(np.ndindex(*(window.size for window in windows))):
        yield number, *meeting(windows, tap, large[2:], small[2:])
