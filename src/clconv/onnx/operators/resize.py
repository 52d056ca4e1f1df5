"""Resizing and padding"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...core.element_types import is_float
from ...core.errors import ArgumentError
from ...core.layout import Array
from ...graph.builder import Graph
from ...graph.ir import Value
from ...graph.lengths import Length, as_length, hint_of
from ...graph.ops.kinds import LazyTaps
from ...ops.indexing import tables
from ...ops.indexing.tables import PadMode, Taps
from . import integer_resize
from .registry import Known, Sized, axes_of, operator, whole_numbers

_Transform: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
]  # fmt: skip
_Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]

#: A position this near the middle between two pixels counts as the middle.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE), "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor, "ceil": np.ceil,
}  # fmt: skip


class _Method(NamedTuple):
    """How a Resize makes the table for an axis."""

    transform: _Transform
    #: For the nearest neighbour, one of `_ROUNDINGS`, or "" for the rule of opset 10. None interpolates.
    rounding: str | None
    cubic: float | None
    antialias: bool
    excludes_outside: bool


class _Axis(NamedTuple):
    length: int
    outputs: int
    #: None for the quotient of the two lengths.
    given_scale: float | None
    #: The region of interest, from 0 to 1.
    start: float
    end: float

    @property
    def scale(self) -> np.float32:
        if self.given_scale is None:
            return np.float32(self.outputs) / np.float32(self.length) if self.length else np.float32(1)
        return np.float32(self.given_scale)

    def positions(self, transform: _Transform) -> Array:
        return _positions(transform, self.length, self.outputs, self.scale, self.start, self.end)


@operator("Resize")
def resize(
    g: Graph, x: Value, roi: Known | None = None, scales: Known | None = None, sizes: Sized | None = None, *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest", coordinate_transformation_mode: _Transform = "half_pixel",
    nearest_mode: _Rounding = "round_prefer_floor", cubic_coeff_a: float = -0.75, exclude_outside: int = 0,
    extrapolation_value: float = 0.0, antialias: int = 0, axes: list[int] | None = None,
    keep_aspect_ratio_policy: _Policy = "stretch", opset: int,
) -> Value:  # fmt: skip
    transform = coordinate_transformation_mode
    if opset < 11:  # it has no `roi`, so that its second input is the scales
        roi, scales, transform = None, roi, "asymmetric"
    chosen = list(range(x.ndim)) if axes is None else axes_of(axes, x.ndim)
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    crops = transform == "tf_crop_and_resize"
    whole = np.repeat(np.arange(2, dtype=np.float32), len(chosen))
    bounds = (roi if crops and roi is not None and roi.size else whole).reshape(2, len(chosen)).T
    changes = [_changes(x.shape[axis], *target) for axis, target in zip(chosen, targets, strict=True)]
    if not crops and not any(changes):
        return x

    rounding = None if mode != "nearest" else nearest_mode if opset >= 11 else ""
    cubic = cubic_coeff_a if mode == "cubic" else None
    method = _Method(transform, rounding, cubic, bool(antialias), bool(exclude_outside))
    is_lazy = is_float(x.dtype) or mode == "nearest"
    plain = as_length if is_lazy and not crops else int  # the other ways make their tables at once
    resized = {
        axis: _Axis(plain(x.shape[axis]), plain(outputs), scale, start, end)
        for axis, (outputs, scale), (start, end), is_changed in zip(
            chosen, targets, bounds, changes, strict=True
        )
        if (start, end) != (0, 1) or (is_changed if scale is None else scale != 1)
    }
    taps = {
        axis: LazyTaps(way.outputs, mode != "nearest", _table, (method, way)) for axis, way in resized.items()
    }
    if is_lazy or not taps:
        result = g.resample_lazily(x, taps)
    elif x.dtype not in integer_resize.ONNXRUNTIME_TYPES:
        result = integer_resize.rounded(g, x, {axis: table.made() for axis, table in taps.items()})
    elif mode == "linear" and not antialias:
        result = integer_resize.truncated_linear(
            g, x, {axis: way.positions(transform) for axis, way in resized.items()}
        )
    else:
        result = integer_resize.rounded_by_axis(g, x, {axis: table.made() for axis, table in taps.items()})
    for axis, way in resized.items() if crops else ():
        positions = way.positions(transform)
        mask = ((positions < 0) | (positions > way.length - 1)).reshape(-1, *[1] * (x.ndim - axis - 1))
        result = g.where(mask, g.constant(np.float32(extrapolation_value), x.dtype), result)
    return result


@operator("Upsample")
def upsample(
    g: Graph, x: Value, scales: Known, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest"
) -> Value:
    return resize(g, x, scales, mode="nearest" if mode == "nearest" else "linear", opset=10)


def _targets(
    lengths: list[int], scales: Array | None, sizes: Value | None, policy: _Policy
) -> list[tuple[int, float | None]]:
    """The length of each axis, and its scale unless that is the quotient of the lengths."""
    wanted = whole_numbers(sizes) if sizes is not None and sizes.size else None
    given = wanted or ([] if scales is None else scales.astype(np.float32).reshape(-1).tolist())
    # An empty axis may stay so, as a batch of no boxes does.
    if len(given) != len(lengths) or not all(
        x > 0 or x == n == 0 for x, n in zip(given, lengths, strict=True)
    ):
        raise ArgumentError(f"it needs a positive scale or size for each of {len(lengths)} axes, not {given}")
    targets: list[tuple[int, float | None]]
    if wanted is None:
        targets = [(_scaled(length, scale), scale) for length, scale in zip(lengths, given, strict=True)]
    elif policy == "stretch":
        targets = [(size, None) for size in wanted]
    else:
        before = np.array(lengths, np.float32)
        factors = np.where(before > 0, np.array(wanted, np.float32) / np.maximum(before, 1), 1)
        factor = factors.min() if policy == "not_larger" else factors.max()
        targets = [(size, float(factor)) for size in whole_numbers(np.floor(before * factor + 0.5))]
    if any(size > tables.LONGEST for size, _ in targets):
        after = [size for size, _ in targets]
        raise ArgumentError(f"cannot resize {lengths} to {after}; the limit is {tables.LONGEST:,}")
    return targets


def _changes(length: int, outputs: int, scale: float | None) -> bool:
    """Symbolic lengths that differ now need no guard, since `_table` copies an axis that keeps its length."""
    return (scale is None and hint_of(length) != hint_of(outputs)) or length != outputs


def _scaled(length: int, scale: float) -> int:
    """In float32, as in onnxruntime. That is exact for a whole scale, while the product is small."""
    if scale.is_integer() and length * int(scale) <= 2**24:
        return length * int(scale)
    if isinstance(length, Length):
        return length.symbols.opaque(_scaled, length, scale)
    return int(min(float(np.float32(length) * np.float32(scale)), 2.0**62))


def _table(method: _Method, axis: _Axis) -> Taps:
    positions, scale = axis.positions(method.transform), axis.scale
    if axis == (axis.outputs, axis.length, None, 0, 1):
        positions = np.arange(axis.length, dtype=np.float64)
    if method.rounding is None:
        stretch = max(1 / float(scale), 1) if method.antialias else 1
        return _interpolation(positions, axis.length, method.cubic, stretch, method.excludes_outside)
    rounding = method.rounding or ("ceil" if scale < 1 else "floor")
    return tables.picking(np.clip(_ROUNDINGS[rounding](positions), 0, axis.length - 1))


def _positions(
    transform: _Transform, length: int, outputs: int, scale: np.float32, start: float, end: float
) -> Array:
    """Where each output lies in the input. Float32, as in onnxruntime, settles ties between pixels alike."""
    places, last = np.arange(outputs, dtype=np.float32), np.float32(length - 1)
    match transform:
        case "asymmetric":
            found = places / scale
        case "tf_half_pixel_for_nn":
            found = (places + 0.5) / scale
        case "align_corners" | "pytorch_half_pixel" if outputs == 1:
            found = places
        case "align_corners":
            found = places * last / (outputs - 1)
        case "tf_crop_and_resize" if outputs == 1:
            found = places + (start + end) / 2 * last
        case "tf_crop_and_resize":
            found = start * last + places * (end - start) * last / (outputs - 1)
        case "half_pixel_symmetric":
            offset = length / 2 * (1 - outputs / (scale * length))
            found = (offset + (np.arange(outputs) + 0.5) / scale - 0.5).astype(np.float32)
        case _:
            found = (places + 0.5) / scale - 0.5
    return found.astype(np.float64)


def _interpolation(
    positions: Array, length: int, cubic: float | None, stretch: float, excludes_outside: bool
) -> Taps:
    """A triangle, or Keys's cubic with that coefficient. Antialiasing stretches it."""
    if cubic is None and stretch == 1:
        return tables.linear(positions, length)
    reach = math.ceil((1 if cubic is None else 2) * min(stretch, 2 * length))
    places = np.floor(positions).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(places - positions[:, None]) / stretch
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, cubic * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if excludes_outside:
        weights *= (places >= 0) & (places < length)
    total = weights.sum(1, keepdims=True)
    return Taps(
        np.where(weights != 0, np.clip(places, 0, length - 1), -1), weights / np.where(total, total, 1)
    )


@operator("Pad")
def pad(
    g: Graph, data: Value, pads: Sized, value: Known | None = None, axes: Known | None = None,
    *, mode: PadMode = "constant",
) -> Value:  # fmt: skip
    chosen = list(range(data.ndim)) if axes is None else axes_of(axes, data.ndim)
    numbers = whole_numbers(pads)
    if len(numbers) != 2 * len(chosen):
        raise ArgumentError(f"pads {numbers} do not suit {len(chosen)} axes")
    widths = dict(zip(chosen, zip(numbers, numbers[len(chosen) :], strict=False), strict=True))
    fill = 0 if value is None or not value.size else value.item()
    return g.pad(data, [widths.get(axis, (0, 0)) for axis in range(data.ndim)], mode, fill)


@operator("CenterCropPad")
def center_crop_pad(g: Graph, input: Value, shape: Known, *, axes: list[int] | None = None) -> Value:
    chosen = list(range(input.ndim)) if axes is None else axes_of(axes, input.ndim)
    widths = [(0, 0)] * input.ndim
    for axis, length in zip(chosen, whole_numbers(shape), strict=True):
        change = length - input.shape[axis]
        widths[axis] = int(change / 2), change - int(change / 2)
    return g.pad(input, widths)
