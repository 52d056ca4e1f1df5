"""`DeviceTensor`: what PyTorch takes for a CPU tensor, but whose values live on an OpenCL device."""

import copy
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, Self, TypeVar

import torch
from torch import nn
from torch._C._dynamo import eval_frame
from torch._dynamo import symbolic_convert
from torch.utils import _python_dispatch
from torch.utils.dlpack import from_dlpack

from ..core.errors import UnsupportedError
from ..core.layout import FULL_ALIGNMENT, Layout
from ..runtime.device import Device
from ..runtime.tensor import Tensor
from .element_types import numpy_type
from .residence import Residence
from .swapping import become

#: The name of clconv's backends for Dynamo.
BACKEND_NAME = "clconv"

_CPU = torch.device("cpu")
_OWN_ATTRIBUTES = "_residence", "_form", "_fetched", "_is_param"
F = TypeVar("F", bound=Callable[..., Any])


def untraced(function: F) -> F:
    """Keeps Dynamo from compiling a function that eager code calls, and all below it, at no cost for each call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def is_traced_by(backend: str | None = None) -> bool:
    """Whether Dynamo is tracing a frame on this thread, for that backend if one is named."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    return translator is not None and backend in (None, translator.output.compiler_fn.__name__)


class _Admission:
    """A method of the traceable-subclass protocol, which exists only where Dynamo asks whether it may trace a tensor.

    The rest of Dynamo then takes the tensor for a plain one, and guards it at no extra cost. That suits only clconv's
    backends. Another would give the tensor's null address to its kernels, so for those Dynamo breaks the graph.
    """

    def __get__(self, instance: object, owner: type) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"] == _python_dispatch.__name__:
            frame = frame.f_back
        if frame.f_code.co_name not in ("_wrap", "infer_subclass_type") or not is_traced_by(BACKEND_NAME):
            raise AttributeError("a DeviceTensor has no inner tensors")


class DeviceTensor(torch.Tensor):
    """A wrapper subclass: it has a geometry but no memory of its own, and each operator on it comes to `eager.py`.

    The methods here are those that reach a tensor's memory without an operator.
    """

    _residence: Residence
    #: See `forms.py`. A change to the tensor's geometry resets it.
    _form: Any = None
    #: For a parameter: what `cpu` last returned. If that is assigned to its `data`, it becomes a plain parameter.
    _fetched: weakref.ref[torch.Tensor] | None = None
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __tensor_flatten__ = __tensor_unflatten__ = _Admission()

    @classmethod
    @untraced
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if len(types) > 1:
            return NotImplemented
        return _handler_for(func)(*args, **kwargs or {})

    @property
    def data(self) -> torch.Tensor:
        return _DATA.__get__(self)  # type: ignore[no-any-return]

    @data.setter
    @untraced
    def data(self, tensor: torch.Tensor) -> None:
        if self._fetched is not None and self._fetched() is tensor:  # by `Module.cpu`
            self._leave_device(tensor)
            return
        source = resident(tensor, self._residence.device)
        _DATA.__set__(self, source)
        self._residence, self._form = source._residence, None

    def _leave_device(self, plain: torch.Tensor) -> None:
        self.grad = None if self.grad is None else self.grad.cpu()
        become(self, plain.detach(), nn.Parameter)
        for name in _OWN_ATTRIBUTES:
            vars(self).pop(name, None)

    @untraced
    def cpu(self, memory_format: torch.memory_format = torch.preserve_format) -> torch.Tensor:
        """A plain tensor that shares its values. For a result it is a copy, since autograd would miss a write to it."""
        plain = to_host(self).to(memory_format=memory_format, copy=not self.is_leaf)
        if isinstance(self, nn.Parameter):
            self._fetched = weakref.ref(plain)
        return plain

    def apply_(self, function: Callable[[Any], Any]) -> Self:
        _plain_leaf(self).apply_(function)
        return self

    # `torch.tensor([loss, loss])` calls these with the dispatcher switched off.

    @untraced
    def __float__(self) -> float:
        return float(host_view(self))

    @untraced
    def __int__(self) -> int:
        return int(host_view(self))

    @untraced
    def __index__(self) -> int:
        return host_view(self).__index__()

    @untraced
    def __bool__(self) -> bool:
        return bool(host_view(self))

    @untraced
    def as_subclass(self, cls: Any) -> Any:
        return to_host(self).as_subclass(cls)

    @untraced
    def numpy(self, *, force: bool = False) -> Any:
        return _plain_leaf(self).numpy(force=force)

    @untraced
    def tolist(self) -> Any:
        return host_view(self).tolist()

    @untraced
    def data_ptr(self) -> int:
        return host_view(self).data_ptr()

    @untraced
    def untyped_storage(self) -> torch.UntypedStorage:
        if is_traced_by():  # it only asks which tensors share memory
            return super().untyped_storage()
        # A storage of its own over the same bytes, which holds a plain tensor, so that it counts as an alias.
        whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(host_view(self).untyped_storage())
        return from_dlpack(whole).untyped_storage()

    def share_memory_(self) -> NoReturn:
        raise UnsupportedError(
            "a resident tensor cannot be shared between processes; share a copy on the host"
        )

    @untraced
    def __dlpack__(self, **options: Any) -> Any:
        return _plain_leaf(self).__dlpack__(**options)

    @untraced
    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(_plain_leaf(self))

    @untraced
    def __format__(self, specification: str) -> str:
        return format(_plain_leaf(self), specification)

    @untraced
    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles and checkpoints hold plain tensors."""
        plain = _plain_leaf(self)
        if isinstance(self, nn.Parameter):
            plain = nn.Parameter(plain, self.requires_grad)
        vars(plain).update(_attributes(self))
        return plain.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    @untraced
    def __deepcopy__(self, memo: dict[Any, Any]) -> torch.Tensor:
        if not self.is_leaf:
            raise RuntimeError("only tensors that are leaves of the autograd graph support deepcopy")
        # Views of one memory stay so.
        residence, key = self._residence, id(self._residence)
        if key not in memo:
            memo[key] = residence.copy()
        twin = wrapper(memo[key], self.shape, self.stride(), self.dtype, int(self.storage_offset()))
        twin.requires_grad = self.requires_grad
        if isinstance(self, nn.Parameter):
            twin._is_param = True
        else:
            twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(_attributes(self), memo))
        return twin


_DATA: Any = torch._C.TensorBase.__dict__["data"]


def _attributes(tensor: DeviceTensor) -> dict[str, Any]:
    """What users have set on it."""
    return {name: value for name, value in vars(tensor).items() if name not in _OWN_ATTRIBUTES}


@cache
def _handler_for(func: Any) -> Callable[..., Any]:
    from .eager import handler_for  # it builds on this module

    return handler_for(func)


def wrapper(
    residence: Residence, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, offset: int = 0
) -> DeviceTensor:
    tensor: DeviceTensor = torch.Tensor._make_wrapper_subclass(
        DeviceTensor, shape, strides, offset, None, dtype, torch.strided, _CPU, storage_size=residence.nbytes
    )
    tensor._residence = residence
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


def span_of(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


def over(tensor: torch.Tensor, device: Device) -> DeviceTensor:
    """A `DeviceTensor` that shares a plain tensor's memory."""
    start = int(tensor.storage_offset()) * tensor.element_size()
    residence = Residence.over(tensor.untyped_storage(), start, span_of(tensor), device)
    return wrapper(residence, tensor.shape, tensor.stride(), tensor.dtype)


def resident(tensor: torch.Tensor, device: Device) -> DeviceTensor:
    return tensor if isinstance(tensor, DeviceTensor) else over(tensor, device)


def host_view(tensor: DeviceTensor) -> torch.Tensor:
    """A plain tensor that shares its values, outside autograd. It waits for the device."""
    return tensor._residence.host_view(tensor)


def _plain_leaf(tensor: DeviceTensor) -> torch.Tensor:
    return host_view(tensor).requires_grad_(tensor.requires_grad)


def device_view(tensor: DeviceTensor) -> Tensor:
    """Its place on the device. The caller has the residence prepare for a read or a write first."""
    residence, itemsize = tensor._residence, tensor.element_size()
    offset = residence.start // itemsize + int(tensor.storage_offset())
    alignment = math.gcd(FULL_ALIGNMENT, offset * itemsize)
    layout = Layout(tuple(tensor.shape), tensor.stride(), numpy_type(tensor.dtype), alignment)
    return Tensor(residence.device, residence.buffer, layout, offset)


class _ToHost(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DeviceTensor) -> torch.Tensor:
        return host_view(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


class _ToDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, device: Device) -> torch.Tensor:
        return over(tensor, device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return to_host(gradient), None


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor that shares its values, and through which gradients flow."""
    return _ToHost.apply(tensor) if isinstance(tensor, DeviceTensor) else tensor  # type: ignore[no-untyped-call]


def to_device(tensor: torch.Tensor, device: Device) -> torch.Tensor:
    """The converse of `to_host`."""
    return tensor if isinstance(tensor, DeviceTensor) else _ToDevice.apply(tensor, device)  # type: ignore[no-untyped-call]


@untraced
def _before_data_is_assigned(target: torch.Tensor, source: torch.Tensor) -> bool:
    """`plain.data = source` takes the source's storage, and no operator but this test runs first.

    So a `DeviceTensor` is given its host copy as its storage here, in place of the null one.
    """
    with torch._C._DisableTorchDispatch():
        if isinstance(source, DeviceTensor) and not isinstance(target, DeviceTensor):
            plain = host_view(source)
            if plain.storage_offset() != source.storage_offset():  # it lies over a part of a plain storage
                storage = plain.untyped_storage()
                source._residence = Residence.over(storage, 0, storage.nbytes(), source._residence.device)
            _DATA.__set__(source, plain)
            source._form = None
        return torch._has_compatible_shallow_copy_type(target, source)


# This key is reached only where a subclass or a mode with `__torch_dispatch__` is involved.
_LIBRARY = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
_LIBRARY.impl("_has_compatible_shallow_copy_type", _before_data_is_assigned, "PythonTLSSnapshot")  # type: ignore[no-untyped-call]
