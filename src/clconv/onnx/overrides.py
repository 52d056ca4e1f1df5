"""Weights that onnxruntime's option objects put in the place of a model's own.

`SessionOptions` takes them through `add_initializer`, `add_external_initializers` and
`add_external_initializers_from_files_in_memory`, and `RunOptions` through `add_active_adapter`. Neither can be asked
what it holds. So onnxruntime runs a probe with those options: a model with no nodes, whose outputs are empty
placeholders with the weights' names. An output that is not empty was supplied by the options.
"""

import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..core.errors import ArgumentError, UnsupportedError
from ..core.layout import Array, DType
from .files import TYPES, inside_folder, text, type_number
from .protos import GraphProto, ModelProto, TensorProto

#: With these settings a probe writes no file, logs nothing and starts no thread.
_QUIET = {
    "optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": 4, "intra_op_num_threads": 1,
    "inter_op_num_threads": 1,
}  # fmt: skip
_borrowing_options = threading.Lock()


def session_overrides(options: Any, graph: GraphProto) -> dict[str, Array]:
    """The weights that `options` supply, by name, as read-only arrays of their own."""
    if not _is_onnxruntimes(options, "SessionOptions"):
        return {}
    stored = {name: tensor for name, tensor in _stored_tensors(graph) if tensor.data_type in TYPES}
    if not stored:
        return {}
    found = {name: array for name, array in _ask(options, stored).items() if array.size}
    for name, array in found.items():
        dtype, shape = TYPES[stored[name].data_type], tuple(stored[name].dims)
        if (array.dtype, array.shape) != (dtype, shape):
            raise ArgumentError(
                f"sess_options give the weights {name!r} as {array.dtype}{list(array.shape)}, "
                f"but the model's are {dtype}{list(shape)}"
            )
        found[name] = array.copy()  # onnxruntime only borrows the user's memory
        found[name].flags.writeable = False
    return found


def run_overrides(options: Any, optional_inputs: tuple[tuple[str, DType], ...]) -> dict[str, Array]:
    """The inputs that the active LoRA adapters of `options` feed, by name."""
    if not _is_onnxruntimes(options, "RunOptions"):
        return {}
    try:
        arrays = _adapter_probe(optional_inputs).run(None, {}, options)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ArgumentError(f"run_options do not suit the model: {error}") from None
    return {name: array for (name, _), array in zip(optional_inputs, arrays, strict=True) if array.size}


def _ask(options: Any, stored: dict[str, TensorProto]) -> dict[str, Array]:
    """Runs the probe. External weights can be supplied only to a model that declares them as external."""
    placeholders = [
        TensorProto(name=name, data_type=tensor.data_type, dims=[0]) for name, tensor in stored.items()
    ]
    with changed(options, _QUIET):
        if any(tensor.external_data for tensor in stored.values()):
            # In an empty folder the probe loads only if the options supply every external weight.
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "probe.onnx")
                declared = [
                    tensor if _is_beside(path, tensor) and tensor.name == placeholder.name else placeholder
                    for tensor, placeholder in zip(stored.values(), placeholders, strict=True)
                ]
                path.write_bytes(_probe(declared))
                try:
                    return dict(zip(stored, _session(path, options).run(None, {}), strict=True))
                except Exception as error:
                    if "not found from the table" in str(error):  # some files are in memory, but not all
                        raise _refusal(error) from None
        try:
            return dict(zip(stored, _session(_probe(placeholders), options).run(None, {}), strict=True))
        except Exception as error:
            raise _refusal(error) from None


def _refusal(error: Exception) -> UnsupportedError:
    return UnsupportedError(
        "clconv cannot apply sess_options to this model; if they add external initializers, they must add all "
        f"of the model's and no others. onnxruntime says: {error}"
    )


@lru_cache(maxsize=16)
def _adapter_probe(inputs: tuple[tuple[str, DType], ...]) -> Any:
    options = sys.modules["onnxruntime"].SessionOptions()
    tensors = [TensorProto(name=name, data_type=type_number(dtype), dims=[0]) for name, dtype in inputs]
    with changed(options, _QUIET):
        return _session(_probe(tensors, are_inputs=True), options)


def _probe(tensors: Sequence[TensorProto], *, are_inputs: bool = False) -> bytes:
    values = [{"name": x.name, "type": {"tensor_type": {"elem_type": x.data_type}}} for x in tensors]
    graph = GraphProto(name="probe", input=values if are_inputs else [], output=values, initializer=tensors)
    model = ModelProto(graph=graph, opset_import=[{"domain": "", "version": 13}], ir_version=7)
    return bytes(model.SerializeToString())


def _session(model: Path | bytes, options: Any) -> Any:
    """onnxruntime's own session, from the inner module that `patch` leaves alone."""
    return import_module("onnxruntime.capi.onnxruntime_inference_collection").InferenceSession(model, options)


@contextmanager
def changed(options: Any, settings: Mapping[str, Any]) -> Iterator[None]:
    """Changes the user's `SessionOptions` for a moment, since they cannot be copied."""
    with _borrowing_options:
        before = {name: getattr(options, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(options, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(options, name, value)


def _stored_tensors(graph: GraphProto) -> Iterator[tuple[str, TensorProto]]:
    """Initializers and the tensors of Constant nodes, which onnxruntime treats alike, in branches too."""
    yield from ((text(tensor.name), tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from _stored_tensors(attribute.g)
            elif node.op_type == "Constant" and attribute.type == attribute.TENSOR and node.output:
                yield text(node.output[0]), attribute.t


def _is_beside(model_path: Path, tensor: TensorProto) -> bool:
    """Whether its data is in a file of the model's folder. Older versions of onnxruntime would read any file."""
    locations = [text(entry.value) for entry in tensor.external_data if entry.key == "location"]
    return bool(locations) and all("\0" not in name and inside_folder(model_path, name) for name in locations)


def _is_onnxruntimes(value: Any, class_name: str) -> bool:
    """Without importing onnxruntime: whoever holds one of its objects has done so."""
    return isinstance(value, getattr(sys.modules.get("onnxruntime"), class_name, ()))
