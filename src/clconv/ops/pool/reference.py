"""Pooling in float64 NumPy, at chosen outputs, for the tests and the tuner alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.layout import Array

if TYPE_CHECKING:
    from .problem import PoolProblem

#: Windows are gathered this many elements at a time.
_BATCH_ELEMENTS = 2**22


def pool_at(problem: "PoolProblem", x: Array, points: Sequence[Array]) -> Array:
    # Each output is computed once: a random sample repeats the few outputs of a global pooling many times.
    flat, places = np.unique(np.ravel_multi_index(tuple(points), problem.output.shape), return_inverse=True)
    step = max(_BATCH_ELEMENTS // problem.area, 1)
    batches = (np.unravel_index(flat[i : i + step], problem.output.shape) for i in range(0, len(flat), step))
    return np.concatenate([_pool(problem, x, *batch) for batch in batches])[places].reshape(points[0].shape)


def _pool(problem: "PoolProblem", x: Array, image: Array, channel: Array, row: Array, column: Array) -> Array:
    height, width = x.shape[2:]
    (top, bottom), (left, right) = problem.padding
    h = (
        row[:, None, None] * problem.stride[0]
        - top
        + np.arange(problem.taps[0])[:, None] * problem.dilation[0]
    )
    w = column[:, None, None] * problem.stride[1] - left + np.arange(problem.taps[1]) * problem.dilation[1]
    inside = (h >= 0) & (h < height) & (w >= 0) & (w < width)
    values = x[image[:, None, None], channel[:, None, None], h.clip(0, height - 1), w.clip(0, width - 1)]
    if problem.kind == "max":
        return np.asarray(values.max((1, 2), initial=-np.inf, where=inside), np.float64)
    counted = (h < height + bottom) & (w < width + right) if problem.counts_padding else inside
    return np.asarray(values.sum((1, 2), np.float64, where=inside) / counted.sum((1, 2)))
