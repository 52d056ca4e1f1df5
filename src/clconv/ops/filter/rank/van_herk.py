"""Minima and maxima over a box in a plane, with both axes in one pass over memory."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import NO_BARRIERS, Capabilities
from ....core.element_types import FLOAT32
from ....core.layout import DType, ceil_div, round_up
from ....core.problem import Candidate
from ....core.recipe import Arguments, Launch, Recipe, ints
from ...common.cpu.workers import Workers, useful_workers
from . import keys
from .problem import RankAlgorithm, RankProblem

#: A CPU's block of rows should stay in its second cache, and a strip should be long enough to prefetch well.
_BLOCK_BYTES, _STRIP_BYTES = 256 * 1024, (256, 4096)
_TASKS_PER_CORE = 4


class Strips(NamedTuple):
    lanes: int


class Tile(NamedTuple):
    threads: int
    height: int


class VanHerk(RankAlgorithm[Strips | Tile]):
    name = "van_herk"

    def refusal(self, problem: RankProblem, device: Capabilities) -> str | None:
        if problem.heights or problem.marks or not problem.is_extreme or math.prod(problem.window[:-2]) > 1:
            return "takes only the minimum or the maximum of a flat box"
        if device.kind != "cpu" and not device.has_barriers:
            return NO_BARRIERS
        return None if any(self.candidates(problem, device)) else "takes no box so wide on this device"

    def candidates(self, problem: RankProblem, device: Capabilities) -> Iterator[Candidate[Strips | Tile]]:
        *_, size_y, size_x = problem.window
        height, fixed = problem.shape[-3], keys.copy_seconds(problem, device) + keys.SPECIAL_SECONDS
        if device.kind == "cpu":
            for lanes in keys.lane_choices(device, problem.dtype):
                work = (18 + 3 * math.log2(size_x)) * problem.padded.size
                yield Candidate(Strips(lanes), fixed + work * keys.step_seconds(device, problem.dtype, lanes))
            return
        for tile in Tile(256, 16), Tile(256, 32), Tile(128, 16), Tile(512, 16), Tile(64, 16):
            fits = tile.height * (tile.threads + 4) * problem.dtype.itemsize <= device.usable_local_bytes
            if fits and tile.threads <= device.max_group and (strip := _gpu_strip(problem, tile)) > 0:
                staged = problem.size / (height * problem.line) * round_up(height, tile.height)
                staged *= ceil_div(problem.line, strip) * tile.threads
                work = 18 + 4 * size_y / _run(size_y, tile) + 2 * size_x / _run(size_x, tile)
                work *= 1 + tile.threads * tile.height / 2**15  # fewer large groups fit in a core
                yield Candidate(tile, fixed + staged * work * keys.step_seconds(device, problem.dtype, 1))

    def recipe(self, problem: RankProblem, device: Capabilities, parameters: Strips | Tile) -> Recipe:
        index = keys.index_type(problem.padded.size)
        if isinstance(parameters, Strips):
            return Recipe((_on_cpu(problem, device, parameters.lanes, index),))
        tile, (*_, size_y, size_x) = parameters, problem.window
        text = (
            keys.key_source(problem.dtype, index, 1, device)
            + source.defines(THREADS=tile.threads, HEIGHT=tile.height)
            + source.defines(RUN_Y=_run(size_y, tile), RUN_X=_run(size_x, tile))
            + source.include(__file__, "van_herk_gpu.cl")
        )
        arguments, tasks = _tiling(problem, index, _gpu_strip(problem, tile), tile.height)
        return Recipe((Launch(text, "van_herk", arguments, (tasks,), (tile.threads,)),))


def _run(size: int, tile: Tile) -> int:
    """How many windows share a middle. There are few choices, so that few kernels are compiled."""
    return next(run for run in (tile.height, 4, 1) if run <= size)


def _gpu_strip(problem: RankProblem, tile: Tile) -> int:
    """The outputs in a row of a tile: as many whole stretches as leave room for the halo."""
    stretch = tile.height * problem.channels
    return (tile.threads - (problem.window[-1] - 1) * problem.channels) // stretch * stretch


def _tiling(problem: RankProblem, index: DType, strip: int, band: int) -> tuple[Arguments, int]:
    """The arguments that both kernels start with, and the number of tiles."""
    strips, bands = ceil_div(problem.line, strip), ceil_div(problem.shape[-3], band)
    arguments = *keys.operands_and_coding(problem), *keys.axis_arguments(problem, 2, index)
    counts = *ints(problem.channels), *map(np.uint32, (strips, bands)), *ints(strip)
    return (*arguments, *counts), math.prod(problem.shape[:-3]) * bands * strips


def _on_cpu(problem: RankProblem, device: Capabilities, lanes: int, index: DType) -> Launch:
    *_, size_y, size_x = problem.window
    height, itemsize, halo = problem.shape[-3], problem.dtype.itemsize, (size_x - 1) * problem.channels
    widest = max(int(np.clip(_BLOCK_BYTES // size_y, *_STRIP_BYTES)) // itemsize, 2 * halo)
    strips = ceil_div(problem.line, widest)
    strip = round_up(ceil_div(problem.line, strips), lanes)
    number = useful_workers(device, 8 * problem.size / lanes, problem.operand_bytes)
    # Each band reads its halo again, so bands are cut short only as far as the cores need tasks.
    columns = math.prod(problem.shape[:-3]) * strips
    wanted = max(
        min(ceil_div(_TASKS_PER_CORE * number, columns), height // (8 * size_y)), ceil_div(number, columns)
    )
    band = ceil_div(height, wanted)
    arguments, tasks = _tiling(problem, index, strip, band)
    # An odd number of cache lines, so that a block's rows fall into different sets.
    pitch, staged = (
        (ceil_div(strip * itemsize, 64) | 1) * 64 // itemsize,
        round_up(strip + halo, lanes) + lanes,
    )
    slab = ceil_div((staged + (size_y + 1) * pitch) * itemsize, FLOAT32.itemsize)
    workers = Workers(min(number, tasks), tasks, slab, FLOAT32)
    text = keys.key_source(problem.dtype, index, lanes, device) + source.include(__file__, "van_herk_cpu.cl")
    arguments = *arguments, *ints(band, pitch, staged), *workers.arguments
    return Launch(text, "van_herk", arguments, (workers.number,), (1,))
