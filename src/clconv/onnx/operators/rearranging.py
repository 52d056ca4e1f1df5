"""Folding windows back, and reversing"""

import math
from collections.abc import Mapping
from typing import Any, Literal

from ...core.errors import ArgumentError
from ...core.layout import Array
from ...core.window import Window
from ...graph.builder import Graph
from ...graph.ir import Value
from ...ops.indexing import tables
from .registry import Known, Sized, operator, whole_numbers
from .windows import Numbers, given_windows


def _bad_windows(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    for name, least in ("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("pads", 0):
        if min(attributes.get(name, ()), default=least) < least:
            return f"{name}={attributes[name]}"
    return None


@operator("MaxUnpool", objection=_bad_windows)
def max_unpool(
    g: Graph, x: Value, indices: Value, output_shape: Sized | None = None, *, kernel_shape: list[int],
    strides: Numbers = None, pads: Numbers = None,
) -> Value:  # fmt: skip
    """The indices are those of MaxPool: into the whole flattened result. Of equal ones, the last wins."""
    windows = given_windows(x, kernel_shape, strides, None, pads)
    shape = [*x.shape[:2], *map(Window.transposed_size, windows, x.shape[2:])]
    if output_shape is not None:
        shape = whole_numbers(output_shape)
    if indices.shape != x.shape or len(shape) != x.ndim:
        raise ArgumentError("it needs an index for each element, and a length for each axis")
    zeros = g.reshape(g.full(shape, 0, x.dtype), (math.prod(shape),))
    return g.reshape(g.scatter(zeros, g.reshape(indices, (x.size,)), g.reshape(x, (x.size,))), shape)


@operator("Col2Im", objection=_bad_windows)
def col2im(
    g: Graph, input: Value, image_shape: Known, block_shape: Known, *, strides: Numbers = None,
    dilations: Numbers = None, pads: Numbers = None,
) -> Value:  # fmt: skip
    """Each pixel gathers the taps that lie on it, so no two sums are written to one place."""
    lengths, sizes = whole_numbers(image_shape), whole_numbers(block_shape)
    if not all(1 <= length <= tables.LONGEST for length in lengths):
        raise ArgumentError(f"an image's axes have from 1 to {tables.LONGEST:,} elements, not {lengths}")
    windows = given_windows(g.full((0, 0, *lengths), 0, bool), sizes, strides, dilations, pads)
    counts, rank = [w.output_size(length) for w, length in zip(windows, lengths, strict=True)], len(sizes)
    if (
        input.ndim != 3
        or input.shape[1] % math.prod(sizes)
        or min(counts) < 1
        or input.shape[2] != math.prod(counts)
    ):
        raise ArgumentError(
            f"an image of {lengths} has {counts} blocks of {sizes}, which that shape does not hold"
        )
    planes = input.shape[0], input.shape[1] // math.prod(sizes)
    paired = (place for axis in range(2, 2 + rank) for place in (axis, axis + rank))
    blocks = g.transpose(g.reshape(input, (*planes, *sizes, *counts)), (0, 1, *paired))
    merged = g.reshape(blocks, (*planes, *(size * count for size, count in zip(sizes, counts, strict=True))))
    taps = {
        axis: tables.picking(tables.window_indices(window, length, count).T).transposed(length)
        for axis, (window, length, count) in enumerate(zip(windows, lengths, counts, strict=True), 2)
    }
    return g.cast(g.resample(merged, taps), input.dtype)


def _bad_reversal(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    if attributes.get("batch_axis", 1) == attributes.get("time_axis", 0):
        return "batch_axis equal to time_axis"
    return "a negative length" if 1 in constants and (constants[1] < 0).any() else None


@operator("ReverseSequence", objection=_bad_reversal)
def reverse_sequence(
    g: Graph,
    input: Value,
    sequence_lens: Value,
    *,
    batch_axis: Literal[0, 1] = 1,
    time_axis: Literal[0, 1] = 0,
) -> Value:
    if input.ndim < 2 or sequence_lens.shape != (input.shape[batch_axis],):
        raise ArgumentError("it needs one length for each sequence of the batch")

    def along(axis: int, line: Value) -> Value:
        return g.reshape(line, [length if a == axis else 1 for a, length in enumerate(input.shape)])

    times = along(time_axis, g.arange(input.shape[time_axis]))
    lengths = along(batch_axis, sequence_lens)
    places = g.where(g.apply("less", times, lengths), lengths - 1 - times, times)
    return g.gather_elements(input, g.expand(places, input.shape), time_axis)
