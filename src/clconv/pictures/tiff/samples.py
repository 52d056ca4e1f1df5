"""What a TIFF page's samples mean."""

import bisect
import re
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from clconv.core.errors import FileError
from clconv.pictures import nodata
from clconv.pictures.model import Colour, Page, Picture, Pixels
from clconv.pictures.tiff.tags import PageStorage, flip_lab_signs

_COLOURS = {
    PHOTOMETRIC.MINISBLACK: Colour.GREY,
    PHOTOMETRIC.MINISWHITE: Colour.INVERTED_GREY,
    PHOTOMETRIC.PALETTE: Colour.GREY,
    PHOTOMETRIC.RGB: Colour.RGB,
    PHOTOMETRIC.YCBCR: Colour.RGB,
    PHOTOMETRIC.SEPARATED: Colour.CMYK,
    PHOTOMETRIC.CIELAB: Colour.LAB,
    PHOTOMETRIC.ICCLAB: Colour.LAB,
}
_DECODED_AS_RGB = COMPRESSION.JPEG, COMPRESSION.OJPEG
_PHOTOMETRIC_TAG = 262
_RAMP_STEP = 65535 / 16


def _is_ramp(colour_map: Pixels) -> bool:
    """Whether neighbouring entries look alike, as in a table that shows measurements."""
    return bool(np.abs(np.diff(colour_map.astype(np.int32))).max(axis=0).mean() < _RAMP_STEP)


def _looked_up(indices: Pixels, colour_map: Pixels) -> Pixels:
    table = colour_map.T
    if table.max() < 256:  # some writers leave 8-bit entries unscaled
        table = table.astype(np.uint8)
    elif np.all((table % 257 == 0) | (table % 256 == 0)):
        table = (table >> 8).astype(np.uint8)
    colours: Pixels = table[indices]
    return colours


def planar_axis(source: Any) -> str:
    """What a planar page's samples stand for: "S" for colours, or the name of one of an array's axes.

    tifffile stores any three or four planes as RGB or RGBA, and only its description tells.
    """
    if source.shaped[0] == 1 or not source.parent.is_shaped:
        return "S"
    series = source.parent.series  # only the first page of each has the description
    own = series[bisect.bisect_right(series, source.index, key=lambda each: each.keyframe.index) - 1]
    named = re.search(r'"axes": *"[A-Z]*([A-Z])YX"', own.keyframe.shaped_description or "")
    return named[1] if named else "S"


def interpret(
    pixels: Pixels, source: Any, missing: float | None, storage: PageStorage, picture: Picture
) -> Page:
    """Makes a page of one (H, W, C) plane of the tifffile page `source`, whose nodata value is `missing`."""
    photometric, bits = source.photometric, source.bitspersample
    if _PHOTOMETRIC_TAG not in source.tags or planar_axis(source) not in "SC":
        photometric = PHOTOMETRIC.MINISBLACK
    if photometric not in _COLOURS or pixels.shape[2] < _COLOURS[photometric].channels:
        raise FileError(f"its colour space, {getattr(photometric, 'name', photometric)}, cannot be blurred")
    if pixels.dtype.kind not in "buif":
        raise FileError(f"it holds values of type {pixels.dtype}, and a picture needs integers or floats")
    colour, tiff = _COLOURS[photometric], source.parent
    pixels = pixels.astype(
        np.uint8 if pixels.dtype.kind == "b" else pixels.dtype.newbyteorder("="), copy=False
    )

    colour_map, clear = source.colormap, None
    if missing is not None:
        missing = nodata.meant_by(missing, pixels)
    if photometric == PHOTOMETRIC.PALETTE:
        channels = (tiff.imagej_metadata or {}).get("channels", 1)
        if bits >= 8 and (tiff.is_ome or (tiff.is_imagej and (channels > 1 or _is_ramp(colour_map)))):
            storage.lookup_table = colour_map
        else:
            if missing is not None:
                picture.note("its palette becomes RGB, and its nodata pixels become transparent")
                clear, missing = nodata.holes(pixels[..., :1], missing), None
            colours = _looked_up(pixels[..., 0], colour_map)
            extras = pixels[..., 1:].astype(colours.dtype) * (np.iinfo(colours.dtype).max // (2**bits - 1))
            pixels, colour = np.concatenate([colours, extras], axis=2), Colour.RGB
    elif isinstance(bits, int) and pixels.dtype.kind == "u" and bits < 8:
        widened = np.rint(np.arange(2**bits) * 255 / (2**bits - 1)).astype(np.uint8)
        pixels = widened[pixels]
        missing = int(widened[int(missing)]) if missing is not None and missing in range(2**bits) else None
    elif isinstance(bits, int) and bits != 8 * pixels.itemsize:
        picture.note(f"its {bits}-bit values are stored unscaled in {8 * pixels.itemsize} bits")
    elif photometric == PHOTOMETRIC.CIELAB:
        pixels, storage.signed_lab = flip_lab_signs(pixels), True
    elif photometric == PHOTOMETRIC.YCBCR and (source.compression not in _DECODED_AS_RGB or storage.planar):
        if pixels.dtype != np.uint8 or pixels.shape[2] != 3:
            raise FileError("only YCbCr of three 8-bit channels can be blurred")
        size = pixels.shape[1], pixels.shape[0]
        pixels = np.asarray(Image.frombytes("YCbCr", size, pixels.tobytes()).convert("RGB"))
    elif tiff.is_imagej and colour is Colour.GREY:
        storage.lookup_table = colour_map

    page = Page(pixels, colour, nodata=missing, native=storage)
    if planar_axis(source) == "S":
        _find_alpha(page, source)
    if clear is not None:
        _make_clear(page, clear)
    return page


def _make_clear(page: Page, where: Pixels) -> None:
    if page.alpha is None:
        opaque = np.full_like(page.pixels[..., :1], np.iinfo(page.pixels.dtype).max)
        page.alpha, page.pixels = page.pixels.shape[2], np.concatenate([page.pixels, opaque], axis=2)
    page.pixels[where[..., 0], page.alpha] = 0


def _find_alpha(page: Page, source: Any) -> None:
    pixels, colour = page.pixels, page.colour
    kinds = list(source.extrasamples)
    if not kinds and colour is Colour.RGB and pixels.shape[2] == 4:  # as OpenCV writes RGBA
        kinds = [EXTRASAMPLE.UNASSALPHA]
    for channel, kind in enumerate(kinds, pixels.shape[2] - len(kinds)):
        if kind != EXTRASAMPLE.UNSPECIFIED and channel >= colour.channels:
            page.alpha, page.premultiplied = channel, kind == EXTRASAMPLE.ASSOCALPHA
            break
