"""Filters a Dask array lazily, chunk by chunk, with each chunk's halo."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, DType
from .filters import Filter


def map_chunks(on_block: Callable[[Array], Array], what: Filter, array: Any, result: DType, out: Any) -> Any:
    """A chunk at a true border gets no halo there, so the filter's own mode applies; only wrap needs one."""
    if out is not None:
        raise ArgumentError(
            "a Dask array gives a lazy result, so it takes no output array; use the result's store()"
        )
    if any(math.isnan(length) for length in array.shape):
        raise ArgumentError("the Dask array's chunk sizes are unknown; call its compute_chunk_sizes() first")
    if not array.size:
        return array.astype(result)
    reaches = [what.reach(axis) for axis in range(array.ndim)]
    uncut = [axis for axis, reach in enumerate(reaches) if reach.whole or 2 * reach.depth > array.shape[axis]]
    array = array.rechunk(dict.fromkeys(uncut, -1))
    depth = {axis: reach.depth if array.numblocks[axis] > 1 else 0 for axis, reach in enumerate(reaches)}
    boundary = {
        axis: "periodic" if reach.wraps and depth[axis] else "none" for axis, reach in enumerate(reaches)
    }
    meta = np.empty((0,) * array.ndim, result)
    return array.map_overlap(on_block, depth, boundary, dtype=result, meta=meta, token="clconv-filter")
