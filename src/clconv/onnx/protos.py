"""ONNX's protocol-buffer messages, without importing the onnx package.

That import takes up to a second, most of it for ml_dtypes, which is longer than most models take to start. The one file
that defines the messages needs only protobuf, so it is run on its own. `sys.modules` is left as it was.
"""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING, Any

from ..core.errors import MissingExtraError

__all__ = [
    "AttributeProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
]


def _messages() -> Any:
    if sys.modules.get("onnx"):
        return import_module("onnx")  # which waits if another thread is importing it
    if not (package := find_spec("onnx")):
        raise MissingExtraError("clconv.onnx", "onnx")
    spec = PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations or [])
    if not (spec and spec.loader):  # as in a frozen application
        return import_module("onnx")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto
else:
    _module = _messages()  # which keeps the classes of the other messages alive
    AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto = map(
        vars(_module).get, __all__
    )
