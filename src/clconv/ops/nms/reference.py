"""Non-maximum suppression in NumPy, by which its kernels are checked."""

import numpy as np

from ...core.layout import Array


def kept_boxes(
    boxes: Array, scores: Array, overlap: float, threshold: float | None, has_centres: bool
) -> list[int]:
    """For one class of one image. Overlaps are float32, since that decides those that lie on the threshold."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if has_centres:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    areas, waiting, kept = (high - low).prod(1), np.argsort(-scores, kind="stable"), []
    if threshold is not None:
        waiting = waiting[scores[waiting] > threshold]
    while waiting.size:
        best, waiting = waiting[0], waiting[1:]
        kept.append(int(best))
        shared = np.maximum(
            np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting]), 0
        ).prod(1)
        with np.errstate(all="ignore"):
            waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > overlap)]
    return kept
