"""What the formats that Pillow decodes have in common."""

from collections.abc import Callable
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image

from clconv.pictures.model import Colour, Page, Reading

Opened = TypeVar("Opened", bound=Image.Image)


def open_image(opener: Callable[[BinaryIO], Opened], file: BinaryIO, reading: Reading) -> Opened:
    """Reads the header, and holds all the frames together against the limit."""
    # Pillow's own check guards the canvases that it allocates while opening and seeking.
    Image.MAX_IMAGE_PIXELS = reading.max_pixels
    try:
        image = opener(file)
        reading.admit(image.width * image.height)
        reading.admit(image.width * image.height * getattr(image, "n_frames", 1))
    except Image.DecompressionBombError as error:
        raise reading.refusal("too many pixels") from error
    return image


def to_page(image: Image.Image) -> Page:
    if image.mode == "CMYK":
        return Page(np.asarray(image), Colour.CMYK)
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB")
    return Page.from_channels(np.asarray(image))


def to_image(page: Page) -> Image.Image:
    height, width, channels = page.pixels.shape
    mode = "CMYK" if page.colour is Colour.CMYK else {1: "L", 3: "RGB", 4: "RGBA"}[channels]
    return Image.frombytes(mode, (width, height), page.pixels.tobytes())
