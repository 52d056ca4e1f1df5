"""PNG's chunks, and the metadata in them."""

import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from clconv.pictures.model import Page, Picture, Resolution

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_HEX_EXIF_KEYWORDS = b"Raw profile type exif\0", b"Raw profile type APP1\0"  # ImageMagick's and GIMP's
_MAX_INFLATED = 64 << 20
_COPIED = {
    **dict.fromkeys((b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI"), "gamma and colour chunks"),
    **dict.fromkeys((b"tEXt", b"zTXt", b"iTXt"), "text"),
    **dict.fromkeys((b"sCAL", b"pCAL"), "calibration"),
    b"sRGB": None,  # which other formats imply
}


class Chunk(NamedTuple):
    kind: bytes
    data: bytes

    def encoded(self) -> bytes:
        checksum = zlib.crc32(self.data, zlib.crc32(self.kind))
        return b"".join(
            [struct.pack(">I", len(self.data)), self.kind, self.data, struct.pack(">I", checksum)]
        )


class Copied(NamedTuple):
    """Chunks that go from one PNG into the next."""

    chunks: list[Chunk]


def split(data: bytes) -> Iterator[tuple[Chunk, bool]]:
    """Yields each chunk, and whether its checksum is right."""
    at = len(SIGNATURE)
    while at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        if end + 4 > len(data):
            raise ValueError("it is cut short")
        if kind == b"IEND":
            return
        chunk = Chunk(kind, data[at + 8 : end])
        yield chunk, zlib.crc32(chunk.data, zlib.crc32(kind)) == int.from_bytes(data[end : end + 4])
        at = end + 4


def join(chunks: list[Chunk]) -> bytes:
    return b"".join([SIGNATURE, *(chunk.encoded() for chunk in [*chunks, Chunk(b"IEND", b"")])])


def _inflate(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, _MAX_INFLATED)
    if not inflater.eof:
        raise ValueError("the compressed data is cut short, or too large")
    return inflated


def _text(chunk: Chunk) -> bytes:
    body = chunk.data.partition(b"\0")[2]
    if chunk.kind == b"iTXt":
        text = body[2:].split(b"\0", 2)[2]
        return _inflate(text) if body[0] else text
    return _inflate(body[1:]) if chunk.kind == b"zTXt" else body


def _background(data: bytes, header: bytes, palette: bytes) -> bytes:
    """The bKGD chunk for pixels whose palette is expanded, and whose grey has at least 8 bits."""
    bits, colour_type = header[8:10]
    if colour_type == 3:
        return struct.pack(">3H", *palette[3 * data[0] : 3 * data[0] + 3])
    return struct.pack(">H", int.from_bytes(data) * 255 // (2**bits - 1)) if bits < 8 else data


def read_metadata(chunks: list[Chunk], picture: Picture) -> None:
    first, copied = picture.pages[0], []
    palette = next((chunk.data for chunk in chunks if chunk.kind == b"PLTE"), b"")
    for chunk in chunks:
        kind, data = chunk
        is_text = _COPIED.get(kind) == "text"
        try:
            if kind == b"iCCP":
                first.icc = _inflate(data.partition(b"\0")[2][1:])
            elif kind == b"eXIf":
                first.exif = data
            elif kind == b"pHYs":
                x, y, metric = struct.unpack(">IIB", data)
                if x and y and metric:
                    first.resolution = Resolution(Fraction(x, 100), Fraction(y, 100), "cm")
                elif x and y and x != y:
                    first.resolution = Resolution(Fraction(x), Fraction(y), None)
            elif kind == b"bKGD":
                copied.append(Chunk(kind, _background(data, chunks[0].data, palette)))
            elif is_text and data.startswith(_XMP_KEYWORD):
                first.xmp = _text(chunk)
            elif is_text and data.startswith(_HEX_EXIF_KEYWORDS):
                first.exif = first.exif or bytes.fromhex(b"".join(_text(chunk).split()[2:]).decode())
            # A last letter in lower case marks a chunk as safe to copy when the pixels change.
            elif kind in _COPIED or kind[3:].islower():
                copied.append(chunk)
                if (label := _COPIED.get(kind, "private chunks")) and label not in picture.native_contents:
                    picture.native_contents.append(label)
        except (ValueError, IndexError, struct.error, zlib.error):
            picture.note(f"its {kind.decode('latin-1')} chunk is damaged, and is not kept")
    picture.native = Copied(copied)
    for page in picture.pages[1:]:
        page.icc, page.exif, page.xmp, page.resolution = first.icc, first.exif, first.xmp, first.resolution


def metadata_chunks(page: Page, picture: Picture) -> Iterator[Chunk]:
    if page.icc:
        yield Chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(page.icc))
    if resolution := page.resolution:
        ratio = (resolution.x / resolution.y).limit_denominator(10000)
        x, y = resolution.per("metre") if resolution.unit else ratio.as_integer_ratio()
        if min(x, y) > 0 and max(x, y) < 2**31:
            yield Chunk(b"pHYs", struct.pack(">IIB", x, y, resolution.unit is not None))
        else:
            picture.note("PNG cannot hold its resolution")
    if page.exif:
        yield Chunk(b"eXIf", page.exif)
    if page.xmp:
        yield Chunk(b"iTXt", _XMP_KEYWORD + bytes(4) + page.xmp)
    if isinstance(picture.native, Copied):
        yield from picture.native.chunks
