"""Finds out whether a dense filter's weights are the outer product of one row for each axis."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..core.element_types import FLOAT32, FLOAT64
from ..core.layout import Array, DType

#: How far the product may lie from the weights, as a share of their summed magnitudes. That is a tenth of the error
#: that a filter may have, and more than that of weights which were computed in the same type.
_TOLERANCES = {FLOAT32: 1e-6, FLOAT64: 1e-13}
#: Within these summed magnitudes of the weights, no pass overflows or underflows long before the direct sum would.
_GAINS = 1e-15, 1e15


def factors_of(weights: Array, acc_type: DType, *, keep_level: bool) -> list[Array] | None:
    """A row for each axis, or None. With `keep_level`, all rows but the last that is longer than one sum to one.

    Whole weights get whole rows, so that whole sums stay exact. Weights with a zero get none, since separable passes
    would let a NaN through it.
    """
    with np.errstate(all="ignore"):
        if not _GAINS[0] <= (gain := np.abs(weights).sum()) <= _GAINS[1] or not weights.all():
            return None
        peak: tuple[Any, ...] = np.unravel_index(np.abs(weights).argmax(), weights.shape)
        rows = [weights[(*peak[:axis], slice(None), *peak[axis + 1 :])] for axis in range(weights.ndim)]
        last = max(axis for axis, size in enumerate(weights.shape) if size > 1)
        are_whole = bool((weights == np.rint(weights)).all())
        for axis, row in enumerate(rows):
            if axis != last:
                rows[axis] = row / _unit(row, are_whole, keep_level)
        others = math.prod(
            row[at] for axis, (row, at) in enumerate(zip(rows, peak, strict=True)) if axis != last
        )
        rows[last] = rows[last] / others
        product = reduce(np.multiply.outer, rows)
        if are_whole:
            is_close = (product == weights).all() and all((row == np.rint(row)).all() for row in rows)
        else:
            is_close = np.abs(product - weights).sum() <= _TOLERANCES[acc_type] * gain
        return rows if is_close and _are_sound(rows, gain, product, weights) else None


def _unit(row: Array, is_whole: bool, keep_level: bool) -> float:
    """What a row is divided by."""
    if keep_level or len(row) == 1:
        return float(row.sum())
    return float(np.gcd.reduce(row.astype(np.int64)) if is_whole else np.abs(row).sum())


def _are_sound(rows: Sequence[Array], gain: float, product: Array, weights: Array) -> bool:
    """Whether infinities keep their signs, and no row that nearly sums to zero was blown up to keep the level."""
    is_modest = max(np.abs(row).sum() for row in rows) <= 16 * max(gain, 1)
    return bool(is_modest and (np.sign(product) == np.sign(weights)).all())
