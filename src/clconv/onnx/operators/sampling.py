"""Sampling at computed positions"""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ...core.element_types import is_float
from ...core.errors import ArgumentError, ArgumentTypeError
from ...core.layout import Array
from ...core.window import Window
from ...graph.builder import Graph
from ...graph.ir import Value
from ...graph.ops.sampling import RoiAlign, Sample
from ...graph.sampling import check_lengths, sample_on_grid
from ...ops.sampling.points import Interpolation
from ...ops.sampling.regions import Pooling
from .layers import UP_TO_3D, kernel_of
from .reductions import wide
from .registry import Known, operator, whole_numbers
from .windows import Numbers, given_windows

_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
_MOST_SAMPLES, _MOST_BINS = 256, 2**16


def _positions(g: Graph, given: Value) -> Value:
    if not is_float(given.dtype):
        raise ArgumentTypeError(f"positions must be floats, not {given.dtype}")
    return wide(g, given)


@operator("GridSample", limit="1-D to 3-D.")
def grid_sample(
    g: Graph, x: Value, grid: Value, *, mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros", align_corners: int = 0,
) -> Value:  # fmt: skip
    batch, _, *lengths = x.shape
    if (
        grid.ndim != x.ndim
        or grid.shape[-1] != len(lengths)
        or grid.shape[0] != batch
        or not 3 <= x.ndim <= 5
    ):
        raise ArgumentError(f"a grid of shape {grid.shape} does not suit an input of shape {x.shape}")
    points = _positions(g, grid)
    image = x if is_float(x.dtype) or mode == "nearest" else g.cast(x, points.dtype)
    how = Interpolation(_TAPS[mode], padding_mode, bool(align_corners))
    return g.cast(sample_on_grid(g, image, points, how), x.dtype)


@operator("AffineGrid")
def affine_grid(g: Graph, theta: Value, size: Known, *, align_corners: int = 0) -> Value:
    batch, _, *lengths = whole_numbers(size)
    rank = len(lengths)
    if theta.shape != (batch, rank, rank + 1) or not all(0 <= length <= _MOST_BINS for length in lengths):
        raise ArgumentError(
            f"theta does not suit the size {whole_numbers(size)}, or an axis is past {_MOST_BINS:,}"
        )
    matrices = g.reshape(_positions(g, theta), (batch, *[1] * rank, rank, rank + 1))
    grid = g.gather(matrices, rank, -1)
    for column, length in enumerate(reversed(lengths)):
        places = np.linspace(-1, 1, length) if align_corners else (2 * np.arange(length) + 1) / length - 1
        line = g.constant(places.reshape(length, *[1] * (column + 1)), matrices.dtype)
        grid = grid + g.gather(matrices, column, -1) * line
    return g.cast(grid, theta.dtype)


def _bad_bins(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    ranges = {
        "output_height": (1, _MOST_BINS),
        "output_width": (1, _MOST_BINS),
        "sampling_ratio": (0, _MOST_SAMPLES),
    }
    for name, (least, most) in ranges.items():
        if not least <= attributes.get(name, least) <= most:
            return f"{name}={attributes[name]}, which must be from {least} to {most:,}"
    return None


@operator("RoiAlign", objection=_bad_bins, limit=f"A `sampling_ratio` up to {_MOST_SAMPLES}.")
def roi_align(
    g: Graph, x: Value, rois: Value, batch_indices: Value, *, mode: Literal["avg", "max"] = "avg",
    output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0, spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel", opset: int,
) -> Value:  # fmt: skip
    if x.ndim != 4 or batch_indices.ndim != 1 or rois.shape != (*batch_indices.shape, 4):
        raise ArgumentError("it needs images (N, C, H, W), regions (R, 4) and batch indices (R,)")
    if not is_float(x.dtype) or batch_indices.dtype.kind not in "iu":
        raise ArgumentTypeError("it needs images of floats, and batch indices that are integers")
    shape = rois.shape[0], x.shape[1], output_height, output_width
    if rois.size:
        check_lengths((x.shape[0], *x.shape[2:]))
    is_half_pixel = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    op = RoiAlign(1, True, Pooling(mode == "max", sampling_ratio, spatial_scale, is_half_pixel))
    return g.add(op, {"input": x, "regions": _positions(g, rois), "images": batch_indices}, shape, x.dtype)


@operator("DeformConv", **UP_TO_3D)
def deform_conv(
    g: Graph, x: Value, w: Value, offset: Value, b: Value | None = None, mask: Value | None = None, *,
    kernel_shape: Numbers = None, strides: Numbers = None, dilations: Numbers = None, pads: Numbers = None,
    group: int = 1, offset_group: int = 1,
) -> Value:  # fmt: skip
    """Samples the input under each displaced tap, into one long row. A strided convolution then sums each output's."""
    sizes = kernel_of(w, kernel_shape)
    windows = given_windows(x, sizes, strides, dilations, pads)
    (batch, channels, *lengths), rank, taps = x.shape, len(sizes), math.prod(sizes)
    size = [window.output_size(length) for window, length in zip(windows, lengths, strict=True)]
    if offset_group < 1 or channels % offset_group or not is_float(x.dtype):
        raise ArgumentError(f"it needs floats, with channels that offset_group={offset_group} divides")
    for name, given, each in ("offsets", offset, rank), ("mask", mask, 1):
        if given is not None and given.shape != (wanted := (batch, offset_group * taps * each, *size)):
            raise ArgumentError(f"the {name} must have the shape {wanted}")
    check_lengths(x.shape[2:])

    def by_tap(given: Value, each: int) -> Value:
        split = g.reshape(given, (batch, offset_group, 1, taps, each, *size))
        return g.transpose(split, (0, 1, 2, *range(5, 5 + rank), 3, 4))

    groups = batch, offset_group, channels // offset_group
    inputs = {"input": g.reshape(x, (*groups, 1, *lengths)), "points": by_tap(_positions(g, offset), rank)}
    if mask is not None:
        inputs["mask"] = g.gather(by_tap(g.cast(mask, x.dtype), 1), 0, -1)
    for axis, (window, tap) in enumerate(zip(windows, np.indices(sizes).reshape(rank, taps), strict=True)):
        outputs = g.reshape(g.arange(size[axis]), (size[axis], *[1] * (rank - axis)))
        origins = outputs * window.stride + window.positions(1)[0, tap]
        inputs[f"origin{axis}"] = g.cast(origins, inputs["points"].dtype)
    samples = g.add(Sample(2, True, Interpolation()), inputs, (*groups, *size, taps), x.dtype)
    row = g.reshape(samples, (batch, channels, 1, math.prod(size) * taps))
    y = g.conv(row, g.reshape(w, (*w.shape[:2], 1, taps)), b, [Window(), Window(taps, taps)], group)
    return g.reshape(y, (batch, w.shape[0], *size))
