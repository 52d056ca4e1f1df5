"""Prefers kernels that are compiled already, so that a new image size seldom compiles anything.

The policy is `first_close_to_best`. `choice_with_reuse` applies it to all of a problem's candidates.
`EarlierChoices` applies it only to those of the algorithm that a layer used before. That skips the other algorithms'
cost models, which would be most of the time that a network takes to prepare for a new size.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import takewhile

from ..core.capabilities import Capabilities
from ..core.errors import UnsupportedError
from ..core.problem import Problem
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.fifo_cache import FifoCache
from .choice import Choice
from .ranking import ranked

#: How much slower than the best a kernel in use may be estimated, and still be taken: if a layer with weights of the
#: same shape uses it, and if only other layers do.
_MARGIN, _TIE = 1.15, 1.01
_LAYERS_KEPT = 2048


def close_to_best(candidates: list[Choice], device: Capabilities) -> Iterator[Choice]:
    """The first of the ranked candidates, for as long as their estimates are close to the best."""

    def is_close(choice: Choice) -> bool:
        best = candidates[0]
        is_untimed = best.algorithm.is_default_on(device) > choice.algorithm.is_default_on(device)
        return choice.seconds <= _MARGIN * best.seconds and not is_untimed

    return takewhile(is_close, candidates)


def first_close_to_best(
    candidates: list[Choice], device: Capabilities, is_wanted: Callable[[Choice], bool]
) -> Choice | None:
    """The first choice that is wanted, among those whose estimate is close to the best."""
    return next(filter(is_wanted, close_to_best(candidates, device)), None)


def choice_with_reuse(problem: Problem, device: Device, candidates: list[Choice]) -> Choice:
    """The best of `candidates`, or one nearly as good whose kernels are in use.

    The choice is remembered, so that equal calls give bit-identical results.
    """
    best, capabilities, caches = candidates[0], capabilities_of(device), caches_of(device)
    earlier: Choice | None = caches.choices.get((problem, best))
    if earlier is not None:
        return earlier

    weight = problem.operands().get("weight")
    layer, in_use = hash((type(problem), weight and weight.shape)), caches.chosen_kernels

    @cache
    def kernels(choice: Choice) -> int:
        return hash(tuple(choice.recipe(problem, capabilities).sources))

    def is_reusable(choice: Choice) -> bool:
        if choice.algorithm is best.algorithm and choice.seconds <= _TIE * best.seconds:
            return kernels(choice) in in_use
        return layer in in_use and hash((layer, kernels(choice))) in in_use

    chosen = first_close_to_best(candidates, capabilities, is_reusable) or best
    for key in layer, kernels(chosen), hash((layer, kernels(chosen))):
        in_use.remember(key, True)
    caches.choices.remember((problem, best), chosen)
    return chosen


class EarlierChoices:
    """What one model's layers ran at other sizes, by `Problem.reuse_key`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._choices: FifoCache[Hashable, Choice] = FifoCache(_LAYERS_KEPT)

    def remember(self, problem: Problem, choice: Choice) -> None:
        self._choices.remember(problem.reuse_key(), choice)

    def choice_for(self, problem: Problem) -> Choice | None:
        """The choice for a like problem, if it is still close to the best of its own algorithm."""
        earlier, capabilities = self._choices.get(problem.reuse_key()), capabilities_of(self._device)
        if earlier is None:
            return None
        try:
            candidates = ranked(problem, self._device, earlier.algorithm.name)
        except UnsupportedError:  # the algorithm refuses this size
            return None
        setting = earlier.algorithm, earlier.parameters
        return first_close_to_best(candidates, capabilities, lambda c: (c.algorithm, c.parameters) == setting)
