"""Small footprints: a selection network that is compiled for the footprint and the rank."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import NO_BARRIERS, Capabilities
from ....core.element_types import FLOAT32
from ....core.layout import ceil_div, round_up
from ....core.problem import Candidate
from ....core.recipe import Arguments, Launch, Recipe
from ...common.cpu.workers import Workers, useful_workers
from . import keys
from .problem import AXES, RankAlgorithm, RankProblem
from .selection import Network, selection_network

#: A longer network would not fit a GPU's registers.
_MOST_TAPS, _MOST_STEPS = 225, 6000
_MOST_WINDOW = 1024
#: A CPU's compiler takes seconds for a long network, which must then pay for itself within this many calls.
_QUICK_STEPS, _SECONDS_TO_COMPILE_STEP, _CALLS = 1000, 1.3e-3, 100
#: A CPU's tile, with its halo, should stay in the first cache.
_CPU_STAGED_BYTES = 24 * 1024


class Tile(NamedTuple):
    height: int
    width: int
    #: The outputs, above one another, that one pass through the network gives.
    run: int
    lanes: int


class SelectionNetwork(RankAlgorithm[Tile]):
    name = "network"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        if problem.heights:
            return "takes only flat footprints"
        if len(problem.window) > AXES or problem.window[0] > 1:
            return "takes at most three axes"
        if problem.taps > _MOST_TAPS or math.prod(problem.window) > _MOST_WINDOW:
            return f"takes at most {_MOST_TAPS} elements, in a window of {_MOST_WINDOW:,}"
        if device.kind != "cpu" and not device.has_barriers:
            return NO_BARRIERS
        return None if any(self.candidates(problem, device)) else "needs more local memory"

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Tile]]:
        *_, height, _, _ = problem.shape
        for tile in _tiles(problem, device):
            steps = len(_network(problem, tile.run).steps)
            if steps > _MOST_STEPS and tile.run > 1:
                continue
            staged = math.prod(_staged_shape(problem, tile)) / (tile.height * tile.width)
            columns = round_up(problem.line, tile.lanes if device.kind == "cpu" else tile.width)
            outputs = problem.size / (height * problem.line) * round_up(height, tile.run) * columns
            work = steps / tile.run * _spill_slowdown(problem, device, steps) + 6 * staged
            seconds = outputs * work * keys.step_seconds(device, problem.dtype, tile.lanes)
            if device.kind == "cpu":  # whose loads and comparisons go through different ports
                seconds = seconds / 2 + max(steps - _QUICK_STEPS, 0) * _SECONDS_TO_COMPILE_STEP / _CALLS
            fixed = keys.copy_seconds(problem, device) + keys.SPECIAL_SECONDS * (1 + steps / _QUICK_STEPS)
            yield Candidate(tile, seconds + fixed)

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Tile) -> Recipe:
        tile, index = parameters, keys.index_type(problem.size)
        _, size_z, size_y, size_x = problem.window
        staged = _staged_shape(problem, tile)
        text = (
            keys.key_source(problem.dtype, index, tile.lanes, device)
            + source.defines(HEIGHT=tile.height, WIDTH=tile.width, RUN=tile.run, PITCH=staged[-1])
            + source.defines(CHANNELS=problem.channels, SIZE_Z=size_z, SIZE_Y=size_y, SIZE_X=size_x)
            + _network(problem, tile.run).source
            + source.include(__file__, "network.cl")
        )
        batch, depth, height, _, _ = problem.shape
        strips, bands = ceil_div(problem.line, tile.width), ceil_div(height, tile.height)
        tasks = batch * depth * bands * strips
        arguments: Arguments = (
            *keys.operands_and_coding(problem),
            *keys.axis_arguments(problem, 3, index),
            *map(np.uint32, (strips, bands)),
        )
        if device.kind != "cpu":
            return Recipe((Launch(text, "network", arguments, (tasks,), (tile.width,)),))
        number = useful_workers(device, problem.size * problem.taps / tile.lanes, problem.operand_bytes)
        slab = ceil_div(math.prod(staged) * problem.dtype.itemsize, FLOAT32.itemsize)
        workers = Workers(min(number, tasks), tasks, slab, FLOAT32)
        return Recipe((Launch(text, "network", (*arguments, *workers.arguments), (workers.number,), (1,)),))


def _spill_slowdown(problem: RankProblem, device: Capabilities, steps: int) -> float:
    """A network holds about a window of values at once. A CPU spills them to its first cache, which costs little."""
    if device.kind == "cpu":
        return 1 + steps / 4000
    registers = (problem.taps + 20) * ceil_div(problem.dtype.itemsize, 4)
    return 1 if problem.is_extreme or registers <= device.architecture.most_registers else 8


def _tiles(problem: RankProblem, device: Capabilities) -> Iterator[Tile]:
    _, size_z, size_y, _ = problem.window
    itemsize, is_one_row = problem.dtype.itemsize, problem.shape[-3] == 1
    for run in (1,) if is_one_row else (8, 4, 2, 1):
        if device.kind == "cpu":
            row_bytes = min(max(_CPU_STAGED_BYTES // (size_z * (run + size_y - 1)), 512), 4096)
            width = (1 << row_bytes.bit_length() - 1) // itemsize
            yield from (Tile(run, width, run, lanes) for lanes in keys.lane_choices(device, problem.dtype))
            continue
        for height, width in [(1, 256), (1, 64)] if is_one_row else [(16, 128), (8, 128), (16, 64), (8, 32)]:
            tile = Tile(height, width, run, 1)
            fits = math.prod(_staged_shape(problem, tile)) * itemsize <= device.usable_local_bytes
            if fits and width <= device.max_group:
                yield tile


def _staged_shape(problem: RankProblem, tile: Tile) -> tuple[int, int, int]:
    _, size_z, size_y, size_x = problem.window
    return (
        size_z,
        tile.height + size_y - 1,
        round_up(tile.width + (size_x - 1) * problem.channels, tile.lanes),
    )


def _network(problem: RankProblem, run: int) -> Network:
    cells = frozenset((y, z, x) for _, z, y, x in np.argwhere(problem.footprint).tolist())
    # A minimum's keys are inverted.
    return selection_network(cells, problem.rank or problem.taps - 1, run)
