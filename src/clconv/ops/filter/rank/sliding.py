"""Wide medians and other ranks on a CPU. The time for an output grows with the footprint's edge, not its area."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....core.capabilities import Capabilities
from ....core.element_types import FLOAT32
from ....core.layout import Array, Layout, Shape, ceil_div, round_up
from ....core.problem import Candidate
from ....core.recipe import Arguments, Launch, Operand, Recipe, Table, ints
from ...common.cpu.workers import Workers, refusal_of
from . import keys
from .padded import PaddedInput
from .problem import RankAlgorithm, RankProblem


class Region(NamedTuple):
    #: A tile with its halo is about this many times as large as the window.
    windows: int
    lanes: int


class Sliding(RankAlgorithm[Region]):
    name = "sliding"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        return refusal_of(device) or ("takes no minimum or maximum" if problem.is_extreme else None)

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Region]]:
        padded = PaddedInput(problem, device, keys.lane_choices(device, problem.dtype)[-1])
        edge = min(len(_edges(problem, axis)[0]) for axis in _filtered(problem))
        for windows in 4, 8, 16, 32:
            tile = _tile(problem, windows)
            region, tasks = math.prod(_region(problem, tile)), _tasks(problem, tile)
            # Cycles to sort the region, and for each output to flip bits and to count through words.
            sorting = (region + 256) * (6 + 5 * problem.dtype.itemsize) * (1 + region / 2**17)
            search = region / problem.taps * math.sqrt(edge) / 32
            cycles = sorting + math.prod(tile) * (45 + 5 * edge + search)
            seconds = ceil_div(tasks, device.compute_units) * cycles / device.clock_hz
            yield Candidate(Region(windows, padded.lanes), padded.seconds + seconds + keys.SPECIAL_SECONDS)

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Region) -> Recipe:
        padded, tile = PaddedInput(problem, device, parameters.lanes), _tile(problem, parameters.windows)
        region, tasks = Layout.dense(_region(problem, tile), problem.dtype), _tasks(problem, tile)
        output_strides = Layout.dense(problem.shape, problem.dtype).strides
        axes = np.transpose([problem.shape, (*tile, 1), problem.padded.strides, output_strides])
        moves, edges = _snake(problem, tile, region.strides, output_strides[:-1])
        # A bit, two positions and a key for each element of the region.
        slab = round_up(region.size, 64) * (1 + 8 * (8 + problem.dtype.itemsize)) // 32
        workers = Workers(min(device.compute_units, tasks), tasks, slab, FLOAT32)

        def table(values: Array, dtype: "np.dtype | type" = padded.index) -> Arguments:
            return Table(values.astype(dtype).tobytes()), *ints(len(values))

        arguments: Arguments = (
            padded.scratch,
            Operand("output"),
            keys.coding(problem),
            *table(axes),
            *table(padded.offsets(np.indices(region.shape).reshape(len(tile), -1).T)),
            *table(np.argwhere(problem.footprint) @ region.strides, np.int32),
            *table(moves),
            Table(edges.astype(np.int32).tobytes()),
            *ints(problem.rank),
            *workers.arguments,
        )
        text = padded.source("sliding.cl")
        return Recipe((padded.pad(text), Launch(text, "sliding", arguments, (workers.number,), (1,))))


def _filtered(problem: RankProblem) -> list[int]:
    return [axis for axis, size in enumerate(problem.window) if size > 1]


def _tile(problem: RankProblem, windows: int) -> Shape:
    """Equal tiles, of one channel, that extend only along the filtered axes."""
    growth = max(windows, 256 / math.prod(problem.window)) ** (1 / len(_filtered(problem)))
    most = [round(size * (growth - 1)) + 1 if size > 1 else 1 for size in problem.window]
    return tuple(
        ceil_div(length, ceil_div(length, n)) for length, n in zip(problem.shape, most, strict=False)
    )


def _region(problem: RankProblem, tile: Shape) -> Shape:
    return tuple(length + size - 1 for length, size in zip(tile, problem.window, strict=True))


def _tasks(problem: RankProblem, tile: Shape) -> int:
    return math.prod(map(ceil_div, problem.shape, (*tile, 1)))


def _edges(problem: RankProblem, axis: int) -> tuple[Array, Array]:
    """The cells that leave the window and those that enter it, when it moves on by one along `axis`."""
    changes = np.diff(problem.footprint.astype(np.int8), axis=axis, prepend=0, append=0)
    return np.argwhere(changes > 0), np.argwhere(changes < 0)


def _snake(problem: RankProblem, tile: Shape, strides: Shape, output_strides: Shape) -> tuple[Array, Array]:
    """sliding.cl's Moves and their edges. The snake runs along the axis on which the fewest cells change."""
    pairs = {axis: np.stack(_edges(problem, axis), 1) @ strides for axis in _filtered(problem)}
    path = np.zeros((1, len(tile)), np.int64)
    for axis in sorted(pairs, key=lambda axis: (len(pairs[axis]), -axis)):
        turns = np.stack([path, path[::-1]])[np.arange(tile[axis]) % 2]
        turns[..., axis] = np.arange(tile[axis])[:, None]
        path = turns.reshape(-1, len(tile))
    steps = np.diff(path, axis=0, prepend=0)
    moves = np.zeros((len(path), 4), np.int64)
    # A move backwards undoes the move forwards from where it ends.
    moves[:, 0], moves[:, 1] = path @ output_strides, (path - np.maximum(steps, 0)) @ strides
    edges: list[Array] = []
    for axis, forwards in pairs.items():
        for direction in 1, -1:
            first = sum(map(len, edges))
            edges.append(forwards[:, ::direction].ravel())
            moves[steps[:, axis] == direction, 2:] = first, first + forwards.size
    return moves, np.concatenate(edges)
