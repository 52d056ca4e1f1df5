"""Medians and other ranks of a box of bytes on a CPU. In a plane, the time does not grow with the box."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32
from ....core.layout import ceil_div
from ....core.problem import Candidate
from ....core.recipe import Recipe, ints
from ...common.cpu.workers import Workers, refusal_of
from . import keys
from .padded import PaddedInput
from .problem import RankAlgorithm, RankProblem

#: A column has a coarse histogram and 16 fine ones, each of 16 counts of 16 bits.
_COLUMN_BYTES, _MOST_COUNT = 17 * 32, 2**16 - 1


class Strip(NamedTuple):
    pixels: int
    lanes: int


class Histogram(RankAlgorithm[Strip]):
    name = "histogram"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        if problem.dtype.itemsize > 1 or problem.marks or problem.is_extreme or min(problem.window[-2:]) == 1:
            return "takes only a box of 8-bit elements over adjacent axes, and no minimum or maximum"
        return refusal_of(device) or (
            f"takes at most {_MOST_COUNT:,} elements" if problem.taps > _MOST_COUNT else None
        )

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Strip]]:
        padded = PaddedInput(problem, device, keys.lane_choices(device, problem.dtype)[-1])
        *stack, size_y, size_x = problem.window
        for pixels in 256, 512, 1024:
            strip, band, tasks = _tiling(problem, device, pixels)
            updates = (strip + size_x) * (math.prod(stack) * (band + size_y) * (8 + pixels / 256) + 17)
            cycles = updates + band * (22 * strip + 4 * size_x + 100)
            seconds = ceil_div(tasks, device.compute_units) * cycles / device.clock_hz
            yield Candidate(Strip(pixels, padded.lanes), padded.seconds + seconds + keys.SPECIAL_SECONDS)

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Strip) -> Recipe:
        padded, (strip, band, tasks) = (
            PaddedInput(problem, device, parameters.lanes),
            _tiling(problem, device, parameters.pixels),
        )
        slab = (strip + problem.window[-1]) * _COLUMN_BYTES // FLOAT32.itemsize
        workers = Workers(min(device.compute_units, tasks), tasks, slab, FLOAT32)
        text, offsets = (
            padded.source("histogram.cl"),
            padded.offsets(np.argwhere(problem.footprint[..., :1, :1])),
        )
        launch = padded.over_windows(
            text, "histograms", offsets, *ints(problem.rank, strip, band), *workers.arguments
        )
        return Recipe((padded.pad(text), replace(launch, groups=(workers.number,))))


def _tiling(problem: RankProblem, device: Capabilities, pixels: int) -> tuple[int, int, int]:
    """A task's width and height, and the number of tasks. Bands are cut only as far as the cores need tasks."""
    *stack, height, width, channels = problem.shape
    strips = ceil_div(width, pixels)
    columns = math.prod(stack) * strips * channels
    band = ceil_div(height, ceil_div(4 * device.compute_units, columns))
    return ceil_div(width, strips), band, columns * ceil_div(height, band)
