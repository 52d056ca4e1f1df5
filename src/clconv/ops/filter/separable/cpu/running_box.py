"""A wide box of integers on a CPU, from running sums."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .....core.capabilities import Capabilities
from .....core.element_types import FLOAT64
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe, ints
from ... import elements
from ...elements import INT32
from ..passes import LAUNCH_SECONDS, Pass
from ..problem import PlaneProblem
from .strips import ROW_OVERHEAD, Tiling, padded_line, strip_launch

#: The longest row, in elements. Each work-item holds three whole rows of accumulators.
_MAX_RUNNING_LINE = 2**22


class Bands(NamedTuple):
    for_each_core: int


class RunningStrips(Algorithm[PlaneProblem, Bands]):
    name = "running_box"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        if device.kind != "cpu":
            return "is for CPUs"
        if not problem.exact:
            return "takes only boxes of integers of up to 16 bits"
        if problem.line + (problem.x.size + 16) * problem.channels > _MAX_RUNNING_LINE:
            return f"takes rows of at most {_MAX_RUNNING_LINE:,} elements"
        prefix = problem.largest_sum // problem.x.size * (problem.input.shape[2] + problem.x.size)
        if problem.largest_sum >= 2**31 and not (device.has("float64") and prefix < 2**53):
            return "cannot add up so large a box"
        return None

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[Bands]]:
        pass_ = _running(problem)
        width = elements.lanes(device, pass_.acc_type)
        vectors, halo = problem.line / width, (problem.x.size - 1) * problem.channels
        row = ROW_OVERHEAD + vectors * (30 + _period(pass_, device)) + 4 * halo
        for bands in map(Bands, (1, 4)):
            tiling = _whole_rows(pass_, device, bands)
            task = tiling.band * row + problem.y.size * vectors * 3
            waves = ceil_div(tiling.tasks, device.compute_units)
            seconds = waves * task / (2 * device.clock_hz) + pass_.memory_seconds(device) + LAUNCH_SECONDS
            yield Candidate(bands, seconds)

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: Bands) -> Recipe:
        pass_ = _running(problem)
        tiling, period = _whole_rows(pass_, device, parameters), _period(pass_, device)
        lead, line_pitch = round_up(period * problem.channels, 16), padded_line(pass_, tiling) + 32
        n = elements.lanes(device, pass_.acc_type)
        # Prefixes may overflow 32 bits, and their differences are still right.
        wrapping = (
            f"as_int{n}(as_uint{n}(a) sign as_uint{n}(b))" if pass_.acc_type == INT32 else "((a) sign (b))"
        )
        front, slot = f"#define WRAPPING(a, sign, b) {wrapping}\n", tiling.pitch + 2 * (lead + line_pitch)
        rest = ints(period, lead, line_pitch)
        return Recipe((strip_launch("running_box", pass_, device, tiling, slot, front, *rest),))


def _running(problem: PlaneProblem) -> Pass:
    return Pass.boxed(problem, INT32 if problem.largest_sum < 2**31 else FLOAT64)


def _period(pass_: Pass, device: Capabilities) -> int:
    """The fewest pixels that fill whole vectors."""
    width = elements.lanes(device, pass_.acc_type)
    return width // math.gcd(pass_.problem.channels, width)


def _whole_rows(pass_: Pass, device: Capabilities, bands: Bands) -> Tiling:
    planes, height, width, channels = pass_.input.shape
    band = ceil_div(height, ceil_div(bands.for_each_core * device.compute_units, planes))
    return Tiling(width, band, round_up(width * channels, 64), planes * ceil_div(height, band))
