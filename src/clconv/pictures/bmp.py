"""BMP. Pillow decodes it; alpha and profiles need the version 5 header, which Pillow does not write."""

import struct
from fractions import Fraction
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin

from clconv.core.errors import FileError
from clconv.pictures import pillow
from clconv.pictures.model import Picture, Reading, Resolution

_FILE_HEADER = struct.Struct("<2sI4xI")  # signature, file size, where the pixels start
_HEADER = struct.Struct("<IiiHHIIiiII")
_VERSION_5 = struct.Struct("<4I4s48xIII4x")  # channel masks, colour space, intent, profile's offset and size
_EMBEDDED, _SRGB = b"DEBM", b"BGRs"
_BGRA_MASKS = 0xFF0000, 0xFF00, 0xFF, 0xFF000000
_PLAIN, _MASKED, _PERCEPTUAL = 0, 3, 4


def read(file: BinaryIO, reading: Reading) -> Picture:
    page = pillow.to_page(pillow.open_image(BmpImagePlugin.BmpImageFile, file, reading))
    file.seek(_FILE_HEADER.size)
    header = file.read(_HEADER.size + _VERSION_5.size)
    header_size = int.from_bytes(header[:4], "little")
    if header_size >= _HEADER.size:
        x, y = _HEADER.unpack_from(header)[7:9]
        if x > 0 and y > 0:
            page.resolution = Resolution(Fraction(x, 100), Fraction(y, 100), "cm")
    if header_size >= _HEADER.size + _VERSION_5.size:
        space, _, offset, size = _VERSION_5.unpack_from(header, _HEADER.size)[4:]
        if space == _EMBEDDED:
            file.seek(_FILE_HEADER.size + offset)
            page.icc = file.read()[:size]
    return Picture("BMP", [page])


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    page = picture.pages[0]
    height, width, channels = page.pixels.shape
    rows = np.zeros((height, -(-width * channels // 4) * 4), np.uint8)
    order = [0] if channels == 1 else [2, 1, 0, 3][:channels]
    rows[:, : width * channels] = page.pixels[::-1, :, order].reshape(height, -1)
    palette = b"".join(bytes([level, level, level, 0]) for level in range(256)) if channels == 1 else b""
    profile = page.icc or b""

    density = 0, 0
    if resolution := page.resolution:
        if resolution.unit and max(resolution.per("metre")) < 2**31:
            density = resolution.per("metre")
        else:
            picture.note("BMP cannot hold its resolution")
    extended = bool(page.alpha or profile)
    header_size = _HEADER.size + extended * _VERSION_5.size
    start = _FILE_HEADER.size + header_size + len(palette)
    end = start + rows.size
    if end + len(profile) >= 2**32:
        raise FileError("BMP holds at most 4 GiB: write TIFF instead")

    file.write(_FILE_HEADER.pack(b"BM", end + len(profile), start))
    coding = 8 * channels, _MASKED if page.alpha else _PLAIN, rows.size
    file.write(_HEADER.pack(header_size, width, height, 1, *coding, *density, len(palette) // 4, 0))
    if extended:
        masks = _BGRA_MASKS if page.alpha else (0, 0, 0, 0)
        space, offset = (_EMBEDDED, end - _FILE_HEADER.size) if profile else (_SRGB, 0)
        file.write(_VERSION_5.pack(*masks, space, _PERCEPTUAL, offset, len(profile)))
    file.writelines([palette, rows.data, profile])
