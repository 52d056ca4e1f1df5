"""Which tags go from one TIFF into the next."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from clconv.pictures.model import Pixels

DESCRIPTION, COLOUR_MAP, XMP, IPTC, ICC = 270, 320, 700, 33723, 34675
NODATA, IMAGEJ_COUNTS, IMAGEJ_DATA = 42113, 50838, 50839
BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SIGNED_RATIONAL = 1, 2, 3, 4, 5, 7, 10

# Make, model, software, date, artist and copyright: the tags that a page shares with EXIF.
SHARED_WITH_EXIF = {271, 272, 305, 306, 315, 33432}

# Tags that hold no offsets into the file, and say nothing that blurring makes false.
COPIED = {
    *SHARED_WITH_EXIF,
    *(
        269,
        DESCRIPTION,
        285,
        286,
        287,
        297,
        316,
        18246,
        18249,
        *range(40091, 40096),
    ),  # names, places, ratings
    *(301, 318, 319, 332, 333, 334, 336, 337),  # colorimetry and inks
    *(33550, 33922, 34264, 34735, 34736, 34737, 42112),  # GeoTIFF and GDAL
    *(IMAGEJ_COUNTS, IMAGEJ_DATA),  # ImageJ's labels, colour tables and overlays
}

# Tags that the writer makes anew, that `Page` carries, or that describe the old pixels.
REMADE = {
    *(
        254,
        255,
        *range(256, 260),
        *range(262, 267),
        273,
        274,
        *range(277, 285),
        292,
        293,
        296,
        317,
        COLOUR_MAP,
    ),
    *(*range(322, 329), 330, *range(338, 342), 347, *range(512, 522), *range(529, 533), 32997, 32998),
    *(XMP, IPTC, ICC, NODATA, 34665, 34853, 50674),
}


class Tag(NamedTuple):
    """As tifffile's `extratags` takes it."""

    code: int
    type: int
    length: int
    value: Any
    first_page_only: bool = True


@dataclass
class PageStorage:
    """How a page was stored."""

    tags: list[Tag] = field(default_factory=list)
    compression: int = 8  # deflate
    predictor: bool = False
    planar: bool = False
    tile: tuple[int, int] | None = None
    follows: bool = False  # readers expect its pixels right after the previous page's, and skip its tags
    signed_lab: bool = False
    lookup_table: Pixels | None = None  # how a measurement's values are shown


@dataclass(frozen=True)
class FileStorage:
    """How a file was stored. Its tags' raw values are in its byte order."""

    byte_order: Literal["<", ">"] = "<"
    big: bool = False
    imagej: bool = False
    ome: bool = False


def flip_lab_signs(pixels: Pixels) -> Pixels:
    """Turns CIELab's signed a and b into offset ones, which can be averaged, or back."""
    flipped = pixels.copy()
    flipped[..., 1:3] ^= 1 << (8 * pixels.itemsize - 1)
    return flipped
