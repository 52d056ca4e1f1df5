"""Reads a TIFF's pages, their tags, and how they form stacks."""

import json
import logging
import math
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO, cast

import numpy as np
import tifffile
from tifffile import COMPRESSION, RESUNIT

from clconv.core.errors import FileError
from clconv.ops.filter.nodata import as_element
from clconv.pictures import nodata
from clconv.pictures.exif import ORIENTATION, X_RESOLUTION, Y_RESOLUTION
from clconv.pictures.model import MISSING, Page, Picture, Pixels, Reading, Resolution, Stack
from clconv.pictures.tiff import exif_directories, ome, recordings, samples, tags
from clconv.pictures.tiff.tags import FileStorage, PageStorage, Tag

_KEPT_COMPRESSIONS = {
    COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD", "LZMA")
}
_PHOTOSHOP_RESOURCES, _PHOTOSHOP_LAYERS = 34377, 37724


class _Complaints(logging.Handler):
    """What tifffile logs in this thread. It logs, and goes on, where a file has lost pages."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.thread = threading.get_ident()
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self.thread:
            self.records.append(record)


@contextmanager
def _heeding_complaints(picture: Picture) -> Iterator[list[logging.LogRecord]]:
    logger, complaints = logging.getLogger("tifffile"), _Complaints()
    logger.addHandler(complaints)
    try:
        yield complaints.records
    finally:
        logger.removeHandler(complaints)
    for record in complaints.records:
        message = re.sub(r"^<tifffile\.[^>]*> ", "", record.getMessage())
        if "GDAL_NODATA" in message:  # `_nodata` reads more of its values than tifffile does
            continue
        spares_pixels = re.search("TiffTag|shaped series", message)
        if "zeroed" in message or (record.levelno >= logging.ERROR and not spares_pixels):
            raise ValueError(message)
        picture.note(f"it is not quite a valid TIFF: {message}")


def read(file: BinaryIO, reading: Reading) -> Picture:
    picture = Picture("TIFF", [])
    # These flags keep tifffile from following a data set into the files beside this one.
    alone = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    with _heeding_complaints(picture) as complaints, tifffile.TiffFile(file, **alone) as tiff:
        is_part = tiff.is_ome and ome.spans_files(tiff.pages.first.description.encode())
        pages, stopped = tiff.pages, None
        if (tiff.is_ome or tiff.is_imagej) and not is_part:
            whole = recordings.whole_pages(tiff)
            stopped = recordings.stopped_early(tiff, whole)
            pages = whole if stopped or len(whole) == len(pages) else pages
        if stopped:
            complaints.clear()  # they are about the end that the file lacks
            pages = pages[:1] if stopped.block else pages
        sources = _full_pages(tiff, pages, picture, reading)
        picture.native = FileStorage(tiff.byteorder, tiff.is_bigtiff, tiff.is_imagej, tiff.is_ome)
        # ImageJ past 4 GiB and MetaMorph store a whole stack behind one page.
        packed: dict[int, Any] = (
            {0: stopped.block}
            if stopped
            else {series.keyframe.index: series for series in tiff.series if series.is_truncated}
        )
        reading.admit(sum(_pixel_count(source, packed.get(source.index)) for source in sources))
        planes_of: dict[int, range] = {}
        for source in sources:
            start = len(picture.pages)
            missing = _nodata(source.keyframe)
            data = _decoded(source, packed.get(source.index), missing)
            picture.pages += _pages(data, source, missing, file, picture)
            planes_of[source.index] = range(start, len(picture.pages))
        if stopped:
            recordings.settle(picture, stopped, tiff)
        elif is_part:
            picture.note(
                "it is one file of an OME data set: blur them all into one folder, under their own names"
            )
        else:
            picture.stacks = _stacks(tiff, planes_of, picture)
        _share_nodata(picture)
        _describe_contents(tiff, picture)
    return picture


def _pixel_count(source: Any, packed: Any = None) -> int:
    key = source.keyframe
    values = math.prod((packed or key).shape)
    return int(values // key.samplesperpixel * -(-key.samplesperpixel // 4))


def _full_pages(tiff: Any, pages: Iterable[Any], picture: Picture, reading: Reading) -> list[Any]:
    """The pages, without the previews and masks that would show the sharp picture."""
    sources: list[Any] = []
    total = 0
    for source in pages:
        key = source.keyframe
        if key.is_dng or (key.is_reduced and key.subifds and not sources):
            raise FileError("it is a camera's raw file: develop it into a TIFF first")
        derived = (
            sources
            and not tiff.is_ome
            and not sources[0].keyframe.is_reduced
            and (key.is_reduced or key.is_mask)
        )
        if derived or key.subifds:
            picture.note("its previews, pyramid levels or masks are not kept")
        if not derived:
            sources.append(source)
            reading.admit(total := total + _pixel_count(source))
            if key.is_tiled:  # a tile is decoded whole, however small the page
                reading.admit(key.tilelength * key.tilewidth * key.tiledepth)
    return sources


def _nodata(key: Any) -> float | None:
    """The value of a page's GDAL_NODATA tag."""
    text = str(key.tags.valueof(tags.NODATA, "")).strip()
    try:
        return nodata.parse(text.replace(",", ".")) if text else None  # GDAL takes either decimal mark
    except ValueError:
        raise FileError(f"its GDAL_NODATA tag is {text[:40]!r}, which is not a number") from None


def _share_nodata(picture: Picture) -> None:
    """Writers often tag only the first page of a stack."""
    for stack in picture.stacks:
        first, *others = (picture.pages[index] for index in stack.pages[stack.pages != MISSING])
        for page in others:
            page.nodata = first.nodata if page.nodata is None else page.nodata


def _decoded(source: Any, packed: Any, missing: float | None) -> Pixels:
    """(planes, H, W, C)."""
    key = source.keyframe
    if missing is not None and (element := as_element(missing, key.dtype)) is not None:
        key.nodata = element  # it fills the tiles that a sparse file leaves out
    ends = (offset + count for offset, count in zip(source.dataoffsets, source.databytecounts, strict=False))
    if key.compression != COMPRESSION.NONE and max(ends, default=0) > source.parent.filehandle.size:
        raise ValueError("it is cut short")
    separate, _, height, width, interleaved = key.shaped
    data = (packed or source).asarray().reshape(-1, *key.shaped)
    if samples.planar_axis(key) in "SC":
        data, interleaved = np.moveaxis(data, 1, -1), separate * interleaved
    planes: Pixels = data.reshape(-1, height, width, interleaved)
    return planes


def _raw(tag: Any) -> bytes:
    handle = tag.parent.filehandle
    handle.seek(tag.valueoffset)
    return bytes(handle.read(tag.valuebytecount))


def _copy(tag: Any) -> Tag:
    rational = tag.dtype in (tags.RATIONAL, tags.SIGNED_RATIONAL)
    value = tag.value if rational else _raw(tag)
    if tag.code == tags.DESCRIPTION and not rational and value.startswith(b'{"shape"'):
        value = value.replace(b'"truncated": true', b'"truncated": false')  # every plane gets its page
    return Tag(tag.code, int(tag.dtype), tag.count, value)


def _resolution(key: Any) -> Resolution | None:
    x, y = (key.tags.valueof(code) for code in (X_RESOLUTION, Y_RESOLUTION))
    if not all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in (x, y)):
        return None
    across, down = Fraction(*x), Fraction(*y)
    if key.resolutionunit == RESUNIT.INCH:
        return Resolution(across, down, "inch")
    if scale := {RESUNIT.CENTIMETER: 1, RESUNIT.MILLIMETER: 10, RESUNIT.MICROMETER: 10000}.get(
        key.resolutionunit
    ):
        return Resolution(across * scale, down * scale, "cm")
    return None if across == down == 1 else Resolution(across, down, None)


def _pages(
    planes: Pixels, source: Any, missing: float | None, file: BinaryIO, picture: Picture
) -> Iterator[Page]:
    key, tiff = source.keyframe, source.parent
    copied = [_copy(tag) for tag in key.tags if tag.code in tags.COPIED]
    unknown = [tag for tag in key.tags if tag.code not in tags.COPIED | tags.REMADE]
    if names := [
        _label(tag) for tag in unknown if tag.code != _PHOTOSHOP_RESOURCES or b"8BIM\x07\xd0" in _raw(tag)
    ]:
        picture.note(f"these tags are not kept: {', '.join(names)}")
    orientation = key.tags.valueof(ORIENTATION, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    if orientation != 1 and (tiff.is_imagej or tiff.is_ome):  # a stack's metadata describes it as stored
        copied.append(_copy(key.tags[ORIENTATION]))
        orientation = 1
    exif = exif_directories.block(key, file, picture, orientation=orientation)
    icc, xmp, iptc = (
        _raw(key.tags[code]) if code in key.tags else None for code in (tags.ICC, tags.XMP, tags.IPTC)
    )

    for index, pixels in enumerate(planes):
        storage = PageStorage(
            tags=copied if index == 0 and source is key else [],
            compression=key.compression
            if key.compression in _KEPT_COMPRESSIONS
            else COMPRESSION.ADOBE_DEFLATE,
            predictor=key.predictor != 1,
            planar=key.shaped[0] > 1,
            tile=(key.tilelength, key.tilewidth) if key.is_tiled else None,
        )
        page = samples.interpret(pixels, key, missing, storage, picture)
        page.icc, page.exif, page.xmp, page.iptc, page.resolution = icc, exif, xmp, iptc, _resolution(key)
        if key.is_shaped and (orientation >= 5 or page.pixels.shape != pixels.shape):
            # The description states the old shape.
            storage.tags = [tag for tag in storage.tags if tag.code != tags.DESCRIPTION]
        yield page


def _label(tag: Any) -> str:
    return {_PHOTOSHOP_RESOURCES: "Photoshop paths", _PHOTOSHOP_LAYERS: "Photoshop layers"}.get(
        tag.code, str(tag.name)
    )


def _stacks(tiff: Any, planes_of: dict[int, range], picture: Picture) -> list[Stack]:
    stacks = []
    for series in tiff.series:
        members = [series.keyframe] if series.is_truncated else series.pages
        indices = [
            index for member in members if member is not None for index in planes_of.get(member.index, ())
        ]
        if series.kind == "imagej" and len(members) == 1:  # tifffile lists only the first of contiguous pages
            indices = list(range(len(picture.pages)))
        elif series.kind == "shaped" and len(members) == 1 and indices:
            count = series.size // picture.pages[indices[0]].pixels.size
            indices = list(range(indices[0], min(indices[0] + count, len(picture.pages))))
        if series.kind == "shaped" or tiff.is_imagej:
            for index in indices[1:]:
                cast(PageStorage, picture.pages[index].native).follows = True
        elif series.kind not in ("generic", "uniform", "ome"):
            picture.note(f"its {series.kind.upper()} axes and voxel size are not kept")
        # The leading axes run over pages, and the others lie within one.
        leading = next((n for n in range(series.ndim + 1) if math.prod(series.shape[:n]) == len(indices)), 0)
        if leading:
            axes = series.axes[:leading]
            if "Z" not in axes and len(re.findall("[IQ]", axes)) == 1:  # one axis without a name
                axes = re.sub("[IQ]", "Z", axes)
            stacks.append(Stack(axes, np.reshape(indices, series.shape[:leading])))
    alike = len({page.layout for page in picture.pages}) == 1
    if not stacks and alike and len(picture.pages) > 1 and not (tiff.is_ome or tiff.is_imagej):
        return [Stack("Z", np.arange(len(picture.pages)))]
    return stacks


def _describe_contents(tiff: Any, picture: Picture) -> None:
    """Names what other formats lose."""
    storages = [page.native for page in picture.pages if isinstance(page.native, PageStorage)]
    codes = {tag.code for storage in storages for tag in storage.tags}
    if tiff.is_ome or tiff.is_imagej:
        picture.native_contents.append(
            f"{'OME' if tiff.is_ome else 'ImageJ'} metadata (axes, voxel size, channels)"
        )
    elif tags.DESCRIPTION in codes and not _is_only_a_shape(tiff.pages.first.description):
        picture.native_contents.append("description")
    if tiff.is_geotiff:
        picture.native_contents.append("georeferencing")
    if any(storage.lookup_table is not None for storage in storages):
        picture.native_contents.append("lookup table")


def _is_only_a_shape(description: str) -> bool:
    try:
        return list(json.loads(description)) == ["shape"]
    except (ValueError, TypeError):
        return False
