"""WebP. Frames are encoded singly and joined here, since libwebp's animation encoder merges equal ones."""

import io
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import BinaryIO

from PIL import WebPImagePlugin

from clconv.pictures import pillow
from clconv.pictures.model import Page, Picture, Reading

_LOSSY = {"quality": 90}
_LOSSLESS = {"lossless": True, "exact": True, "method": 1, "quality": 20}  # both numbers are effort
_HAS_ICC, _HAS_ALPHA, _HAS_EXIF, _HAS_XMP, _IS_ANIMATED = 32, 16, 8, 4, 2
_FRAME_REPLACES = b"\2"
_FILE_HEADER_BYTES, _FRAME_HEADER_BYTES = 12, 16


def _split(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at + 8 <= len(data):
        kind, length = struct.unpack_from("<4sI", data, at)
        yield kind, data[at + 8 : at + 8 + length]
        at += 8 + length + length % 2


def _chunk(kind: bytes, data: bytes) -> bytes:
    return kind + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)


def _triples(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(3, "little") for number in numbers)


def read(file: BinaryIO, reading: Reading) -> Picture:
    image = pillow.open_image(WebPImagePlugin.WebPImageFile, file, reading)
    file.seek(_FILE_HEADER_BYTES)
    kinds = set()
    for kind, data in _split(file.read()):
        kinds |= {kind, *(dict(_split(data[_FRAME_HEADER_BYTES:])) if kind == b"ANMF" else ())}
    picture = Picture("WebP", [], lossy=b"VP8L" not in kinds)
    if b"ANIM" in kinds:
        picture.plays = image.info["loop"]
    for index in range(image.n_frames):
        image.seek(index)
        page = pillow.to_page(image)
        page.icc, page.exif, page.xmp = (image.info.get(key) for key in ("icc_profile", "exif", "xmp"))
        if picture.plays is not None:
            page.milliseconds = Fraction(image.info["duration"])
        picture.pages.append(page)
    return picture


def _bitstream(page: Page, *, lossy: bool) -> bytes:
    still = io.BytesIO()
    options = _LOSSY if lossy else _LOSSLESS
    pillow.to_image(page).save(still, "WEBP", **options)
    chunks = _split(still.getvalue()[_FILE_HEADER_BYTES:])
    return b"".join(_chunk(kind, data) for kind, data in chunks if kind != b"VP8X")


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    first = picture.pages[0]
    size = _triples(first.pixels.shape[1] - 1, first.pixels.shape[0] - 1)
    flags = (
        _HAS_ALPHA if any(page.alpha and page.pixels[..., -1].min() < 255 for page in picture.pages) else 0
    )
    chunks = []
    if first.icc:
        flags |= _HAS_ICC
        chunks.append(_chunk(b"ICCP", first.icc))
    if picture.plays is None:
        chunks.append(_bitstream(first, lossy=picture.lossy))
    else:
        flags |= _IS_ANIMATED
        chunks.append(_chunk(b"ANIM", struct.pack("<IH", 0, min(picture.plays, 65535))))
        for page in picture.pages:
            milliseconds = min(round(page.milliseconds or 0), 2**24 - 1)
            header = _triples(0, 0) + size + _triples(milliseconds) + _FRAME_REPLACES
            chunks.append(_chunk(b"ANMF", header + _bitstream(page, lossy=picture.lossy)))
    for flag, kind, data in (_HAS_EXIF, b"EXIF", first.exif), (_HAS_XMP, b"XMP ", first.xmp):
        if data:
            flags |= flag
            chunks.append(_chunk(kind, data))
    if flags:
        chunks.insert(0, _chunk(b"VP8X", struct.pack("<I", flags) + size))
    file.write(_chunk(b"RIFF", b"".join([b"WEBP", *chunks])))
