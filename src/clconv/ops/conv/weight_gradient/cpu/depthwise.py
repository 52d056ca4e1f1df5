"""The weight gradient of depthwise layers, with a vector of channels in each register."""

import math
from functools import partial
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Recipe, longs
from ....common.cpu.workers import refusal_of
from ...forward.cpu.boxes import even_part, whole_output
from ...forward.cpu.stage import window_of
from ...forward.cpu.workers import lanes_of
from ...problem import ConvProblem
from ..formulation import Formulation
from ..problem import WeightGradientProblem
from . import tasks

_BOX_PIXELS = 256
_LONGEST_SPLIT = 4096
#: The pixels in a strip. Seven suit the widths that halving 224 gives.
_STRIPS = 8, 7


class Share(NamedTuple):
    #: The channels of one task.
    channels: int
    split_k: int


class CpuDepthwise(Algorithm[WeightGradientProblem, Share]):
    name = "depthwise"
    ranks = (2, 3)

    def refusal(self, problem: WeightGradientProblem, device: Capabilities) -> str | None:
        conv = problem.forward
        if (conv.in_channels, conv.out_channels) != (1, 1):
            return "needs one input and one output channel in each group"
        return refusal_of(device)

    def candidates(self, problem: WeightGradientProblem, device: Capabilities) -> list[Candidate[Share]]:
        conv, lanes = problem.forward, lanes_of(problem.forward, device)
        vectors, found = ceil_div(conv.groups, lanes), []
        boxes = tasks.box_for(conv, _BOX_PIXELS).count_in(whole_output(conv))
        for most in 32, 128:
            channels = lanes * even_part(vectors, most // lanes)
            parts = ceil_div(conv.groups, channels)
            # Memory serves whole pixels faster than parts of them.
            copying = tasks.COPY * (1 + math.prod(conv.stride)) * (1 + (parts > 1) * 32 / channels)
            cycles = conv.pixels * vectors * (conv.gemm_k * tasks.MULTIPLY_ADD + copying)
            for split_k in tasks.useful_splits(parts, boxes, _LONGEST_SPLIT, device):
                seconds = tasks.split_seconds(
                    cycles, conv.weight.size * tasks.DELIVERY, parts, split_k, device
                )
                found.append(Candidate(Share(channels, split_k), seconds))
        return tasks.best_few(found)

    def recipe(self, problem: WeightGradientProblem, device: Capabilities, parameters: Share) -> Recipe:
        conv, (channels, split_k) = problem.forward, parameters
        box = tasks.box_for(conv, _BOX_PIXELS)
        recipe_of = partial(
            tasks.task_recipe, Formulation(problem), device, parts=ceil_div(conv.groups, channels), split_k=split_k,
            box=box, boxes=box.count_in(whole_output(conv)), across_groups=True,
        )  # fmt: skip
        if pixels := _strip_pixels(conv, device, box.columns):
            text = source.defines(PIXELS=pixels, SLICE=channels) + source.include(
                __file__, "depthwise_strips.cl"
            )
            return recipe_of(text, slab=2 * channels * conv.gemm_k)
        most = device.vector_registers - 3
        window, run = window_of(conv, box), even_part(conv.taps[-1], most)
        text = window.source(channels)
        text += source.defines(RUN=run, ROWS=_largest_factor(conv.taps[-2], most // run))
        size = round_up(window.pixels * channels, 16)
        return recipe_of(
            text + source.include(__file__, "depthwise.cl"), *longs(*window.pitches(channels), size),
            slab=size + channels * conv.gemm_k,
        )  # fmt: skip


def _strip_pixels(conv: ConvProblem, device: Capabilities, columns: int) -> int:
    """The strip of `depthwise_strips.cl` for rows of so many `columns`, or 0 if the input must be staged."""
    is_channels_last = conv.input.strides[1] == conv.output.strides[1] == 1
    is_plain = max(conv.dilation) == 1 and max(conv.stride) <= 2 and conv.groups % lanes_of(conv, device) == 0
    if not is_channels_last or not is_plain or conv.taps[-1] > device.vector_registers - max(_STRIPS) - 1:
        return 0
    # What is left of a row goes a pixel at a time, each for about half a strip's time.
    return min(_STRIPS, key=lambda pixels: columns // pixels + columns % pixels / 2)


def _largest_factor(number: int, most: int) -> int:
    return max(n for n in range(1, most + 1) if number % n == 0)
