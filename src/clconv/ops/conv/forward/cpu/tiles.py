"""Winograd's tiles, for the forward pass and the weight gradient: their sizes, their errors and `tiles.cl`."""

import math
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.element_types import accumulator_type
from .....core.layout import Shape, ceil_div
from .....core.window import Window, Windows, in_three_axes
from ...problem import ConvProblem
from ...winograd_matrices import MAX_LONE_PRODUCTS, MAX_PRODUCTS, Transforms, transforms
from .boxes import Box, whole_output
from .stage import StagedWindow, plain_axis
from .straight_line import product_source

_MAX_STRIDE, _MAX_SIGNAL_STRIDE, _MAX_SIGNAL_TAPS = 2, 8, 48
#: A tile's window along a row, which has a bit for each column in `zero_windows.cl`.
_MAX_REACH = 64
#: A kernel keeps one transformed tile, and one segment of a filter with its lines, on its stack.
_MAX_TILE_PRODUCTS = 512
MAX_SEGMENT_TAPS, MAX_SEGMENT_LINES = 196, 49
_MAX_STEM_CHANNELS, _LEAST_STEM_TAPS = 4, 5
#: The share of the tolerance that the expected error may take.
_SAFE_SHARE = 0.5


class TileAxis(NamedTuple):
    outputs: int
    #: The taps are cut into this many segments of `taps` each, whose products add as those of channels do.
    segments: int
    taps: int
    #: That of a segment's transforms, which is 1 where the segments are the phases of the layer's stride.
    stride: int
    #: The inputs that a tile reads through one segment, and through all.
    window: int
    reach: int
    products: int

    @property
    def matrices(self) -> Transforms:
        return transforms(self.outputs, self.taps, self.stride)


class Tiling:
    """One size of tile for one filter. Get it from `tiling_of`."""

    def __init__(self, windows: Windows, size: Shape, phases: int) -> None:
        self.windows = deep, down, across = in_three_axes(windows, Window())
        self.size = depth, height, width = in_three_axes(size, 1)
        longest = (MAX_LONE_PRODUCTS + 1 - width) * across.stride
        #: Above 1, the rows and the columns each have a segment for every phase of their stride, which this is.
        self.phases = phases
        if phases > 1:
            face = _phased_axis(down, height), _phased_axis(across, width)
        else:
            face = _axis(down, height, 1), _axis(across, width, ceil_div(across.size, longest))
        # A tile of one plane takes each of the filter's planes as a segment.
        self.axes = self.deep, self.down, self.across = (
            _axis(deep, depth, deep.size if depth == 1 else 1),
            *face,
        )
        self.products = math.prod(axis.products for axis in self.axes)
        self.segments = math.prod(axis.segments for axis in self.axes)
        self.error_growth = math.prod(_error_growth(a.outputs, a.taps, a.stride) for a in self.axes)
        #: Whether the transform along the rows is longer than one could be beside another.
        self.is_long = width + ceil_div(across.size, across.stride) - 1 > MAX_PRODUCTS

    def grid(self, problem: ConvProblem) -> Box:
        """The tiles along each axis of the output. Each phase of a dilation has its own."""
        batch, *size = whole_output(problem)
        axes = zip(size, self.windows, self.size, strict=True)
        return Box(batch, *(min(n, w.dilation) * ceil_div(n, w.dilation * tile) for n, w, tile in axes))

    def staged(self, tiles: int) -> StagedWindow:
        """The window of so many tiles that continue each other along a row."""
        extra = 0, 0, (tiles - 1) * self.across.outputs * self.windows[-1].stride
        axes = zip(self.axes, extra, self.windows, strict=True)
        return StagedWindow(*(plain_axis(axis.reach + more, 1, 1, w.dilation) for axis, more, w in axes))

    def is_accurate(self, problem: ConvProblem, roundings: float) -> bool:
        """Whether the expected error on random data is well within the tolerance, after so many roundings."""
        eps = float(np.finfo(accumulator_type(problem.dtype)).eps)
        return self.error_growth * math.sqrt(roundings) * 0.21 * eps <= _SAFE_SHARE * problem.tolerance

    def folded_planes(self, channels: int, lanes: int) -> int:
        """How many of the filter's planes share one vector, and so one transform."""
        planes = self.deep.segments
        return max(n for n in range(1, min(planes, max(lanes // channels, 1)) + 1) if planes % n == 0)

    def folded_segments(self, channels: int, lanes: int) -> int:
        """The same for all segments. The phases of a row are neighbouring pixels, which one vector may hold."""
        is_short = self.phases * channels <= lanes
        return self.folded_planes(channels, lanes) * (self.phases if is_short else 1)

    def input_vectors(self, channels: int, lanes: int) -> int:
        """The vectors that a tile's input transform goes through."""
        return self.segments // self.folded_segments(channels, lanes) * ceil_div(channels, lanes)

    def source(self, staged_channels: int, lanes: int, *roles: str, staged_as: str | None = None) -> str:
        """The macros of `tiles.cl`, and `ROLE_along_d`, `_h` and `_w` for each of the transforms' roles.

        `staged_as` is an expression for the number of channels.
        """
        text = self.staged(1).source(staged_as or staged_channels)
        text += source.defines(
            PHASES=self.phases, FOLDED_PLANES=self.folded_planes(staged_channels, lanes),
            FOLDED_SEGMENTS=self.folded_segments(staged_channels, lanes),
        )  # fmt: skip
        for name, axis in zip("DHW", self.axes, strict=True):
            sizes = {
                "TILE": axis.outputs, "SEGMENTS": axis.segments, "SEGMENT_TAPS": axis.taps, "WINDOW": axis.window,
                "REACH": axis.reach, "PRODUCTS": axis.products,
            }  # fmt: skip
            text += source.defines(**{f"{size}_{name}": value for size, value in sizes.items()})
            text += "".join(_transform_source(role, name.lower(), axis) for role in roles)
        return text


@lru_cache(maxsize=1024)
def _tiling(windows: Windows, size: Shape, phases: int) -> Tiling:
    return Tiling(windows, size, phases)


def tiling_of(problem: ConvProblem, size: Shape) -> Tiling:
    """`size` is a tile's outputs along each of the problem's axes."""
    return _tiling(problem.windows, size, _phases(problem))


def _phases(problem: ConvProblem) -> int:
    """The `Tiling.phases`. As segments, phases take a few more products but a quarter of the output transforms.

    That pays in a stem, with its few input channels and large filter.
    """
    is_stem = (
        problem.rank == 2
        and problem.in_channels <= _MAX_STEM_CHANNELS
        and min(problem.taps) >= _LEAST_STEM_TAPS
    )
    return _MAX_STRIDE if is_stem and set(problem.stride) == {_MAX_STRIDE} else 1


def filter_refusal(problem: ConvProblem, most_phase_taps: int) -> str | None:
    """Why no tile suits this filter. Along a filter of one line, taps may be more and strides longer."""
    if problem.tap_lines == 1 and problem.stride[-1] < problem.taps[-1] <= _MAX_SIGNAL_TAPS:
        is_fit = problem.stride[-1] <= _MAX_SIGNAL_STRIDE
        return None if is_fit else f"needs a stride of at most {_MAX_SIGNAL_STRIDE}"
    if max(problem.stride[-2:]) > _MAX_STRIDE:
        return f"needs a stride of at most {_MAX_STRIDE}"
    if max(map(_phase_taps, problem.windows[-2:])) > most_phase_taps or not any(tilings(problem, 2)):
        return f"needs a filter whose longer side is more than the stride, and at most {most_phase_taps} times it"
    return None


def tilings(problem: ConvProblem, most_outputs: int) -> tuple[Tiling, ...]:
    """The tiles that save products. Along an axis without taps to share, a tile is one output long."""
    return _tilings(problem.windows, most_outputs, _phases(problem))


@lru_cache(maxsize=1024)
def _tilings(windows: Windows, most_outputs: int, phases: int) -> tuple[Tiling, ...]:
    deep, down, across = in_three_axes(windows, Window())
    lengths = range(2, most_outputs + 1)

    def length(window: Window, most: int) -> int:
        return max(1, min(most, MAX_PRODUCTS + 1 - _phase_taps(window))) if _phase_taps(window) > 1 else 1

    faces = [(length(down, n), length(across, n)) for n in lengths]
    if deep.size == down.size == 1:
        faces += [(1, n) for n in range(2, 7) if _phase_taps(across) > 1]
    depths = [1, *(length(deep, n) for n in range(2, 7) if deep.stride <= _MAX_STRIDE)]
    found = []
    for depth, face in dict.fromkeys(product(depths, faces)):
        tiling = _tiling(windows, (depth, *face)[-len(windows) :], phases)
        lines = tiling.deep.taps * tiling.down.taps
        fits = lines <= MAX_SEGMENT_LINES and lines * tiling.across.taps <= MAX_SEGMENT_TAPS
        fits &= tiling.products <= _MAX_TILE_PRODUCTS and tiling.across.reach <= _MAX_REACH
        if fits and max(tiling.size) > 1:
            found.append(tiling)
    return tuple(found)


def _phase_taps(window: Window) -> int:
    return ceil_div(window.size, window.stride)


def _axis(window: Window, outputs: int, segments: int) -> TileAxis:
    taps, stride = ceil_div(window.size, segments), window.stride
    products, length = transforms(outputs, taps, stride).input.shape
    return TileAxis(outputs, segments, taps, stride, length, length + window.size - taps, products)


def _phased_axis(window: Window, outputs: int) -> TileAxis:
    """Each phase is a filter at stride 1 over its own inputs. A zero fills up one that is a tap short."""
    taps = _phase_taps(window)
    products, length = transforms(outputs, taps).input.shape
    return TileAxis(outputs, window.stride, taps, 1, length, length * window.stride, products)


@cache
def _error_growth(outputs: int, taps: int, stride: int) -> float:
    return transforms(outputs, taps, stride).error_growth


@cache
def _transform_source(role: str, name: str, axis: TileAxis) -> str:
    """The weight gradient runs the output's and the weights' transforms backward, which transposes them."""
    input, weight, output = axis.matrices
    matrix = {"input": input, "output": output, "gradient": output.T, "weight": weight.T}[role]
    return product_source(f"{role}_along_{name}", matrix)
