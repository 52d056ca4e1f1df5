"""Turns files and numbers into a model's inputs."""

import math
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
from .sources import File, Job, Numbers, Source

#: ITU-R BT.601, as in Pillow's and OpenCV's conversions to grey.
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_RGB = convert.Capacity(bits=16, grey=False, alpha=False)
#: How far most networks shrink a picture, so that its sides must be multiples of this.
_USUAL_STRIDE = 32
_LARGEST_SAMPLE = 2**30


class Preparation(NamedTuple):
    """How a picture becomes numbers: (pixel * white - mean) / deviation, where a pixel is from 0 to 1."""

    size: tuple[int, int] | None
    white: float | None
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    bgr: bool


def read(source: Source, wanted: NodeArg, preparation: Preparation) -> Array:
    name = wanted.type.removeprefix("tensor(").removesuffix(")")
    dtype = dtype_named({"float": "float32"}.get(name, name))
    if isinstance(source, Numbers):
        return _numbers(source, wanted, dtype)
    if not isinstance(source, File):
        return _sample(wanted, dtype, preparation)
    try:
        if is_picture(source):
            return _picture(source.path, wanted, dtype, preparation)
        array = _converted(_array(source), wanted, dtype)
    except (ArgumentError, FileError) as error:
        raise type(error)(f"{source}: {error}") from None
    return array[None] if array.ndim + 1 == len(wanted.shape) else array


def is_picture(source: Source) -> bool:
    return (
        isinstance(source, File)
        and source.member is None
        and formats.by_content(source.path) is not formats.NPY
    )


def _array(file: File) -> Array:
    try:
        if file.member is None:
            array: Array = np.array(np.load(file.path, mmap_mode="r", allow_pickle=False))
        else:
            with np.load(file.path, allow_pickle=False) as archive:
                array = np.asarray(archive[file.member])
    except Exception as error:  # on a bad header, NumPy raises errors of many kinds
        what = "this .npy file" if file.member is None else f"its array {file.member!r}"
        raise FileError(f"cannot read {what}: {error}") from None
    if array.dtype.kind not in "buif":
        raise FileError(f"it holds {array.dtype}, not numbers")
    return array


def _converted(array: Array, wanted: NodeArg, dtype: DType) -> Array:
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, copy=False)
        if is_float(dtype) or np.array_equal(converted, array):
            return converted
    except (OverflowError, ValueError):  # from Python's own numbers
        pass
    raise ArgumentError(f"its values do not fit the {dtype} that the input {wanted.name!r} takes")


def _numbers(numbers: Numbers, wanted: NodeArg, dtype: DType) -> Array:
    """One number fills the input, with a length of 1 for each free axis. More run along the last free axis."""
    try:
        values = _converted(np.array(numbers.values, object), wanted, dtype)
    except ArgumentError as error:
        raise ArgumentError(f"{wanted.name}={numbers}: {error}") from None
    shape = [n if isinstance(n, int) else 1 for n in wanted.shape]
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), shape)
    if free := [axis for axis, n in enumerate(wanted.shape) if not isinstance(n, int)]:
        shape[free[-1]] = values.size // max(math.prod(shape), 1)
    if shape and math.prod(shape) != values.size:
        raise ArgumentError(
            f"{values.size} numbers do not fill the input {wanted.name!r} of shape {wanted.shape}"
        )
    return values.reshape(shape or [-1])


def _sample(wanted: NodeArg, dtype: DType, preparation: Preparation) -> Array:
    """Floats from 0 to 1, or ones, which suit masks, indices and lengths alike. --size makes it one picture."""
    shape, axis = list(wanted.shape), channel_axis(wanted.shape)
    if preparation.size and axis is not None:
        sides = [*preparation.size, 3] if axis == -1 else [3, *preparation.size]
        shape = [
            n if isinstance(n, int) else free
            for n, free in zip(shape, [1, *sides][-len(shape) :], strict=True)
        ]
    lengths = [n for n in shape if isinstance(n, int)]
    if len(lengths) != len(shape):
        way_out = "give a file for it" + ", or --size HxW for one picture" * (
            len(shape) == 4 and axis is not None
        )
        raise ArgumentError(f"the input {wanted.name!r} of shape {shape} has free lengths; {way_out}")
    if math.prod(lengths) > _LARGEST_SAMPLE:
        raise ArgumentError(
            f"the input {wanted.name!r} of shape {shape} is too large to make up; give a file for it"
        )
    if not is_float(dtype):
        return np.ones(lengths, dtype)
    return np.asarray(np.random.default_rng(0).random(lengths, np.float32), dtype)


def size_advice(job: Job, inputs: list[NodeArg], feed: dict[str, Array]) -> str:
    """For an error from inside the model: the way out, if a picture's size is free and so may be the cause."""
    for wanted in inputs:
        shape = wanted.shape or [1, 3, None, None]
        if (axis := channel_axis(shape)) is None or not is_picture(job[wanted.name]):
            continue
        sides = slice(-2, None) if axis == -3 else slice(-3, -1)
        if not all(isinstance(n, int) for n in shape[sides]):
            size = feed[wanted.name].shape[sides]
            rounded = "x".join(str(max(round(n / _USUAL_STRIDE), 1) * _USUAL_STRIDE) for n in size)
            given = "x".join(map(str, size))
            usual = f", such as {rounded} if it needs multiples of {_USUAL_STRIDE}" * (rounded != given)
            return f"; the model may not take {job[wanted.name]} at {given}: resize it with --size HxW{usual}"
    return ""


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
