"""Checks what is fed to a session against the model's inputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core.element_types import FLOAT32
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array, DType
from ..runtime.call import as_array
from ..runtime.tensor import Tensor
from .model import Input, Model


def checked_feed(model: Model, feed: Any, *, run_type: DType) -> dict[str, Tensor | Array]:
    """The arrays in the model's order. `run_type`, in which float32 runs, will do for float32."""
    if not isinstance(feed, Mapping):
        raise ArgumentTypeError(
            f"input_feed must be a dict from the names {_required(model)} to arrays, not a {type(feed).__name__}"
        )
    for name in feed:
        if name not in model.inputs:
            raise ArgumentError(f"the model has no input named {name!r}; it takes {_required(model)}")
    arrays = {}
    for name, wanted in model.inputs.items():
        if name in feed:
            arrays[name] = _checked(wanted, feed[name], run_type)
        elif not wanted.is_optional:
            raise ArgumentError(
                f"the input {name!r} is missing from the feed; the model takes {_required(model)}"
            )
    return arrays


def checked_outputs(model: Model, names: Any) -> tuple[str, ...]:
    if names is None:
        return model.body.outputs
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise ArgumentTypeError(f"output_names must be a list of names or None, not {names!r}")
    chosen = tuple(names)
    for name in chosen:
        if not isinstance(name, str) or name not in model.outputs:
            raise ArgumentError(f"the model has no output named {name!r}; it gives {list(model.outputs)}")
    return chosen or model.body.outputs


def is_ort_value(value: Any) -> bool:
    """Without importing onnxruntime."""
    return type(value).__name__ == "OrtValue"


def _required(model: Model) -> list[str]:
    return [name for name, given in model.inputs.items() if not given.is_optional]


def _checked(wanted: Input, value: Any, run_type: DType) -> Tensor | Array:
    name, shape = wanted.described.name, wanted.described.shape
    array = as_array(f"the input {name!r}", value.numpy() if is_ort_value(value) else value)
    if isinstance(value, list | tuple | int | float):  # these have no type of their own
        array = np.asarray(array).astype(wanted.dtype)
    if array.dtype != wanted.dtype:
        native = array.dtype.newbyteorder("=")
        if native != wanted.dtype and (native, wanted.dtype) != (run_type, FLOAT32):
            raise ArgumentTypeError(
                f"the input {name!r} is {native}, but the model takes {wanted.dtype}; "
                f"convert it with .astype('{wanted.dtype}')"
            )
        if native != array.dtype:
            array = array.astype(native)
    if wanted.has_rank and (
        len(shape) != array.ndim
        or any(isinstance(fixed, int) and fixed != n for fixed, n in zip(shape, array.shape, strict=True))
    ):
        raise ArgumentError(f"the input {name!r} has shape {list(array.shape)}, but the model takes {shape}")
    return array
