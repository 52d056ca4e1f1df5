"""Reduces a picture to what a format holds, with a note for each loss."""

import io
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from clconv.core.errors import FileError
from clconv.pictures import nodata
from clconv.pictures.model import Colour, Page, Picture, Pixels

_METADATA = {
    "icc": "ICC profile",
    "exif": "EXIF data",
    "xmp": "XMP data",
    "iptc": "IPTC data",
    "resolution": "resolution",
    "nodata": "nodata value",
}
_PAGE_MILLISECONDS = 100


@dataclass(frozen=True)
class Capacity:
    """What a format holds."""

    bits: Literal[8, 16] | None = 8  # None: every type, colour space and channel count
    grey: bool = True
    grey_alpha: bool = True
    alpha: bool = True
    cmyk: bool = False
    pages: Literal["one", "frames", "alike", "any"] = "one"
    side: int = 2**31 - 1
    metadata: tuple[str, ...] = ()


def fit(picture: Picture, name: str, capacity: Capacity) -> None:
    """Changes the picture in place."""
    if picture.format == name:
        return
    if capacity.pages == "one":
        _keep_first_page(picture, f"{name} holds one picture")
    elif capacity.pages == "frames" and len({page.pixels.shape[:2] for page in picture.pages}) > 1:
        _keep_first_page(picture, f"{name} cannot hold pages of different sizes")
    if (side := max(max(page.pixels.shape[:2]) for page in picture.pages)) > capacity.side:
        raise FileError(
            f"{name} holds {capacity.side} pixels a side, and this has {side}: write TIFF instead"
        )
    if capacity.bits:
        for page in picture.pages:
            _drop_data_channels(page, picture, name)
        _fit_type(picture, name, capacity.bits)
        for page in picture.pages:
            _fit_colour(page, picture, name, capacity)
    if capacity.pages != "any" and len({page.layout for page in picture.pages}) > 1:
        _keep_first_page(picture, f"{name} cannot hold pages of different sizes or types")
    _fit_metadata(picture, name, capacity)


def _keep_first_page(picture: Picture, why: str) -> None:
    if len(picture.pages) > 1:
        picture.note(f"{why}: only the first of {len(picture.pages)} is written (TIFF holds them all)")
    picture.pages, picture.stacks, picture.plays = picture.pages[:1], [], None


def _fit_metadata(picture: Picture, name: str, capacity: Capacity) -> None:
    lost = list(picture.native_contents)
    for field, label in _METADATA.items():
        values = [getattr(page, field) for page in picture.pages]
        if field not in capacity.metadata and any(value not in (None, b"") for value in values):
            lost.append(label)
        elif capacity.pages == "frames" and any(value not in (None, values[0]) for value in values):
            lost.append(f"later pages' {label}")
    if capacity.pages != "frames":
        if picture.plays is not None:
            lost.append("animation's timing")
    elif picture.plays is None and len(picture.pages) > 1:
        picture.note(f"{name} has no pages: they become frames of {_PAGE_MILLISECONDS} ms")
        picture.plays = 0
        for page in picture.pages:
            page.milliseconds = Fraction(_PAGE_MILLISECONDS)
    if lost:
        picture.note(f"not kept in {name}: the {', the '.join(lost)}")


def _drop_data_channels(page: Page, picture: Picture, name: str) -> None:
    kept = [*range(page.colour.channels), *([] if page.alpha is None else [page.alpha])]
    if len(kept) < (channels := page.pixels.shape[2]):
        picture.note(f"{name} holds only {len(kept)} of its {channels} channels (TIFF holds them all)")
        page.pixels = page.pixels[..., kept]
        page.alpha = None if page.alpha is None else len(kept) - 1


def _opaque(pixels: Pixels) -> float:
    return 1.0 if pixels.dtype.kind == "f" else float(np.iinfo(pixels.dtype).max)


def _rounded(fractions: Pixels, dtype: np.dtype[np.generic]) -> Pixels:
    """Maps 0 to 1 onto an unsigned type's whole range."""
    scaled: Pixels = np.rint(np.clip(np.nan_to_num(fractions), 0, 1) * (256**dtype.itemsize - 1))
    return scaled.astype(dtype)


def _black_and_white(pages: list[Page]) -> tuple[float, float]:
    """For types with no natural range: 0 to 1 if the values lie there, else their own extremes."""
    low, high = np.inf, -np.inf
    for page in pages:
        colours = page.pixels[..., : page.colour.channels]
        if (finite := colours[np.isfinite(colours) & ~nodata.holes(colours, page.nodata)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    if low >= -1e-3 and high <= 1 + 1e-3:
        return 0, 1
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def _fit_type(picture: Picture, name: str, bits: int) -> None:
    target = np.dtype(f"uint{bits}")
    unranged = [page for page in picture.pages if page.pixels.dtype not in (np.uint8, np.uint16)]
    black, white = _black_and_white(unranged)
    for page in picture.pages:
        pixels = page.pixels
        if pixels.dtype == np.uint16 and bits == 8:
            picture.note(f"{name} holds 8 bits a channel, not 16")
            page.pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
        elif pixels.dtype not in (np.uint8, np.uint16):
            picture.note(
                f"{name} cannot hold {pixels.dtype}: {black:g} to {white:g} becomes 0 to {2**bits - 1}"
            )
            holes = nodata.holes(pixels, page.nodata)
            if holes.any():
                picture.note(f"its nodata pixels become 0 in {name}")
            fractions = (np.where(holes, 0, pixels).astype(np.float64) - black) / (white - black)
            if page.alpha is not None:
                fractions[..., -1] = pixels[..., -1] / _opaque(pixels)
            page.pixels = _rounded(np.where(holes, 0, fractions), target)


def _fit_colour(page: Page, picture: Picture, name: str, capacity: Capacity) -> None:
    if page.colour is Colour.LAB:
        raise FileError(f"{name} cannot hold Lab colour: write TIFF instead")
    dtype, top = page.pixels.dtype, np.float32(_opaque(page.pixels))
    colours, alpha = np.split(page.pixels, [page.colour.channels], axis=2)
    if page.premultiplied:
        colours, page.premultiplied = _rounded(colours / np.maximum(alpha, np.float32(1)), dtype), False
    if page.colour is Colour.INVERTED_GREY:
        colours, page.colour = ~colours, Colour.GREY
    if page.colour is Colour.CMYK and not capacity.cmyk:
        colours, how = _cmyk_to_rgb(colours, page.icc)
        picture.note(f"{name} cannot hold CMYK: it becomes RGB, {how}")
        page.colour, page.icc = Colour.RGB, None
    if alpha.size and not capacity.alpha:
        if alpha.min() < top:
            picture.note(f"{name} cannot hold transparency: the picture is laid on white")
            cover, paper = alpha / top, 0 if page.colour is Colour.CMYK else 1
            colours = _rounded(colours / top * cover + paper * (1 - cover), dtype)
        alpha = alpha[..., :0]
    if page.colour is Colour.GREY and not (capacity.grey and (capacity.grey_alpha or not alpha.size)):
        colours, page.colour = colours.repeat(3, axis=2), Colour.RGB
        if page.icc:
            picture.note(f"{name} stores this grey picture as RGB, so its grey ICC profile is not kept")
            page.icc = None
    page.pixels = np.concatenate([colours, alpha], axis=2) if alpha.size else colours
    page.alpha = page.colour.channels if alpha.size else None


def _cmyk_to_rgb(inks: Pixels, icc: bytes | None) -> tuple[Pixels, str]:
    fractions = inks / np.float32(_opaque(inks))
    if icc:
        from PIL import Image, ImageCms

        size = inks.shape[1], inks.shape[0]
        image = Image.frombytes("CMYK", size, _rounded(fractions, np.dtype(np.uint8)).tobytes())
        try:
            profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
            rgb = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
            return np.asarray(rgb), "as 8-bit sRGB through its ICC profile"
        except (OSError, ImageCms.PyCMSError):
            how = "approximately, since its ICC profile is unusable"
    else:
        how = "approximately, since it has no ICC profile"
    return _rounded((1 - fractions[..., :3]) * (1 - fractions[..., 3:]), inks.dtype), how
