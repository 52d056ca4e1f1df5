"""Moves EXIF between a block, as other formats keep it, and a TIFF's own directories."""

import os
import struct
from typing import Any, BinaryIO

import tifffile
from PIL import Image, TiffImagePlugin

from clconv.cli.pictures.exif import EXIF_IFD, GPS_IFD, ORIENTATION, PREFIX
from clconv.cli.pictures.model import Picture
from clconv.cli.pictures.tiff import tags
from clconv.cli.pictures.tiff.tags import Tag

Directories = dict[int, dict[int, Any]]

_MAKER_NOTE, _INTEROPERABILITY = 37500, 40965
# tifffile refuses to write the pointers, so each starts as the unused tag just before it.
_STAND_IN = {EXIF_IFD: EXIF_IFD - 1, GPS_IFD: GPS_IFD - 1}


def _movable(source: Image.Exif, picture: Picture) -> Directories:
    """The EXIF and GPS directories, without the entries that hold offsets."""
    directories = {pointer: dict(source.get_ifd(pointer)) for pointer in _STAND_IN if pointer in source}
    for entries in directories.values():
        entries.pop(_INTEROPERABILITY, None)
        if entries.pop(_MAKER_NOTE, None):
            picture.note("the camera's maker note is not kept")
    return {pointer: entries for pointer, entries in directories.items() if entries}


def block(page: Any, file: BinaryIO, picture: Picture, *, orientation: int) -> bytes | None:
    """A page's EXIF as a block, if it has any."""
    if orientation == 1 and not any(code in page.tags for code in (*_STAND_IN, 271, 272, 315, 33432)):
        return None
    target = Image.Exif()
    target[ORIENTATION] = orientation
    bare = target.tobytes()
    try:
        source = Image.Exif()
        source.endian, source.bigtiff = page.parent.byteorder, page.parent.is_bigtiff
        source.load_from_fp(file, page.offset)
        target.update({code: source[code] for code in tags.SHARED_WITH_EXIF if code in source})
        target.update(_movable(source, picture))
        return target.tobytes().removeprefix(PREFIX)
    except Exception:  # Pillow raises errors of every kind for a value of the wrong type
        picture.note("its EXIF data is damaged, and is not kept")
        return bare.removeprefix(PREFIX)


def unpack(data: bytes, picture: Picture) -> tuple[list[Tag], Directories]:
    """The text tags that a block has for its page, and the directories that follow the pixels."""
    source = Image.Exif()
    try:
        source.load(data)
        texts = {code: source.get(code) for code in (*tags.SHARED_WITH_EXIF, tags.DESCRIPTION)}
        directories = _movable(source, picture)
        for pointer, entries in directories.items():
            _encoded(pointer, entries, b"II*\0\0\0\0\0", 0)
    except Exception:
        picture.note("its EXIF data is damaged, and is not kept")
        return [], {}
    # Pillow decodes text as Latin-1, so this gives back the very bytes.
    found = [
        Tag(code, tags.ASCII, 0, text.encode("latin-1"))
        for code, text in texts.items()
        if isinstance(text, str)
    ]
    return found, directories


def stand_ins(directories: Directories) -> list[Tag]:
    return [Tag(_STAND_IN[pointer], tags.LONG, 1, 0) for pointer in directories]


def _encoded(pointer: int, entries: dict[int, Any], header: bytes, offset: int) -> bytes:
    directory = TiffImagePlugin.ImageFileDirectory_v2(header, group=pointer)
    for code, value in entries.items():
        directory[code] = value
    return directory.tobytes(offset)


def append(file: BinaryIO, pages: dict[int, Directories]) -> None:
    """Adds those pages' directories to a finished file, and points their stand-ins at them."""
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        order, big = tiff.byteorder, tiff.is_bigtiff
        places = [
            (tiff.pages[index].aspage().tags[_STAND_IN[pointer]].offset, pointer, entries)
            for index, directories in pages.items()
            for pointer, entries in directories.items()
        ]
    file.seek(0)
    header = file.read(16 if big else 8)
    for place, pointer, entries in places:
        file.write(bytes(file.seek(0, os.SEEK_END) % 2))
        offset = file.tell()
        file.write(_encoded(pointer, entries, header, offset))
        file.seek(place)
        file.write(
            struct.pack(order + ("HHQQ" if big else "HHII"), pointer, 16 if big else tags.LONG, 1, offset)
        )
