"""The order in which candidates are tried once the preferred one has failed.

Siblings, the candidates of one algorithm, often share a fault. So each algorithm first gets a short list: its best few
candidates, and its best one under each of the device's `lower_limits`. The other candidates wait for all those.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from ..core.capabilities import Capabilities
from ..core.errors import UnsupportedError
from ..core.lower_limits import lower_limits
from ..core.problem import Problem
from .choice import Choice, choices

_BEST_SIBLINGS = 3
#: Beyond the short lists, a call that names no algorithm gives up after this many.
_LAST_RESORTS = 16


def next_choices(
    problem: Problem, device: Capabilities, candidates: list[Choice], name: str | None
) -> Iterator[Choice]:
    """`candidates` are ranked, and if `name` is given they are all of that algorithm."""
    short, rest, seen = list[Choice](), list[Choice](), Counter[object]()
    for choice in candidates:
        seen[choice.algorithm] += 1
        (short if seen[choice.algorithm] <= _BEST_SIBLINGS else rest).append(choice)

    # Estimates rise along the ranking, and start afresh where algorithms that are no default follow.
    tiers, tier = {candidates[0].algorithm: 0}, 0
    for earlier, later in pairwise(candidates):
        tier += later.seconds < earlier.seconds
        tiers.setdefault(later.algorithm, tier)
    # Lower limits never go before an algorithm's best under the real ones, nor do higher limits go behind lower ones.
    floors = {choice.algorithm: choice.seconds for choice in reversed(candidates)}
    for limits in lower_limits(device):
        for choice in _best_of_each(problem, limits, name):
            seconds = floors[choice.algorithm] = max(choice.seconds, floors.get(choice.algorithm, 0.0))
            short.append(replace(choice, seconds=seconds, limits=limits))
    short.sort(key=lambda choice: (tiers.get(choice.algorithm, tier + 1), choice.seconds))
    for choice in short + (rest if name else rest[:_LAST_RESORTS]):
        yield replace(choice, algorithm=choice.algorithm.for_fallback())


def _best_of_each(problem: Problem, limits: Capabilities, name: str | None) -> list[Choice]:
    with suppress(UnsupportedError):
        return list(
            {choice.algorithm: choice for choice in reversed(choices(problem, limits, name))}.values()
        )
    return []
