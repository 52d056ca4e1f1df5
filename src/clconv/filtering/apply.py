"""Applies a filter to any kind of array: at once, in tiles, or lazily."""

import sys
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..core.errors import ArgumentTypeError
from ..core.layout import Array, DType
from ..ops.filter.dense.algorithms import DENSE_ALGORITHMS
from ..ops.filter.elements import accumulator_type
from ..ops.filter.rank.algorithms import RANK_ALGORITHMS
from ..ops.filter.separable.algorithms import PLANE_ALGORITHMS
from ..planning.choice import check_name
from ..runtime.call import Call, as_array, overlaps
from ..runtime.device import DeviceSpec, shares_host_memory
from ..runtime.device import device as find_device
from ..runtime.tensor import Tensor, element_type
from . import chunks, strips, tiles
from .executor import ON_DEVICE
from .filters import Filter
from .routes import axis_order


def as_input(name: str, value: Any) -> Any:
    """A tensor, a NumPy array, or an array that is still on disk or not yet computed."""
    if is_dask(value) or tiles.is_stored(value):
        element_type(value.dtype)
        return value
    return as_array(name, value)


def as_real_or_complex(name: str, value: Any) -> Any:
    """As `as_input`, but an array that is no tensor may be complex."""
    try:
        return as_input(name, value)
    except ArgumentTypeError:
        with suppress(TypeError, ValueError, RuntimeError):
            if is_complex(array := value if is_dask(value) or tiles.is_stored(value) else np.asarray(value)):
                return array
        raise


def is_complex(array: Any) -> bool:
    """Whether it is an array of complex64 or complex128, in either byte order."""
    dtype = getattr(array, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "c" and dtype.itemsize <= 16


def is_dask(value: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


def apply(
    what: Filter, array: Any, result: DType, out: Any, device: DeviceSpec, algorithm: str | None
) -> Any:
    """Runs `what` on `array`, which comes from `as_input`: lazily for Dask, in tiles if it is large or on disk."""
    if algorithm is not None:
        check_name(algorithm, RANK_ALGORITHMS if what.selects else (*PLANE_ALGORITHMS, *DENSE_ALGORITHMS))
    if isinstance(array, Tensor):
        return _at_once(what, array, result, out, device, algorithm)
    if is_dask(array):
        on_block = partial(apply, what, result=result, out=None, device=device, algorithm=algorithm)
        return chunks.map_chunks(on_block, what, array, result, out)
    chosen = find_device(device)
    limit = tiles.element_limit(what, array, result, out, chosen)
    if isinstance(array, np.ndarray) and array.size <= limit and not tiles.is_stored(out):
        return _at_once(what, array, result, out, chosen, algorithm)
    on_tile = partial(_at_once, what, result=result, out=None, device=chosen, algorithm=algorithm)
    return tiles.map_tiles(on_tile, what, array, result, out, limit)


def _at_once(
    what: Filter, array: Tensor | Array, result: DType, out: Any, device: DeviceSpec, algorithm: str | None
) -> Any:
    with Call(array, device, out=out) as call:
        if not what.selects:
            call.require(accumulator_type(array.dtype.newbyteorder("="), result))
        is_uploaded = isinstance(array, np.ndarray) and not shares_host_memory(call.device)
        if is_uploaded and (plan := strips.plan_for(what, array, result, out, call.device, algorithm)):
            return plan.run(array, call.host_result(out, array.shape, result, plan.result_order))
        y = call.write(out, array.shape, result, axis_order(array.shape, array.strides))
        if y.size:
            may_clash = out is not None and not is_uploaded and not what.may_overwrite_input
            x = call.read(array.copy() if may_clash and _share(array, out) else array)
            what.run(x, y, algorithm, ON_DEVICE)
        return call.result()


def _share(array: Tensor | Array, out: Any) -> bool:
    return overlaps(array, out) if isinstance(array, Tensor) else tiles.share_memory(array, out)
