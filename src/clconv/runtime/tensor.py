"""`Tensor`: an array in a device's memory, with NumPy's views and operators."""

import math
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from types import EllipsisType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import ELEMENT_TYPES, TYPE_NAMES, dtype_named, is_bfloat16
from ..core.errors import ArgumentError, ArgumentTypeError, Error, OutOfMemoryError
from ..core.layout import FULL_ALIGNMENT, Array, DType, Layout, Shape
from .copy import first_copy
from .device import Device, DeviceSpec, pinned_transfers
from .drivers import DriverErrors
from .memory import readable_size
from .transfer import Region

#: The made-up address at which a `dummy_array` starts. NumPy works out views of it, and never reads it.
_DUMMY_ADDRESS = 2**40
_NATIVE_TYPES = {key: native for native in ELEMENT_TYPES for key in (native, native.newbyteorder())}
_CACHE_LINE = 64
_BASIC_INDICES = slice, int, np.integer, EllipsisType, NoneType

#: The axes that a reduction removes. None is all of them.
Axes: TypeAlias = int | Sequence[int] | None


class TensorIndexError(Error, IndexError):
    """An index is out of range, or is of a kind that a tensor does not take."""


@cache
def _namespace(module: str = "") -> ModuleType:
    """`clconv.array_api`, or a module of it. Its kernels lie in the layers above, so it is loaded on first use."""
    return import_module(f"...array_api{module}", __name__)


def _operator(name: str) -> Callable[..., "Tensor"]:
    """The special method of this name, which `array_api/operators.py` provides."""

    def method(*operands: Any) -> Any:
        return _namespace(".operators").OPERATORS[name](*operands)

    return method


def _operators(name: str) -> tuple[Callable[..., "Tensor"], Callable[..., "Tensor"], Callable[..., "Tensor"]]:
    """An operator, its reflected form and its form in place."""
    return _operator(name), _operator(f"r{name}"), _operator(f"i{name}")


class _HiddenFromXarray:
    """A method that xarray does not find.

    xarray keeps any array that has `__array_namespace__` as it is, and then needs far more of it than the standard has.
    Programs rely on `DataArray(tensor)` holding a NumPy copy, and xarray has no other way for a type to ask for that.
    """

    def __init__(self, method: Callable[..., ModuleType]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., ModuleType]:
        if sys._getframe(1).f_globals.get("__name__", "").startswith("xarray."):
            raise AttributeError(self._method.__name__)
        return self._method if instance is None else MethodType(self._method, instance)


class Tensor:
    """An array on a device. Make one with `clconv.asarray`; slices and `transpose` are views, as in NumPy.

    Operators between tensors and Python numbers give tensors, with NumPy's broadcasting and types. So do the
    reductions, unless they get `out`, which `np.sum(tensor)` and the like pass: NumPy then reduces a host copy.
    """

    __slots__ = ("_buffer", "_by_identity", "_device", "_layout", "_offset")
    # Set only in the result of `==` or `!=` of two tensors: what that operator would give if it compared identities.
    _by_identity: bool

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

    @property
    def mT(self) -> "Tensor":
        """A view with the last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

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
        if not all(map(is_basic_index, parts)):
            selected: Tensor = _namespace(".indexing").select(self, parts)
            return selected
        # The ellipsis keeps NumPy from reading a single element.
        parts = parts if Ellipsis in parts else (*parts, Ellipsis)
        try:
            return view(self, lambda array: array[parts])
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            raise TensorIndexError(f"cannot index a tensor of shape {self.shape}: {error}") from None

    def __setitem__(self, index: Any, value: Any) -> None:
        _namespace(".indexing").assign(self, index if isinstance(index, tuple) else (index,), value)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __and__, __rand__, __iand__ = _operators("and")
    __or__, __ror__, __ior__ = _operators("or")
    __xor__, __rxor__, __ixor__ = _operators("xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("lshift")
    __rshift__, __rrshift__, __irshift__ = _operators("rshift")
    __divmod__, __rdivmod__ = map(_operator, ("divmod", "rdivmod"))
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("neg", "pos", "abs", "invert"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __contains__(self, value: Any) -> bool:
        found = self == value
        return found if isinstance(found, bool) else bool(found.any())

    def __bool__(self) -> bool:
        if self.size == 1:
            return bool(self.item())
        # `a in [b, c]` and `tensors.remove(a)` come here, and must go on finding a tensor by its identity.
        if hasattr(self, "_by_identity"):
            warnings.warn(
                "a comparison of many elements has no single truth value, so clconv compares the tensors' identities; "
                "write (a == b).all() for their values, or use `is`",
                stacklevel=2,
            )
            return self._by_identity
        advice = (
            f"the truth value of a tensor of shape {self.shape} is ambiguous; use .any(), .all() or `is None`"
        )
        if self.dtype == bool:
            raise ArgumentError(advice)
        # Programs rely on `if image:` testing the length, as for any sequence.
        warnings.warn(f"{advice}. It counts as true if it has a length", stacklevel=2)
        return len(self) > 0

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise ArgumentTypeError(f"a tensor of {self.dtype} is not an integer")
        return int(self)

    def __round__(self, digits: int | None = None) -> float:
        return round(self._scalar(), digits)

    def __format__(self, specification: str) -> str:
        return format(self._scalar(), specification) if specification else str(self)

    def _scalar(self) -> bool | int | float:
        if self.shape:
            raise ArgumentTypeError(
                f"only a tensor without axes is a Python number, not one of shape {self.shape}; use .item()"
            )
        return self.item()

    def item(self) -> bool | int | float:
        """Waits for the device, and returns the only element as a Python number."""
        if self.size != 1:
            raise ArgumentError(
                f"item() needs one element, but the tensor has shape {self.shape}; use .numpy()"
            )
        number: bool | int | float = self.numpy().item()
        return number

    def sum(
        self, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None, **numpy: Any
    ) -> "Tensor":
        """The sum. That of bools or integers has 64 bits, unless `dtype` says otherwise."""
        return self._reduced("sum", numpy, axis=axis, keepdims=keepdims, dtype=dtype)

    def prod(
        self, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None, **numpy: Any
    ) -> "Tensor":
        """The product, in the type that `sum` has."""
        return self._reduced("prod", numpy, axis=axis, keepdims=keepdims, dtype=dtype)

    def mean(
        self, axis: Axes = None, keepdims: bool = False, *, dtype: DTypeLike | None = None, **numpy: Any
    ) -> "Tensor":
        """The mean. That of bools or integers is a float64, unless `dtype` says otherwise."""
        return self._reduced("mean", numpy, axis=axis, keepdims=keepdims, dtype=dtype)

    def var(
        self,
        axis: Axes = None,
        keepdims: bool = False,
        *,
        dtype: DTypeLike | None = None,
        ddof: float = 0,
        **numpy: Any,
    ) -> "Tensor":
        """The squared deviations from the mean, summed and divided by their number less `ddof`."""
        return self._reduced("var", numpy, axis=axis, keepdims=keepdims, dtype=dtype, correction=ddof)

    def std(
        self,
        axis: Axes = None,
        keepdims: bool = False,
        *,
        dtype: DTypeLike | None = None,
        ddof: float = 0,
        **numpy: Any,
    ) -> "Tensor":
        """The square root of `var`."""
        return self._reduced("std", numpy, axis=axis, keepdims=keepdims, dtype=dtype, correction=ddof)

    def min(self, axis: Axes = None, keepdims: bool = False, **numpy: Any) -> "Tensor":
        """The least element, or NaN if there is one."""
        return self._reduced("min", numpy, axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False, **numpy: Any) -> "Tensor":
        """The greatest element, or NaN if there is one."""
        return self._reduced("max", numpy, axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False, **numpy: Any) -> "Tensor":
        """The index of the first element that equals `min`. Without `axis` it counts in C order."""
        return self._reduced("argmin", numpy, axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False, **numpy: Any) -> "Tensor":
        """The index of the first element that equals `max`. Without `axis` it counts in C order."""
        return self._reduced("argmax", numpy, axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False, **numpy: Any) -> "Tensor":
        """Whether any element is other than zero."""
        return self._reduced("any", numpy, axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False, **numpy: Any) -> "Tensor":
        """Whether no element is zero."""
        return self._reduced("all", numpy, axis=axis, keepdims=keepdims)

    def _reduced(self, name: str, numpy: dict[str, Any], **options: Any) -> "Tensor":
        """NumPy's functions call the method of their name, always with `out`, and must give NumPy's own results."""
        if "out" in numpy:
            if "correction" in options:
                options["ddof"] = options.pop("correction")
            return cast(Tensor, getattr(self.numpy(), name)(**options, **numpy))
        if numpy:
            raise ArgumentTypeError(
                f"Tensor.{name} takes no {', '.join(numpy)}; call it on the tensor's .numpy()"
            )
        return cast(Tensor, getattr(_namespace(), name)(self, **options))

    @_HiddenFromXarray
    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        namespace = _namespace()
        if api_version not in (None, "2021.12", "2022.12", "2023.12", namespace.__array_api_version__):
            raise ArgumentError(
                f"clconv.array_api follows the standard up to {namespace.__array_api_version__}, not {api_version!r}"
            )
        return namespace

    def to_device(self, device: DeviceSpec, /) -> "Tensor":
        """A copy on another device, by way of the host. A tensor that lies there comes back as it is."""
        moved: Tensor = _namespace().asarray(self, device=device)
        return moved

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


def is_basic_index(part: Any) -> bool:
    """Whether this part of an index gives a view."""
    return isinstance(part, _BASIC_INDICES) and not isinstance(part, bool)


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


def with_identity_answer(comparison: Tensor, answer: bool) -> Tensor:
    """Gives the result of `==` or `!=` a truth value for when it has more than one element."""
    comparison._by_identity = answer
    return comparison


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
        with DriverErrors(tensor._device.name, "cannot take an array"):
            tensor._device._backend.transfers.send(region)


def upload_filled(nbytes: int, fill: Callable[[Array], None], device: Device) -> Tensor:
    """A tensor of the bytes that `fill` writes to the array that it gets. A GPU goes on working meanwhile."""
    tensor = empty(device, (nbytes,), np.dtype(np.uint8))
    with DriverErrors(device.name, "cannot take an array"):
        device._backend.transfers.upload_filled(tensor._buffer, nbytes, fill)
    return tensor


def download(target: Array, tensor: Tensor) -> None:
    if not tensor.size:
        return
    order = tensor._layout.order
    if not tensor._layout.is_dense(order):
        tensor = tensor.copy()
    offset = tensor._offset * tensor.dtype.itemsize
    with DriverErrors(tensor._device.name, "cannot deliver a result"):
        tensor._device._backend.transfers.receive(
            Region(np.asarray(target).transpose(order), tensor.dtype, tensor._buffer, offset)
        )


def host_order(array: Array) -> Shape:
    """The array's axes in memory order, outermost first, with broadcast axes outermost."""
    return tuple(sorted(range(array.ndim), key=lambda axis: -(abs(array.strides[axis]) or math.inf)))
