"""Writes a TIFF the way that its source was stored."""

import os
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from clconv.pictures.model import Colour, Page, Picture, Pixels
from clconv.pictures.tiff import exif_directories, ome, tags
from clconv.pictures.tiff.tags import FileStorage, PageStorage, Tag

_PHOTOMETRIC = {
    Colour.GREY: PHOTOMETRIC.MINISBLACK,
    Colour.INVERTED_GREY: PHOTOMETRIC.MINISWHITE,
    Colour.RGB: PHOTOMETRIC.RGB,
    Colour.CMYK: PHOTOMETRIC.SEPARATED,
    Colour.LAB: PHOTOMETRIC.ICCLAB,
}
_UNITS = {None: RESUNIT.NONE, "inch": RESUNIT.INCH, "cm": RESUNIT.CENTIMETER}
_CLASSIC_BYTES = 2**32 - 2**26  # 32-bit offsets, less room for the tags
_WORST_EXPANSION = 1.5  # of LZW, on noise


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    stored = picture.native if isinstance(picture.native, FileStorage) else FileStorage()
    pages = picture.pages
    runs = _runs(pages)
    plain = all(_storage(page).compression == COMPRESSION.NONE for page in pages)
    large = sum(page.pixels.nbytes for page in pages) * (1 if plain else _WORST_EXPANSION) > _CLASSIC_BYTES
    # ImageJ's way past 4 GiB is not BigTIFF, but one page's tags and then the bare planes.
    one_directory = large and plain and len(runs) == 1 and stored.imagej and not (stored.big or stored.ome)
    big = stored.big or (large and not one_directory)

    pending = {}
    with tifffile.TiffWriter(
        file, byteorder=stored.byte_order, bigtiff=big, ome=False, shaped=False
    ) as writer:
        for index, run in runs.items():
            page = run[0]
            page_tags = _tags(page, name, is_ome=stored.ome and index == 0)
            if page.exif:
                texts, directories = exif_directories.unpack(page.exif, picture)
                page_tags += exif_directories.stand_ins(directories)
                if picture.format != "TIFF":
                    page_tags += texts
                if directories:
                    pending[index] = directories
            planes = [_samples(page) for page in (run[:1] if one_directory else run)]
            data = np.stack(planes) if len(planes) > 1 else planes[0]
            writer.write(data, extratags=page_tags, **_options(page))
    if one_directory:
        file.seek(0, os.SEEK_END)
        for page in pages[1:]:
            file.write(_samples(page).astype(page.pixels.dtype.newbyteorder(stored.byte_order)).tobytes())
    if pending:
        exif_directories.append(file, pending)


def _runs(pages: list[Page]) -> dict[int, list[Page]]:
    """The pages that are written as one block, by the index of the first."""
    runs: dict[int, list[Page]] = {}
    start = 0
    for index, page in enumerate(pages):
        if not (_storage(page).follows and page.is_like(pages[start])):
            start = index
        runs.setdefault(start, []).append(page)
    return runs


def _storage(page: Page) -> PageStorage:
    return (
        page.native
        if isinstance(page.native, PageStorage)
        else PageStorage(predictor=page.pixels.itemsize <= 2)
    )


def _samples(page: Page) -> Pixels:
    storage = _storage(page)
    pixels = tags.flip_lab_signs(page.pixels) if storage.signed_lab else page.pixels
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    return np.moveaxis(pixels, 2, 0) if storage.planar else pixels


def _tags(page: Page, name: str, *, is_ome: bool) -> list[Tag]:
    storage = _storage(page)
    found = [
        tag._replace(value=ome.for_output(tag.value, name))
        if is_ome and tag.code == tags.DESCRIPTION
        else tag
        for tag in storage.tags
    ]
    for code, kind, data in (tags.XMP, tags.BYTE, page.xmp), (tags.IPTC, tags.UNDEFINED, page.iptc):
        if data:
            found.append(Tag(code, kind, len(data), data))
    if page.nodata is not None:
        found.append(Tag(tags.NODATA, tags.ASCII, 0, repr(page.nodata), first_page_only=False))
    return found


def _ratio(value: Fraction) -> tuple[int, int]:
    """The nearest ratio of two 32-bit numbers."""
    top = 2**32 - 1
    if max(value.as_integer_ratio()) > top:
        value = min(value, Fraction(top)).limit_denominator(max(top // (int(value) + 1), 1))
    return value.as_integer_ratio()


def _options(page: Page) -> dict[str, Any]:
    storage, channels = _storage(page), page.pixels.shape[2]
    options: dict[str, Any] = {
        "photometric": PHOTOMETRIC.CIELAB if storage.signed_lab else _PHOTOMETRIC[page.colour],
        "compression": storage.compression,
        "predictor": storage.predictor
        and storage.compression != COMPRESSION.NONE
        and page.pixels.dtype != np.float16,
        "iccprofile": page.icc,
        "metadata": None,
        "software": False,
    }
    if storage.tile and not any(side % 16 for side in storage.tile):
        options["tile"] = storage.tile
    if storage.lookup_table is not None:
        options["colormap"] = storage.lookup_table
        if storage.lookup_table.shape[1] == 256**page.pixels.itemsize:
            options["photometric"] = PHOTOMETRIC.PALETTE
    if channels > 1:
        options["planarconfig"] = "separate" if storage.planar else "contig"
    if channels > page.colour.channels:
        alpha = EXTRASAMPLE.ASSOCALPHA if page.premultiplied else EXTRASAMPLE.UNASSALPHA
        extras = range(page.colour.channels, channels)
        options["extrasamples"] = [
            alpha if channel == page.alpha else EXTRASAMPLE.UNSPECIFIED for channel in extras
        ]
    if resolution := page.resolution:
        options["resolution"] = _ratio(resolution.x), _ratio(resolution.y)
        options["resolutionunit"] = _UNITS[resolution.unit]
    return options
