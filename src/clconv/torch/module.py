"""`accelerate`, and the module that it returns."""

import types
import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import wraps
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import nn

from ..core.errors import ArgumentError, ArgumentTypeError
from ..graph.options import Options
from ..runtime.device import DeviceSpec
from .backend import checked_options
from .forward import Forward

#: The wrapper's own hooks, which run outside the captured graph.
_HOOKS = (
    "_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called", "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs", "_backward_hooks", "_backward_pre_hooks",
)  # fmt: skip
#: The methods through which Lightning runs a model.
_STEPS = "training_step", "validation_step", "test_step", "predict_step"
_subclasses: WeakValueDictionary[type, type] = WeakValueDictionary()


def accelerate(
    module: nn.Module,
    *,
    device: DeviceSpec = None,
    dtype: Any = None,
    precision: str = "highest",
    resident: bool = False,
    fallback: bool = False,
) -> "Accelerated":
    """A module that runs `module`'s forward and backward passes on an OpenCL device.

    It has the same parameters and buffers, under the same names. To PyTorch they, the inputs and the results are CPU
    tensors, so losses, optimisers and checkpoints work as before. The first call with each shape captures and compiles.

    Args:
        dtype: "float16" gives mixed precision over float32 parameters; use it with `torch.amp.GradScaler("cpu")`.
            So does "bfloat16", which has float32's range and needs no scaler.
        precision: "exact" allows only plain sums and folds nothing into weights; "high" lets float32 be
            multiplied as TF32.
        resident: keep the parameters, buffers, gradients and results on the device, and copy them only when the host
            reads them. Use it with an optimiser from `clconv.torch.optim`.
        fallback: run operators that clconv lacks in PyTorch, with one warning, in place of refusing the module.
    """
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise ArgumentTypeError(f"accelerate takes a plain torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, nn.parallel.DistributedDataParallel):
        raise ArgumentError(
            "accelerate the module first, and then wrap the result in DistributedDataParallel"
        )
    for name, flag in ("resident", resident), ("fallback", fallback):
        if not isinstance(flag, bool):
            raise ArgumentTypeError(f"{name} must be True or False, not {flag!r}")
    original = module._clconv_forward.module if isinstance(module, Accelerated) else module
    return Accelerated(original, checked_options(device, dtype, precision), resident, fallback)


class Accelerated(nn.Module):
    """What `accelerate` returns. It is also an instance of the original's class, and has the original's attributes.

    So the original's methods work on it, and those that call `self(...)` or `self.forward(...)` run on the device. The
    original stays usable.
    """

    # A slot takes precedence over the attribute dictionary, which is the original's own.
    __slots__ = (
        "_clconv_forward",
        "_clconv_assigned",
        "_compiled_call_impl",
        "_is_full_backward_hook",
        *_HOOKS,
    )
    _clconv_forward: Forward
    # The original's class may have its own forms of these two.
    __call__ = nn.Module.__call__
    __deepcopy__ = None

    def __init_subclass__(cls) -> None:
        """Hides the original's, which may enter each subclass in a registry."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls is not Accelerated:  # a method of the original's class makes another of its kind
            return cls.__bases__[1](*args, **kwargs)  # type: ignore[no-any-return]
        return object.__new__(_subclass_for(type(args[0])))  # type: ignore[no-any-return]

    def __init__(
        self, original: nn.Module, options: Options, resident: bool = False, fallback: bool = False
    ) -> None:
        own: dict[str, Any] = {name: OrderedDict() for name in _HOOKS}
        own |= dict.fromkeys(("_clconv_assigned", "_compiled_call_impl", "_is_full_backward_hook"))
        own["_clconv_forward"] = Forward(original, options, is_resident=resident, allows_fallback=fallback)
        for name, value in (("__dict__", vars(original)), *own.items()):
            object.__setattr__(self, name, value)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._clconv_forward(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Accelerated, (self._clconv_forward.module, *self._clconv_forward.settings)

    def __repr__(self) -> str:
        forward = self._clconv_forward
        return f"Accelerated({forward.module!r}, device={forward.runner.options.device.name!r})"

    # These run on the original, since they hand the module to users' functions or to its own overrides.

    def train(self, mode: bool = True) -> Self:
        self._clconv_forward.module.train(mode)
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        self._clconv_forward.module.apply(fn)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._clconv_forward.module.state_dict(*args, **kwargs)


class _ForwardMethod:
    """`forward`, with the original's signature, which trainers inspect.

    It is a data descriptor, so that a `forward` in the original's dictionary does not hide it.
    """

    def __init__(self, original: Callable[..., Any]) -> None:
        def forward(self: Accelerated, /, *args: Any, **kwargs: Any) -> Any:
            return self._clconv_forward(*args, **kwargs)

        self._function = wraps(original, updated=())(forward)

    def __get__(self, module: Accelerated | None, owner: type) -> Any:
        if module is None:
            return self._function
        return module._clconv_assigned or types.MethodType(self._function, module)

    def __set__(self, module: Accelerated, forward: Any) -> None:
        object.__setattr__(module, "_clconv_assigned", forward)


def _subclass_for(kind: Any) -> Any:
    if (found := _subclasses.get(kind)) is None:
        members = {name: _watched(getattr(kind, name)) for name in _STEPS if hasattr(kind, name)}
        if issubclass(kind, nn.Sequential):
            members["__getitem__"] = _getitem
        members |= {"forward": _ForwardMethod(kind.forward), "__module__": kind.__module__}
        found = types.new_class(kind.__name__, (Accelerated, kind), {}, lambda names: names.update(members))
        _subclasses[kind] = found
    return found


def _getitem(self: Accelerated, index: Any) -> Any:
    """A slice of a `Sequential` is accelerated like the whole."""
    forward = self._clconv_forward
    part = forward.module[index]  # type: ignore[index]
    if not isinstance(index, slice):
        return part
    if tuple(part) not in forward.slices:
        forward.slices[tuple(part)] = Accelerated(part, *forward.settings)
    return forward.slices[tuple(part)]


def _watched(step: Callable[..., Any]) -> Any:
    """The step, with a warning if it bypasses the accelerated `forward`."""
    if step.__module__.startswith(
        ("lightning.", "pytorch_lightning.")
    ):  # Lightning tests for its own by identity
        return step

    @wraps(step)
    def watched(self: Accelerated, /, *args: Any, **kwargs: Any) -> Any:
        calls = self._clconv_forward.calls
        result = step(self, *args, **kwargs)
        if self._clconv_forward.calls == calls and not any(
            isinstance(x, Accelerated) for x in self._clconv_forward.module.modules()
        ):
            warnings.warn(
                f"{step.__name__} never called self(...), so none of it was captured; call that, or accelerate the "
                "submodule that it does call",
                stacklevel=2,
            )
        return result

    return watched
