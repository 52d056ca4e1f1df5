"""PNG and animated PNG. libpng codes each frame, since Pillow has no 16-bit colour."""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from clconv.pictures import png_chunks
from clconv.pictures.model import Page, Picture, Pixels, Reading
from clconv.pictures.png_chunks import Chunk

_LEVEL = 4  # on photographs, much quicker than zlib's default and barely larger
_CONTROL = struct.Struct(">IIIIHHBB")
_DISPOSE_TO_CLEAR, _DISPOSE_TO_PREVIOUS = 1, 2
_NEEDED = b"tRNS", b"acTL", b"fcTL", b"fdAT"  # optional to the format, yet the pixels depend on them


class _Control(NamedTuple):
    """An fcTL chunk, after its sequence number."""

    width: int
    height: int
    left: int
    top: int
    delay: int
    delays_a_second: int
    dispose: int
    blend: int


@dataclass
class _Frame:
    control: _Control | None  # None for a still, and for the still that stands in for an animation
    data: list[bytes] = field(default_factory=list)


def read(file: BinaryIO, reading: Reading) -> Picture:
    picture, chunks = Picture("PNG", []), []
    width, height = struct.unpack(">16xII", file.read(24))
    reading.admit(width * height)
    file.seek(0)
    for chunk, intact in png_chunks.split(file.read()):
        if intact:
            chunks.append(chunk)
        elif chunk.kind[:1].isupper() or chunk.kind in _NEEDED:
            raise ValueError(f"its {chunk.kind.decode('latin-1')} chunk is damaged")
        else:
            picture.note(f"its {chunk.kind.decode('latin-1')} chunk is damaged, and is not kept")
    if not chunks or chunks[0].kind != b"IHDR":
        raise ValueError("it does not start with a header")
    animation = next((chunk.data for chunk in chunks if chunk.kind == b"acTL"), None)
    frames = _frames(chunks, animated=animation is not None)
    reading.admit(width * height * len(frames))
    if animation is not None:
        count, picture.plays = struct.unpack(">II", animation)
        if count > (found := sum(frame.control is not None for frame in frames)):
            raise ValueError(f"it has only {found} of its {count} frames")
    picture.pages = list(_pages(frames, chunks, width, height))
    png_chunks.read_metadata(chunks, picture)
    return picture


def _frames(chunks: list[Chunk], *, animated: bool) -> list[_Frame]:
    frames = [_Frame(None)]
    for kind, data in chunks:
        if kind == b"IDAT":
            frames[-1].data.append(data)
        elif animated and kind == b"fcTL":
            frames.append(_Frame(_Control(*_CONTROL.unpack(data[4:]))))
        elif animated and kind == b"fdAT":
            frames[-1].data.append(data[4:])
    if not frames[0].data:
        del frames[0]
    if not frames:
        raise ValueError("it is cut short")
    return frames


def _pages(frames: list[_Frame], chunks: list[Chunk], width: int, height: int) -> Iterator[Page]:
    """Each frame as a viewer shows it, drawn over what the earlier ones left."""
    palette = [chunk for chunk in chunks if chunk.kind in (b"PLTE", b"tRNS")]
    canvas = None
    for frame in frames:
        control = frame.control or _Control(width, height, 0, 0, 0, 0, 0, 0)
        if control.left + control.width > width or control.top + control.height > height:
            raise ValueError("a frame lies outside the picture")
        header = Chunk(b"IHDR", struct.pack(">II", control.width, control.height) + chunks[0].data[8:])
        still = png_chunks.join([header, *palette, *(Chunk(b"IDAT", data) for data in frame.data)])
        page = Page.from_channels(imagecodecs.png_decode(still))
        if frame.control:
            patch = page.pixels
            if canvas is None:
                canvas = np.zeros((height, width, patch.shape[2]), patch.dtype)
            area = np.s_[
                control.top : control.top + control.height, control.left : control.left + control.width
            ]
            page.pixels = canvas.copy()
            page.pixels[area] = _over(patch, canvas[area]) if control.blend and page.alpha else patch
            page.milliseconds = Fraction(1000 * control.delay, control.delays_a_second or 100)
            if control.dispose != _DISPOSE_TO_PREVIOUS:
                canvas[area] = 0 if control.dispose == _DISPOSE_TO_CLEAR else page.pixels[area]
        yield page


def _over(front: Pixels, back: Pixels) -> Pixels:
    top = np.iinfo(front.dtype).max
    near = front[..., -1:] / top
    far = back[..., -1:] / top * (1 - near)
    colours = (front[..., :-1] * near + back[..., :-1] * far) / np.maximum(near + far, 1e-12)
    blended: Pixels = np.rint(np.concatenate([colours, (near + far) * top], axis=2))
    return blended.astype(front.dtype)


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    file.write(png_chunks.SIGNATURE)
    file.writelines(chunk.encoded() for chunk in _chunks(picture))


def _chunks(picture: Picture) -> Iterator[Chunk]:
    sequence = (struct.pack(">I", number) for number in itertools.count())
    for index, page in enumerate(picture.pages):
        pixels = page.pixels[..., 0] if page.pixels.shape[2] == 1 else page.pixels
        # A copy, since libpng's wrapper is strict about strides, even those of unit axes.
        still = bytes(imagecodecs.png_encode(pixels.copy(), level=_LEVEL))
        header, *rest = (chunk for chunk, _ in png_chunks.split(still))
        if index == 0:
            yield header
            yield from png_chunks.metadata_chunks(page, picture)
            if picture.plays is not None:
                frames = sum(page.milliseconds is not None for page in picture.pages)
                yield Chunk(b"acTL", struct.pack(">II", frames, picture.plays))
        if picture.plays is not None and page.milliseconds is not None:
            height, width, _ = page.pixels.shape
            delay = _delay(page.milliseconds / 1000)
            yield Chunk(b"fcTL", next(sequence) + _CONTROL.pack(width, height, 0, 0, *delay, 0, 0))
        for chunk in rest:
            if chunk.kind == b"IDAT":
                yield Chunk(b"fdAT", next(sequence) + chunk.data) if index else chunk
    yield Chunk(b"IEND", b"")


def _delay(seconds: Fraction) -> tuple[int, int]:
    """The nearest ratio of two 16-bit numbers."""
    if seconds > 1:
        rate = (1 / seconds).limit_denominator(65535)
        return rate.denominator, rate.numerator
    return seconds.limit_denominator(65535).as_integer_ratio()
