"""Trains and runs PyTorch modules on any OpenCL device."""

from ..core.errors import MissingExtraError

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError:
    raise MissingExtraError("clconv.torch", "torch") from None

from .module import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate"]
