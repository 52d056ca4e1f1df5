"""The standard's creation functions. They always give tensors, of NumPy's default types: float64 and int64."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import FLOAT64
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Shape, memory_order
from ..ops.pointwise.tracing import apply, where
from ..runtime import call, tensor
from ..runtime.device import DeviceSpec
from ..runtime.device import device as find_device
from ..runtime.tensor import Tensor, element_type
from .arguments import Scalar, all_on_one_device, explained, shape_of, takes_arrays
from .assignment import write
from .evaluation import Operation, Positions, evaluate
from .promotion import INT64

_DIAGONAL = Operation("eye", lambda row, column, k: (column - row).equals(k), lambda _: [INT64] * 3)
_TRIANGLES = {
    name: Operation(
        name,
        lambda x, row, column, k, keeps=keeps: where(apply(keeps, column - row, k), x, 0),
        lambda given: [np.dtype(given[0]), INT64, INT64, INT64],
    )
    for name, keeps in (("tril", "less_equal"), ("triu", "greater_equal"))
}


def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: DeviceSpec = None, copy: bool | None = None
) -> Tensor:
    """`clconv.asarray`. With `copy=True` it always copies, and with `copy=False` it raises if it would have to."""
    found = call.as_array("obj", obj)
    if isinstance(obj, list | tuple | int | float) and dtype is not None:
        with explained("asarray"):  # Python's numbers must fit, and none may be rounded on the way
            found = np.asarray(obj, element_type(dtype))
    result = call.asarray(found, dtype, device=device)
    if result is found:
        return result.copy() if copy else result
    if copy is False:
        raise ArgumentError(
            "asarray must copy from the host, or to another type or device; leave out copy=False"
        )
    return result


def from_dlpack(x: Any, /, *, device: DeviceSpec = None, copy: bool | None = None) -> Tensor:
    """A copy of another library's array in the host's memory."""
    if not isinstance(x, Tensor):
        if not hasattr(x, "__dlpack__"):
            raise ArgumentTypeError(f"from_dlpack needs an array with __dlpack__, not {type(x).__name__}")
        x = np.from_dlpack(x)
    return asarray(x, device=device, copy=copy)


def empty(shape: int | Shape, *, dtype: DTypeLike | None = None, device: DeviceSpec = None) -> Tensor:
    """A tensor whose elements are not set."""
    wanted = FLOAT64 if dtype is None else element_type(dtype)
    return tensor.empty(find_device(device), shape_of("the shape", shape), wanted)


def full(
    shape: int | Shape, fill_value: Scalar, *, dtype: DTypeLike | None = None, device: DeviceSpec = None
) -> Tensor:
    """A tensor of one value, by default in that value's type."""
    dtype = call.as_array("fill_value", fill_value).dtype if dtype is None else dtype
    return write(empty(shape, dtype=dtype, device=device), fill_value)


def zeros(shape: int | Shape, *, dtype: DTypeLike | None = None, device: DeviceSpec = None) -> Tensor:
    """A tensor of zeros."""
    return write(empty(shape, dtype=dtype, device=device), 0)


def ones(shape: int | Shape, *, dtype: DTypeLike | None = None, device: DeviceSpec = None) -> Tensor:
    """A tensor of ones."""
    return write(empty(shape, dtype=dtype, device=device), 1)


def empty_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceSpec = None) -> Tensor:
    """`empty`, with the shape, type, device and order in memory of x."""
    model = call.as_array("x", x)
    chosen = model.device if device is None and isinstance(model, Tensor) else find_device(device)
    order = memory_order(model.strides) if all(model.strides) else None
    return tensor.empty(chosen, model.shape, element_type(model.dtype if dtype is None else dtype), order)


def full_like(
    x: Tensor, /, fill_value: Scalar, *, dtype: DTypeLike | None = None, device: DeviceSpec = None
) -> Tensor:
    """`empty_like`, filled with one value."""
    return write(empty_like(x, dtype=dtype, device=device), fill_value)


def zeros_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceSpec = None) -> Tensor:
    """`empty_like`, filled with zeros."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceSpec = None) -> Tensor:
    """`empty_like`, filled with ones."""
    return full_like(x, 1, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceSpec = None,
) -> Tensor:
    """Numbers `step` apart, from `start` to before `stop`. NumPy computes them on the host."""
    start, stop = (0, start) if stop is None else (start, stop)
    with explained("arange"):
        values = np.arange(start, stop, step, dtype=None if dtype is None else element_type(dtype))
    return call.asarray(values, device=device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceSpec = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`. NumPy computes them on the host."""
    with explained("linspace"):
        values = np.linspace(start, stop, num, endpoint, dtype=None if dtype is None else element_type(dtype))
    return call.asarray(values, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceSpec = None,
) -> Tensor:
    """A matrix with ones on the diagonal that lies `k` above the main one."""
    result = empty((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    return evaluate(_DIAGONAL, _rows_columns_and("eye", result.shape, k), out=result)


@takes_arrays()
def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above the diagonal that lies `k` above the main one."""
    return evaluate(_TRIANGLES["tril"], (x, *_rows_columns_and("tril", x.shape, k)))


@takes_arrays()
def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below the diagonal that lies `k` above the main one."""
    return evaluate(_TRIANGLES["triu"], (x, *_rows_columns_and("triu", x.shape, k)))


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """The coordinates of a grid's points, from those along each axis. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing must be "xy" or "ij", not {indexing!r}')
    lines = [line.reshape(-1) for line in all_on_one_device("meshgrid", arrays)[0]] if arrays else []
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(lines[axis].size for axis in axes)
    return [
        write(tensor.empty(line.device, shape, line.dtype), line[(..., *[None] * (len(shape) - 1 - axis))])
        for line, axis in zip(lines, axes, strict=True)
    ]


def _rows_columns_and(name: str, shape: Sequence[int], k: int) -> tuple[Positions, Positions, int]:
    if len(shape) < 2:
        raise ArgumentError(f"{name} needs at least two axes, not shape {shape}")
    with explained(name):
        return Positions((shape[-2], 1)), Positions((shape[-1],)), operator.index(k)
