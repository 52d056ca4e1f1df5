"""Blurs a picture's pages, each alone or together in depth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import clconv
from clconv.cli.pictures.model import Page, Picture, Pixels
from clconv.core.errors import FileError

_FILTERED_TYPES = {np.dtype(name) for name in ("uint8", "uint16", "int16", "float16", "float32", "float64")}


@dataclass(frozen=True)
class Blur:
    sizes: tuple[Any, ...]  # sigmas, or a box's radii: (y, x) or (z, y, x)
    box: bool
    mode: str
    device: Any

    @property
    def in_depth(self) -> bool:
        return len(self.sizes) == 3

    def apply(self, picture: Picture, advance: Callable[[float], None]) -> None:
        """Changes the picture in place, and reports each share of it that is done."""
        alone = dict(enumerate(picture.pages))
        if self.in_depth and self.sizes[0]:
            for column in _depth_columns(picture):
                pages = [alone.pop(index) for index in column]
                volume = self._channels(np.stack([page.pixels for page in pages]), pages[0])
                for page, pixels in zip(pages, volume, strict=True):
                    page.pixels = pixels
                advance(len(pages) / len(picture.pages))
            if alone:
                picture.note(f"{len(alone)} of its pages are in no Z stack, and are blurred only in Y and X")
        for page in alone.values():
            page.pixels = self._channels(page.pixels, page)
            advance(1 / len(picture.pages))

    def _channels(self, pixels: Pixels, page: Page) -> Pixels:
        """Alpha weights the colours, and leaves other channels alone."""
        if page.alpha is None or page.premultiplied:
            return self._values(pixels, premultiply=False)
        weighted = [*range(page.colour.channels), page.alpha]
        if len(weighted) == pixels.shape[-1]:
            return self._values(pixels, premultiply=True)
        others = [channel for channel in range(pixels.shape[-1]) if channel not in weighted]
        blurred = np.empty_like(pixels)
        blurred[..., weighted] = self._values(pixels[..., weighted], premultiply=True)
        blurred[..., others] = self._values(pixels[..., others], premultiply=False)
        return blurred

    def _values(self, pixels: Pixels, *, premultiply: bool) -> Pixels:
        if pixels.dtype in _FILTERED_TYPES:
            return self._filter(pixels, premultiply=premultiply)
        if pixels.dtype == np.int8:
            return self._filter(pixels.astype(np.int16), premultiply=premultiply).astype(np.int8)
        if max(int(pixels.max()), -int(pixels.min())) > 2**53:
            raise FileError("it holds integers past 2^53, which float64 cannot blur exactly")
        blurred: Pixels = np.rint(self._filter(pixels.astype(np.float64), premultiply=premultiply))
        return blurred.astype(pixels.dtype)

    def _filter(self, pixels: Pixels, *, premultiply: bool) -> Pixels:
        options: dict[str, Any] = {"mode": self.mode, "premultiply": premultiply, "device": self.device}
        if pixels.ndim == 4:
            from clconv.blur import blur_volume

            options["box_radius" if self.box else "sigma"] = self.sizes
            return np.asarray(blur_volume(pixels, **options))
        blur = clconv.box_blur if self.box else clconv.gaussian_blur
        return np.asarray(blur(pixels, self.sizes[-2:], **options))


def _depth_columns(picture: Picture) -> list[list[int]]:
    """The pages along Z, for each time, channel and position."""
    columns: list[list[int]] = []
    for axes, pages in picture.stacks:
        if "Z" in axes:
            depth = axes.index("Z")
            columns += np.moveaxis(pages, depth, -1).reshape(-1, pages.shape[depth]).tolist()
    if not columns:
        axes = f" (its axes are {picture.stacks[0].axes}YX)" if picture.stacks else ""
        raise FileError(f"it has no Z axis to blur in depth{axes}: give one value, or Y,X")
    if any(len({picture.pages[index].layout for index in column}) > 1 for column in columns):
        raise FileError("its pages differ in size or type, so it cannot be blurred in depth")
    return columns
