"""Brings a public function's arrays to one device, and its result back."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import FLOAT64, STORAGE_ONLY, dtype_named
from ..core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ..core.layout import Array, DType, Layout, Shape
from .device import DeviceSpec, device_of_queue
from .device import device as find_device
from .drivers import cl
from .tensor import Tensor, download, dummy_array, element_type, empty, host_empty, upload
from .transfer_scope import TransferScope

#: How hard NumPy may try to show that two interleaved views share no element.
_OVERLAP_WORK = 100_000


def as_array(name: str, value: Any) -> Tensor | Array:
    """A tensor for what is on a device already, and a NumPy array for all else."""
    if isinstance(value, Tensor):
        return value
    if _is_pyopencl_array(value):
        return _from_pyopencl(value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        if (shared := torch_bfloat16_array(value)) is not None:
            return shared
        raise ArgumentTypeError(f"{name} must be an array, but NumPy cannot read it: {error}") from None
    if (array.dtype.kind not in "buif" and array.dtype not in STORAGE_ONLY) or array.dtype.itemsize > 8:
        what = "None" if value is None else f"{type(value).__name__} of {array.dtype}"
        raise ArgumentTypeError(f"{name} must be an array of real numbers, not {what}")
    return array


def torch_bfloat16_array(value: Any) -> Array | None:
    """An array over a PyTorch tensor's memory, if only its type, bfloat16, keeps NumPy from reading it."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or value.dtype != torch.bfloat16:
        return None
    if value.requires_grad or value.device.type != "cpu" or value.layout != torch.strided:
        return None
    return np.asarray(value.resolve_neg().view(torch.int16)).view(dtype_named("bfloat16"))


def asarray(array: Any, dtype: DTypeLike | None = None, *, device: DeviceSpec = None) -> Tensor:
    """`array` as a `Tensor`. A host array is copied; a `pyopencl.array.Array` is shared.

    A `Tensor` comes back as it is, unless `dtype` or `device` asks for another.
    """
    found = as_array("array", array)
    wanted = element_type(found.dtype if dtype is None else dtype)
    if isinstance(found, Tensor):
        if device is None or find_device(device) is found.device:
            return found if wanted == found.dtype else found.astype(wanted)
        found = found.numpy()
    return upload(found, find_device(device), wanted)


def _is_pyopencl_array(value: object) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(value, module.Array)


def _from_pyopencl(array: Any) -> Tensor:
    dtype = element_type(array.dtype)
    if array.queue is None:
        raise ArgumentError("the pyopencl array has no queue; pass array.with_queue(queue)")
    if dtype != array.dtype or any(step % dtype.itemsize for step in (array.offset, *array.strides)):
        raise ArgumentError(
            f"the pyopencl array of {array.dtype} is byte-swapped or not aligned; pass a copy"
        )
    # pyopencl for OpenCL 1.2, as on macOS, lacks SVMPointer.
    if isinstance(array.base_data, getattr(cl, "SVMPointer", ())):
        raise ArgumentError("the pyopencl array lies in shared virtual memory; pass one over a Buffer")
    owner = device_of_queue(array.queue)
    if array.events:  # they may come from another queue
        cl.enqueue_barrier(array.queue, wait_for=array.events)
    if array.base_data is None:
        return empty(owner, array.shape, dtype)
    layout = Layout(array.shape, tuple(step // dtype.itemsize for step in array.strides), dtype)
    return Tensor(owner, array.base_data, layout, array.offset // dtype.itemsize)[...]  # finds the alignment


def overlaps(a: Tensor | Array, b: Tensor | Array) -> bool:
    """Whether two arrays share an element. Other channels of one buffer do not."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if a._buffer is not b._buffer:
            return False
        a, b = dummy_array(a), dummy_array(b)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return False
    try:
        return bool(np.shares_memory(a, b, max_work=_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def may_share_memory(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors lie in one buffer, or in buffers over overlapping parts of the host's memory."""
    ours, theirs = (getattr(tensor._buffer, "hostbuf", None) for tensor in (a, b))
    if ours is None or theirs is None:
        return a._buffer is b._buffer
    return bool(np.may_share_memory(np.asarray(ours), np.asarray(theirs)))


@lru_cache(maxsize=1024)
def overlaps_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """Whether two elements may share an address. Slices and transposes of a plain array never do."""
    span = itemsize
    for step, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and step < span:
            return True
        span += (length - 1) * step
    return False


def is_same_view(a: Tensor | Array, b: Tensor | Array) -> bool:
    """Whether two overlapping arrays have each element in the same place."""
    a, b = (dummy_array(x) if isinstance(x, Tensor) else x for x in (a, b))
    steps_agree = all(n == 1 or s == t for n, s, t in zip(a.shape, a.strides, b.strides, strict=False))
    return a.shape == b.shape and a.dtype == b.dtype and a.ctypes.data == b.ctypes.data and steps_agree


class Call(TransferScope):
    """The transfers and checks of one call of a public function.

    If the first array is on the host, the call waits and returns a host array. If it is a tensor, it only enqueues.

    with Call(x, device, weight=w, out=out) as call:
        operands = {"input": call.read(x), "output": call.write(out, shape, dtype)}
        ...
        return call.result()
    """

    def __init__(self, first: Tensor | Array, device: DeviceSpec, **others: object) -> None:
        self._waits = not isinstance(first, Tensor)
        tensors = {n: t for n, t in {"the input": first, **others}.items() if isinstance(t, Tensor)}
        if device is None and tensors:
            device = next(iter(tensors.values())).device
        super().__init__(find_device(device), may_borrow=self._waits)
        for name, tensor in tensors.items():
            if tensor.device is not self.device:
                raise ArgumentError(
                    f"{name} is on {tensor.device!r}, but this call runs on {self.device!r}"
                    f"{' through another queue' if tensor.device._handle == self.device._handle else ''}; "
                    "move it with clconv.asarray(tensor, device=...)"
                )

    def require(self, dtype: DType) -> None:
        """Raises unless the device can compute in `dtype`."""
        if dtype == FLOAT64 and not self._backend.capabilities.has("float64"):
            raise UnsupportedError(f"{self.device.name} has no float64; convert the input to float32")

    def read(self, value: Tensor | Array, dtype: DType | None = None) -> Tensor:
        """`value` on the device, as `dtype`. A CPU reads a host array where it lies."""
        dtype = dtype or element_type(value.dtype)
        if isinstance(value, Tensor):
            return value if value.dtype == dtype else value.astype(dtype)
        return self.send(value, dtype)

    def write(self, out: Any, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Tensor:
        """Where the result goes: `out` if there is one, else new memory with the axes in `order`."""
        self._out = out
        self._backend.memory.check_array(shape, dtype)
        if out is not None:
            self._check_out(out, shape, dtype)
        elif self._waits:
            self._out = host_empty(shape, dtype, order, self.device)
        target = self._borrow(self._out, dtype) if self._waits else out
        self._in_place = target is not None
        self._target = empty(self.device, shape, dtype, order) if target is None else target
        return self._target

    def result(self) -> Any:
        """The call's return value, downloaded or copied into `out` if need be."""
        if self._out is None:
            return self._target
        if not self._in_place:
            download(self._out, self._target)
        elif self._waits:
            self._hand_back(self._target)
        self._borrowed.clear()  # the device is done with them: both branches wait
        return self._out

    def host_result(self, out: Any, shape: Shape, dtype: DType, order: Sequence[int]) -> Array:
        """In place of `write` and `result`, for a caller that downloads by itself: `out`, checked, or a new array."""
        if out is None:
            return host_empty(shape, dtype, order, self.device)
        self._check_out(out, shape, dtype)
        return cast(Array, out)

    def _check_out(self, out: Any, shape: Shape, dtype: DType) -> None:
        if not isinstance(out, np.ndarray if self._waits else Tensor):
            kind = "NumPy array" if self._waits else "Tensor"
            raise ArgumentTypeError(f"out must be a {kind}, as the input is, not {type(out).__name__}")
        assert isinstance(out, np.ndarray | Tensor)
        if out.shape != shape:
            raise ArgumentError(f"out has shape {out.shape}, but the result has shape {shape}")
        if out.dtype != dtype and out.dtype.name != dtype.name:
            raise ArgumentTypeError(f"out has type {out.dtype}, but the result has type {dtype}")
        if isinstance(out, np.ndarray) and not out.flags.writeable:
            raise ArgumentError("out is read-only; pass a writable array")
        if out.size and overlaps_itself(out.shape, out.strides, dtype.itemsize):
            raise ArgumentError(f"out has strides {out.strides}, so its elements overlap; pass a plain array")
