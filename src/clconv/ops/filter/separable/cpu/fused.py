"""The CPU's `fused` and `two_pass` algorithms, for any taps.

Both run fused.cl: `fused` once for both axes, and `two_pass` once for each, through scratch memory.
"""

import math

from .....core import source
from .....core.capabilities import Capabilities
from .....core.recipe import Argument, Launch, ints
from ... import elements
from ..passes import Pass, float_refusal
from ..problem import PlaneProblem
from .strips import SHORT_SUM, Strips, Tiling, padded_line, strip_launch


class _WeightedStrips(Strips):
    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        return super().refusal(problem, device) or float_refusal(problem)

    def _whole(self, problem: PlaneProblem) -> Pass:
        return Pass.weighted(problem)

    def _operations(self, pass_: Pass) -> tuple[float, float, float]:
        return 2, 0 if pass_.x.is_identity else 1.2 * pass_.x.size + 1, pass_.y.size + 4

    def _launch(self, pass_: Pass, device: Capabilities, tiling: Tiling) -> Launch:
        slot = (pass_.y.size + 4) * tiling.pitch + padded_line(pass_, tiling)
        shift, period = _pairing(pass_, device)
        front = source.defines(SHIFT=shift, LONG_SUMS=max(pass_.y.size, pass_.x.size) > SHORT_SUM)
        rest: tuple[Argument, ...] = pass_.taps(pass_.y), pass_.taps(pass_.x), *ints(period)
        return strip_launch("fused", pass_, device, tiling, slot, front, *rest)


def _pairing(pass_: Pass, device: Capabilities) -> tuple[int, int]:
    """How many vectors, and how many taps, lie between two taps that share their loads."""
    channels, width = pass_.problem.channels, elements.lanes(device, pass_.acc_type)
    shift = channels // math.gcd(channels, width)
    return (shift, shift * width // channels) if shift <= 3 else (1, pass_.x.size)


class FusedStrips(_WeightedStrips):
    name = "fused"
    fusions = (True,)


class TwoPassStrips(_WeightedStrips):
    name = "two_pass"
    fusions = (False,)
