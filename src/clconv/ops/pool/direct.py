"""Pooling in which each work-item reads whole windows. It takes any layout, on any device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import ELEMENT_TYPES, STORAGE_ONLY
from ...core.layout import ceil_div
from ...core.problem import Algorithm, Candidate
from ...core.recipe import Launch, Recipe, longs
from ..common.vectors import has_ampere_ptx, lanes
from . import params
from .problem import PoolProblem

_GPU_GROUP = 128
_CPU_TASK_CHANNELS = 256


class Box(NamedTuple):
    """The outputs of one work-item."""

    rows: int
    columns: int


class Direct(Algorithm[PoolProblem, Box]):
    name = "direct"
    ranks = (2, 3)

    def refusal(self, problem: PoolProblem, device: Capabilities) -> str | None:
        return params.long_sum_refusal(problem)

    def candidates(self, problem: PoolProblem, device: Capabilities) -> Iterator[Candidate[Box]]:
        is_cpu, width = device.kind == "cpu", _width(problem, device)
        if problem.has_channels_inside:  # a CPU prefetches badly along one vector of a large window
            waste = 2.0 if is_cpu and math.prod(problem.taps[-2:]) > 25 else 1.0
        else:  # a GPU's neighbouring work-items read a window's width apart
            waste = 1.0 if is_cpu else min(max(problem.taps[-1] / 3, 1), 8)
        for box in (Box(4, 64), Box(1, 64), Box(1, 4)) if is_cpu else (Box(1, 1), Box(2, 1), Box(4, 1)):
            items = math.prod(_grid(problem, device, box))
            loads = problem.output.size * problem.area / (items * width)
            yield Candidate(box, params.estimate(problem, device, items, loads, waste))

    def recipe(self, problem: PoolProblem, device: Capabilities, parameters: Box) -> Recipe:
        is_cpu, grid = device.kind == "cpu", _grid(problem, device, parameters)
        tasks, group_size = math.prod(grid), 1 if is_cpu else min(_GPU_GROUP, device.max_group)
        has_few_channels = is_cpu and problem.has_channels_inside and problem.channels <= 4
        text = (
            params.params_source(problem, device, _width(problem, device), tasks)
            + params.channel_lanes(problem, device)
            + source.defines(
                ROWS=parameters.rows,
                COLUMNS=parameters.columns,
                TASK_CHANNELS=_task_channels(problem, device),
                IS_CPU=is_cpu,
                FEW_CHANNELS=problem.channels if has_few_channels else 0,
            )
            + _packed_macros(problem, device)
            + source.include(__file__, "direct.cl")
        )
        arguments = *params.params_arguments(problem), *longs(*grid[1:])
        return Recipe((Launch(text, "pool", arguments, (ceil_div(tasks, group_size),), (group_size,)),))


def _packed_macros(problem: PoolProblem, device: Capabilities) -> str:
    is_aligned = _width(problem, device) == lanes(problem.output, 1, device) == 8
    if (
        problem.kind != "max"
        or problem.dtype not in STORAGE_ONLY
        or not has_ampere_ptx(device)
        or not is_aligned
    ):
        return ""
    lowest = np.full(2, -np.inf, problem.dtype).view(np.uint32)[0]
    return source.defines(
        PACKED_MAX=f'"max.NaN.{ELEMENT_TYPES[problem.dtype].short_name}x2"', PACKED_LOWEST=f"{lowest:#x}u"
    )


def _width(problem: PoolProblem, device: Capabilities) -> int:
    if device.kind == "cpu" and problem.has_channels_inside:
        return min(params.widest_vector(problem, device), 1 << problem.channels.bit_length() - 1)
    return params.whole_channel_vectors(problem, device)


def _task_channels(problem: PoolProblem, device: Capabilities) -> int:
    return (
        _CPU_TASK_CHANNELS
        if device.kind == "cpu" and problem.has_channels_inside
        else _width(problem, device)
    )


def _grid(problem: PoolProblem, device: Capabilities, box: Box) -> tuple[int, int, int, int]:
    """The number of output planes, and the tasks of one along its channels, rows and columns."""
    batch, channels, *depth, height, width = problem.output.shape
    channel_tasks = ceil_div(channels - _width(problem, device) + 1, _task_channels(problem, device))
    return batch * math.prod(depth), channel_tasks, ceil_div(height, box.rows), ceil_div(width, box.columns)
