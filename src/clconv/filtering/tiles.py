"""Filters an array that is too large for one call, in overlapping tiles that are read and written by slices."""

import itertools
import math
import os
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from ..core.element_types import is_float
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array, DType, Shape, ceil_div
from ..runtime.call import overlaps
from ..runtime.device import Device, capabilities_of
from ..runtime.tensor import Tensor
from ..runtime.threads import ThreadPool
from .filters import Filter, Halo
from .routes import axis_order

#: A display's watchdog ends a launch after about two seconds. The estimate assumes a tenth of the peak rate.
_LAUNCH_SECONDS, _EFFICIENCY = 1.0, 0.1
#: Double buffering: one tile is read and uploaded while another is filtered and downloaded.
_IN_FLIGHT = 2
#: The largest tile of an array on disk, which may be larger than the host's memory.
_STORED_TILE_ELEMENTS = 2**26

Box = tuple[slice, ...]


def is_stored(value: Any) -> bool:
    """Whether it is an array like Zarr's or HDF5's, which is read by slices."""
    if value is None or isinstance(value, np.ndarray | Tensor):
        return False
    is_sliced = all(hasattr(value, name) for name in ("chunks", "shape", "ndim", "__getitem__"))
    return is_sliced and isinstance(getattr(value, "dtype", None), np.dtype)


def element_limit(what: Filter, array: Any, result: DType, out: Any, device: Device) -> int:
    """The most elements that one call should take."""
    capabilities = capabilities_of(device)
    # An integer box may sum in 64 bits.
    acc_bytes = 4 if all(is_float(dtype) and dtype.itemsize < 8 for dtype in (array.dtype, result)) else 8
    limit = min(capabilities.max_buffer, device.memory // (what.working_arrays + 2)) // acc_bytes
    if what.selects:  # a rank filter may copy its input with borders
        limit //= 2
    if capabilities.kind == "gpu":
        limit = min(limit, int(_LAUNCH_SECONDS * _EFFICIENCY * capabilities.fma_rate / max(what.work, 1)))
    if _is_on_disk(array) or _is_on_disk(out):
        limit = min(limit, _STORED_TILE_ELEMENTS)
    return max(limit, 1)


def map_tiles(
    on_tile: Callable[[Array], Array], what: Filter, array: Any, result: DType, out: Any, limit: int
) -> Any:
    """Applies `on_tile` to tiles of about `limit` elements at most, each with its halo, and writes `out`.

    A tile gets no halo at the array's border, so that the filter's own mode applies. Only "wrap" needs one there.
    """
    shape = tuple(array.shape)
    if out is None:
        out = (
            np.empty_like(array, result, subok=False)
            if isinstance(array, np.ndarray)
            else np.empty(shape, result)
        )
    _check_out(out, shape, result)
    if not math.prod(shape):
        return out
    halos = [what.halo(axis) for axis in range(len(shape))]
    order = axis_order(shape, array.strides) if isinstance(array, np.ndarray) else range(len(shape))
    chunks = (out if is_stored(out) else array).chunks if is_stored(out) or is_stored(array) else None
    tile = _tile_shape(
        shape, halos, order, limit if math.prod(shape) <= limit else limit // _IN_FLIGHT, chunks
    )
    starts = itertools.product(*(range(0, length, step) for length, step in zip(shape, tile, strict=True)))
    boxes = [
        tuple(slice(s, min(s + t, n)) for s, t, n in zip(start, tile, shape, strict=True)) for start in starts
    ]

    def filtered(box: Box) -> Array:
        spans = [_with_halo(*each) for each in zip(box, shape, halos, strict=True)]
        inner = tuple(slice(b.start - s.start, b.stop - s.start) for b, s in zip(box, spans, strict=True))
        return on_tile(_read(array, spans))[inner]

    if len(boxes) == 1 or not _may_share(array, out):
        _write_all(filtered, boxes, out)
        return out
    # In place, a tile would overwrite the halos of later ones, so the results go through a temporary array.
    with tempfile.TemporaryFile() as file:
        held = np.memmap(file, result, "w+", shape=shape) if _is_on_disk(out) else np.empty(shape, result)
        _write_all(filtered, boxes, held)
        _write_all(held.__getitem__, boxes, out)
    return out


def _write_all(produce: Callable[[Box], Array], boxes: Sequence[Box], out: Any) -> None:
    """Produces the tiles on a thread pool. Only this thread writes them, since two may share a stored chunk."""
    pending: deque[tuple[Box, Future[Array]]] = deque()

    def write_oldest() -> None:
        box, tile = pending.popleft()
        out[box] = tile.result()

    with ThreadPool(_IN_FLIGHT) as pool:
        try:
            for box in boxes:
                pending.append((box, pool.submit(produce, box)))
                if len(pending) > _IN_FLIGHT:
                    write_oldest()
            while pending:
                write_oldest()
        finally:
            pool.shutdown(cancel_futures=True)


def _tile_shape(shape: Shape, halos: Sequence[Halo], order: Sequence[int], limit: int, chunks: Any) -> Shape:
    """Halves axes until a tile and its halo fit in `limit` elements, then rounds down to whole stored chunks."""
    tile = list(shape)

    def padded(axis: int, length: int) -> int:
        return min(length + 2 * halos[axis].width, shape[axis])

    def waste(axis: int) -> float:
        """How much halving this axis adds to the work. Small amounts tie, and then the outermost axis wins."""
        half = ceil_div(tile[axis], 2)
        return max(padded(axis, half) / half * tile[axis] / padded(axis, tile[axis]), 1.1)

    while math.prod(padded(axis, length) for axis, length in enumerate(tile)) > limit:
        # A tile shorter than a quarter of its halo is nearly all halo, and halving it saves nothing.
        can_halve = [
            axis
            for axis in order
            if not halos[axis].whole
            and tile[axis] > max(halos[axis].width // 4, 1)
            and 2 * halos[axis].width + 1 < shape[axis]
        ]
        if not can_halve:
            break
        axis = min(can_halve, key=waste)
        tile[axis] = ceil_div(tile[axis], 2)
    for axis, chunk in enumerate(chunks or ()):
        if isinstance(chunk, int) and 0 < chunk <= tile[axis] < shape[axis]:
            tile[axis] -= tile[axis] % chunk
    return tuple(tile)


def _with_halo(part: slice, length: int, halo: Halo) -> slice:
    start, stop = part.start - halo.width, part.stop + halo.width
    if halo.wraps and stop - start < length:
        return slice(start, stop)
    return slice(0, length) if halo.wraps else slice(max(start, 0), min(stop, length))


def _read(array: Any, spans: Sequence[slice]) -> Array:
    """Reads a slice of `array`. A span that passes an end of its axis wraps round to the other."""
    for axis, (span, length) in enumerate(zip(spans, array.shape, strict=True)):
        if span.start < 0 or span.stop > length:
            pieces = slice(span.start % length, length), slice(0, span.stop % length)
            return np.concatenate(
                [_read(array, [*spans[:axis], p, *spans[axis + 1 :]]) for p in pieces], axis
            )
    return np.asarray(array[tuple(spans)])


def _check_out(out: Any, shape: Shape, dtype: DType) -> None:
    if not isinstance(out, np.ndarray) and not is_stored(out):
        raise ArgumentTypeError(
            f"out must be a NumPy or Zarr array, as the input is, not {type(out).__name__}"
        )
    if tuple(out.shape) != shape:
        raise ArgumentError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype.name != dtype.name:
        raise ArgumentTypeError(f"out has type {out.dtype}, but the result has type {dtype}")
    if not out.flags.writeable if isinstance(out, np.ndarray) else getattr(out, "read_only", False):
        raise ArgumentError("out is read-only; pass a writable array")


def _is_on_disk(array: Any) -> bool:
    return is_stored(array) or _mapped_file(array) is not None


def _mapped_file(array: Any) -> Any:
    """The path of the file that a NumPy array is a map of, or None."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and array.filename:
            return array.filename
        array = array.base
    return None


def share_memory(array: Array, out: Array) -> bool:
    """Whether the arrays overlap. Two maps of one file count too, although their addresses differ."""
    files = _mapped_file(array), _mapped_file(out)
    try:
        return overlaps(array, out) or (None not in files and Path(files[0]).samefile(files[1]))
    except OSError:  # a file may be deleted while it is mapped
        return bool(files[0] == files[1])


def _may_share(array: Any, out: Any) -> bool:
    if isinstance(array, np.ndarray) and isinstance(out, np.ndarray):
        return share_memory(array, out)
    if hasattr(array, "store_path") and hasattr(out, "store_path"):
        return bool(_zarr_place(array) == _zarr_place(out))
    return is_stored(array) and is_stored(out)


def _zarr_place(array: Any) -> str:
    """One array may be opened twice, by two spellings of its path."""
    root = getattr(array.store, "root", None)
    return str(array.store_path) if root is None else os.path.realpath(f"{root}/{array.path}")
