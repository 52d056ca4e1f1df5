"""Blurs a picture's pages, each alone or together in depth."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from clconv.blur import blur_volume, box_blur, gaussian_blur
from clconv.core.errors import FileError
from clconv.ops.filter.nodata import as_element
from clconv.pictures import nodata
from clconv.pictures.model import MISSING, Page, Picture, Pixels


@dataclass(frozen=True)
class Blur:
    sizes: tuple[Any, ...]  # sigmas, or a box's radii: (y, x) or (z, y, x)
    box: bool
    mode: str
    device: Any
    #: Replaces each file's own nodata value. "none" removes it.
    nodata: float | Literal["none"] | None = None
    precision: str = "highest"

    @property
    def in_depth(self) -> bool:
        return len(self.sizes) == 3

    def apply(self, picture: Picture, advance: Callable[[float], None]) -> None:
        """Changes the picture in place, and reports each share of it that is done."""
        self._settle_nodata(picture)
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

    def _settle_nodata(self, picture: Picture) -> None:
        for page in picture.pages:
            if self.nodata is not None:
                given = None if isinstance(self.nodata, str) else nodata.meant_by(self.nodata, page.pixels)
                if page.nodata is not None and given != page.nodata and repr(given) != repr(page.nodata):
                    picture.note(f"--nodata replaces its own nodata value, {page.nodata}")
                page.nodata = given
            if page.nodata is not None and as_element(page.nodata, page.pixels.dtype) is None:
                picture.note(
                    f"{page.pixels.dtype} cannot hold the nodata value {page.nodata}, so no pixel is left out"
                )

    def _channels(self, pixels: Pixels, page: Page) -> Pixels:
        """Alpha weights the colours, and leaves other channels alone."""
        if page.alpha is None or page.premultiplied:
            return self._values(pixels, page.nodata, premultiply=False)
        weighted = [*range(page.colour.channels), page.alpha]
        if len(weighted) == pixels.shape[-1]:
            return self._values(pixels, page.nodata, premultiply=True)
        others = [channel for channel in range(pixels.shape[-1]) if channel not in weighted]
        blurred = np.empty_like(pixels)
        blurred[..., weighted] = self._values(pixels[..., weighted], page.nodata, premultiply=True)
        blurred[..., others] = self._values(pixels[..., others], page.nodata, premultiply=False)
        return blurred

    def _values(self, pixels: Pixels, missing: float | None, *, premultiply: bool) -> Pixels:
        if pixels.dtype.kind in "iu" and pixels.itemsize == 8:
            valid = ~nodata.holes(pixels, missing)
            if max(int(pixels.max(where=valid, initial=0)), -int(pixels.min(where=valid, initial=0))) > 2**53:
                raise FileError("it holds integers past 2^53, which float64 cannot blur exactly")
        options: dict[str, Any] = {
            "mode": self.mode,
            "premultiply": premultiply,
            "nodata": missing,
            "precision": self.precision,
            "device": self.device,
        }
        if pixels.ndim == 4:
            options["box_radius" if self.box else "sigma"] = self.sizes
            return np.asarray(blur_volume(pixels, **options))
        blur = box_blur if self.box else gaussian_blur
        return np.asarray(blur(pixels, self.sizes[-2:], **options))


def _depth_columns(picture: Picture) -> list[list[int]]:
    """The pages along Z, for each time, channel and position. A missing plane ends a column."""
    columns: list[list[int]] = []
    for axes, pages in picture.stacks:
        if "Z" in axes:
            depth = axes.index("Z")
            for column in np.moveaxis(pages, depth, -1).reshape(-1, pages.shape[depth]).tolist():
                runs = itertools.groupby(column, lambda index: index != MISSING)
                columns += [list(run) for is_recorded, run in runs if is_recorded]
    if not columns:
        axes = f" (its axes are {picture.stacks[0].axes}YX)" if picture.stacks else ""
        raise FileError(f"it has no Z axis to blur in depth{axes}: give one value, or Y,X")
    if not all(
        picture.pages[index].is_like(picture.pages[column[0]]) for column in columns for index in column
    ):
        raise FileError(
            "its pages differ in size or type, or in their nodata value, so it cannot be blurred in depth"
        )
    return columns
