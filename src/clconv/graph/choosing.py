"""Chooses a layer's algorithm. Asking every algorithm for estimates is most of the time that a new size takes."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

from ..core.errors import UnsupportedError
from ..core.layout import Layout
from ..core.problem import Problem
from ..core.recipe import Recipe
from ..ops.conv.problem import ConvProblem
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.fifo_cache import FifoCache
from ..tuning import planner
from ..tuning.choice import Choice, algorithm_names, choices

#: How much slower than its algorithm's best an earlier choice may be estimated, and still be taken.
_MARGIN = 1.15
_LAYERS_KEPT = 2048


class Chooser:
    def __init__(self, device: Device, algorithm: str | None) -> None:
        self._device, self._algorithm = device, algorithm
        self._earlier: FifoCache[Hashable, Choice] = FifoCache(_LAYERS_KEPT)

    def choose(self, problem: Problem) -> tuple[Choice, Recipe]:
        """Kept beside the device's plans, where the tuner drops what it outdates."""
        kept, key = caches_of(self._device).plans, (problem, self._algorithm, "recipe")
        found: tuple[Choice, Recipe] | None = kept.get(key)
        if found is None:
            choice = self._as_before(problem) or self._afresh(problem)
            found = choice, choice.recipe(problem, capabilities_of(self._device))
            kept.remember(key, found)
        self._earlier.remember(_likeness(problem), found[0])
        return found

    def _as_before(self, problem: Problem) -> Choice | None:
        earlier = self._earlier.get(_likeness(problem))
        if earlier and planner.goes_by_estimates(problem, self._device, self._algorithm):
            with suppress(UnsupportedError):
                ranked = choices(problem, capabilities_of(self._device), earlier.algorithm.name)
                for choice in ranked:
                    if (choice.algorithm, choice.parameters) == (earlier.algorithm, earlier.parameters):
                        return choice if choice.seconds <= _MARGIN * ranked[0].seconds else None
        return None

    def _afresh(self, problem: Problem) -> Choice:
        name = self._algorithm
        if name is not None and name not in algorithm_names(problem, capabilities_of(self._device)):
            name = None
        return planner.choice_for(problem, self._device, name)


def _likeness(problem: Problem) -> Hashable:
    """Equal for one layer at sizes whose pixels have the same number of binary digits."""
    if not isinstance(problem, ConvProblem):
        return problem

    def sizeless(layout: Layout) -> Layout:
        return layout._replace(shape=layout.shape[1:2], strides=(layout.strides[1] == 1,))

    residual = problem.residual and sizeless(problem.residual)
    layer = replace(
        problem, input=sizeless(problem.input), output=sizeless(problem.output), residual=residual
    )
    return layer, problem.pixels.bit_length()
