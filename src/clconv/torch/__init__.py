"""Trains and runs PyTorch modules on any OpenCL device."""

from ..core.errors import MissingExtraError

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError:
    raise MissingExtraError("clconv.torch", "torch") from None

from .versions import using_internals as _using_internals

with _using_internals():
    from . import optim
    from .module import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate", "optim"]
