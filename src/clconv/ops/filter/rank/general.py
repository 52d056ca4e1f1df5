"""The algorithms that take any flat footprint as data, in any number of axes, so that none compiles a kernel."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Array
from ....core.problem import Candidate
from ....core.recipe import Recipe, ints
from . import keys
from .padded import PaddedInput
from .problem import RankAlgorithm, RankProblem

#: Each table of `Chords` spans this many times more elements than the one before.
_WIDENING = 4


class Vectors(NamedTuple):
    lanes: int


class Spans(NamedTuple):
    lanes: int
    #: The tables of maxima beyond the input itself.
    levels: int


def _flat_source(padded: PaddedInput) -> str:
    problem = padded.problem
    has_wide_counts = (
        padded.lanes > 1 and not problem.is_extreme and problem.taps >= 256**problem.dtype.itemsize
    )
    return padded.source("general.cl", source.defines(WIDE_COUNTS=has_wide_counts))


class RadixSelect(RankAlgorithm[Vectors]):
    """Counts through the window once for each bit of the result."""

    name = "radix_select"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        return "takes no minimum or maximum" if problem.is_extreme else None

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Vectors]]:
        itemsize = problem.dtype.itemsize
        for lanes in keys.lane_choices(device, problem.dtype):
            padded = PaddedInput(problem, device, lanes)
            per_tap = 3 if lanes == 1 else 8 if problem.taps >= 256**itemsize else 1.5
            work = padded.outputs * (8 * itemsize + 1) * (per_tap * problem.taps + 4)
            yield Candidate(Vectors(lanes), padded.seconds + work * padded.step_seconds)

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Vectors) -> Recipe:
        padded = PaddedInput(problem, device, parameters.lanes)
        text, offsets = _flat_source(padded), padded.offsets(np.argwhere(problem.footprint))
        return Recipe(
            (padded.pad(text), padded.over_windows(text, "radix_select", offsets, *ints(problem.rank)))
        )


class Chords(RankAlgorithm[Spans]):
    """A minimum or a maximum, after Urbach and Wilkinson (2008).

    The footprint is cut into chords, which are runs of elements along one axis. Tables hold the maxima of 4, 16, 64 and
    more consecutive elements, so that a chord of any length takes at most four look-ups.
    """

    name = "chords"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        return None if problem.is_extreme and not problem.heights else "takes only a flat minimum or maximum"

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Spans]]:
        _, _, lengths = _chords(problem)
        for levels in range(int(_levels(lengths, None).max()) + 1):
            own = _levels(lengths, levels)
            look_ups = int(np.ceil(lengths / _WIDENING**own).sum())
            for lanes in keys.lane_choices(device, problem.dtype):
                padded = PaddedInput(problem, device, lanes, max(_tables(own)) + 1)
                if levels and padded.nbytes > device.max_buffer:
                    continue
                work = 2 * padded.outputs * look_ups * padded.step_seconds
                widening = levels * (padded.seconds / 2 + keys.SPECIAL_SECONDS)
                yield Candidate(Spans(lanes, levels), padded.seconds + widening + work)

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Spans) -> Recipe:
        axis, starts, lengths = _chords(problem)
        own = _levels(lengths, parameters.levels)
        tables = _tables(own)
        padded = PaddedInput(problem, device, parameters.lanes, max(tables) + 1)
        text, stride = _flat_source(padded), problem.padded.strides[axis]
        places, launches = padded.table_size * np.array(tables), [padded.pad(text)]
        for level in range(1, len(tables)):
            step = _WIDENING ** (level - 1) * stride
            count = problem.padded.size + stride - _WIDENING * step
            numbers = places[level - 1], places[level], step, count, padded.pieces(count)
            arguments = padded.scratch, *map(padded.index.type, numbers)
            launches.append(padded.over_pieces(text, "widen", arguments, 1, count))
        # Each chord's look-ups lie a span apart, and its last is moved back to end with the chord.
        spans = _WIDENING**own
        counts = -(-lengths // spans)
        chord = np.repeat(np.arange(len(lengths)), counts)
        number = np.arange(len(chord)) - (np.cumsum(counts) - counts)[chord]
        along = np.minimum(number * spans[chord], (lengths - spans)[chord])
        offsets = (places[own] + padded.offsets(starts))[chord] + along * stride
        return Recipe((*launches, padded.over_windows(text, "maximum", offsets)))


def _chords(problem: RankProblem) -> tuple[int, Array, Array]:
    """The axis along which the footprint has the fewest chords, and each one's first cell and length."""
    found = []
    for axis in reversed(range(len(problem.window))):
        edges = np.diff(np.moveaxis(problem.footprint, axis, -1).astype(np.int8), prepend=0, append=0)
        starts, ends = np.argwhere(edges > 0), np.argwhere(edges < 0)
        found.append((axis, np.insert(starts[:, :-1], axis, starts[:, -1], 1), (ends - starts)[:, -1]))
    return min(found, key=lambda chords: len(chords[2]))


def _levels(lengths: Array, most: int | None) -> Array:
    """For each chord, the widest table that fits within it."""
    return np.asarray(np.clip((np.frexp(lengths)[1].astype(np.int64) - 1) // 2, 0, most))


def _tables(levels: Array) -> list[int]:
    """Where each level lies. One that no chord reads gives up its place once the next has been made from it."""
    places, read = [0], set(levels.tolist())
    for level in range(1, max(read) + 1):
        taken = {place for earlier, place in enumerate(places) if earlier in read or earlier == level - 1}
        places.append(min(set(range(level + 1)) - taken))
    return places
