"""Where OME-XML puts its planes, and the few edits that it needs."""

import math
import re
from typing import Any
from xml.dom import minidom
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

import numpy as np

from clconv.pictures.model import MISSING, Stack, check_planned

_FILE_NAME = re.compile(rb"""(<(?:\w+:)?UUID\b[^>]*?\bFileName\s*=\s*)("[^"]*"|'[^']*')""")


def is_description(text: bytes) -> bool:
    return text.rstrip(b"\0").rstrip().endswith(b"OME>")


def spans_files(xml: bytes) -> bool:
    return b"BinaryOnly" in xml or len({name for _, name in _FILE_NAME.findall(xml)}) > 1


def for_output(xml: bytes, name: str) -> bytes:
    """Names the new file, or readers would fetch the planes from the sharp one. Bits have become bytes.

    The rest is copied byte for byte.
    """
    if not spans_files(xml):
        quoted = quoteattr(name).encode("ascii", "xmlcharrefreplace")
        xml = _FILE_NAME.sub(lambda match: match[1] + quoted, xml)

    def widened(pixels: re.Match[bytes]) -> bytes:
        return pixels[0].replace(b'Type="bit"', b'Type="uint8"').replace(b'Bits="1"', b'Bits="8"')

    return re.sub(rb'<(?:\w+:)?Pixels\b[^>]*\bType="bit"[^>]*>', widened, xml)


def planned_stacks(xml: str | bytes, pages: int) -> list[Stack]:
    """For each image that is stored in pages, the page of each plane, in a file of so many pages."""
    return [_planned(pixels, pages) for pixels in _stored(xml)]


def planned_samples(xml: str) -> int:
    """How many values the images that are stored in pages should hold."""
    return sum(math.prod(int(pixels.attrib[f"Size{axis}"]) for axis in "XYZCT") for pixels in _stored(xml))


def _stored(xml: str | bytes) -> list[ElementTree.Element]:
    root = ElementTree.fromstring(xml)
    return [
        pixels for pixels in root.iterfind("{*}Image/{*}Pixels") if pixels.find("{*}TiffData") is not None
    ]


def _planned(pixels: ElementTree.Element, pages: int) -> Stack:
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes}
    if (channel := pixels.find("{*}Channel")) is not None:  # SizeC counts the samples of an RGB page too
        sizes["C"] = max(sizes["C"] // int(channel.get("SamplesPerPixel", 1)), 1)
    places = np.full(check_planned([sizes[axis] for axis in axes]), MISSING, np.intp)
    for data in pixels.iterfind("{*}TiffData"):
        first, page = [int(data.get(f"First{axis}", 0)) for axis in axes], int(data.get("IFD", 0))
        if all(0 <= index < sizes[axis] for axis, index in zip(axes, first, strict=True)):
            count = int(data.get("PlaneCount", data.get("NumPlanes", "IFD" in data.attrib))) or pages
            run = places.reshape(-1)[np.ravel_multi_index(first, places.shape) :][
                : max(min(count, pages - page), 0)
            ]
            run[:] = np.arange(page, page + len(run))
    return Stack(axes, places)


def as_recorded(xml: bytes, pages: int) -> bytes:
    """The description of a file of so many pages, with no word of the planes that were never recorded.

    Each axis ends at its last plane, and each plane is listed, so a last time point may be incomplete.
    """
    document = minidom.parseString(xml)  # unlike ElementTree, it keeps comments and namespace prefixes
    stored = [
        pixels for pixels in document.getElementsByTagNameNS("*", "Pixels") if _children(pixels, "TiffData")
    ]
    for pixels, stack in zip(stored, planned_stacks(xml, pages), strict=True):
        if (stack.pages == MISSING).any():
            _list_recorded_planes(pixels, stack)
            # A modulo annotation folds a further axis into one of these, whose length must stay a multiple.
            _shorten_axes(
                pixels, stack, [axis for axis in stack.axes if f"ModuloAlong{axis}".encode() not in xml]
            )
    return bytes(document.toxml(encoding="UTF-8"))


def _children(element: Any, name: str) -> list[Any]:
    return [child for child in element.childNodes if child.localName == name]


def _list_recorded_planes(pixels: Any, stack: Stack) -> None:
    old, recorded = _children(pixels, "TiffData"), np.argwhere(stack.pages != MISSING).tolist()
    for place in recorded:
        data = old[0].cloneNode(deep=True)  # with the UUID of this file, if it has one
        numbers = {f"First{axis}": index for axis, index in zip(stack.axes, place, strict=True)}
        numbers["NumPlanes" if data.hasAttribute("NumPlanes") else "PlaneCount"] = 1
        for name, number in (numbers | {"IFD": stack.pages[tuple(place)]}).items():
            data.setAttribute(name, str(number))
        pixels.insertBefore(data, old[0])
    if not recorded:
        name = old[0].tagName.replace("TiffData", "MetadataOnly")
        pixels.insertBefore(pixels.ownerDocument.createElementNS(pixels.namespaceURI, name), old[0])
    known = set(map(tuple, recorded))
    for plane in _children(pixels, "Plane"):
        if tuple(int(plane.getAttribute(f"The{axis}") or 0) for axis in stack.axes) not in known:
            old.append(plane)
    for element in old:
        pixels.removeChild(element)


def _shorten_axes(pixels: Any, stack: Stack, axes: list[str]) -> None:
    recorded = np.argwhere(stack.pages != MISSING)
    for axis in axes if len(recorded) else ():
        at = stack.axes.index(axis)
        length, samples = (
            recorded[:, at].max() + 1,
            int(pixels.getAttribute(f"Size{axis}")) // stack.pages.shape[at],
        )
        pixels.setAttribute(f"Size{axis}", str(length * samples))
        for channel in _children(pixels, "Channel")[length:] if axis == "C" else ():
            pixels.removeChild(channel)
