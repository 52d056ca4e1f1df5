"""Boxes: the blocks of output pixels into which the CPU's kernels cut a layer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core.layout import ceil_div
from .....core.window import in_three_axes
from ...problem import ConvProblem


class Box(NamedTuple):
    images: int
    planes: int
    rows: int
    columns: int

    @property
    def pixels(self) -> int:
        return self.images * self.planes * self.rows * self.columns

    @property
    def lines(self) -> int:
        """The rows in all its planes and images."""
        return self.images * self.planes * self.rows

    def count_in(self, whole: "Box") -> int:
        """How many such boxes cover `whole`."""
        return math.prod(map(ceil_div, whole, self))


def whole_output(problem: ConvProblem) -> Box:
    return Box(problem.batch, *in_three_axes(problem.out_size, 1))


def even_part(length: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `length`."""
    return ceil_div(length, ceil_div(length, max(most, 1)))


def boxes_of(whole: Box, most_pixels: int, multiple: int) -> Iterator[Box]:
    """A few boxes of about `most_pixels` or fewer. One that cuts the rows has a `multiple` of columns."""
    batch, depth, height, width = whole
    if depth * height * width <= most_pixels:
        yield Box(even_part(batch, most_pixels // (depth * height * width)), depth, height, width)
    elif height * width <= most_pixels:
        yield Box(1, even_part(depth, most_pixels // (height * width)), height, width)
    else:
        # Neighbouring planes share most of their input.
        for planes in dict.fromkeys(
            even_part(depth, n) for n in (1, 2, 4) if n == 1 or 32 * n <= most_pixels
        ):
            for rows, columns in _rectangles(height, width, most_pixels // planes, multiple):
                yield Box(1, planes, rows, columns)


def _rectangles(height: int, width: int, most_pixels: int, multiple: int) -> Iterator[tuple[int, int]]:
    if width <= most_pixels:
        yield most_pixels // width, width
        yield even_part(height, most_pixels // width), width
    for rows in {1, even_part(height, math.isqrt(most_pixels) // 2)}:
        if rows * width > most_pixels:
            columns = even_part(ceil_div(width, multiple), most_pixels // rows // multiple) * multiple
            yield rows, min(width, columns)
