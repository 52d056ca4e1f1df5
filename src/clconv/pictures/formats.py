"""The formats: how each is recognised, what it holds, and the one way in and out of them."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, cast

from clconv.core.errors import Error, FileError, MissingExtraError
from clconv.pictures import atomic, convert, exif
from clconv.pictures.convert import Capacity
from clconv.pictures.model import Picture, Reading


class Codec(Protocol):
    """A format's module."""

    def read(self, file: BinaryIO, reading: Reading) -> Picture: ...

    def write(self, picture: Picture, file: BinaryIO, name: str) -> None:
        """Writes a picture that fits the format. `name` is what the file will be called."""


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    signature: bytes  # a regular expression
    capacity: Capacity

    def codec(self) -> Codec:
        try:
            return cast(Codec, importlib.import_module(f"clconv.pictures.{self.name.lower()}"))
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] in ("PIL", "imagecodecs", "tifffile"):
                raise MissingExtraError(self.name, "images") from error
            raise


PNG = Format(
    "PNG",
    (".png", ".apng"),
    rb"\x89PNG\r\n\x1a\n",
    Capacity(bits=16, pages="frames", side=1_000_000, metadata=("icc", "exif", "xmp", "resolution")),
)
JPEG = Format(
    "JPEG",
    (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    rb"\xff\xd8\xff",
    Capacity(alpha=False, cmyk=True, side=65500, metadata=("icc", "exif", "xmp", "iptc", "resolution")),
)
TIFF = Format(
    "TIFF",
    (".tif", ".tiff", ".btf", ".tf8"),
    rb"II[*+]\0|MM\0[*+]",
    Capacity(bits=None, pages="any", metadata=("icc", "exif", "xmp", "iptc", "resolution", "nodata")),
)
WEBP = Format(
    "WebP",
    (".webp",),
    rb"RIFF....WEBP",
    Capacity(grey=False, pages="frames", side=16383, metadata=("icc", "exif", "xmp")),
)
GIF = Format("GIF", (".gif",), rb"GIF8[79]a", Capacity(grey=False, pages="frames", side=65535))
BMP = Format("BMP", (".bmp",), rb"BM.{12}.\0\0\0", Capacity(grey_alpha=False, metadata=("icc", "resolution")))
NPY = Format("NPY", (".npy",), rb"\x93NUMPY", Capacity(bits=None, pages="alike"))

FORMATS = PNG, JPEG, TIFF, WEBP, GIF, BMP, NPY
NAMES = "PNG, JPEG, TIFF, WebP, GIF, BMP or .npy"


def by_suffix(path: Path) -> Format | None:
    return next((format for format in FORMATS if path.suffix.lower() in format.suffixes), None)


def by_content(path: Path) -> Format:
    if path.exists() and not path.is_file():
        raise FileError("it is not an ordinary file")
    try:
        with path.open("rb") as file:
            start = file.read(32)
    except OSError as error:
        raise FileError(f"cannot read it: {_reason(error)}") from error
    for format in FORMATS:
        if re.match(format.signature, start, re.DOTALL):
            return format
    raise FileError(f"it is not a {NAMES} file" if start else "it is empty")


def read(path: Path, reading: Reading) -> Picture:
    """Reads a file, whatever its name says that it is, and turns it upright."""
    format = by_content(path)
    codec = format.codec()
    try:
        with path.open("rb") as file:
            picture = codec.read(file, reading)
    except (Error, MemoryError):
        raise
    except Exception as error:  # on bad data, decoders raise errors of every kind
        raise FileError(f"cannot read this {format.name} file: {_reason(error)}") from error
    if not picture.pages or not all(page.pixels.size for page in picture.pages):
        raise FileError("it holds no pixels")
    exif.settle(picture)
    return picture


def write(picture: Picture, path: Path, format: Format) -> None:
    """Writes by rename. The picture is reduced to what the format holds, and its notes say how."""
    codec = format.codec()
    try:
        convert.fit(picture, format.name, format.capacity)
        with atomic.replacing(path) as file:
            codec.write(picture, file, path.name)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise FileError(f"cannot write {path}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
