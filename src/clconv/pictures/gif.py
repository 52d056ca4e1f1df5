"""GIF. Frames are written whole and one by one, since Pillow's animation writer merges equal ones."""

import struct
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from clconv.pictures import pillow
from clconv.pictures.model import Page, Picture, Pixels, Reading

_TRANSPARENT = 255  # the palette entry
_LEAVE, _CLEAR = 1, 2  # what becomes of a frame before the next is drawn


class _Comment(NamedTuple):
    text: bytes


def read(file: BinaryIO, reading: Reading) -> Picture:
    image = pillow.open_image(GifImagePlugin.GifImageFile, file, reading)
    picture = Picture("GIF", [])
    if comment := image.info.get("comment"):
        picture.native, picture.native_contents = _Comment(comment), ["comment"]
    if image.n_frames > 1:
        repeats = image.info.get("loop")  # after the first play
        picture.plays = 1 if repeats is None else repeats + 1 if repeats else 0
    size, frames = image.size, []
    for index in range(image.n_frames):
        image.seek(index)
        if image.size != size:
            raise ValueError("a frame lies outside the picture")
        frames.append((np.asarray(image.convert("RGBA")), image.info.get("duration", 0)))
    channels = 3 if all(pixels[..., 3].min() == 255 for pixels, _ in frames) else 4
    for pixels, milliseconds in frames:
        page = Page.from_channels(pixels[..., :channels])
        page.milliseconds = None if picture.plays is None else Fraction(milliseconds)
        picture.pages.append(page)
    return picture


def _palette(colours: Pixels, size: int, picture: Picture) -> tuple[Pixels, bytes]:
    """An index for each of the (N, 3) colours, and the palette."""
    row = Image.frombytes("RGB", (len(colours), 1), colours.tobytes())
    if row.getcolors(size) is not None:
        packed, indices = np.unique(colours @ np.array([65536, 256, 1]), return_inverse=True)
        return indices, b"".join(int(colour).to_bytes(3) for colour in packed)
    picture.note("GIF holds 256 colours a frame, and the blurred picture has more")
    reduced = row.quantize(size)
    return np.asarray(reduced)[0], bytes(reduced.getpalette() or ())


def _indexed(page: Page, picture: Picture, *, transparent: bool) -> Image.Image:
    height, width, _ = page.pixels.shape
    visible = np.ones((height, width), bool)
    if transparent:
        alpha = page.pixels[..., 3]
        visible = alpha >= 128
        if ((alpha > 0) & (alpha < 255)).any():
            picture.note("GIF has no partial transparency: each pixel becomes opaque or clear")
    indices, palette = np.full((height, width), _TRANSPARENT, np.uint8), b""
    if visible.any():
        indices[visible], palette = _palette(page.pixels[..., :3][visible], 256 - transparent, picture)
    image = Image.frombytes("P", (width, height), indices.tobytes())
    image.putpalette(palette.ljust(768, b"\0"))
    return image


def write(picture: Picture, file: BinaryIO, name: str) -> None:
    height, width, _ = picture.pages[0].pixels.shape
    file.write(b"GIF89a" + struct.pack("<HHBBB", width, height, 0x70, 0, 0))  # each frame has its own palette
    if picture.plays not in (None, 1):
        repeats = min(max(picture.plays - 1, 0), 65535)
        file.write(b"!\xff\x0bNETSCAPE2.0\3\1" + struct.pack("<H", repeats) + b"\0")
    if isinstance(picture.native, _Comment):
        text = picture.native.text
        blocks = (text[at : at + 255] for at in range(0, len(text), 255))
        file.write(b"!\xfe" + b"".join(bytes([len(block)]) + block for block in blocks) + b"\0")
    transparent = any(page.alpha and page.pixels[..., 3].min() < 255 for page in picture.pages)
    options = {"transparency": _TRANSPARENT, "disposal": _CLEAR} if transparent else {"disposal": _LEAVE}
    for page in picture.pages:
        milliseconds = (page.milliseconds or 0) if picture.plays is not None else 0
        duration = 10 * min(round(milliseconds / 10), 65535)
        if duration != milliseconds:
            picture.note("GIF times its frames in hundredths of a second: the durations are rounded")
        image = _indexed(page, picture, transparent=transparent)
        file.writelines(
            GifImagePlugin.getdata(image, (0, 0), duration=duration, include_color_table=True, **options)
        )
    file.write(b";")
