"""A separable filter over a stack of planes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....core.layout import Array, DType, Layout
from ....core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Problem
from ....core.resizing import resized, trial_shapes
from .. import elements
from ..axis import NOWHERE, AxisFilter
from ..trials import ASPECT, MOST_SHIFTED_PRODUCTS, TRIAL_PIXELS, extended, modest


@dataclass(frozen=True)
class PlaneProblem(Problem):
    """Both operands are (planes, height, width, channels), and a row's elements lie side by side."""

    input: Layout
    output: Layout
    y: AxisFilter
    x: AxisFilter
    #: What lies beyond a "constant" border. Zero under "renormalize".
    fill: float = 0.0
    #: Two boxes of odd size over integers of up to 16 bits, whose result is (sum + n // 2) // n.
    exact: bool = False
    #: precision="exact": the taps are used as they are, and a box is a sum followed by a true division.
    plain_sums: bool = False

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.input, self.output, self.y, self.x, self.fill, self.exact, self.plain_sums))

    @property
    def acc_type(self) -> DType:
        return elements.accumulator_type(self.input.dtype, self.output.dtype)

    @property
    def channels(self) -> int:
        return self.input.shape[3]

    @property
    def line(self) -> int:
        """The elements in a row."""
        return self.input.shape[2] * self.channels

    @property
    def is_box(self) -> bool:
        return self.y.is_box and self.x.is_box

    @property
    def largest_sum(self) -> int:
        """A bound on the magnitude of an exact box's sums, with room for rounding."""
        low, high = elements.limits(self.input.dtype)
        return (max(high, -low) + 1) * self.y.size * self.x.size

    @property
    def float_is_exact(self) -> bool:
        """False for an exact box whose sums float32 cannot hold."""
        return not self.exact or self.largest_sum <= 2**24

    @property
    def stays_in_range(self) -> bool:
        """Whether the results are averages of integers of the output's type, and so need no saturation."""
        dtype = self.input.dtype
        keeps_type = dtype.kind in "iu" and dtype == self.output.dtype and elements.holds(dtype, self.fill)
        return keeps_type and self.y.is_average and self.x.is_average

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import PLANE_ALGORITHMS

        return PLANE_ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {"input": self.input, "output": self.output}

    def tuning_key(self) -> str:
        kind = "exact box" if self.exact else "box" if self.is_box else "separable filter"
        shape = "x".join(map(str, self.input.shape))
        windows = f"{self.y.before}+{self.y.after} by {self.x.before}+{self.x.after}"
        aligned = f"aligned {row_alignment(self.input)} and {row_alignment(self.output)}"
        plain = ", plain sums" * self.plain_sums
        return f"{kind} {windows} of {shape} {self.input.dtype} to {self.output.dtype}, {aligned}{plain}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        image = operands["input"]
        values = []
        for plane, row, column, channel in zip(*points, strict=True):
            rows, down = self.y.window(row, image.shape[1])
            columns, across = self.x.window(column, image.shape[2])
            window = image[plane, rows[:, None], columns, channel].astype(np.float64)
            window[rows == NOWHERE] = window[:, columns == NOWHERE] = self.fill
            if self.exact:
                values.append((window.sum() + window.size // 2) // window.size)
            else:
                values.append(down @ window @ across)
        return elements.saturated(np.array(values, np.float64), self.output.dtype)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        (planes, height, width, channels), y, x = self.input.shape, self.y, self.x
        padded = planes * (height + y.size) * (width + x.size) * channels
        if padded > 2 * MOST_CHECKED_ELEMENTS or padded * (y.size + x.size) > 2 * MOST_SHIFTED_PRODUCTS:
            return None
        if self.exact:
            y, x = y.unscaled(), x.unscaled()
        image = extended(operands["input"], 1, y.before, y.after, y.mode, self.fill)
        image = extended(image, 2, x.before, x.after, x.mode, self.fill)
        count = np.ones(())
        for axis, one in (1, y), (2, x):
            length = self.input.shape[axis]
            image = np.einsum("...k,k->...", sliding_window_view(image, one.size, axis), one.taps)
            inside = np.full(length, one.taps.sum())
            if one.mode == "renormalize":
                inside = np.correlate(np.pad(np.ones(length), (one.before, one.after)), one.taps)
            inside = inside.reshape(-1, *[1] * (3 - axis))
            if self.exact:
                count = count * inside
            elif one.mode == "renormalize":
                image *= one.taps.sum() / inside
        if self.exact:
            image = (image + count // 2) // count
        return elements.saturated(image, self.output.dtype)

    def for_checking(self) -> "PlaneProblem":
        return replace(self, fill=modest(self.fill))

    def trials(self) -> Iterator["PlaneProblem"]:
        proportions = {0: 1 / 32, 1: 1.0, 2: ASPECT}
        for shape in trial_shapes(self.input.shape, proportions, TRIAL_PIXELS * min(self.channels, 4)):
            yield replace(
                self.for_checking(), input=resized(self.input, shape), output=resized(self.output, shape)
            )

    @property
    def tolerance(self) -> float:
        return 0.0 if self.exact else elements.tolerance(self.output.dtype)


def row_alignment(planes: Layout) -> int:
    """A power of two that divides the address of every row."""
    return planes._replace(shape=(*planes.shape[:2], 1), strides=(*planes.strides[:2], 1)).vector_bytes(2)
