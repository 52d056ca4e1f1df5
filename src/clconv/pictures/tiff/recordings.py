"""Reads an OME or ImageJ recording that was stopped early, whose description promises more planes than it holds.

tifffile fills such a file up with zeros or forgets its axes, so the planes are placed here.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tifffile

from clconv.pictures.model import MISSING, Picture, Pixels, Stack, check_planned
from clconv.pictures.tiff import imagej, ome, tags
from clconv.pictures.tiff.tags import PageStorage

#: Bits and format of a sample, and the offsets and lengths of strips and tiles.
_TAGS_OF_PIXELS = 258, 339, 273, 279, 324, 325


class Block(NamedTuple):
    """Planes that lie one after another behind one page, as ImageJ stores them. It reads like a tifffile series."""

    page: Any
    planes: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.planes, *self.page.shape

    def asarray(self) -> Pixels:
        tiff = self.page.parent
        tiff.filehandle.seek(self.page.dataoffsets[0])
        return np.asarray(
            tiff.filehandle.read_array(tiff.byteorder + self.page.dtype.char, self.planes * self.page.size)
        )


class Stopped(NamedTuple):
    """What there is of a recording."""

    #: The planes that were planned, as stacks in which some are MISSING.
    planned: list[Stack]
    #: The planes, if they are read as one block and not page by page.
    block: Block | None


def whole_pages(tiff: Any) -> list[Any]:
    """The pages up to the first that the end of the file cuts off.

    It follows the links itself, since tifffile takes the last bytes of a cut-off list of tags for a link.
    """
    pages: list[Any] = []
    offset, seen = tiff.pages.first.offset, set()
    while offset and offset < tiff.filehandle.size and offset not in seen:
        seen.add(offset)
        tiff.filehandle.seek(offset)
        try:
            page = tifffile.TiffPage(tiff, len(pages))
        except (tifffile.TiffFileError, struct.error):
            break
        ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=False)]
        if not ends or max(ends) > tiff.filehandle.size or (pages and _has_lost_tags(page, pages[-1])):
            break
        pages.append(page)
        offset = _directory(page)[1]
    return pages


def _directory(page: Any) -> tuple[int, int | None]:
    """How many tags a page declares, and the offset of the next page, which is None if it is cut off."""
    handle, form = page.parent.filehandle, page.parent.tiff
    handle.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    handle.seek(page.offset + form.tagnosize + count * form.tagsize)
    link = handle.read(form.offsetsize)
    return count, struct.unpack(form.offsetformat, link)[0] if len(link) == form.offsetsize else None


def _has_lost_tags(page: Any, previous: Any) -> bool:
    """tifffile skips a tag whose value lies past the end of the file, and takes a default in its place."""
    lacks = any(code in previous.tags and code not in page.tags for code in _TAGS_OF_PIXELS)
    return lacks and len(page.tags) < _directory(page)[0]


def stopped_early(tiff: Any, pages: list[Any]) -> Stopped | None:
    """`pages` comes from `whole_pages`. None for a recording that is complete."""
    if not pages:
        raise ValueError("it is cut short before the end of its first plane")
    if tiff.is_ome and (samples := ome.planned_samples(tiff.ome_metadata)):
        # Values are counted first, since some writers put several of the description's planes on one page.
        if sum(page.size for page in pages) >= samples:
            return None
        planned = ome.planned_stacks(tiff.ome_metadata, len(pages))
        return Stopped(planned, None) if any((stack.pages == MISSING).any() for stack in planned) else None
    if not tiff.is_imagej:
        return None
    axes, shape = imagej.planned_axes(tiff.imagej_metadata, pages[0])
    places = np.arange(math.prod(check_planned(shape))).reshape(shape)
    held = min(max(len(pages), _planes_in_block(pages)), places.size)
    # ImageJ writes the later pages' tags after all the planes, so a file may have lost nothing but those.
    if held == places.size and (len(pages) >= held or _directory(pages[0])[1] == 0):
        return None
    block = Block(pages[0], held) if held > len(pages) else None
    return Stopped([Stack(axes, np.where(places < held, places, MISSING))], block)


def _planes_in_block(pages: list[Any]) -> int:
    """How many whole planes lie between the first page's pixels and the next page's tags or the file's end."""
    first = pages[0]
    start, size = first.dataoffsets[0], first.parent.filehandle.size
    is_adjacent = len(pages) == 1 or pages[1].dataoffsets[0] == start + first.nbytes
    if not (first.is_final and is_adjacent):
        return 1
    others = first.offset, _directory(first)[1] or size, *(tag.valueoffset for tag in first.tags)
    return int((min(size, *(offset for offset in (*others, size) if offset > start)) - start) // first.nbytes)


def settle(picture: Picture, stopped: Stopped, tiff: Any) -> None:
    """Gives the picture the stacks that it really has, and makes its descriptions say the same."""
    planned = sum(stack.pages.size for stack in stopped.planned)
    held = sum(int((stack.pages != MISSING).sum()) for stack in stopped.planned)
    picture.note(
        f"the recording was stopped early: it holds {held:,} of {planned:,} planes, and so does the output"
        if held < planned
        else "it is cut short, but only after its last plane"
    )
    picture.stacks = [_recorded(stack) for stack in stopped.planned if (stack.pages != MISSING).any()]
    storage = picture.pages[0].native
    assert isinstance(storage, PageStorage)

    def rewrite(is_meant: Callable[[bytes], bool], change: Callable[[bytes], bytes]) -> None:
        for index, tag in enumerate(storage.tags):
            if tag.code == tags.DESCRIPTION and is_meant(tag.value):
                text = change(tag.value.rstrip(b"\0"))
                storage.tags[index] = tag._replace(value=text, length=len(text))

    if tiff.is_ome:
        if "ModuloAlongZ" in tiff.ome_metadata:  # a further axis is folded into Z, which is then not depth
            picture.stacks = [stack._replace(axes=stack.axes.replace("Z", "Q")) for stack in picture.stacks]
        rewrite(ome.is_description, lambda xml: ome.as_recorded(xml, len(picture.pages)))
    if tiff.is_imagej:
        axes, shape = imagej.planned_axes(tiff.imagej_metadata, tiff.pages.first)
        sizes = imagej.filled_sizes(axes, shape, len(picture.pages))
        if sizes is None and not tiff.is_ome:
            picture.note(
                "ImageJ's axes cannot end part-way through, so the output is a plain stack of planes"
            )
        rewrite(imagej.is_description, lambda text: imagej.as_recorded(text, len(picture.pages), sizes))
        storage.tags = imagej.without_later_labels(storage.tags, len(picture.pages), tiff.byteorder)
        for page in picture.pages[1:]:
            assert isinstance(page.native, PageStorage)
            page.native.follows = True


def _recorded(stack: Stack) -> Stack:
    """Without the ends of its axes that hold no plane, and without the axes that were planned with one."""
    ends = np.argwhere(stack.pages != MISSING).max(axis=0) + 1
    long = [planned > 1 for planned in stack.pages.shape]
    kept = tuple(slice(end) if is_long else 0 for end, is_long in zip(ends, long, strict=True))
    axes = "".join(axis for axis, is_long in zip(stack.axes, long, strict=True) if is_long)
    return Stack(axes, np.asarray(stack.pages[kept]))
