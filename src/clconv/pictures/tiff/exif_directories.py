"""Moves EXIF between a block, as other formats keep it, and a TIFF's own directories.

Entries move as bytes. Pillow would guess their types anew, and turn text that is not ASCII into "?".
"""

import io
import os
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from clconv.pictures.exif import EXIF_IFD, GPS_IFD, ORIENTATION
from clconv.pictures.model import Picture
from clconv.pictures.tiff import tags
from clconv.pictures.tiff.tags import Tag

_MAKER_NOTE = 37500  # holds offsets that only its maker knows
_JPEG_ONLY = 37121, 37122, 40962, 40963, 40965  # components, bits a pixel, width, height, interoperability
_CREDITS = 271, 272, 315, 33432  # make, model, artist, copyright
# tifffile refuses to write the pointers, so each starts as the unused tag just before it.
_STAND_IN = {EXIF_IFD: EXIF_IFD - 1, GPS_IFD: GPS_IFD - 1}
_WORD_BYTES = {
    1: 1,
    2: 1,
    3: 2,
    4: 4,
    5: 4,
    6: 1,
    7: 1,
    8: 2,
    9: 4,
    10: 4,
    11: 4,
    12: 8,
    13: 4,
    16: 8,
    18: 8,
    129: 1,
}
_LONG8 = 16
_DAMAGE = KeyError, IndexError, ValueError, OverflowError, struct.error


class _Entry(NamedTuple):
    type: int
    length: int
    words: np.ndarray[Any, Any]


Directories = dict[int, dict[int, _Entry]]


def _number(kind: int, value: int) -> _Entry:
    return _Entry(kind, 1, np.array([value], f"u{_WORD_BYTES[kind]}"))


@dataclass(frozen=True)
class _Layout:
    """How a file lays out its directories."""

    order: str
    big: bool = False

    @property
    def structs(self) -> tuple[struct.Struct, struct.Struct, struct.Struct]:
        """Of the number of entries, of an entry, and of an offset."""
        count, entry, offset = ("Q", "HHQ8s", "Q") if self.big else ("H", "HHI4s", "I")
        return (
            struct.Struct(self.order + count),
            struct.Struct(self.order + entry),
            struct.Struct(self.order + offset),
        )

    def read(self, file: BinaryIO, at: int, wanted: set[int] | None = None) -> dict[int, _Entry]:
        def span(start: int, size: int) -> bytes:
            if start + size > file.seek(0, os.SEEK_END):
                raise ValueError("past the end")
            file.seek(start)
            return file.read(size)

        count, entry, offset = self.structs
        table = span(at + count.size, entry.size * count.unpack(span(at, count.size))[0])
        entries = {}
        for code, kind, length, value in entry.iter_unpack(table):
            if wanted is None or code in wanted:
                size = (
                    _WORD_BYTES[kind] * length * (2 if kind in (tags.RATIONAL, tags.SIGNED_RATIONAL) else 1)
                )
                data = value[:size] if size <= offset.size else span(offset.unpack(value)[0], size)
                entries[code] = _Entry(kind, length, np.frombuffer(data, f"{self.order}u{_WORD_BYTES[kind]}"))
        return entries

    def entry(self, code: int, entry: _Entry, value_at: int = 0) -> tuple[bytes, bytes]:
        """The entry, and its value if that is too long to lie inside it."""
        _, fields, offset = self.structs
        data = entry.words.astype(entry.words.dtype.newbyteorder("<" if self.order == "<" else ">")).tobytes()
        if len(data) <= offset.size:
            return fields.pack(code, entry.type, entry.length, data), b""
        return fields.pack(code, entry.type, entry.length, offset.pack(value_at)), data + bytes(len(data) % 2)

    def append(self, file: BinaryIO, entries: dict[int, _Entry]) -> int:
        """Writes a directory at the end of the file, and returns its offset."""
        count, fields, offset = self.structs
        file.write(bytes(file.seek(0, os.SEEK_END) % 2))
        start = file.tell()
        values_at, values = start + count.size + fields.size * len(entries) + offset.size, b""
        file.write(count.pack(len(entries)))
        for code in sorted(entries):
            packed, value = self.entry(code, entries[code], values_at + len(values))
            file.write(packed)
            values += value
        file.write(offset.pack(0) + values)
        return start


def _movable(
    layout: _Layout, file: BinaryIO, at: int, picture: Picture
) -> tuple[dict[int, _Entry], Directories]:
    """The text entries of the page's directory at that offset, and its EXIF and GPS directories."""
    own = layout.read(file, at, {*tags.SHARED_WITH_EXIF, tags.DESCRIPTION, *_STAND_IN})
    directories = {
        pointer: layout.read(file, int(own.pop(pointer).words[0])) for pointer in _STAND_IN if pointer in own
    }
    for entries in directories.values():
        for code in _JPEG_ONLY:
            entries.pop(code, None)
        if entries.pop(_MAKER_NOTE, None):
            picture.note("the camera's maker note is not kept")
    texts = {code: entry for code, entry in own.items() if entry.type == tags.ASCII}
    return texts, {pointer: entries for pointer, entries in directories.items() if entries}


def block(page: Any, file: BinaryIO, picture: Picture, *, orientation: int) -> bytes | None:
    """A tifffile page's EXIF as a block, if it has any."""
    if orientation == 1 and not any(code in page.tags for code in (*_STAND_IN, *_CREDITS)):
        return None
    try:
        own, directories = _movable(
            _Layout(page.parent.byteorder, page.parent.is_bigtiff), file, page.offset, picture
        )
    except _DAMAGE:
        picture.note("its EXIF data is damaged, and is not kept")
        own, directories = {}, {}
    own.pop(tags.DESCRIPTION, None)  # it may describe the file, not the picture
    own[ORIENTATION] = _number(tags.SHORT, orientation)
    layout, data = _Layout("<"), io.BytesIO(b"II*\0\x08\0\0\0")
    # Readers expect the page's directory first, so it is written once to find where the others start.
    layout.append(data, own | {pointer: _number(tags.LONG, 0) for pointer in directories})
    own |= {
        pointer: _number(tags.LONG, layout.append(data, entries)) for pointer, entries in directories.items()
    }
    start = io.BytesIO(data.getvalue()[:8])
    layout.append(start, own)
    return start.getvalue() + data.getvalue()[start.tell() :]


def unpack(data: bytes, picture: Picture) -> tuple[list[Tag], Directories]:
    """The text tags that a block has for its page, and the directories that follow the pixels."""
    layout = _Layout("<" if data.startswith(b"II") else ">")
    try:
        texts, directories = _movable(
            layout, io.BytesIO(data), layout.structs[2].unpack(data[4:8])[0], picture
        )
    except _DAMAGE:
        picture.note("its EXIF data is damaged, and is not kept")
        return [], {}
    return [
        Tag(code, text.type, text.length, text.words.tobytes()) for code, text in texts.items()
    ], directories


def stand_ins(directories: Directories) -> list[Tag]:
    return [Tag(_STAND_IN[pointer], tags.LONG, 1, 0) for pointer in directories]


def append(file: BinaryIO, pages: dict[int, Directories]) -> None:
    """Adds those pages' directories to a finished file, and points their stand-ins at them."""
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        layout = _Layout(tiff.byteorder, tiff.is_bigtiff)
        places = [
            (tiff.pages[index].aspage().tags[_STAND_IN[pointer]].offset, pointer, entries)
            for index, directories in pages.items()
            for pointer, entries in directories.items()
        ]
    for place, pointer, entries in places:
        offset = _number(_LONG8 if layout.big else tags.LONG, layout.append(file, entries))
        file.seek(place)
        file.write(layout.entry(pointer, offset)[0])
