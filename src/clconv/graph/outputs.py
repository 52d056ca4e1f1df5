"""Checks the tensors that a caller gives a program for its outputs."""

from collections import defaultdict
from collections.abc import Sequence

from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Layout
from ..runtime.call import overlaps, overlaps_itself
from ..runtime.device import Device
from ..runtime.tensor import Tensor, buffer_of


def writable_in_place(
    out: Sequence[Tensor | None], layouts: Sequence[Layout], inputs: Sequence[Tensor], device: Device
) -> list[Tensor | None]:
    """`out`, with None in place of each tensor that the program's kernels cannot write straight into.

    A launch may read an input after another has written an output, so the two must not overlap.
    """
    if len(out) != len(layouts):
        raise ArgumentError(f"the graph has {len(layouts)} outputs, but out has {len(out)} entries")
    # Only tensors in one buffer can overlap, and a network may have hundreds.
    read: dict[int, list[Tensor]] = defaultdict(list)
    written: dict[int, list[Tensor]] = defaultdict(list)
    for tensor in inputs:
        read[id(buffer_of(tensor))].append(tensor)
    found: list[Tensor | None] = []
    for index, (given, layout) in enumerate(zip(out, layouts, strict=True)):
        if given is None:
            found.append(None)
            continue
        _check(f"out[{index}]", given, layout, device)
        buffer = id(buffer_of(given))
        if any(overlaps(given, other) for other in written[buffer]):
            raise ArgumentError(f"out[{index}] overlaps an earlier entry; give each output its own memory")
        written[buffer].append(given)
        has_layout = given._layout.alignment == layout.alignment and given._layout.is_dense(layout.order)
        is_read = any(overlaps(given, other) for other in read[buffer])
        found.append(given if has_layout and not is_read else None)
    return found


def _check(name: str, given: object, layout: Layout, device: Device) -> None:
    if not isinstance(given, Tensor):
        raise ArgumentTypeError(f"{name} must be a Tensor or None, not {type(given).__name__}")
    if given.device is not device:
        raise ArgumentError(
            f"{name} is on {given.device!r}, but the network runs on {device!r}; make it on that device"
        )
    if given.shape != layout.shape:
        raise ArgumentError(f"{name} has shape {given.shape}, but the result has shape {layout.shape}")
    if given.dtype != layout.dtype:
        raise ArgumentTypeError(f"{name} has type {given.dtype}, but the result has type {layout.dtype}")
    if given.size and overlaps_itself(given.shape, given.strides, given.dtype.itemsize):
        raise ArgumentError(
            f"{name} has strides {given.strides}, so its elements overlap; pass a plain tensor"
        )
