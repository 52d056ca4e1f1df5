"""What the checks of the filters' kernels share."""

import math

import numpy as np

from ...core.layout import Array, Layout, Shape
from ...core.resizing import resized
from .axis import NOWHERE, sources

#: With rows that are this many times longer than columns, that many pixels hold a tile clear of every border.
TRIAL_PIXELS, ASPECT = 2**17, 8.0
#: The most products that a reference adds up by shifting whole arrays.
MOST_SHIFTED_PRODUCTS = 2**29


def modest(fill: float) -> float:
    """A fill value that hides no error at the border, as a NaN or a huge one would."""
    return fill if math.isfinite(fill) and abs(fill) < 2**16 else 0.5


def extended(image: Array, axis: int, before: int, after: int, mode: str, fill: float) -> Array:
    """The image in float64, with its border along one axis."""
    found = sources(np.arange(-before, image.shape[axis] + after), image.shape[axis], mode)
    padded = np.take(image, found, axis).astype(np.float64, copy=False)
    np.moveaxis(padded, axis, 0)[found == NOWHERE] = fill
    return padded


def resized_together(given: Layout, result: Layout, shape: Shape) -> tuple[Layout, Layout] | None:
    """A filter's input in another shape, and its output, which changes by as much. None if that leaves no output."""
    outputs = tuple(n + new - old for n, new, old in zip(result.shape, shape, given.shape, strict=True))
    return (resized(given, shape), resized(result, outputs)) if min(outputs) > 0 else None
