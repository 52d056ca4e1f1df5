"""All the phases of a transposed convolution in one launch of Hopper's `wgmma` kernel. See forward/gpu/schedule.cl.

With a launch for each, as in phases.py, each phase packs its own weights, and leaves the device half idle at its end.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np

from ....core.capabilities import Capabilities
from ....core.layout import Layout
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Recipe
from ....core.window import Window
from ...common.matrix import WGMMA
from ..composing import packing_seconds, repacking
from ..forward.gpu.wgmma import Phase, Phases, Tile, Wgmma
from ..problem import ConvProblem
from .problem import TransposedProblem

_MAX_PHASES = 64
_MAX_TAPS = 255


class Polyphase(Algorithm[TransposedProblem, Tile]):
    name = "polyphase"
    ranks = 2, 3

    def refusal(self, problem: TransposedProblem, device: Capabilities) -> str | None:
        if missing := WGMMA.refusal(device):
            return missing
        if max(problem.dilation) > 1 or not 1 < math.prod(problem.stride) <= _MAX_PHASES:
            return f"needs strides whose product is from 2 to {_MAX_PHASES}, and no dilation"
        if math.prod(problem.taps) > _MAX_TAPS:
            return f"takes at most {_MAX_TAPS} taps"
        if any(size % stride for size, stride in zip(problem.output.shape[2:], problem.stride, strict=True)):
            return "needs an output whose sides are multiples of the strides"
        conv, kernel = _lowered(problem)
        return "does not crop so much" if min(map(min, conv.padding)) < 0 else kernel.refusal(conv, device)

    def candidates(self, problem: TransposedProblem, device: Capabilities) -> Iterator[Candidate[Tile]]:
        conv, kernel = _lowered(problem)
        found = kernel.candidates(conv, device)
        packing = 0.0
        if problem.weights_change:  # it costs about the same for every tile
            packing = packing_seconds(kernel.recipe(conv, device, found[0].parameters), conv.weight, device)
        return (Candidate(tile, seconds + packing) for tile, seconds in found)

    def recipe(self, problem: TransposedProblem, device: Capabilities, parameters: Tile) -> Recipe:
        conv, kernel = _lowered(problem)
        recipe = kernel.recipe(conv, device, parameters)
        return repacking(recipe) if problem.weights_change else recipe


@lru_cache(maxsize=64)
def _lowered(problem: TransposedProblem) -> tuple[ConvProblem, Wgmma]:
    """The first phase under a window that spans those of all, and the kernel that goes through the phases."""
    whole, windows, along = problem.dense, [], []
    for window, crop, size, out_size in zip(
        problem.windows, problem.crop, whole.in_size, whole.out_size, strict=True
    ):
        # Output `i * stride + phase` takes tap t of input `i + (phase + crop - t) / stride`, where that is whole.
        reads = [divmod(tap - crop, window.stride) for tap in range(window.size)]
        first, last = -reads[-1][0], -reads[0][0]
        padding = -first, out_size // window.stride + last - size
        windows.append(Window(last - first + 1, padding=padding))
        along.append([(phase, -back - first) for back, phase in reads])

    def shift(layout: Layout | None, phase: tuple[int, ...]) -> int:
        return int(np.dot(layout.strides[2:], phase)) if layout else 0

    taps: dict[tuple[int, ...], list[tuple[int, int]]] = {phase: [] for phase in np.ndindex(problem.stride)}
    envelope = [window.size for window in windows]
    for index, axes in enumerate(product(*along)):
        phase, place = zip(*axes, strict=True)
        taps[phase].append((int(np.ravel_multi_index(place, envelope)), index))
    phases = (
        Phase(tuple(own), shift(whole.output, at), shift(whole.residual, at)) for at, own in taps.items()
    )

    def first_phase(layout: Layout) -> Layout:
        axes = list(zip(layout.shape[2:], layout.strides[2:], problem.stride, strict=True))
        shape = *layout.shape[:2], *(size // stride for size, _, stride in axes)
        strides = *layout.strides[:2], *(step * stride for _, step, stride in axes)
        shifts = (step * layout.dtype.itemsize for _, step, stride in axes if stride > 1)
        return Layout(shape, strides, layout.dtype, math.gcd(layout.alignment, *shifts))

    conv = replace(
        whole, output=first_phase(whole.output), residual=whole.residual and first_phase(whole.residual),
        weight=whole.weight._replace(shape=(*whole.weight.shape[:2], *envelope)), windows=tuple(windows),
    )  # fmt: skip
    return conv, Wgmma(Phases(tuple(sorted(phases, key=lambda phase: -len(phase.taps))), whole))
