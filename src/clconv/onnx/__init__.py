"""Runs ONNX models, through a drop-in for onnxruntime's `InferenceSession`."""

from ..core.errors import MissingExtraError

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError:
    raise MissingExtraError("clconv.onnx", "onnx") from None

from .io_binding import IOBinding
from .metadata import ModelMetadata, NodeArg
from .patching import patch
from .session import InferenceSession

__all__ = ["IOBinding", "InferenceSession", "ModelMetadata", "NodeArg", "patch"]
