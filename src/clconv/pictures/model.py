"""A picture in memory, whatever file it came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clconv.core.errors import FileError
from clconv.pictures import DEFAULT_MAX_PIXELS

Pixels = NDArray[Any]
#: In a stack, the place of a plane that was never recorded.
MISSING = -1
_MAX_PLANNED = 2**26


class Colour(Enum):
    """What a page's first channels mean."""

    GREY = "grey"
    INVERTED_GREY = "inverted grey"  # zero is white
    RGB = "RGB"
    CMYK = "CMYK"
    LAB = "Lab"  # a and b are unsigned, with neutral at mid-range

    @property
    def channels(self) -> int:
        return {Colour.RGB: 3, Colour.LAB: 3, Colour.CMYK: 4}.get(self, 1)


class Resolution(NamedTuple):
    """Pixels to the unit. Without a unit only the ratio has meaning."""

    x: Fraction
    y: Fraction
    unit: Literal["inch", "cm"] | None

    def per(self, unit: Literal["inch", "metre"]) -> tuple[int, int]:
        metres = {"inch": Fraction(254, 10000), "cm": Fraction(1, 100), "metre": Fraction(1)}
        scale = metres[unit] / metres[self.unit] if self.unit else 1
        return round(self.x * scale), round(self.y * scale)


@dataclass
class Page:
    """A page, a frame of an animation, or a plane of a stack."""

    pixels: Pixels  # (H, W, C), in the machine's byte order
    colour: Colour
    alpha: int | None = None  # its channel; any channel that is neither colour nor alpha is plain data
    premultiplied: bool = False
    milliseconds: Fraction | None = None
    resolution: Resolution | None = None
    icc: bytes | None = None
    exif: bytes | None = None  # from its TIFF header on
    xmp: bytes | None = None
    iptc: bytes | None = None
    nodata: float | None = None  # the value that marks a missing pixel, in any channel
    native: object = None  # what only the format that it was read from understands

    @classmethod
    def from_channels(cls, pixels: Pixels) -> "Page":
        """Takes one to four channels as grey, grey and alpha, RGB, or RGBA."""
        pixels = np.atleast_3d(pixels)
        channels = pixels.shape[2]
        return cls(pixels, Colour.GREY if channels < 3 else Colour.RGB, {2: 1, 4: 3}.get(channels))

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for pages that can share an array."""
        return self.pixels.shape, self.pixels.dtype, self.colour, self.alpha, self.premultiplied

    def is_like(self, other: "Page") -> bool:
        """Whether the two have one layout and one nodata value, which may be NaN."""
        return self.layout == other.layout and repr(self.nodata) == repr(other.nodata)


class Stack(NamedTuple):
    """Pages arranged along axes, such as "TZC". The axis named Z is depth. A page may be MISSING."""

    axes: str
    pages: NDArray[np.intp]


def check_planned(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of a stack that a description promises, if it is within the limit."""
    if (planes := math.prod(shape)) > _MAX_PLANNED:
        raise FileError(f"its description promises {planes:,} planes, and the limit is {_MAX_PLANNED:,}")
    return tuple(shape)


@dataclass
class Picture:
    format: str
    pages: list[Page]
    stacks: list[Stack] = field(default_factory=list)
    plays: int | None = None  # how often an animation runs, 0 for ever; None if it is not one
    lossy: bool = False
    native: object = None
    native_contents: list[str] = field(default_factory=list)  # names what any other format loses
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        """Records, once, something that the user should be told."""
        if message not in self.notes:
            self.notes.append(message)


@dataclass(frozen=True)
class Reading:
    """What a reader needs to know of the request."""

    max_pixels: int = DEFAULT_MAX_PIXELS
    in_depth: bool = False  # an array's three axes are (Z, H, W)
    for_display: bool = True  # an array's channels are colours and alpha

    def admit(self, pixels: int, channels: int = 1) -> None:
        """Refuses a picture past the limit. Every four channels count as a pixel."""
        pixels *= -(-channels // 4)
        if pixels > self.max_pixels:
            raise self.refusal(f"at least {pixels:,} pixels")

    def refusal(self, amount: str) -> FileError:
        return FileError(f"it has {amount}, and the limit is {self.max_pixels:,}: raise it with --max-pixels")
