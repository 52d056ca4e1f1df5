"""Runs ONNX models, through a drop-in for onnxruntime's `InferenceSession`."""

from .io_binding import IOBinding
from .metadata import ModelMetadata, NodeArg
from .patching import patch
from .session import InferenceSession

__all__ = ["IOBinding", "InferenceSession", "ModelMetadata", "NodeArg", "patch"]
