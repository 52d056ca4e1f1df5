"""A transposed convolution as plain ones (a polyphase decomposition), with no work on inserted zeros.

The outputs that lie a stride apart form a phase. They all use the same few taps, so each phase is a convolution at
stride 1, over a flipped and strided view of the weights, into a strided view of the output.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Layout, ceil_div
from ....core.problem import Algorithm, Candidate, refusal_of
from ....core.ranks import at_lowest_rank
from ....core.recipe import Launch, Recipe, Table, ints
from ....core.window import Window, in_three_axes
from ...common.cpu.caches import SHARED_CACHE, missed
from ..composing import in_sequence, on_views, repacking
from ..forward import algorithms as forward
from ..forward.changing import Repacking, Wrapper
from ..params import kernel_params
from ..problem import ConvProblem
from .problem import TransposedProblem

_FILL_GROUP = 128
#: What each byte of that launch takes, in units of `1 / Capabilities.memory_rate`.
_FILL_COST = 1.3


class Cut(NamedTuple):
    """A strided range of indices along an axis."""

    first: int
    length: int
    step: int = 1


class AxisPhase(NamedTuple):
    inputs: Cut
    taps: Cut
    outputs: Cut
    window: Window


class Phase(NamedTuple):
    problem: ConvProblem
    #: Where each of its operands starts in the whole one.
    shifts: dict[str, int]


class Phased(Wrapper[TransposedProblem]):
    """The inner algorithm runs the largest phase. Each other phase gets the cost model's pick.

    If it `is_uniform`, the other phases too get that algorithm and its parameters, wherever it allows them.
    """

    def __init__(self, inner: Algorithm[ConvProblem, Any], *, is_uniform: bool = False) -> None:
        super().__init__(inner)
        self._is_uniform = is_uniform
        vars(self).update(ranks=(2, 3))  # the phases of a volume may be images

    def refusal(self, problem: TransposedProblem, device: Capabilities) -> str | None:
        return refusal_of(self.inner, _largest(problem), device)

    def candidates(self, problem: TransposedProblem, device: Capabilities) -> Iterator[Candidate[Any]]:
        largest, counts = _largest(problem), Counter(phase.problem for phase in phases(problem))
        others = sum(
            count * ranked(conv, device, problem.weights_change)[0][1].seconds
            for conv, count in counts.items()
            if conv != largest
        )
        unreached = problem.output.nbytes - sum(phase.problem.output.nbytes for phase in phases(problem))
        others += unreached * _FILL_COST / device.memory_rate
        if device.kind == "cpu" and problem.groups > 1 and len(phases(problem)) > 1:
            # Such a layer waits for memory. A phase's estimate does not know that the others evict its arrays.
            others += (
                problem.dense.least_bytes
                * missed(problem.dense.least_bytes, SHARED_CACHE)
                / device.memory_rate
            )
        for parameters, seconds in with_packing(self.inner, problem.weights_change).candidates(
            largest, device
        ):
            yield Candidate(parameters, others + seconds * max(counts[largest], 1))

    def allows(self, problem: TransposedProblem, device: Capabilities, parameters: Any) -> bool:
        return self.inner.allows(_largest(problem), device, parameters)

    def recipe(self, problem: TransposedProblem, device: Capabilities, parameters: Any) -> Recipe:
        largest, own = _largest(problem), with_packing(self.inner, problem.weights_change)

        def recipe_for(conv: ConvProblem) -> Recipe:
            is_allowed = self._is_uniform and not refusal_of(own, conv, device)
            if conv == largest or (is_allowed and own.allows(conv, device, parameters)):
                return own.recipe(conv, device, parameters)
            options = ranked(conv, device, problem.weights_change)
            if self._is_uniform:
                options = sorted(options, key=lambda option: option[0].name != self.name)
            algorithm, (setting, _) = options[0]
            return algorithm.recipe(conv, device, setting)

        recipes = {conv: recipe_for(conv) for conv in {phase.problem for phase in phases(problem)}}
        parts = (on_views(recipes[conv], shifts) for conv, shifts in phases(problem))
        return in_sequence([*_filling(problem, device), *parts])

    def for_fallback(self) -> "Phased":
        return Phased(self.inner, is_uniform=True)


def with_packing(algorithm: Algorithm[ConvProblem, Any], weights_change: bool) -> Algorithm[ConvProblem, Any]:
    return Repacking(algorithm) if weights_change else algorithm


@lru_cache(maxsize=256)
def ranked(
    problem: ConvProblem, device: Capabilities, weights_change: bool
) -> list[tuple[Algorithm[ConvProblem, Any], Candidate[Any]]]:
    """Every forward candidate, with the cost model's pick first."""
    able = (
        with_packing(a, weights_change) for a in forward.ALGORITHMS if refusal_of(a, problem, device) is None
    )
    found = ((a, candidate) for a in able for candidate in a.candidates(problem, device))
    return sorted(found, key=lambda pair: (not pair[0].is_default_on(device), pair[1].seconds))


@lru_cache(maxsize=64)
def phases(problem: TransposedProblem) -> list[Phase]:
    """The phases that some input reaches."""
    whole, found = problem.dense, []
    for axes in product(*(_axis_phases(problem, axis) for axis in range(problem.rank))):
        inputs, taps, outputs, windows = zip(*axes, strict=True)
        cuts = {"input": inputs, "weight": taps, "output": outputs, "residual": outputs}
        views = {name: _view(layout, cuts[name]) for name, layout in whole.operands().items() if name in cuts}
        layouts: dict[str, Any] = {name: layout for name, (layout, _) in views.items()}
        conv = as_image_if_possible(replace(whole, windows=windows, **layouts))
        found.append(Phase(conv, {name: shift for name, (_, shift) in views.items()}))
    return found


def as_image_if_possible(conv: ConvProblem) -> ConvProblem:
    return replace(conv, **at_lowest_rank(conv.windows, conv.operands())) if conv.rank == 3 else conv


def _largest(problem: TransposedProblem) -> ConvProblem:
    """The largest phase. If there is none, the choice of algorithm does not matter, and the whole stands in."""
    found = (phase.problem for phase in phases(problem))
    return max(found, key=lambda conv: conv.multiply_adds, default=problem.dense)


def _axis_phases(problem: TransposedProblem, axis: int) -> list[AxisPhase]:
    stride, dilation, crop = problem.stride[axis], problem.dilation[axis], problem.crop[axis]
    size, taps, out_size = (
        layout.shape[2 + axis] for layout in (problem.input, problem.weight, problem.output)
    )
    common, found = math.gcd(stride, dilation), []
    tap_step = stride // common
    for first_tap in range(min(tap_step, taps)):
        own_taps = range(first_tap, taps, tap_step)
        outputs = range((first_tap * dilation - crop) % stride, out_size, stride)
        spacing = dilation // common if len(own_taps) > 1 else 1
        # The inputs that the phase's windows span, some of which may not exist.
        start = (outputs.start + crop - own_taps[-1] * dilation) // stride
        stop = start + len(outputs) + (len(own_taps) - 1) * spacing
        inputs = range(max(start, 0), min(stop, size))
        if outputs and inputs:
            cuts = Cut(inputs.start, len(inputs)), Cut(own_taps[-1], len(own_taps), -tap_step)
            window = Window(
                len(own_taps), dilation=spacing, padding=(inputs.start - start, stop - inputs.stop)
            )
            found.append(AxisPhase(*cuts, Cut(outputs.start, len(outputs), stride), window))
    return found


def _view(layout: Layout, cuts: Sequence[Cut]) -> tuple[Layout, int]:
    axes = list(zip(layout.strides[2:], cuts, strict=True))
    shift = sum(cut.first * stride for stride, cut in axes)
    shape = *layout.shape[:2], *(cut.length for cut in cuts)
    strides = *layout.strides[:2], *(stride * (cut.step if cut.length > 1 else 1) for stride, cut in axes)
    return Layout(
        shape, strides, layout.dtype, math.gcd(layout.alignment, shift * layout.dtype.itemsize)
    ), shift


def _filling(problem: TransposedProblem, device: Capabilities) -> Iterator[Recipe]:
    """The launch for the outputs that belong to no phase, if there are any."""
    reached = [np.zeros(n, np.uint8) for n in map(min, problem.stride, problem.output.shape[2:])]
    for axis, along in enumerate(reached):
        along[[phase.outputs.first for phase in _axis_phases(problem, axis)]] = 1
    if all(flags.all() for flags in reached):
        return
    whole, channels = problem.dense, problem.output.shape[1]
    common = kernel_params(whole, device, across_groups=True)
    run, group = (channels, 1) if device.kind == "cpu" else (8, min(_FILL_GROUP, device.max_group))
    pixels = min(whole.out_size[-1], 64) if device.kind == "cpu" else 1
    text = common.source + source.defines(RUN=run) + source.include(__file__, "fill.cl")
    by_axis = in_three_axes(reached, np.ones(1, np.uint8))
    arguments = *common.arguments, Table(np.concatenate(by_axis).tobytes()), *ints(*map(len, by_axis), pixels)
    tasks = ceil_div(whole.pixels, pixels) * ceil_div(channels, run)
    recipe = Recipe((Launch(text, "fill", arguments, (ceil_div(tasks, group),), (group,)),))
    yield repacking(recipe) if problem.weights_change else recipe
