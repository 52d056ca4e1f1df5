"""Filters a Dask array lazily, chunk by chunk, with each chunk's halo."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, DType
from .filters import Filter


def map_chunks(on_block: Callable[[Array], Array], what: Filter, array: Any, result: DType, out: Any) -> Any:
    """Applies `on_block` through Dask's `map_overlap`, whose `depth` is the halo's width.

    A chunk gets no halo at the array's border, so that the filter's own mode applies. Only "wrap" needs one there.
    """
    if out is not None:
        raise ArgumentError(
            "a Dask array gives a lazy result, so it takes no output array; use the result's store()"
        )
    if any(math.isnan(length) for length in array.shape):
        raise ArgumentError("the Dask array's chunk sizes are unknown; call its compute_chunk_sizes() first")
    if not array.size:
        return array.astype(result)
    halos = [what.halo(axis) for axis in range(array.ndim)]
    uncut = [axis for axis, halo in enumerate(halos) if halo.whole or 2 * halo.width > array.shape[axis]]
    array = array.rechunk(dict.fromkeys(uncut, -1))
    depth = {axis: halo.width if array.numblocks[axis] > 1 else 0 for axis, halo in enumerate(halos)}
    boundary = {axis: "periodic" if halo.wraps and depth[axis] else "none" for axis, halo in enumerate(halos)}
    meta = np.empty((0,) * array.ndim, result)
    return array.map_overlap(on_block, depth, boundary, dtype=result, meta=meta, token="clconv-filter")
