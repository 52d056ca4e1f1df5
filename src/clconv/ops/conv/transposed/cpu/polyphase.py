"""A strided depthwise transposed convolution on a CPU, with all its phases in one launch.

Such a layer waits for memory, and a launch for each phase would go through all of its arrays each time.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe, longs
from .....core.window import in_three_axes, windows_of
from ....common.cpu.workers import refusal_of
from ...composing import packing_seconds, repacking
from ...forward.cpu.boxes import whole_output
from ...forward.cpu.costs import Work
from ...forward.cpu.depthwise import CpuDepthwise, packed_by_lanes
from ...forward.cpu.workers import count_stores, lanes_of, worker_recipe
from ...params import Count
from ..problem import TransposedProblem

#: A line of the filter is unrolled, and each phase along it has an accumulator.
_MAX_TAPS, _MAX_STRIDE = 16, 8


class Rows(NamedTuple):
    """There is nothing to choose."""


class CpuPolyphase(Algorithm[TransposedProblem, Rows]):
    name = "polyphase"
    ranks = (2, 3)

    def refusal(self, problem: TransposedProblem, device: Capabilities) -> str | None:
        conv = problem.dense
        if refusal := refusal_of(device):
            return refusal
        if (conv.in_channels, conv.out_channels) != (1, 1):
            return "needs one input and one output channel in each group"
        if not 1 < max(problem.stride) <= _MAX_STRIDE or max(problem.dilation) > 1:
            return f"needs a stride from 2 to {_MAX_STRIDE}, and no dilation"
        if max(problem.taps) > _MAX_TAPS:
            return f"takes filters of at most {_MAX_TAPS} taps a side"
        return None

    def candidates(self, problem: TransposedProblem, device: Capabilities) -> list[Candidate[Rows]]:
        seconds = CpuDepthwise().seconds_of(_work(problem, device), problem.dense, device)
        if problem.weights_change:
            seconds += packing_seconds(_recipe(problem, device), problem.weight, device)
        return [Candidate(Rows(), seconds)]

    def recipe(self, problem: TransposedProblem, device: Capabilities, parameters: Rows) -> Recipe:
        recipe = _recipe(problem, device)
        return repacking(recipe) if problem.weights_change else recipe


def _recipe(problem: TransposedProblem, device: Capabilities) -> Recipe:
    conv = replace(problem.dense, windows=windows_of(problem.taps, problem.stride))
    lanes = lanes_of(conv, device)
    return worker_recipe(
        conv, device, source.include(__file__, "polyphase.cl"), whole_output(conv).lines, 0,
        packed_by_lanes(conv, device, lanes), *longs(*in_three_axes(problem.crop, 0)),
        counts={"GROUPS": Count(conv.groups, lanes)},
    )  # fmt: skip


def _work(problem: TransposedProblem, device: Capabilities) -> Work:
    conv = problem.dense
    vectors = conv.pixels * ceil_div(conv.groups, lanes_of(conv, device))
    products = vectors * math.prod(problem.taps) / math.prod(problem.stride)
    lines = products / problem.taps[-1]
    work = Work(whole_output(conv).lines, conv.least_bytes, conv.least_bytes)
    work.add(
        multiply_add=products, stall=2 * products, load=2 * products, loop=lines + vectors / problem.stride[-1],
        **count_stores(conv, device, conv.groups),
    )  # fmt: skip
    if conv.input.strides[1] != 1:
        work.add(scalar_copy=products / problem.stride[-1] * lanes_of(conv, device))
    return work
