"""A transposed convolution with few output channels, as one plain convolution whose channels hold all the phases.

The input is then read once and not once for each phase, and the tiles are fuller. A last launch, a pixel shuffle,
puts the phases in their places. This is also called sub-pixel convolution.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ....core import source
from ....core.architectures import HOPPER
from ....core.capabilities import Capabilities
from ....core.layout import Layout, ceil_div, channels_last, round_up
from ....core.precision import NOT_EXACT
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Argument, Launch, Operand, Recipe, Scratch, ints, longs
from ....core.window import in_three_axes, windows_of
from ..composing import in_sequence, repacking, rewired
from ..params import kernel_params
from ..problem import ConvProblem
from .phases import as_image_if_possible, ranked
from .problem import TransposedProblem

_MAX_CHANNELS = 32
_MAX_STRIDE = 8
_MAX_PHASES = 64
_GPU_GROUP = 128
_CPU_RUN = 256
_CANDIDATES = 4
#: What the two extra launches take, and each pixel of the last.
_LAUNCHES_SECONDS = {"cpu": 40e-6, "gpu": 5e-6}
_PIXEL_CYCLES = {"cpu": 15, "gpu": 1}


class Inner(NamedTuple):
    """The choice for the plain convolution."""

    algorithm: str
    parameters: str


class Shuffled(Algorithm[TransposedProblem, Inner]):
    name = "shuffled"
    ranks = (2, 3)

    def refusal(self, problem: TransposedProblem, device: Capabilities) -> str | None:
        if problem.groups > 1 or problem.output.shape[1] > _MAX_CHANNELS:
            return f"takes one group of at most {_MAX_CHANNELS} output channels"
        if max(problem.dilation) > 1 or not 1 < max(problem.stride) <= _MAX_STRIDE:
            return f"needs a stride from 2 to {_MAX_STRIDE}, and no dilation"
        if math.prod(problem.stride) > _MAX_PHASES:
            return f"takes strides whose product is at most {_MAX_PHASES}"
        conv = _merged(problem, device)
        if problem.is_exact and _pads_weights(problem, conv):
            return NOT_EXACT  # a NaN times a zero of that padding would reach too many outputs
        return "does not crop so much" if min(map(min, conv.padding)) < 0 else None

    def candidates(self, problem: TransposedProblem, device: Capabilities) -> Iterator[Candidate[Inner]]:
        conv, pixels = _merged(problem, device), problem.dense.pixels
        extra = (
            _LAUNCHES_SECONDS[device.kind] + (conv.output.nbytes + problem.output.nbytes) / device.memory_rate
        )
        extra += pixels * _PIXEL_CYCLES[device.kind] / (device.cores * device.clock_hz)
        inner = ranked(as_image_if_possible(conv), device, True)[:_CANDIDATES]
        for algorithm, (parameters, seconds) in inner:
            # An algorithm that is no default here stays behind the pick, but for `image` on Hopper, where it has run.
            may_lead = algorithm.name == "image" and device.architecture == HOPPER
            least = 0 if may_lead else inner[0][1].seconds
            yield Candidate(_named(algorithm, parameters), max(seconds, least) + extra)

    def recipe(self, problem: TransposedProblem, device: Capabilities, parameters: Inner) -> Recipe:
        conv = _merged(problem, device)
        viewed = as_image_if_possible(conv)
        algorithm, setting = next(
            (a, s) for a, (s, _) in ranked(viewed, device, True) if _named(a, s) == parameters
        )
        weights = Scratch("merged weights", conv.weight.nbytes, like_operand=True)
        phases = Scratch("phases", conv.output.nbytes, like_operand=True)
        wiring: dict[Argument, Argument] = {Operand("weight"): weights, Operand("output"): phases}
        product = (
            rewired(launch, lambda a: wiring.get(a, a))
            for launch in algorithm.recipe(viewed, device, setting).launches
        )

        strided = replace(problem.dense, windows=windows_of(problem.taps, problem.stride))
        common, is_cpu = kernel_params(strided, device), device.kind == "cpu"
        run, group = (_CPU_RUN, 1) if is_cpu else (1, min(_GPU_GROUP, device.max_group))
        is_plain_sum = algorithm.refusal(replace(viewed, is_exact=True), device) is None
        restores_zeros = _pads_weights(problem, conv) and not is_plain_sum
        text = (
            common.source
            + source.defines(RUN=run, MERGED_C=conv.out_channels, RESTORES_ZEROS=restores_zeros)
            + source.include(__file__, "shuffled.cl")
        )

        def launch(kernel: str, tasks: int, *arguments: Argument) -> Launch:
            return Launch(text, kernel, arguments, (ceil_div(tasks, run * group),), (group,))

        # The tap that the first phase applies to the first input of its window.
        firsts = [
            crop + w.padding[0] * s
            for crop, w, s in zip(problem.crop, conv.windows, problem.stride, strict=True)
        ]
        strides = longs(*problem.weight.strides[:2], *in_three_axes(problem.weight.strides[2:], 0))
        window = ints(*in_three_axes(conv.taps, 1), *in_three_axes(firsts, 0))
        merging = launch("merge_weights", conv.weight.size, Operand("weight"), *strides, weights, *window)
        crop = longs(*in_three_axes(problem.crop, 0))
        placing = Recipe((launch("place_phases", problem.dense.pixels, *common.arguments, phases, *crop),))
        return in_sequence(
            [Recipe((merging, *product)), repacking(placing) if problem.weights_change else placing]
        )


def _named(algorithm: Algorithm[Any, Any], parameters: Any) -> Inner:
    return Inner(algorithm.name, str(tuple(parameters)))


def _pads_weights(problem: TransposedProblem, merged: ConvProblem) -> bool:
    """Whether some phase has fewer taps than the merged window, so that zeros fill its weights up."""
    return any(taps * w.stride > w.size for taps, w in zip(merged.taps, problem.windows, strict=True))


def _merged(problem: TransposedProblem, device: Capabilities) -> ConvProblem:
    """The plain convolution that computes all the phases.

    Its pixel j holds the outputs from `j * stride` on. Its window spans the inputs that any of those reads.
    """
    sizes, taps, padding = [], [], []
    for axis in range(problem.rank):
        stride, crop = problem.stride[axis], problem.crop[axis]
        first, last = (
            ceil_div(crop - problem.weight.shape[2 + axis] + 1, stride),
            (crop + stride - 1) // stride,
        )
        sizes.append(ceil_div(problem.output.shape[2 + axis], stride))
        taps.append(last - first + 1)
        padding.append((-first, sizes[-1] + last - problem.input.shape[2 + axis]))
    (batch, inputs, *_), dtype = problem.input.shape, problem.input.dtype
    channels = round_up(problem.output.shape[1] * math.prod(problem.stride), 1 if device.kind == "cpu" else 8)
    order = channels_last(problem.rank + 2)
    return ConvProblem(
        input=problem.input,
        weight=Layout.dense((channels, inputs, *taps), dtype, order),
        output=Layout.dense((batch, channels, *sizes), dtype, order),
        windows=windows_of(taps, padding=padding),
        allows_tf32=problem.allows_tf32,
        is_exact=problem.is_exact,
    )
