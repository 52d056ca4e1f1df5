"""Turns files into a model's inputs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.element_types import dtype_named, is_float
from ...core.errors import ArgumentError, FileError, MissingExtraError
from ...core.layout import Array, DType
from ...onnx import NodeArg
from ...pictures import DEFAULT_MAX_PIXELS, convert, formats
from ...pictures.model import Reading
from .. import terminal

#: ITU-R BT.601, as in Pillow's and OpenCV's conversions to grey.
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_RGB = convert.Capacity(bits=16, grey=False, alpha=False)


class Preparation(NamedTuple):
    """How a picture becomes numbers: (pixel * white - mean) / deviation, where a pixel is from 0 to 1."""

    size: tuple[int, int] | None
    white: float | None
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    bgr: bool


def assign(inputs: list[NodeArg], arguments: list[str]) -> list[dict[str, Path]]:
    """The file for each input, in each run."""
    names = [x.name for x in inputs]
    named, files = {}, []
    for argument in arguments:
        name = next((n for n in names if argument.startswith(f"{n}=")), None)
        if name is None and "=" in argument and not Path(argument).exists():
            raise ArgumentError(f"{argument} is no file, and names none of the model's inputs {names}")
        if name in named:
            raise ArgumentError(f"the input {name!r} is given twice")
        if name is None:
            files.append(Path(argument))
        else:
            named[name] = Path(argument[len(name) + 1 :])
    left = [name for name in names if name not in named]
    if len(names) == len(left) == 1:
        return [{left[0]: file} for file in files]
    if len(files) != len(left):
        raise ArgumentError(f"the model takes {len(names)} inputs, {names}, and {len(arguments)} were given")
    return [named | dict(zip(left, files, strict=True))]


def read(path: Path, wanted: NodeArg, preparation: Preparation) -> Array:
    name = wanted.type.removeprefix("tensor(").removesuffix(")")
    dtype = dtype_named({"float": "float32"}.get(name, name))
    try:
        if formats.by_content(path) is formats.NPY:
            return _array(path, wanted, dtype)
        return _picture(path, wanted, dtype, preparation)
    except (ArgumentError, FileError) as error:
        raise type(error)(f"{path}: {error}") from None


def _array(path: Path, wanted: NodeArg, dtype: DType) -> Array:
    try:
        array: Array = np.array(np.load(path, mmap_mode="r", allow_pickle=False))
    except Exception as error:  # on a bad header, NumPy raises errors of many kinds
        raise FileError(f"cannot read this .npy file: {error}") from None
    if array.dtype.kind not in "buif":
        raise FileError(f"it holds {array.dtype}, not numbers")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if not is_float(dtype) and not np.array_equal(converted, array):
        raise ArgumentError(f"its values do not fit the {dtype} that the input {wanted.name!r} takes")
    return converted[None] if array.ndim + 1 == len(wanted.shape) else converted


def channel_axis(shape: list[int | str | None]) -> int | None:
    """-3 or -1, if this can be the shape of one picture."""
    if len(shape) not in (3, 4) or (len(shape) == 4 and isinstance(shape[0], int) and shape[0] != 1):
        return None
    for counts in ((3,), (1,), (4,)):
        for axis in (-3, -1):
            if shape[axis] in counts:
                return axis
    return None if isinstance(shape[-3], int) else -3


def _picture(path: Path, wanted: NodeArg, dtype: DType, preparation: Preparation) -> Array:
    shape = wanted.shape or [1, 3, None, None]
    if (axis := channel_axis(shape)) is None or shape[axis] == 4:
        raise ArgumentError(
            f"the input {wanted.name!r} of shape {shape} is no grey or RGB picture; give a .npy file"
        )
    picture = formats.read(path, Reading())
    convert.fit(picture, "a model's input", _RGB)
    for note in picture.notes:
        if not note.startswith("not kept"):  # metadata means nothing to a model
            terminal.complain(f"{path}: note: {note}")
    stored = picture.pages[0].pixels
    pixels = stored / np.float32(np.iinfo(stored.dtype).max)
    pixels = pixels @ _LUMA if shape[axis] == 1 else pixels[..., :: -1 if preparation.bgr else 1]

    fixed = shape[-2:] if axis == -3 else shape[-3:-1]
    asked = preparation.size or pixels.shape[:2]
    height, width = (n if isinstance(n, int) else free for n, free in zip(fixed, asked, strict=True))
    if preparation.size not in (None, (height, width)):
        raise ArgumentError(f"--size does not suit the input {wanted.name!r} of shape {shape}")
    pixels = _resized(pixels, height, width)

    for flag, terms in (("--mean", preparation.mean), ("--std", preparation.deviation)):
        if len(terms) not in (1, pixels.shape[2]):
            raise ArgumentError(
                f"{flag} has {len(terms)} numbers, but the model takes {pixels.shape[2]} channels"
            )
    order = slice(None, None, -1 if preparation.bgr else 1)
    mean, deviation = (
        np.array(terms, np.float32)[order] for terms in (preparation.mean, preparation.deviation)
    )
    values = (
        pixels * (preparation.white or (1 if is_float(dtype) or dtype.kind == "b" else 255)) - mean
    ) / deviation
    if not is_float(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = np.clip(np.rint(values), low, high)
    laid_out: Array = np.moveaxis(values.astype(dtype), -1, axis)
    return laid_out[None] if len(shape) == 4 else laid_out


def _resized(pixels: Array, height: int, width: int) -> Array:
    if pixels.shape[:2] == (height, width):
        return pixels
    if not 0 < height * width <= DEFAULT_MAX_PIXELS:
        raise ArgumentError(
            f"cannot resize it to {height}x{width}; the limit is {DEFAULT_MAX_PIXELS:,} pixels"
        )
    try:
        from PIL import Image
    except ModuleNotFoundError:
        raise MissingExtraError("Resizing pictures", "images") from None
    planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(pixels, -1, 0)]
    return np.dstack(
        [np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes]
    )
