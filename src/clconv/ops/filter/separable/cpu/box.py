"""A box filter on a CPU, from partial sums that neighbouring windows share. See box.cl."""

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import FLOAT64
from .....core.recipe import Argument, Launch, Table, ints
from ..passes import Pass
from ..problem import PlaneProblem
from .strips import SHORT_SUM, Strips, Tiling, keeps_shorts, padded_line, strip_launch


class BoxStrips(Strips):
    name = "box"
    fusions = (True, False)

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        if not problem.is_box:
            return "takes only equal taps"
        if self._whole(problem).acc_type == FLOAT64 and not device.has("float64"):
            return "needs float64 for so large a box"
        return super().refusal(problem, device)

    def _whole(self, problem: PlaneProblem) -> Pass:
        is_short = problem.float_is_exact if problem.exact else problem.y.size <= SHORT_SUM
        return Pass.boxed(problem, problem.acc_type if is_short else FLOAT64)

    def _operations(self, pass_: Pass) -> tuple[float, float, float]:
        terms = _terms(pass_.x.size)
        share = 0.5 if keeps_shorts(pass_) else 1
        return share * (2 + 5 * terms[-1][0]), share * len(terms) + (4 if pass_.problem.exact else 9), 4

    def _launch(self, pass_: Pass, device: Capabilities, tiling: Tiling) -> Launch:
        terms, level_pitch = _terms(pass_.x.size), padded_line(pass_, tiling)
        levels = terms[-1][0] + 1
        offsets = [level * level_pitch + pixel * pass_.problem.channels for level, pixel in terms]
        slot = (pass_.y.size + 3) * tiling.pitch + levels * level_pitch
        table = Table(np.array(offsets, np.int32).tobytes())
        rest: tuple[Argument, ...] = *ints(levels, level_pitch), table, *ints(len(terms))
        return strip_launch(
            "box", pass_, device, tiling, slot, source.defines(EXACT=pass_.problem.exact), *rest
        )


def _terms(size: int) -> list[tuple[int, int]]:
    """(level, first pixel) of the partial sums that make up a window. The widest lie at its start, to stay aligned."""
    top = 0
    while size >= 10 * 4**top:
        top += 1
    terms, start = [], 0
    for level in range(top, -1, -1):
        while size - start >= 4**level:
            terms.append((level, start))
            start += 4**level
    return terms[::-1]
