"""EXIF and XMP that stay true of the output: upright, and without a thumbnail of the sharp picture.

EXIF is edited where it lies. Libraries lay the block out anew, which breaks the offsets in maker notes.
"""

import re
import struct

from clconv.pictures.model import Page, Picture, Pixels

PREFIX = b"Exif\0\0"
ORIENTATION, X_RESOLUTION, Y_RESOLUTION, EXIF_IFD, GPS_IFD = 274, 282, 283, 34665, 34853
_WIDTH, _HEIGHT, _PIXEL_WIDTH, _PIXEL_HEIGHT = 256, 257, 40962, 40963
_THUMBNAIL_SPANS = (513, 514), (273, 279)  # the tags of its offset and length: as JPEG, and uncompressed
_SHORT = 3


class _Block:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self.order = {b"II": "<", b"MM": ">"}[data[:2]]
        self.first = self.number("I", 4)

    def number(self, code: str, at: int) -> int:
        return int(struct.unpack_from(self.order + code, self.data, at)[0])

    def link(self, directory: int) -> int:
        """Where a directory's entries end, and the offset of the next directory lies."""
        return directory + 2 + 12 * self.number("H", directory)

    def entries(self, directory: int) -> dict[int, int]:
        """Where each tag's entry lies."""
        return {self.number("H", at): at for at in range(directory + 2, self.link(directory), 12)}

    def value(self, entry: int) -> int:
        return self.number("H" if self.number("H", entry + 2) == _SHORT else "I", entry + 8)

    def swap(self, entries: dict[int, int], first: int, second: int) -> None:
        if first in entries and second in entries:
            a, b = (slice(entries[tag] + 2, entries[tag] + 12) for tag in (first, second))
            self.data[a], self.data[b] = self.data[b], self.data[a]

    def erase(self, start: int, length: int) -> None:
        self.data[start : start + length] = bytes(len(self.data[start : start + length]))

    def erase_thumbnail(self) -> None:
        link = self.link(self.first)
        if link + 4 <= len(self.data) and 0 < (directory := self.number("I", link)) < len(self.data):
            entries = self.entries(directory)
            for offset, length in _THUMBNAIL_SPANS:
                if offset in entries and length in entries and self.number("I", entries[offset] + 4) == 1:
                    self.erase(self.value(entries[offset]), self.value(entries[length]))
        self.erase(link, 4)

    def take_orientation(self) -> int:
        entries = self.entries(self.first)
        orientation = self.value(entries[ORIENTATION]) if ORIENTATION in entries else 1
        if not 2 <= orientation <= 8:
            return 1
        struct.pack_into(self.order + "HIHH", self.data, entries[ORIENTATION] + 2, _SHORT, 1, 1, 0)
        if orientation >= 5:
            self.swap(entries, _WIDTH, _HEIGHT)
            self.swap(entries, X_RESOLUTION, Y_RESOLUTION)
            if EXIF_IFD in entries and self.value(entries[EXIF_IFD]) < len(self.data):
                self.swap(self.entries(self.value(entries[EXIF_IFD])), _PIXEL_WIDTH, _PIXEL_HEIGHT)
        return orientation


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def _settle(page: Page, picture: Picture) -> None:
    orientation = 1
    if page.exif:
        try:
            block = _Block(page.exif.removeprefix(PREFIX).removeprefix(PREFIX))
            orientation = block.take_orientation()
            block.erase_thumbnail()
            page.exif = bytes(block.data)
        except (KeyError, struct.error):
            page.exif = None
            picture.note("its EXIF data is damaged, and is not kept")
    if page.xmp:
        page.xmp = re.sub(rb"(?s)<(x[am]p:Thumbnails)>.*?</\1>", b"", page.xmp)
        if orientation != 1:
            page.xmp = re.sub(rb"""(tiff:Orientation(?:\s*=\s*["']|>)\s*)[2-8]""", rb"\g<1>1", page.xmp)
    page.pixels = _upright(page.pixels, orientation)
    if orientation >= 5 and (resolution := page.resolution):
        page.resolution = resolution._replace(x=resolution.y, y=resolution.x)


def settle(picture: Picture) -> None:
    """Turns each page as its EXIF says, resets the tag, and erases thumbnails."""
    for page in picture.pages:
        _settle(page, picture)
