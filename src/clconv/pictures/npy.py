"""NumPy's .npy: (H, W), (H, W, C), (Z, H, W) or (Z, H, W, C). Nothing is ever unpickled."""

import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from clconv.core.errors import FileError
from clconv.pictures.model import Colour, Page, Picture, Reading, Stack


class _Stored(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def read(file: BinaryIO, reading: Reading) -> Picture:
    header = np.lib.format
    read_header = (
        header.read_array_header_1_0 if header.read_magic(file) == (1, 0) else header.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise FileError(f"it holds values of type {dtype}, and a picture needs integers or floats")
    if not 2 <= len(shape) <= 4:
        raise FileError(f"its shape is {shape}, not (H, W), (H, W, C), (Z, H, W) or (Z, H, W, C)")
    stacked = len(shape) == 4 or (len(shape) == 3 and reading.in_depth)
    volume_shape = (*(() if stacked else (1,)), *shape, 1)[:4]
    channels = volume_shape[3]
    if 0 in shape:
        raise FileError("it holds no pixels")
    reading.admit(math.prod(volume_shape[:3]), channels)

    file.seek(0)
    array = np.load(file, allow_pickle=False)
    picture = Picture("NPY", [])
    if dtype.kind == "b":
        picture.note("False and True become 0 and 255, in uint8")
        array = array.astype(np.uint8) * np.uint8(255)
    picture.native = _Stored(shape, array.dtype)
    if len(shape) == 3 and channels > 4:
        picture.note(f"its shape {shape} is read as (H, W, C); for (Z, H, W), give three values, as in 0,2,2")
    for pixels in array.astype(array.dtype.newbyteorder("="), copy=False).reshape(volume_shape):
        displayed = reading.for_display and channels <= 4
        picture.pages.append(Page.from_channels(pixels) if displayed else Page(pixels, Colour.GREY))
    if stacked:
        picture.stacks = [Stack("Z", np.arange(shape[0]))]
    return picture


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    pages = picture.pages
    order = np.arange(len(pages)) if len(pages) > 1 else np.array(0)
    if len(picture.stacks) == 1 and sorted(picture.stacks[0].pages.flat) == list(range(len(pages))):
        order = picture.stacks[0].pages
    first = pages[0].pixels
    stored = _Stored(order.shape + (first.shape if first.shape[2] > 1 else first.shape[:2]), first.dtype)
    if isinstance(picture.native, _Stored):
        stored = picture.native
    if pages[0].colour not in (Colour.GREY, Colour.RGB):
        picture.note(f"NPY does not record that the values are {pages[0].colour.value}")
    header = {"descr": stored.dtype.str, "fortran_order": False, "shape": stored.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for index in order.flat:
        file.write(np.ascontiguousarray(pages[index].pixels, stored.dtype).data)
