"""Operators that move elements by a fixed pattern: rolls, repeats, diagonals, sliding windows and strided views."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.errors import UnsupportedError
from ...core.layout import Array, Shape
from ...core.window import Window, Windows
from ...graph import Graph, Value
from ...ops.indexing import tables
from .geometry import given_windows
from .indexing import moved, with_an_axis
from .registry import Site, rule
from .shapes import slice_scatter


@rule("roll")
def _roll(site: Site, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value:
    g = site.g
    if x.size < 2:
        return x
    x, totals = x if dims else g.reshape(x, [x.size]), dict[int, int]()
    for dim, shift in zip(dims or [0], shifts, strict=True):
        totals[dim % x.ndim] = totals.get(dim % x.ndim, 0) + shift
    taps = {axis: tables.picking(np.roll(np.arange(x.shape[axis]), shift)) for axis, shift in totals.items()}
    return g.reshape(g.resample(x, taps), site.shape)


@rule("repeat")
def _repeat(site: Site, x: Value, repeats: Sequence[int]) -> Value:
    g, pairs = site.g, list(zip(repeats, (1,) * (len(repeats) - x.ndim) + x.shape, strict=True))
    if all(1 in pair for pair in pairs):
        return g.expand(x, site.shape)
    spaced = g.reshape(x, [n for _, length in pairs for n in (1, length)])
    return g.reshape(g.expand(spaced, [n for pair in pairs for n in pair]), site.shape)


def _flat_matrices(g: Graph, x: Value, dim1: int, dim2: int) -> Value:
    x = moved(g, x, (dim1 % x.ndim, dim2 % x.ndim), x.ndim - 2)
    return g.reshape(x, (*x.shape[:-2], math.prod(x.shape[-2:])))


def _diagonal_of(columns: int, offset: int, length: int) -> slice:
    """A diagonal's places in a flattened matrix."""
    start = offset if offset >= 0 else -offset * columns
    return slice(start, start + length * (columns + 1), columns + 1)


@rule("diagonal")
def _diagonal(site: Site, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places = _diagonal_of(x.shape[dim2], offset, site.shape[-1])
    return site.g.slice(_flat_matrices(site.g, x, dim1, dim2), [slice(None)] * (x.ndim - 2) + [places])


@rule("diagonal_scatter")
def _diagonal_scatter(
    site: Site, base: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    g, places = site.g, _diagonal_of(base.shape[dim2], offset, part.shape[-1])
    flat = slice_scatter(
        site, _flat_matrices(g, base, dim1, dim2), part, -1, places.start, places.stop, places.step
    )
    matrices = g.reshape(flat, (*flat.shape[:-1], base.shape[dim1], base.shape[dim2]))
    order = np.moveaxis(np.empty(range(base.ndim)), (-2, -1), (dim1, dim2)).shape
    return g.transpose(matrices, order)


def _window_taps(window: Window, length: int) -> tables.Taps:
    """Lists the elements of each window in turn."""
    return tables.picking(tables.window_indices(window, length, window.output_size(length)))


@rule("unfold")
def _unfold(site: Site, x: Value, dim: int, size: int, step: int) -> Value:
    g, x = site.g, with_an_axis(site.g, x)
    if not math.prod(site.shape):
        return g.full(site.shape, 0, site.dtype)
    axis = dim % x.ndim
    picked = g.resample(x, {axis: _window_taps(Window(size, step), x.shape[axis])})
    windows = g.reshape(picked, (*x.shape[:axis], -1, size, *x.shape[axis + 1 :]))
    return g.reshape(moved(g, windows, [axis + 1], x.ndim), site.shape)


@rule("unfold_backward")
def _unfold_backward(site: Site, gradient: Value, sizes: Any, dim: int, size: int, step: int) -> Value:
    g, shape = site.g, site.shape
    if not gradient.size or not shape:
        return g.reshape(gradient, shape) if gradient.size else g.full(shape, 0, site.dtype)
    axis = dim % len(shape)
    listed = g.reshape(moved(g, gradient, [len(shape)], axis + 1), (*shape[:axis], -1, *shape[axis + 1 :]))
    return g.resample(listed, {axis: _window_taps(Window(size, step), shape[axis]).transposed(shape[axis])})


def _patches(image: Shape, windows: Windows) -> tuple[dict[int, tables.Taps], Shape]:
    """The tables that list an image's patches, and the shape (planes, rows, height, columns, width) of their result."""
    taps = {axis: _window_taps(window, image[axis]) for axis, window in zip((-2, -1), windows, strict=True)}
    sides = [
        n for w, length in zip(windows, image[-2:], strict=True) for n in (w.output_size(length), w.size)
    ]
    return taps, (math.prod(image[:-2]), *sides)


@rule("im2col")
def _im2col(site: Site, x: Value, size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    g, (taps, shape) = site.g, _patches(x.shape, given_windows(2, size, stride, padding, dilation))
    return g.reshape(g.transpose(g.reshape(g.resample(x, taps), shape), (0, 2, 4, 1, 3)), site.shape)


@rule("col2im")
def _col2im(site: Site, x: Value, image: Any, size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    g, windows = site.g, given_windows(2, size, stride, padding, dilation)
    taps, (planes, rows, height, columns, width) = _patches(site.shape, windows)
    patches = g.transpose(g.reshape(x, (planes, height, width, rows, columns)), (0, 3, 1, 4, 2))
    listed = g.reshape(patches, (*site.shape[:-2], rows * height, columns * width))
    return g.resample(listed, {axis: table.transposed(site.shape[axis]) for axis, table in taps.items()})


def _strided_places(site: Site, size: Sequence[int], stride: Sequence[int], offset: int | None) -> Array:
    """For each element of a strided view, its position in C order in the operator's first argument.

    Strides and offsets mean what they would in PyTorch's own memory, whatever layout the device has.
    """
    example = site.node.all_input_nodes[0].meta["val"]
    start = 0 if offset is None else offset - example.storage_offset()

    def extent(lengths: Sequence[int], steps: Sequence[int]) -> int:
        return 1 + sum((length - 1) * step for length, step in zip(lengths, steps, strict=True))

    def view(of: Array, lengths: Sequence[int], steps: Sequence[int]) -> Array:
        return as_strided(of, lengths, [step * of.itemsize for step in steps])

    if example.numel() and 0 <= start <= (length := extent(example.shape, example.stride())) - extent(
        size, stride
    ):
        memory = np.full(length, -1, np.int32 if length < 2**31 else np.int64)
        view(memory, example.shape, example.stride())[...] = np.arange(example.numel()).reshape(example.shape)
        if (places := view(memory[start:], size, stride)).min() >= 0:
            return np.array(places, order="C")
    raise UnsupportedError("beyond the elements of its input")


@rule("as_strided")
def _as_strided(
    site: Site, x: Value, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Value:
    g = site.g
    if not math.prod(size):
        return g.full(size, 0, x.dtype)
    places = _strided_places(site, size, stride, storage_offset)
    if places.size == x.size and (places.reshape(-1) == np.arange(x.size)).all():
        return g.reshape(x, size)
    return g.gather(g.reshape(x, [x.size]), places, 0)


@rule("as_strided_scatter")
def _as_strided_scatter(
    site: Site, base: Value, part: Value, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Value:  # fmt: skip
    g = site.g
    if not part.size:
        return base
    places = _strided_places(site, size, stride, storage_offset).reshape(-1)
    if part.size == base.size and (places == np.arange(base.size)).all():
        return g.reshape(part, base.shape)
    return g.reshape(
        g.scatter(g.reshape(base, [base.size]), places, g.reshape(part, [part.size])), base.shape
    )
