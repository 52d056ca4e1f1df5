"""The magnitudes of constant weights, which say whether a type can hold them."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from ...core.element_types import accumulator_type, finfo
from ...core.layout import Array, DType
from ...runtime.fifo_cache import FifoCache
from ..constants import Constant
from ..ops.products import Product

_LAYERS_KEPT = 2048
#: A weight below this share of its channel's largest is negligible: it is about that one's rounding error in float16.
_NEGLIGIBLE = 2**-10


class WeightRange:
    """For each output channel, the largest magnitude, and the least that is not negligible beside it."""

    def __init__(self, op: Product, weight: Constant) -> None:
        self._op, self._weight = op, weight
        rows = self._rows()
        self.largest: Array = np.maximum(rows.max(1), -rows.min(1)).astype(np.float64)

    @cached_property
    def least(self) -> Array:
        sizes = abs(self._rows())
        least: Array = np.where(sizes >= self.largest[:, None] * _NEGLIGIBLE, sizes, np.inf).min(1)
        return least.astype(np.float64)

    def _rows(self) -> Array:
        rows = self._op.by_output(self._weight.make())
        return rows.astype(accumulator_type(self._weight.dtype), copy=False)

    def survives(self, scale: Array, dtype: DType) -> bool:
        """Whether the weights, times a factor for each channel, neither overflow nor lose digits as subnormals."""
        limits, scale = finfo(dtype), abs(scale)
        shrinks, smallest = (scale > 0) & (scale < 1) & (self.largest >= limits.tiny), float(limits.tiny) / 8
        with np.errstate(all="ignore"):
            largest = self.largest * scale
            # Finding the least takes long, and only weights near the end of the range need it.
            is_near = (shrinks & (largest * _NEGLIGIBLE < smallest)).any()
            is_lost = (
                is_near and (shrinks & ((largest < limits.tiny) | (self.least * scale < smallest))).any()
            )
        return not (is_lost or (largest > limits.max).any())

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
        return self._known.get(key) or self._known.remember(key, WeightRange(op, weight))
