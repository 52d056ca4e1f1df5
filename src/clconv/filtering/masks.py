"""Packs a binary input and its mask into one array, so that tiles and chunks cut both alike."""

from typing import Any

import numpy as np

from ..core.layout import Array
from ..ops.filter.rank.combine import MASK_BIT
from ..runtime.call import asarray
from ..runtime.tensor import Tensor
from . import tiles
from .apply import is_dask
from .errors import RuntimeValueError
from .morphology import UINT8


def with_mask(array: Any, mask: Any) -> Any:
    """The input of a masked `Binary`. It is the same kind of array as `array`: on a device, lazy, or read by slices."""
    if tuple(mask.shape) != tuple(array.shape):
        raise RuntimeValueError(f"mask has shape {mask.shape}, but the input has shape {array.shape}")
    if is_dask(array):
        import dask.array

        return _packed(array, dask.array.asarray(mask.numpy() if isinstance(mask, Tensor) else mask))
    if isinstance(array, Tensor):
        return _packed(array, asarray(mask, device=array.device))
    return _Stored(array, mask) if tiles.is_stored(array) else np.asarray(_packed(array, np.asarray(mask)))


def _packed(array: Any, mask: Any) -> Any:
    return (array != 0).astype(UINT8) | (mask != 0).astype(UINT8) * MASK_BIT


class _Stored:
    """Packs each slice as it is read."""

    dtype = UINT8

    def __init__(self, array: Any, mask: Any) -> None:
        self._array, self._mask = array, mask
        self.shape, self.ndim, self.chunks = array.shape, array.ndim, array.chunks

    def __getitem__(self, box: tiles.Box) -> Array:
        return np.asarray(_packed(np.asarray(self._array[box]), np.asarray(self._mask[box])))
