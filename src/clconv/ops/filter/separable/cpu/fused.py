"""Any taps on a CPU, with both axes in one sweep or in two."""

import math

from .....core import source
from .....core.capabilities import Capabilities
from .....core.recipe import Argument, Launch, ints
from ... import elements
from ..passes import Sweep, float_refusal
from ..problem import PlaneProblem
from .strips import SHORT_SUM, Strips, Tiling, padded_line, strip_launch


class _WeightedStrips(Strips):
    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        return super().refusal(problem, device) or float_refusal(problem)

    def _whole(self, problem: PlaneProblem) -> Sweep:
        return Sweep.weighted(problem)

    def _operations(self, sweep: Sweep) -> tuple[float, float, float]:
        return 2, 0 if sweep.x.is_identity else 1.2 * sweep.x.size + 1, sweep.y.size + 4

    def _launch(self, sweep: Sweep, device: Capabilities, tiling: Tiling) -> Launch:
        slot = (sweep.y.size + 4) * tiling.pitch + padded_line(sweep, tiling)
        shift, period = _pairing(sweep, device)
        front = source.defines(SHIFT=shift, LONG_SUMS=max(sweep.y.size, sweep.x.size) > SHORT_SUM)
        rest: tuple[Argument, ...] = sweep.taps(sweep.y), sweep.taps(sweep.x), *ints(period)
        return strip_launch("fused", sweep, device, tiling, slot, front, *rest)


def _pairing(sweep: Sweep, device: Capabilities) -> tuple[int, int]:
    """How many vectors, and how many taps, lie between two taps that share their loads."""
    channels, width = sweep.problem.channels, elements.lanes(device, sweep.summed)
    shift = channels // math.gcd(channels, width)
    return (shift, shift * width // channels) if shift <= 3 else (1, sweep.x.size)


class FusedStrips(_WeightedStrips):
    name = "fused"
    fusions = (True,)


class TwoPassStrips(_WeightedStrips):
    name = "two_pass"
    fusions = (False,)
