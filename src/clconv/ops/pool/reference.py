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


def _pool(problem: "PoolProblem", x: Array, image: Array, channel: Array, *position: Array) -> Array:
    """Each array here has an axis for the outputs, and then one for each axis of the window."""
    axes, ones = tuple(range(1, problem.rank + 1)), (1,) * problem.rank
    read, inside, counted = [], np.array(True), np.array(True)
    for w, at, tap, length in zip(
        problem.windows, position, np.indices(problem.taps, sparse=True), x.shape[2:], strict=True
    ):
        place = at.reshape(-1, *ones) * w.stride - w.padding[0] + tap * w.dilation
        inside, counted = inside & (place >= 0) & (place < length), counted & (place < length + w.padding[1])
        read.append(place.clip(0, length - 1))
    values = x[image.reshape(-1, *ones), channel.reshape(-1, *ones), *read]
    if problem.kind == "max":
        return np.asarray(values.max(axes, initial=-np.inf, where=inside), np.float64)
    count = (counted if problem.counts_padding else inside).sum(axes)
    return np.asarray(values.sum(axes, np.float64, where=inside) / count)
