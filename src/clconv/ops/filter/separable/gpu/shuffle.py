"""Small filters on a GPU without local memory: neighbours exchange their sums by sub-group shuffles."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Argument, Recipe, ints, longs
from ..problem import PlaneProblem
from . import columns, costs

_MAX_RADIUS = 3
_FEW_REGISTERS, _MAX_REGISTERS = 80, 180
#: The rows to prefetch where a kernel needs so many registers that occupancy is too low to hide a load's latency.
_AHEAD = 3

_PTX = """
#define SUB_GROUP_ATTRIBUTE
#define SUB_GROUP_SIZE 32
#define SUB_GROUPS (THREADS / 32)
#define SUB_GROUP ((int)get_local_id(0) / 32)
#define LANE ((int)get_local_id(0) % 32)
inline float from_below(float v, int lanes) {
    float taken;
    asm volatile("shfl.sync.up.b32 %0, %1, %2, 0, -1;" : "=f"(taken) : "f"(v), "r"(lanes));
    return taken;
}
inline float from_above(float v, int lanes) {
    float taken;
    asm volatile("shfl.sync.down.b32 %0, %1, %2, 31, -1;" : "=f"(taken) : "f"(v), "r"(lanes));
    return taken;
}
"""
_SUB_GROUPS = f"""
{source.include(__file__, "../../../common/sub_groups.cl")}
#define SUB_GROUP_SIZE ((int)get_sub_group_size())
#define SUB_GROUPS ((int)get_num_sub_groups())
#define SUB_GROUP ((int)get_sub_group_id())
#define LANE ((int)get_sub_group_local_id())
"""
#: Each form of the shuffle, by the feature that it needs, in order of preference.
_FORMS = {
    "ptx": _PTX,
    "subgroup_shuffle_relative": _SUB_GROUPS
    + "#define from_below sub_group_shuffle_up\n#define from_above sub_group_shuffle_down\n",
    "subgroup_shuffle": _SUB_GROUPS
    + "#define from_below(v, lanes) sub_group_shuffle(v, (uint)max(LANE - (lanes), 0))\n"
    + "#define from_above(v, lanes) sub_group_shuffle(v, (uint)min(LANE + (lanes), SUB_GROUP_SIZE - 1))\n",
}


class ShuffleTile(NamedTuple):
    threads: int
    #: A work-item's share, in rows and in words of a row.
    rows: int
    words: int


class Shuffle(Algorithm[PlaneProblem, ShuffleTile]):
    name = "shuffle"

    def is_default_on(self, device: Capabilities) -> bool:
        return device.has("ptx")

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        if not any(map(device.has, _FORMS)):
            return "needs sub-group shuffles"
        found = columns.refusal(problem, device, _MAX_RADIUS)
        return found or (
            None if any(self.candidates(problem, device)) else "cannot reach so far within a sub-group"
        )

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[ShuffleTile]]:
        taps, sizes = 2 * columns.radii(problem).y + 1, (128, 256) if device.max_group >= 128 else (64,)
        for threads, repeats, word_count in itertools.product(sizes, (1, 2, 4, 8), (4, 2)):
            tile = ShuffleTile(threads, repeats * taps, word_count)
            fits = threads <= device.max_group and _registers(problem, tile) <= _MAX_REGISTERS
            if fits and 4 * _margin(problem, tile) <= _least_size(device):
                yield Candidate(tile, costs.seconds(problem, device, _counts(problem, device, tile)))

    def period(self, problem: PlaneProblem, parameters: ShuffleTile, axis: int) -> int | None:
        return {0: 1, 1: 2 * columns.radii(problem).y + 1}.get(axis)

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: ShuffleTile) -> Recipe:
        tile, form = parameters, next(filter(device.has, _FORMS))
        front = _FORMS[form] + source.defines(
            WORDS=tile.words,
            AHEAD=_AHEAD * (_registers(problem, tile) > _FEW_REGISTERS),
            MARGIN=_margin(problem, tile),
            FRAME=_frame(problem, tile),
            SPAN=_span(problem, device, tile),
        )
        front += columns.register_limit(device, tile.threads, _registers(problem, tile))
        if form != "ptx":
            required = "__attribute__((intel_reqd_sub_group_size(16)))"
            front += source.defines(SUB_GROUP_ATTRIBUTE=required * device.has("required_subgroup_size"))
        frame_groups, band_groups = _groups(problem, device, tile)
        rest: tuple[Argument, ...] = *ints(tile.rows), *longs(_inner(problem, tile)), *ints(band_groups)
        return columns.recipe(
            "shuffle", problem, device, front, frame_groups + band_groups, tile.threads, *rest
        )


def _least_size(device: Capabilities) -> int:
    """The smallest sub-group to allow for. Where a kernel cannot ask for a size, it is an old Mali's."""
    return device.architecture.subgroup_size or (16 if device.has("required_subgroup_size") else 4)


def _elements(problem: PlaneProblem, tile: ShuffleTile) -> int:
    return tile.words * 4 // problem.input.dtype.itemsize


def _registers(problem: PlaneProblem, tile: ShuffleTile) -> int:
    """Roughly, for each work-item."""
    y_radius, x_radius = columns.radii(problem)
    held = (2 * y_radius + 1) * _elements(problem, tile) + 2 * x_radius * problem.channels + 32
    frame = 2 * (2 * y_radius + 1) * (2 * x_radius + 1) + 30
    return max(held + 8 * (tile.words < 4), frame, _FEW_REGISTERS)


def _margin(problem: PlaneProblem, tile: ShuffleTile) -> int:
    """The work-items at each end of a sub-group that only compute its halo."""
    return ceil_div(columns.radii(problem).x * problem.channels, _elements(problem, tile))


def _span(problem: PlaneProblem, device: Capabilities, tile: ShuffleTile) -> int:
    """The elements of a row that a work-group owns: one piece for each sub-group, if they have the likeliest size."""
    size = 16 if _least_size(device) == 16 else 32
    return tile.threads // size * (size - 2 * _margin(problem, tile)) * _elements(problem, tile)


def _frame(problem: PlaneProblem, tile: ShuffleTile) -> int:
    """The elements that the bands leave at the left, so that their stores start on a sector of 32 bytes."""
    return round_up(_margin(problem, tile) * _elements(problem, tile), 32 // problem.input.dtype.itemsize)


def _inner(problem: PlaneProblem, tile: ShuffleTile) -> int:
    """The elements of a row that the bands cover."""
    elements = _elements(problem, tile)
    return max((problem.line // elements - _margin(problem, tile)) * elements - _frame(problem, tile), 0)


def _groups(problem: PlaneProblem, device: Capabilities, tile: ShuffleTile) -> tuple[int, int]:
    """The number of work-groups for the frame, and for the bands."""
    (planes, height, _, _), inner = problem.input.shape, _inner(problem, tile)
    bands = planes * ceil_div(height, tile.rows) * ceil_div(inner, _span(problem, device, tile))
    return ceil_div(planes * height * (problem.line - inner), tile.threads), bands


def _counts(problem: PlaneProblem, device: Capabilities, tile: ShuffleTile) -> costs.StreamCounts:
    (y_radius, x_radius), elements = columns.radii(problem), _elements(problem, tile)
    for_each_element = 2 * y_radius + 2 * x_radius + 3.5 + problem.exact + sum(costs.piecemeal(problem))
    row = elements * for_each_element + 4 * x_radius * problem.channels + 24
    frame_groups, band_groups = _groups(problem, device, tile)
    frame = frame_groups * (12 * (2 * y_radius + 1) * (2 * x_radius + 1) + 200)
    groups = band_groups or frame_groups
    instructions = (band_groups * (tile.rows * row + 6 * y_radius * elements + 100) + frame) / groups
    # Bands this short run side by side, so the cache serves most of the rows that they share.
    reads = 1 + 0.5 * y_radius / tile.rows + (tile.rows > 4 * y_radius + 2) * 0.15
    return costs.StreamCounts(groups, tile.threads, _registers(problem, tile), instructions, tile.rows, reads)
