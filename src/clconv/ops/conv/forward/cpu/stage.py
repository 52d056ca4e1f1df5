"""The windows of the input that `stage.cl` copies for boxes of output pixels."""

from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.window import Window, in_three_axes
from ...problem import ConvProblem
from .boxes import Box
from .workers import lanes_of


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


class StagedWindow(NamedTuple):
    planes: Axis
    rows: Axis
    columns: Axis

    @property
    def lines(self) -> int:
        """The rows in all its planes."""
        return self.planes.length * self.rows.length

    @property
    def pixels(self) -> int:
        return self.lines * self.columns.length

    def pitches(self, channels: int) -> tuple[int, int]:
        """The values from one plane to the next, and from one row to the next."""
        return self.rows.length * self.columns.length * channels, self.columns.length * channels

    def source(self, channels: int | str) -> str:
        """`stage.cl` and its macros, which do not depend on the axes' lengths."""
        planes, rows, columns = self
        text = source.defines(
            STAGED_C=channels, COLUMNS_ADJOIN=columns.is_plain, PLANE_STEP=planes.output_step,
            ROW_STEP=rows.output_step, COLUMN_STEP=columns.output_step, TAP_STEP_D=planes.tap_step,
            TAP_STEP_H=rows.tap_step, TAP_STEP_W=columns.tap_step,
        )  # fmt: skip
        for name, axis in zip(("PLANE", "ROW", "COLUMN"), self, strict=True):
            text += f"#define {name}_AT(i) {axis.distance}\n"
        return text + source.include(__file__, "stage.cl")


def three_windows(problem: ConvProblem) -> tuple[Window, Window, Window]:
    return in_three_axes(problem.windows, Window())


def window_axis(window: Window, outputs: int) -> Axis:
    """One axis of the window to stage for so many outputs.

    It is a contiguous range of the input, unless stride or dilation would leave most of that unread. Then it holds
    each output's own taps, as im2col does.
    """
    taps, stride, dilation, _ = window
    span = window.extent(outputs)
    if stride <= taps and span <= outputs * taps:
        return plain_axis(span, stride, dilation)
    return Axis(outputs * taps, taps, 1, f"((i) / {taps} * {stride} + (i) % {taps} * {dilation})")


def window_of(problem: ConvProblem, box: Box) -> StagedWindow:
    """What one image of the box reads."""
    return StagedWindow(*map(window_axis, three_windows(problem), box[1:]))


def plain_axis(length: int, output_step: int, tap_step: int, every: int = 1) -> Axis:
    """An axis that takes each `every`-th element of the input."""
    return Axis(length, output_step, tap_step, "(i)" if every == 1 else f"((i) * {every})")


def count_copies(
    problem: ConvProblem, device: Capabilities, rows: float, columns: Axis, channels: int
) -> dict[str, float]:
    """The events of staging so many rows."""
    lanes, (_, channel_step, *_, column_step) = lanes_of(problem, device), problem.input.strides
    values = rows * columns.length * channels
    is_run = columns.is_plain and column_step == channels and (channel_step == 1 or channels == 1)
    if is_run or (channel_step == 1 and channels >= lanes):
        return {"staged_row": rows, "copy": values / lanes}
    if columns.is_plain and column_step == 1 and channels >= 8 and problem.in_size[-1] >= 4:
        return {"staged_row": rows, "transposed_copy": values / 8}
    return {"staged_row": rows, "scalar_copy": values, "pixel": values / channels * (not columns.is_plain)}
