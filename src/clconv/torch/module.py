"""`accelerate`, and the module that it returns."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Self

import torch
from torch import nn

from ..core.errors import ArgumentError, ArgumentTypeError
from ..graph.options import Options
from ..runtime.device import DeviceSpec, check_process
from . import function
from .capture import LOCK, ModuleCall, capture, is_capturing
from .guards import check_tensor, snapshot
from .partition import Partition

_CAPTURES_KEPT = 16
#: The attributes shared with the original, so that both have the same parameters under the same names.
_SHARED = (
    "_parameters", "_buffers", "_non_persistent_buffers_set", "_modules", "_state_dict_hooks", "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip


def accelerate(
    module: nn.Module, *, device: DeviceSpec = None, dtype: Any = None, precision: str = "highest"
) -> "Accelerated":
    """A module that runs `module`'s forward and backward passes on an OpenCL device.

    It has the same parameters and buffers, under the same names. They stay on the CPU, as do inputs and results, so
    losses, optimisers and checkpoints work as before. The first call with each shape captures and compiles.

    Args:
        dtype: "float16" gives mixed precision over float32 parameters; use it with `torch.amp.GradScaler("cpu")`.
            So does "bfloat16", which has float32's range and needs no scaler.
        precision: "exact" allows only plain sums and folds nothing into weights; "high" lets float32 be
            multiplied as TF32.
    """
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise ArgumentTypeError(f"accelerate takes a plain torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, nn.parallel.DistributedDataParallel):
        raise ArgumentError(
            "accelerate the module first, and then wrap the result in DistributedDataParallel"
        )
    name = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
    original = module._original if isinstance(module, Accelerated) else module
    return Accelerated(original, Options.checked(device, name, precision))


class Accelerated(nn.Module):
    """What `accelerate` returns. Its attributes are the original's, which stays usable."""

    _original: nn.Module
    _options: Options

    def __init__(self, original: nn.Module, options: Options) -> None:
        vars(self).update(vars(nn.Module()), **{name: getattr(original, name) for name in _SHARED})
        del vars(self)["training"]
        vars(self).update(
            _original=original,
            _options=options,
            _program_cache=options.program_cache(),
            _captures=OrderedDict(),
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_capturing():  # as part of another accelerated module
            return self._original(*args, **kwargs)
        return function.run(*self._prepare(args, kwargs))

    def _prepare(self, args: Any, kwargs: Any) -> tuple[Partition, list[torch.Tensor]]:
        """The programs for this call, and its tensors."""
        if torch.is_autocast_enabled("cpu"):
            raise ArgumentError(
                "an accelerated module cannot run under autocast; use accelerate(dtype='bfloat16') or 'float16'"
            )
        check_process(self._options.device)  # after a fork, the lock may be held for ever
        with LOCK:
            call = ModuleCall.of(self._original, args, kwargs)
            key = _key(call)
            partition = self._captures.get(key) or self._capture(call)
            self._captures[key] = partition
            self._captures.move_to_end(key)
            if len(self._captures) > _CAPTURES_KEPT:
                self._captures.popitem(last=False)
                warnings.warn(
                    f"this accelerated module has been captured more than {_CAPTURES_KEPT} times, which is slow; each "
                    "new input shape, and each change to a module's attributes, needs a capture of its own",
                    stacklevel=5,
                )
        return partition, call.tensors

    def _capture(self, call: ModuleCall) -> Partition:
        names = {id(tensor): name for name, tensor in call.guards.tensors.items()}
        for tensor in call.tensors:
            check_tensor(names.get(id(tensor), "an input"), tensor)
        return Partition(
            capture(self._original, call), call.tensors, self._program_cache, self._options.dtype
        )

    def __getattr__(self, name: str) -> Any:
        if "_original" not in vars(self):
            raise AttributeError(name)
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._original, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Accelerated, (self._original, self._options)

    def __repr__(self) -> str:
        return f"Accelerated({self._original!r}, device={self._options.device.name!r})"

    # These are delegated, since the original may override them.

    def train(self, mode: bool = True) -> Self:
        self._original.train(mode)
        return self

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        self._original.apply(fn)
        return self

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._original._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._original.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any) -> None:
        self._original._load_from_state_dict(*args)


def _key(call: ModuleCall) -> Hashable:
    """All the guards of a call. Calls with equal keys can share a capture."""
    indices = call.indices
    return (
        torch.is_grad_enabled(), torch.get_default_dtype(), call.guards.modules, str(call.structure),
        tuple([(name, indices[id(tensor)]) for name, tensor in call.guards.tensors.items()]),
        tuple([indices[id(x)] if isinstance(x, torch.Tensor) else snapshot(x) for x in call.leaves]),
        tuple([_tensor_guard(tensor) for tensor in call.tensors]),
    )  # fmt: skip


def _tensor_guard(x: torch.Tensor) -> Hashable:
    is_dense = x.layout == torch.strided and not x.is_nested
    return (x.shape, x.stride(), x.dtype, x.requires_grad, x.is_cpu) if is_dense else None
