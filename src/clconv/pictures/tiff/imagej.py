"""The axes in ImageJ's description, and the edits that a recording needs if it was stopped early."""

import math
import re
import struct
from typing import Any

import numpy as np

from clconv.pictures.tiff.tags import IMAGEJ_COUNTS, IMAGEJ_DATA, Tag

_KEYS = {"T": "frames", "Z": "slices", "C": "channels"}
_LABELS = int.from_bytes(b"labl", "big")


def is_description(text: bytes) -> bool:
    return text.startswith((b"ImageJ=", b"SCIFIO="))


def planned_axes(metadata: dict[str, Any], page: Any) -> tuple[str, tuple[int, ...]]:
    """The axes that run over planes, outermost first, and their lengths. `page` is tifffile's first page."""
    sizes = {axis: max(int(metadata.get(key, 1)), 1) for axis, key in _KEYS.items()}
    images = int(metadata.get("images", 1))
    # Bio-Formats declares a page's own samples as channels.
    if sizes["C"] == page.shaped[0] or (sizes["C"] == page.shaped[4] and images == sizes["T"] * sizes["Z"]):
        sizes["C"] = 1
    if math.prod(sizes.values()) == 1:  # a plain stack, which ImageJ takes as slices
        sizes["Z"] = max(images, 1)
    order = str(metadata.get("order", "czt")).upper()[::-1]
    axes = order if sorted(order) == sorted(sizes) else "TZC"
    return axes, tuple(sizes[axis] for axis in axes)


def filled_sizes(axes: str, shape: tuple[int, ...], planes: int) -> dict[str, int] | None:
    """The axes that are shorter in the hyperstack that the first `planes` fill. None if they fill none."""
    for outer in range(len(shape)):
        if planes >= (inner := math.prod(shape[outer + 1 :])):
            if planes % inner:
                return None
            lengths = [*[1] * outer, planes // inner]
            return {axes[axis]: length for axis, length in enumerate(lengths) if length != shape[axis]}
    return None


def as_recorded(description: bytes, planes: int, sizes: dict[str, int] | None) -> bytes:
    """Without `sizes` it describes a plain stack, since ImageJ ignores axes whose product is not `images`."""
    if sizes is None:
        description = re.sub(rb"(?m)^(channels|slices|frames|hyperstack|mode|order)=.*\n?", b"", description)
    counts = {"images": planes} | {_KEYS[axis]: length for axis, length in (sizes or {}).items()}
    for key, count in counts.items():
        description = re.sub(rf"(?m)^{key}=\d+".encode(), f"{key}={count}".encode(), description)
    return description


def without_later_labels(tags: list[Tag], planes: int, byte_order: str) -> list[Tag]:
    """Keeps one label for each plane that there is.

    One tag holds a header, which lists each kind of entry with its count, and then the entries. The other holds
    the lengths of them all.
    """
    found = {tag.code: tag for tag in tags}
    if IMAGEJ_COUNTS not in found or IMAGEJ_DATA not in found:
        return tags
    lengths, data = np.frombuffer(found[IMAGEJ_COUNTS].value, f"{byte_order}u4"), found[IMAGEJ_DATA].value
    starts = np.r_[0, np.cumsum(lengths, dtype=np.int64)]
    header, entry = data[:4], 1
    kept: list[int] = []
    for kind, count in struct.iter_unpack(f"{byte_order}II", data[4 : starts[1]]):
        keeps = min(count, planes) if kind == _LABELS else count
        header += struct.pack(f"{byte_order}II", kind, keeps)
        kept += range(entry, entry + keeps)
        entry += count
    data = header + b"".join(data[starts[index] : starts[index + 1]] for index in kept)
    changed = {IMAGEJ_COUNTS: (1 + len(kept), lengths[[0, *kept]].tobytes()), IMAGEJ_DATA: (len(data), data)}
    return [Tag(tag.code, tag.type, *changed[tag.code]) if tag.code in changed else tag for tag in tags]
