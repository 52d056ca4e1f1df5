"""`IOBinding`: onnxruntime's way to name a run's inputs and outputs ahead of it."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.element_types import is_bfloat16
from ..core.errors import ArgumentError, ArgumentTypeError, MissingExtraError, UnsupportedError
from ..core.layout import Array
from ..runtime.tensor import Tensor, element_type
from .feeds import checked_outputs, is_ort_value
from .files import TYPES, type_number

if TYPE_CHECKING:
    from .session import InferenceSession


class IOBinding:
    """The inputs and outputs for `InferenceSession.run_with_iobinding`. Get one from `io_binding`.

    As in onnxruntime, it refers to the caller's memory, which each run reads or writes afresh. That memory must be the
    host's. To keep data on the device, pass `Tensor`s to `run`.
    """

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        #: For each output, the array or the OrtValue to fill, or None for a new array.
        self._targets: dict[str, Any] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an array."""
        if name not in self._session._model.inputs:
            names = [x.name for x in self._session.get_inputs()]
            raise ArgumentError(f"the model has no input named {name!r}; it takes {names}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Binds an `onnxruntime.OrtValue`."""
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the dense array at an address, which the caller keeps alive. `device_type` must be "cpu"."""
        _check_device(name, device_type)
        self.bind_cpu_input(name, _array_at(name, buffer_ptr, element_type, shape))

    def bind_output(
        self, name: str, device_type: str = "cpu", device_id: int = 0, element_type: Any = None,
        shape: Sequence[int] | None = None, buffer_ptr: int | None = None,
    ) -> None:  # fmt: skip
        """Asks for an output: in new memory, or at an address as for `bind_input`."""
        _check_device(name, device_type)
        self._bind_target(
            name, None if buffer_ptr is None else _array_at(name, buffer_ptr, element_type, shape)
        )

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Asks for an output in an `onnxruntime.OrtValue` of its shape and type."""
        if not is_ort_value(ortvalue):
            raise ArgumentTypeError(f"the output {name!r} needs an OrtValue, not a {type(ortvalue).__name__}")
        _check_device(name, ortvalue.device_name())
        self._bind_target(name, ortvalue)

    def get_outputs(self) -> list[Any]:
        """The last run's outputs as `onnxruntime.OrtValue`s, in the order in which they were bound."""
        return [x if is_ort_value(x) else as_ort_value(x) for x in self._outputs()]

    def copy_outputs_to_cpu(self) -> list[Array]:
        """The same as new NumPy arrays."""
        return [np.array(_view(name, x)) for name, x in zip(self._targets, self._outputs(), strict=True)]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing, since a run waits for its work."""

    def synchronize_outputs(self) -> None:
        """Does nothing either."""

    def _bind_target(self, name: str, target: Any) -> None:
        checked_outputs(self._session._model, [name])
        self._targets[name] = self._results[name] = target

    def _outputs(self) -> list[Any]:
        if any(result is None for result in self._results.values()):
            raise ArgumentError("the outputs do not exist yet; call run_with_iobinding first")
        return list(self._results.values())

    def _run(self, session: "InferenceSession", run_options: Any) -> None:
        if session is not self._session:
            raise ArgumentError(
                "this IOBinding is another session's; get one from this session's io_binding()"
            )
        if not self._targets:
            raise ArgumentError("no output is bound; call bind_output for each one that is wanted")
        # All are computed before any is written, so an output may share its memory with an input.
        arrays = map(np.asarray, session.run(list(self._targets), self._inputs, run_options))
        results, copies = dict(zip(self._targets, arrays, strict=True)), []
        for name, target in self._targets.items():
            if target is not None:
                found, view = results[name], _view(name, target)
                if (view.shape, view.dtype) != (found.shape, found.dtype):
                    raise ArgumentError(
                        f"the output {name!r} is {found.dtype}{list(found.shape)}, but is bound to "
                        f"{view.dtype}{list(view.shape)}; bind memory that fits, or bind it by its name alone"
                    )
                copies.append((view, found))
                results[name] = target
        for view, found in copies:
            np.copyto(view, found)
        self._results = results


def as_ort_value(array: Array | Tensor) -> Any:
    """An `onnxruntime.OrtValue` over the array's memory."""
    try:
        from onnxruntime import OrtValue
    except ModuleNotFoundError:
        raise MissingExtraError("Making an OrtValue, which is onnxruntime's class,", "ocr") from None
    array = np.asarray(array, order="C")
    if is_bfloat16(array.dtype):
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), type_number(array.dtype))
    return OrtValue.ortvalue_from_numpy(array)


def _check_device(name: str, device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(
            f"{name!r} is bound on the device {device_type!r}, but clconv binds only the host's memory; bind it on "
            "'cpu', or keep it on clconv's device by passing clconv.asarray(x) to run"
        )


def _view(name: str, target: Any) -> Array:
    if is_ort_value(target):
        return _array_at(name, target.data_ptr(), target.element_type(), target.shape())
    return np.asarray(target)


def _array_at(name: str, address: int, kind: Any, shape: Sequence[int] | None) -> Array:
    """`kind` is a NumPy type, or ONNX's number for one."""
    if kind is None or shape is None:
        raise ArgumentError(f"binding {name!r} to an address needs its element_type and its shape")
    if isinstance(kind, int) and kind not in TYPES:
        raise ArgumentTypeError(f"{name!r} is bound with ONNX's type {kind}, which a tensor cannot hold")
    dtype, lengths = TYPES[kind] if isinstance(kind, int) else element_type(kind), tuple(map(int, shape))
    if min(lengths, default=0) < 0:
        raise ArgumentError(
            f"{name!r} is bound with the shape {list(lengths)}, whose lengths must not be negative"
        )
    if not (size := math.prod(lengths) * dtype.itemsize):
        return np.empty(lengths, dtype)
    if not isinstance(address, int | np.integer) or address <= 0:
        raise ArgumentError(f"{name!r} is bound to {address!r}, which is no address; pass array.ctypes.data")
    return np.frombuffer(memoryview((ctypes.c_byte * size).from_address(int(address))), dtype).reshape(
        lengths
    )
