"""Reads a model's file, and the files beside it that hold its weights."""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import cast

import numpy as np
from google.protobuf.message import DecodeError

from ..core.element_types import STORAGE_ONLY, TYPE_NAMES, dtype_named
from ..core.errors import ArgumentTypeError, Error
from ..core.layout import Array, DType, ceil_div
from .protos import ModelProto, TensorProto

#: Protocol buffers end here. Larger models keep their weights in other files.
_MAX_BYTES = 2**31
#: The names of the types that a tensor can hold, by ONNX's numbers for them.
_TYPE_NAMES: dict[int, str] = {
    TensorProto.DataType.Value({"float32": "float", "float64": "double"}.get(name, name).upper()): name
    for name in TYPE_NAMES
}
#: Where a tensor without `raw_data` has its values, and their type there. Any other type is in `int32_data`.
_FIELDS = {
    "float32": ("float_data", "f4"), "float64": ("double_data", "f8"), "int64": ("int64_data", "i8"),
    "uint32": ("uint64_data", "u8"), "uint64": ("uint64_data", "u8"),
}  # fmt: skip
#: The bits of each integer type that is packed into bytes, by its name. Old onnx packages lack their numbers.
PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


class _Types(Mapping[int, DType]):
    """It imports ml_dtypes only when bfloat16 is looked up."""

    def __getitem__(self, number: int) -> DType:
        return dtype_named(_TYPE_NAMES[number])

    def __iter__(self) -> Iterator[int]:
        return iter(_TYPE_NAMES)

    def __len__(self) -> int:
        return len(_TYPE_NAMES)


#: The types that a tensor can hold, by ONNX's numbers for them.
TYPES = _Types()


class ModelError(Error, ValueError):
    """A model breaks the rules of ONNX, or does not fit the shapes that it is given."""


class ModelFileError(ModelError, OSError):
    """A model's file is missing or damaged."""


def type_name(number: int) -> str:
    """As onnxruntime writes it: float, int64, double."""
    is_known = number in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(number)).lower() if is_known else f"type {number}"


def type_number(dtype: DType) -> int:
    return next(number for number, name in _TYPE_NAMES.items() if name == dtype.name)


def text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def read_proto(source: object) -> tuple[ModelProto, Path | None]:
    """The model, and its path if it has one."""
    if isinstance(source, ModelProto | getattr(sys.modules.get("onnx"), "ModelProto", ModelProto)):
        return cast(ModelProto, source), None
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "the model"), None
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(f"path_or_bytes must be a path or bytes, not {type(source).__name__}")
    path = Path(os.fsdecode(source))
    try:
        if path.stat().st_size >= _MAX_BYTES:
            raise ValueError("an ONNX file is under 2 GiB, and keeps further weights beside it")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelFileError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    return _parse(data, str(path)), path.absolute()


def _parse(data: bytes, name: str) -> ModelProto:
    model, reason = ModelProto(), "it is cut short, damaged or not an ONNX model"
    try:
        model.ParseFromString(data)
        if model.HasField("graph") and (model.opset_import or 0 < model.ir_version < 3):
            return model
    except (DecodeError, UnicodeError):
        pass
    if not data:
        reason = "it is empty"
    elif data[4:8] == b"ORTM":
        reason = "it is in onnxruntime's own .ort format; pass the .onnx file that it was made from"
    elif data.startswith(b"version https://git-lfs"):
        reason = "it is only a Git LFS pointer; fetch the model with git lfs pull"
    raise ModelFileError(f"cannot read {name}: {reason}")


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Array:
    """A read-only array. The tensor's type must be among `TYPES`."""
    name, shape = text(tensor.name), tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError
        if tensor.data_location == TensorProto.EXTERNAL:
            array = _external(tensor, model_path).reshape(shape)
        else:
            array = _inline(tensor).reshape(shape)
    except Error:
        raise
    except (ValueError, TypeError, OverflowError):
        raise ModelError(f"the data of the tensor {name!r} does not fill its shape {shape}") from None
    array.flags.writeable = False
    return array


def read_packed(tensor: TensorProto, model_path: Path | None) -> Array:
    """A tensor of a type in `PACKED_BITS`, as read-only int8. The first number of each byte is in its lowest bits."""
    kind, shape = type_name(tensor.data_type), tuple(tensor.dims)
    bits, count = PACKED_BITS[kind], math.prod(shape)
    as_bytes = TensorProto()
    as_bytes.CopyFrom(tensor)
    as_bytes.data_type = TensorProto.UINT8
    if min(shape, default=0) >= 0:  # else `read_tensor` raises
        as_bytes.dims[:] = [ceil_div(count * bits, 8)]
    # With a number in a byte's highest bits, a shift to the right extends its sign.
    highest = read_tensor(as_bytes, model_path)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    numbers = highest.view(np.int8 if kind.startswith("int") else np.uint8) >> 8 - bits
    array: Array = numbers.view(np.int8).ravel()[:count].reshape(shape)
    array.flags.writeable = False
    return array


def _inline(tensor: TensorProto) -> Array:
    """The values that the message itself holds."""
    dtype = TYPES[tensor.data_type]
    if tensor.HasField("segment"):
        raise ValueError
    if tensor.HasField("raw_data"):
        return _native(np.frombuffer(tensor.raw_data, dtype))
    field, stored = _FIELDS.get(dtype.name, ("int32_data", "i4"))
    values = np.array(getattr(tensor, field), stored)
    # 16-bit floats are stored as their bits.
    return values.astype(np.uint16).view(dtype) if dtype in STORAGE_ONLY else values.astype(dtype, copy=False)


def _native(array: Array) -> Array:
    """Files are little-endian."""
    return array if sys.byteorder == "little" else array.byteswap()


def _external(tensor: TensorProto, model_path: Path | None) -> Array:
    entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
    location, dtype = entries.get("location", ""), TYPES[tensor.data_type]
    what = f"the weights {text(tensor.name)!r} are in {location!r}"
    if model_path is None:
        raise ModelFileError(f"{what}, beside the model; pass the model's path instead of its bytes")
    count, offset = math.prod(tensor.dims), int(entries.get("offset") or 0)
    nbytes = count * dtype.itemsize
    if offset < 0 or int(entries.get("length") or 0) not in (0, nbytes):
        raise ValueError
    try:
        path = inside_folder(model_path, location)
        if path is None:
            raise ValueError("it is outside the model's folder")
        if path.exists() and not path.is_file():
            raise ValueError("it is not an ordinary file")
        if (size := path.stat().st_size) < offset + nbytes:
            raise ValueError(f"it is cut short, with {size:,} bytes of {offset + nbytes:,}")
        return _native(np.fromfile(path, dtype, count, offset=offset))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelFileError(f"{what}, which cannot be read: {reason}") from None


def inside_folder(model_path: Path, location: str) -> Path | None:
    """Links are followed. A model hub's cache links a model and its weights into one other folder."""
    if PureWindowsPath(location).anchor or os.path.normpath(location).split(os.sep)[0] == "..":  # noqa: PTH206
        return None
    path = Path(os.path.realpath(model_path.parent / location))
    is_inside = path.is_relative_to(os.path.realpath(model_path.parent))
    return path if is_inside or path.parent == Path(os.path.realpath(model_path)).parent else None
