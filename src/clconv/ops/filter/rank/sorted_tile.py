"""Wide medians and other ranks of a box on a GPU, from one sort for each tile of outputs."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import NO_BARRIERS, Capabilities
from ....core.layout import Layout, Shape, ceil_div
from ....core.problem import Candidate
from ....core.recipe import Arguments, Launch, Operand, Recipe, Scratch, Table, ints, struct_of
from . import keys
from .padded import PaddedInput
from .problem import AXES, RankAlgorithm, RankProblem

#: A position in a region has 16 bits.
_LEAST_BITS, _MOST_BITS = 9, 16
_MASK_WORDS = 2304
#: Work-groups for each core, where regions lie in global memory.
_SLABS_PER_CORE = 4


class Region(NamedTuple):
    """The binary logarithms of its sides."""

    z_bits: int
    y_bits: int
    x_bits: int

    @property
    def size(self) -> int:
        return 1 << sum(self)


class SortedTile(RankAlgorithm[Region]):
    name = "sorted_tile"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        if device.kind != "gpu":
            return "is for GPUs"
        if problem.marks or problem.is_extreme or len(problem.window) > AXES or problem.window[0] > 1:
            return "takes only a box of up to three axes, and no minimum or maximum"
        if not device.has_barriers:
            return NO_BARRIERS
        if device.usable_local_bytes < 4 * _MASK_WORDS:
            return "needs more local memory"
        return None if any(_regions(problem)) else "takes no box so wide"

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Region]]:
        padded, found = PaddedInput(problem, device, 1), []
        for region in _regions(problem):
            tile, words, bits = _tile(problem, region), region.size // 32, sum(region)
            sorting = region.size * bits * (bits + 1) * _sorting_cost(problem, device, region)
            work = sorting + 160 * sum(tile) * words + math.prod(tile) * (6 * words + 150)
            seconds = max(_tasks(problem, tile), device.cores) * work * padded.step_seconds
            found.append(Candidate(region, padded.seconds + seconds + keys.SPECIAL_SECONDS))
        return iter(sorted(found, key=lambda candidate: candidate.seconds)[:4])

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Region) -> Recipe:
        padded, region, tile = PaddedInput(problem, device, 1), parameters, _tile(problem, parameters)
        is_local, threads, tasks = (
            _is_local(problem, device, region),
            min(256, device.max_group),
            _tasks(problem, tile),
        )
        groups = tasks if is_local else min(tasks, _SLABS_PER_CORE * device.cores)
        axes = zip(
            problem.shape[1:-1],
            problem.padded.strides[1:-1],
            Layout.dense(problem.shape, problem.dtype).strides[1:-1],
            problem.window[1:],
            tile,
            (region.y_bits + region.x_bits, region.x_bits, 0),
            ((1 << bits) - 1 for bits in region),
            strict=True,
        )
        arguments: Arguments = (
            padded.scratch,
            Operand("output"),
            keys.coding(problem),
            *(struct_of(*map(padded.index.type, fields)) for fields in axes),
            *ints(problem.channels, region.size, problem.rank),
            np.uint32(tasks),
            Table(b"") if is_local else Scratch("slabs", groups * _region_bytes(problem, region)),
        )
        constants = source.defines(THREADS=threads, MASK_WORDS=_MASK_WORDS, LOCAL_SIZE=region.size * is_local)
        text = padded.source("sorted_tile.cl", constants)
        return Recipe((padded.pad(text), Launch(text, "sorted_tile", arguments, (groups,), (threads,))))


def _regions(problem: RankProblem) -> Iterator[Region]:
    """Every region that holds a window and whose masks fit. An unfiltered axis gets a side of one."""
    least = [(size - 1).bit_length() for size in problem.window[1:]]
    spare = max(_LEAST_BITS - sum(least), 0) + 3
    for sides in itertools.product(*(range(bits, bits + 1 + spare * (bits > 0)) for bits in least)):
        region = Region(*sides)
        fits = _LEAST_BITS <= sum(region) <= _MOST_BITS and problem.taps < region.size
        if fits and sum(_tile(problem, region)) <= _MASK_WORDS:
            yield region


def _tile(problem: RankProblem, region: Region) -> Shape:
    return tuple((1 << bits) - size + 1 for bits, size in zip(region, problem.window[1:], strict=True))


def _tasks(problem: RankProblem, tile: Shape) -> int:
    return math.prod(map(ceil_div, problem.shape, (1, *tile, 1)))


def _region_bytes(problem: RankProblem, region: Region) -> int:
    """A key, a position and an output's remaining rank for each element."""
    return region.size * (problem.dtype.itemsize + 4)


def _sorting_cost(problem: RankProblem, device: Capabilities, region: Region) -> int:
    """Measured on an H200, where slabs of over 64 KB no longer stay in the first cache."""
    return 5 if _is_local(problem, device, region) else 12 if _region_bytes(problem, region) <= 2**16 else 34


def _is_local(problem: RankProblem, device: Capabilities, region: Region) -> bool:
    return _region_bytes(problem, region) + 4 * _MASK_WORDS <= device.usable_local_bytes
