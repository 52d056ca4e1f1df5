"""`Tensor`: an array in a device's memory, with NumPy's views."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import ELEMENT_TYPES, TYPE_NAMES, dtype_named, is_bfloat16
from ..core.errors import ArgumentError, ArgumentTypeError, Error, OutOfMemoryError
from ..core.layout import FULL_ALIGNMENT, Array, DType, Layout, Shape
from .copy import first_copy
from .device import Device, pinned_transfers
from .drivers import cl, driver_failure
from .memory import readable_size
from .transfer import Region

#: The made-up address at which a `dummy_array` starts. NumPy works out views of it, and never reads it.
_DUMMY_ADDRESS = 2**40
_NATIVE_TYPES = {key: native for native in ELEMENT_TYPES for key in (native, native.newbyteorder())}
_CACHE_LINE = 64


class TensorIndexError(Error, IndexError):
    """An index is out of range, or is of a kind that gives no view."""


class Tensor:
    """An array on a device. Make one with `clconv.asarray`; slices and `transpose` are views, as in NumPy."""

    __slots__ = ("_buffer", "_device", "_layout", "_offset")

    def __init__(self, device: Device, buffer: Any, layout: Layout, offset: int = 0) -> None:
        self._device, self._buffer, self._layout = device, buffer, layout
        #: Elements from the start of the buffer to the first element.
        self._offset = offset

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def strides(self) -> Shape:
        """The step along each axis, in bytes."""
        itemsize = self._layout.dtype.itemsize
        return tuple([stride * itemsize for stride in self._layout.strides])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("a tensor without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<clconv.Tensor {self.shape} {self.dtype} on {self._device.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return upload, (self.numpy(), self._device)

    def __getitem__(self, index: Any) -> "Tensor":
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            is_basic = part is None or part is Ellipsis or isinstance(part, slice | int | np.integer)
            if not is_basic or isinstance(part, bool):
                raise TensorIndexError(
                    f"a Tensor takes integers, slices, None and ... as indices, not {type(part).__name__}; "
                    "index its .numpy() instead"
                )
        # The ellipsis keeps NumPy from reading a single element.
        parts = parts if Ellipsis in parts else (*parts, Ellipsis)
        try:
            return view(self, lambda array: array[parts])
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise TensorIndexError(f"cannot index a tensor of shape {self.shape}: {error}") from None

    def transpose(self, *axes: int | Sequence[int] | None) -> "Tensor":
        """A view with the axes in the given order, or reversed."""
        try:
            return view(self, lambda array: array.transpose(*axes))
        except (TypeError, ValueError) as error:
            raise ArgumentError(
                f"cannot transpose a tensor of shape {self.shape} by {axes}: {error}"
            ) from None

    def reshape(self, *shape: int | Sequence[int]) -> "Tensor":
        """The same elements in another shape: a view where the strides allow one, else a copy."""
        try:
            wanted = np.broadcast_to(np.uint8(0), self.shape).reshape(*shape).shape  # type: ignore[arg-type]
        except (TypeError, ValueError) as error:
            raise ArgumentError(
                f"cannot reshape a tensor of shape {self.shape} to {shape}: {error}"
            ) from None
        try:
            return view(self, lambda array: array.reshape(wanted, copy=False))
        except ValueError:
            return copy_into(empty(self._device, self.shape, self.dtype), self).reshape(wanted)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """A copy of another type."""
        return copy_into(empty(self._device, self.shape, element_type(dtype), self._layout.order), self)

    def copy(self) -> "Tensor":
        """A copy without gaps, with its axes in the same memory order."""
        return self.astype(self.dtype)

    def numpy(self) -> Array:
        """Waits for the device, and returns a copy on the host."""
        order = self._layout.order
        result = host_empty(self.shape, self.dtype, order, self._device)
        download(result, self)
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a Tensor cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def to_pyopencl(self) -> Any:
        """A `pyopencl.array.Array` over the same memory, on the queue that clconv uses."""
        from pyopencl.array import Array as PyOpenCLArray

        offset = self._offset * self.dtype.itemsize
        queue = self._device._backend.queue
        return PyOpenCLArray(
            queue, self.shape, self.dtype, strides=self.strides, data=self._buffer, offset=offset
        )


def element_type(dtype: Any) -> DType:
    """`dtype` in the host's byte order, if a tensor can hold it."""
    try:
        found = dtype if isinstance(dtype, np.dtype) else dtype_named(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentTypeError(f"{dtype!r} is not a NumPy type") from None
    if found not in _NATIVE_TYPES:
        if not is_bfloat16(found):
            raise ArgumentTypeError(
                f"arrays of {found} are not supported; use one of {', '.join(TYPE_NAMES)}"
            )
        _NATIVE_TYPES[found] = dtype_named("bfloat16")
    return _NATIVE_TYPES[found]


def empty(device: Device, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Tensor:
    layout, _, nbytes = _dense(tuple(shape), dtype, order if order is None else tuple(order))
    memory = device._backend.memory
    memory.check_array(shape, dtype)
    return Tensor(device, memory.buffer(nbytes), layout)


def allocate(device: Device, layout: Layout) -> Tensor:
    """An uninitialised tensor with exactly this layout, which must be dense."""
    return Tensor(device, device._backend.memory.buffer(layout.nbytes), layout)


def reinterpret(tensor: Tensor, layout: Layout, offset: int | None = None) -> Tensor:
    """The tensor's buffer under another layout, from the same offset or from `offset` elements into the buffer."""
    return Tensor(tensor._device, tensor._buffer, layout, tensor._offset if offset is None else offset)


def buffer_of(tensor: Tensor) -> Any:
    """The driver's buffer that the tensor lies in. Its views have the same one."""
    return tensor._buffer


def layout_of(tensor: Tensor) -> Layout:
    return tensor._layout


def offset_of(tensor: Tensor) -> int:
    """The elements from the start of its buffer to its first."""
    return tensor._offset


def distance(tensor: Tensor, other: Tensor | None) -> int | None:
    """The difference of two tensors' offsets, if they lie in one buffer."""
    return tensor._offset - other._offset if other is not None and other._buffer is tensor._buffer else None


def host_empty(
    shape: Shape, dtype: DType, order: Sequence[int] | None = None, device: Device | None = None
) -> Array:
    """An array that starts on a cache line, since a CPU's kernels write straight into it.

    If it is to take a result from `device`, and that is a GPU, it may lie in pinned memory.
    """
    _, strides, nbytes = _dense(tuple(shape), dtype, order if order is None else tuple(order))
    pinned, room = device and pinned_transfers(device), nbytes + _CACHE_LINE
    try:
        raw = pinned.results.take(room) if pinned else np.empty(room, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(
            f"the host has no room for a {dtype} array of shape {shape} ({readable_size(nbytes)}); "
            "split the work"
        ) from None
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE, strides)


@lru_cache(maxsize=1024)
def _dense(shape: Shape, dtype: DType, order: Shape | None) -> tuple[Layout, Shape, int]:
    """The layout, its strides in bytes, and its bytes."""
    layout = Layout.dense(shape, dtype, order)
    return layout, tuple(stride * dtype.itemsize for stride in layout.strides), layout.nbytes


def dummy_array(tensor: Tensor) -> Array:
    """A NumPy array with the tensor's geometry and no memory."""
    address = _DUMMY_ADDRESS + tensor._offset * tensor.dtype.itemsize
    interface = {"version": 3, "data": (address, True), "typestr": tensor.dtype.str}
    interface |= {"shape": tensor.shape, "strides": tensor.strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def view(tensor: Tensor, change: Callable[[Array], Array]) -> Tensor:
    """The view that `change` would make of a NumPy array. `change` must not read any element."""
    changed, itemsize = change(dummy_array(tensor)), tensor.dtype.itemsize
    offset = (changed.ctypes.data - _DUMMY_ADDRESS) // itemsize if changed.size else tensor._offset
    alignment = math.gcd(FULL_ALIGNMENT, offset * itemsize, _buffer_alignment(tensor))
    layout = Layout(changed.shape, tuple(s // itemsize for s in changed.strides), tensor.dtype, alignment)
    return Tensor(tensor._device, tensor._buffer, layout, offset)


def _buffer_alignment(tensor: Tensor) -> int:
    """Only a buffer over host memory can start at an odd address."""
    host = getattr(tensor._buffer, "hostbuf", None)
    return FULL_ALIGNMENT if host is None else int(np.asarray(host).ctypes.data)


def copy_into(target: Tensor, origin: Tensor) -> Tensor:
    if target.size:
        backend, key = target._device._backend, ("copy", origin._layout, target._layout)
        operands = {"input": origin, "output": target}
        if plan := backend.caches.plans.get(key):
            plan.run(operands)
        else:
            backend.caches.plans.remember(
                key, first_copy(origin._layout, target._layout, operands, target._device)
            )
    return target


def upload(array: Array, device: Device, dtype: DType | None = None) -> Tensor:
    """A copy on the device, with the axes in the array's own memory order."""
    dtype = dtype or element_type(array.dtype)
    order = host_order(array)
    tensor = empty(device, array.shape, dtype, order)
    upload_into(tensor, array.transpose(order), dtype)
    return tensor


def upload_into(tensor: Tensor, array: Array, dtype: DType | None = None) -> None:
    """Overwrites a dense tensor with the bytes of an array's elements in C order, as `dtype` if that is given."""
    if array.size:
        region = Region(array, dtype or array.dtype, tensor._buffer, tensor._offset * tensor.dtype.itemsize)
        try:
            tensor._device._backend.transfers.send(region)
        except cl.Error as error:
            raise driver_failure(tensor._device.name, "cannot take an array", error) from None


def upload_filled(nbytes: int, fill: Callable[[Array], None], device: Device) -> Tensor:
    """A tensor of the bytes that `fill` writes to the array that it gets. A GPU goes on working meanwhile."""
    tensor = empty(device, (nbytes,), np.dtype(np.uint8))
    try:
        device._backend.transfers.upload_filled(tensor._buffer, nbytes, fill)
    except cl.Error as error:
        raise driver_failure(device.name, "cannot take an array", error) from None
    return tensor


def download(target: Array, tensor: Tensor) -> None:
    if not tensor.size:
        return
    order = tensor._layout.order
    if not tensor._layout.is_dense(order):
        tensor = tensor.copy()
    offset = tensor._offset * tensor.dtype.itemsize
    try:
        tensor._device._backend.transfers.receive(
            Region(np.asarray(target).transpose(order), tensor.dtype, tensor._buffer, offset)
        )
    except cl.Error as error:
        raise driver_failure(tensor._device.name, "cannot deliver a result", error) from None


def host_order(array: Array) -> Shape:
    """The array's axes in memory order, outermost first, with broadcast axes outermost."""
    return tuple(sorted(range(array.ndim), key=lambda axis: -(abs(array.strides[axis]) or math.inf)))
