"""Boxes of output pixels, and the windows of the input that `stage.cl` copies for them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from ...problem import ConvProblem
from .workers import lanes_of


class Box(NamedTuple):
    images: int
    rows: int
    columns: int

    @property
    def pixels(self) -> int:
        return self.images * self.rows * self.columns

    def count(self, problem: ConvProblem) -> int:
        """How many such boxes cover the output."""
        return math.prod(map(ceil_div, (problem.batch, *problem.out_size), self))


class Axis(NamedTuple):
    """One axis of a staged window."""

    length: int
    #: The distances in the window between neighbouring outputs, and between neighbouring taps.
    output_step: int
    tap_step: int
    #: A C expression in `i`: how far the window's i-th element lies from its first, in the input.
    distance: str

    @property
    def is_plain(self) -> bool:
        return self.distance == "(i)"


def window_axis(problem: ConvProblem, axis: int, outputs: int) -> Axis:
    """One axis of the window to stage for so many outputs.

    It is a contiguous range of the input, unless stride or dilation would leave most of that unread. Then it holds
    each output's own taps, as im2col does.
    """
    taps, stride, dilation, _ = window = problem.windows[axis]
    span = window.extent(outputs)
    if stride <= taps and span <= outputs * taps:
        return plain_axis(span, stride, dilation)
    return Axis(outputs * taps, taps, 1, f"((i) / {taps} * {stride} + (i) % {taps} * {dilation})")


def window_of(problem: ConvProblem, box: Box) -> tuple[Axis, Axis]:
    return window_axis(problem, 0, box.rows), window_axis(problem, 1, box.columns)


def stage_source(rows: Axis, columns: Axis, channels: int) -> str:
    constants = source.defines(
        STAGED_C=channels, COLUMNS_ADJOIN=columns.is_plain, ROW_STEP=rows.output_step,
        COLUMN_STEP=columns.output_step, TAP_STEP_H=rows.tap_step, TAP_STEP_W=columns.tap_step,
    )  # fmt: skip
    distances = f"#define ROW_AT(i) {rows.distance}\n#define COLUMN_AT(i) {columns.distance}\n"
    return constants + distances + source.include(__file__, "stage.cl")


def count_copies(
    problem: ConvProblem, device: Capabilities, rows: float, columns: Axis, channels: int
) -> dict[str, float]:
    """The events of staging so many rows."""
    lanes, (_, channel_step, _, column_step) = lanes_of(problem, device), problem.input.strides
    values = rows * columns.length * channels
    is_run = columns.is_plain and column_step == channels and (channel_step == 1 or channels == 1)
    if is_run or (channel_step == 1 and channels >= lanes):
        return {"staged_row": rows, "copy": values / lanes}
    if columns.is_plain and column_step == 1 and channels >= 8 and problem.in_size[1] >= 4:
        return {"staged_row": rows, "transposed_copy": values / 8}
    return {"staged_row": rows, "scalar_copy": values, "pixel": values / channels * (not columns.is_plain)}


def plain_axis(length: int, output_step: int, tap_step: int, every: int = 1) -> Axis:
    """An axis that takes each `every`-th element of the input."""
    return Axis(length, output_step, tap_step, "(i)" if every == 1 else f"((i) * {every})")


def even_part(length: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `length`."""
    return ceil_div(length, ceil_div(length, max(most, 1)))


def boxes_of(problem: ConvProblem, most_pixels: int, multiple: int) -> Iterator[Box]:
    """A few boxes of about `most_pixels` or fewer. One that cuts the rows has a `multiple` of columns."""
    (height, width), batch = problem.out_size, problem.batch
    if height * width <= most_pixels:
        yield Box(even_part(batch, most_pixels // (height * width)), height, width)
        return
    if width <= most_pixels:
        yield Box(1, most_pixels // width, width)
        yield Box(1, even_part(height, most_pixels // width), width)
    for rows in {1, even_part(height, math.isqrt(most_pixels) // 2)}:
        if rows * width > most_pixels:
            yield Box(
                1,
                rows,
                min(width, even_part(ceil_div(width, multiple), most_pixels // rows // multiple) * multiple),
            )
