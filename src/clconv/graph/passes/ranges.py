"""The magnitudes of constant weights, which say whether a type can hold them."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ...core.element_types import accumulator_type, finfo
from ...core.layout import Array, DType
from ...runtime.fifo_cache import FifoCache
from ..constants import Constant
from ..ops.products import Product

_LAYERS_KEPT = 2048
#: A weight below this share of its channel's largest is negligible: it is about that one's rounding error in float16.
_NEGLIGIBLE = 2**-10


class WeightRange(NamedTuple):
    """For each output channel, the largest magnitude, and the least that is not negligible beside it."""

    largest: Array
    least: Array

    def survives(self, scale: Array, dtype: DType) -> bool:
        """Whether the weights, times a factor for each channel, neither overflow nor lose digits as subnormals."""
        limits, scale = finfo(dtype), abs(scale)
        with np.errstate(all="ignore"):
            largest, least = self.largest * scale, self.least * scale
        shrinks = (scale > 0) & (scale < 1) & (self.largest >= limits.tiny)
        is_lost = shrinks & ((largest < limits.tiny) | (least < float(limits.tiny) / 8))
        return not (is_lost | (largest > limits.max)).any()

    def fits(self, dtype: DType) -> bool:
        """Whether the layer as a whole lies among the type's normal numbers. Single channels may be dead."""
        limits, largest = finfo(dtype), self.largest.max()
        return not (0 < largest < limits.tiny or largest > limits.max)


class WeightRanges:
    """A cache of `WeightRange`s, so that a model's weights are read once and not for each new input size."""

    def __init__(self) -> None:
        self._known: FifoCache[Hashable, WeightRange] = FifoCache(_LAYERS_KEPT)

    def of(self, op: Product, weight: Constant) -> WeightRange:
        key: Hashable = type(op).__name__, op.groups, weight.key
        if found := self._known.get(key):
            return found
        sizes = abs(op.by_output(weight.make()).astype(accumulator_type(weight.dtype), copy=False))
        largest = sizes.max(1)
        least = np.where(sizes >= largest[:, None] * _NEGLIGIBLE, sizes, np.inf).min(1)
        return self._known.remember(key, WeightRange(largest.astype(np.float64), least.astype(np.float64)))
