"""Lets PyTorch's exporters see an accelerated module's own operators, and keeps TorchScript from resident tensors."""

import torch
from torch import nn

from ..core.errors import UnsupportedError
from .device_tensor import DeviceTensor


def is_being_exported(module: nn.Module) -> bool:
    """Whether an exporter is recording operators. It would take a device's results for constants."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        for part in module.modules():
            _on_the_host(part)
        return True
    return torch.compiler.is_exporting()


def _on_the_host(module: nn.Module) -> nn.Module:
    """The module, unless it holds a resident tensor. TorchScript's C++ would read that at its null address."""
    if any(type(x) is DeviceTensor for x in (*module._parameters.values(), *module._buffers.values())):
        raise UnsupportedError(
            "TorchScript cannot read resident tensors; call model.cpu() first, which makes them plain until the next "
            "accelerated call"
        )
    return module


# `torch.jit.script` calls this on each submodule. The original of an accelerated module is of any class.
nn.Module.__prepare_scriptable__ = _on_the_host  # type: ignore[attr-defined]
