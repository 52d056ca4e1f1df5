"""Fast convolution on any GPU or CPU, through OpenCL.

Importing this touches no driver: each name loads its module on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import Error

if TYPE_CHECKING:
    from . import activations, array_api, grad, leela, ndimage, signal
    from . import onnx as onnx  # not in __all__, since it needs an extra
    from .activations import Activation
    from .blur import box_blur, gaussian_blur, separable_filter
    from .nn import (
        Conv1d,
        Conv2d,
        Conv3d,
        avg_pool1d,
        avg_pool2d,
        avg_pool3d,
        batch_norm,
        conv1d,
        conv2d,
        conv3d,
        conv_transpose1d,
        conv_transpose2d,
        conv_transpose3d,
        fold_batch_norm,
        linear,
        max_pool1d,
        max_pool2d,
        max_pool3d,
    )
    from .runtime.call import asarray
    from .runtime.device import Device, device, devices
    from .runtime.tensor import Tensor

__version__ = "0.1.0"

__all__ = [
    "Activation",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "Device",
    "Error",
    "Tensor",
    "activations",
    "array_api",
    "asarray",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "box_blur",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "device",
    "devices",
    "fold_batch_norm",
    "gaussian_blur",
    "grad",
    "leela",
    "linear",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "ndimage",
    "separable_filter",
    "signal",
]

_SUBMODULES = ("activations", "array_api", "grad", "leela", "ndimage", "onnx", "signal")
_HOMES = {
    ".activations": ("Activation",),
    ".blur": ("box_blur", "gaussian_blur", "separable_filter"),
    ".nn": (
        "Conv1d",
        "Conv2d",
        "Conv3d",
        "avg_pool1d",
        "avg_pool2d",
        "avg_pool3d",
        "batch_norm",
        "conv1d",
        "conv2d",
        "conv3d",
        "conv_transpose1d",
        "conv_transpose2d",
        "conv_transpose3d",
        "fold_batch_norm",
        "linear",
        "max_pool1d",
        "max_pool2d",
        "max_pool3d",
    ),
    ".runtime.call": ("asarray",),
    ".runtime.device": ("Device", "device", "devices"),
    ".runtime.tensor": ("Tensor",),
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(home, __name__), name)
            return value
    raise AttributeError(f"module 'clconv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
