"""Prefers kernels that a process already uses, so that a new image size seldom compiles anything."""

from itertools import takewhile

from ..core.problem import Problem
from ..runtime.device import Device, caches_of, capabilities_of
from .choice import Choice

#: How much slower than the best a kernel in use may be estimated, and still be taken.
_MARGIN = 1.15


def frugal_choice(problem: Problem, device: Device, ranked: list[Choice]) -> Choice:
    """One of the first of `ranked`. A problem keeps its choice, so that equal calls give equal bits."""
    best, capabilities, caches = ranked[0], capabilities_of(device), caches_of(device)
    earlier: Choice | None = caches.choices.get((problem, best))
    if earlier is not None:
        return earlier

    def is_close(choice: Choice) -> bool:
        is_untimed = best.algorithm.is_default_on(capabilities) > choice.algorithm.is_default_on(capabilities)
        return choice.seconds <= _MARGIN * best.seconds and not is_untimed

    def kernels(choice: Choice) -> int:
        return hash(tuple(choice.recipe(problem, capabilities).sources))

    chosen = next(
        (choice for choice in takewhile(is_close, ranked) if caches.chosen_kernels.get(kernels(choice))),
        best,
    )
    caches.chosen_kernels.remember(kernels(chosen), True)
    caches.choices.remember((problem, best), chosen)
    return chosen
