"""JPEG, written with the quantisation tables and subsampling that it came with."""

import re
import struct
from fractions import Fraction
from typing import Any, BinaryIO, NamedTuple

from PIL import Image, ImageFile, JpegImagePlugin

from clconv.pictures import exif, pillow
from clconv.pictures.model import Page, Picture, Reading, Resolution

_NEW_FILE = {"quality": 95, "subsampling": "4:4:4"}
_SEGMENT_BYTES = 65533
_IPTC, _PATHS = 1028, range(2000, 3000)  # Photoshop's resources
_RESOLUTION_UNIT = 296
_ATTACHMENT = re.compile(rb"hdrgm:Version|MotionPhoto|MicroVideo|HasExtendedXMP")  # as XMP announces one


class _Encoding(NamedTuple):
    options: dict[str, Any]


def read(file: BinaryIO, reading: Reading) -> Picture:
    image = pillow.open_image(JpegImagePlugin.jpeg_factory, file, reading)
    picture = Picture("JPEG", [], lossy=True, native=_encoding(image))
    if image.info.get("comment"):
        picture.native_contents.append("comment")
    if any(resource in _PATHS for resource in image.info.get("photoshop", ())):
        picture.note("its Photoshop paths are not kept")
    # More pictures may follow the first: the other views of a stereo camera, or previews and gain maps.
    views = image.size, image.mode
    entries = getattr(image, "mpinfo", {}).get(0xB002, [None])
    for index, entry in enumerate(entries):
        image.seek(index)
        if not index or (
            (image.size, image.mode) == views and "Thumbnail" not in entry["Attribute"]["MPType"]
        ):
            picture.pages.append(_page(image))
    if len(picture.pages) < len(entries) or _ATTACHMENT.search(picture.pages[0].xmp or b""):
        picture.note("its embedded previews, gain maps, depth maps or video are not kept")
    return picture


def _encoding(image: JpegImagePlugin.JpegImageFile) -> _Encoding:
    tables = [image.quantization[component[3]] for component in image.layer]
    options = {
        "qtables": tables[:2] if len(tables) == 3 and tables[1] == tables[2] else tables,
        "subsampling": max(JpegImagePlugin.get_sampling(image), 0),  # rare ratios become 4:4:4
        "progressive": bool(image.info.get("progressive")),
        "comment": image.info.get("comment"),
    }
    return _Encoding(options)


def _page(image: Image.Image) -> Page:
    page = pillow.to_page(image)
    page.icc, page.exif, page.xmp = (image.info.get(key) for key in ("icc_profile", "exif", "xmp"))
    page.iptc = image.info.get("photoshop", {}).get(_IPTC)
    page.resolution = _resolution(image)
    return page


def _resolution(image: Image.Image) -> Resolution | None:
    x, y = image.info.get("jfif_density", (0, 0))
    unit = image.info.get("jfif_unit")
    if x and y and unit in (1, 2):
        return Resolution(Fraction(x), Fraction(y), "inch" if unit == 1 else "cm")
    try:
        tags = image.getexif()
        across, down = (Fraction(float(tags[tag])) for tag in (exif.X_RESOLUTION, exif.Y_RESOLUTION))
        if across > 0 and down > 0 and (unit := tags.get(_RESOLUTION_UNIT, 2)) in (2, 3):
            return Resolution(across, down, "inch" if unit == 2 else "cm")
    except (KeyError, SyntaxError, TypeError, ValueError, ArithmeticError, struct.error):
        pass  # absent or damaged, which `exif.settle` reports
    return Resolution(Fraction(x), Fraction(y), None) if x and y and x != y else None


def _metadata(page: Page, picture: Picture) -> dict[str, Any]:
    def fitting(data: bytes | None, label: str, prefix_bytes: int) -> bytes:
        if data and prefix_bytes + len(data) > _SEGMENT_BYTES:
            picture.note(f"its {label} data is too long for JPEG, and is not kept")
            return b""
        return data or b""

    options: dict[str, Any] = {"icc_profile": page.icc, "xmp": fitting(page.xmp, "XMP", 29)}
    if data := fitting(page.exif, "EXIF", len(exif.PREFIX)):
        options["exif"] = exif.PREFIX + data
    if data := fitting(page.iptc, "IPTC", 27):
        resource = (
            b"Photoshop 3.0\08BIM" + struct.pack(">HHI", _IPTC, 0, len(data)) + data + bytes(len(data) % 2)
        )
        options["extra"] = b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource
    if resolution := page.resolution:
        if resolution.unit and all(0 < dots < 65536 for dots in resolution.per("inch")):
            options["dpi"] = resolution.per("inch")
        else:
            picture.note("its resolution is not kept in JPEG")
    return options


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    encoding = picture.native.options if isinstance(picture.native, _Encoding) else _NEW_FILE
    if encoding.get("progressive"):  # it must fit Pillow's buffer whole, and Pillow guesses low for grain
        ImageFile.MAXBLOCK = max(ImageFile.MAXBLOCK, 2 * picture.pages[0].pixels.nbytes)
    first, *others = images = [pillow.to_image(page) for page in picture.pages]
    for image, page in zip(images, picture.pages, strict=True):
        image.encoderinfo = {**encoding, **_metadata(page, picture)}
    if others:
        first.save(file, "MPO", save_all=True, append_images=others, **first.encoderinfo)
    else:
        first.save(file, "JPEG", **first.encoderinfo)
