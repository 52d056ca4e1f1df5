"""Chooses the algorithm for each layer of one model."""

from ..core.problem import Problem
from ..core.recipe import Recipe
from ..planning import planner
from ..planning.choice import Choice
from ..planning.ranking import algorithm_names
from ..planning.reuse import EarlierChoices
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.fallback import known_failure


class Chooser:
    def __init__(self, device: Device, algorithm: str | None) -> None:
        self._device, self._algorithm = device, algorithm
        self._earlier = EarlierChoices(device)

    def choose(self, problem: Problem) -> tuple[Choice, Recipe]:
        """A choice that is not known to fail, and its recipe.

        They are cached with the device's plans, so that tuning invalidates them.
        """
        kept, key = caches_of(self._device).plans, (problem, self._algorithm, "recipe")
        found: tuple[Choice, Recipe] | None = kept.get(key)
        if found is None and (earlier := self._as_before(problem)):
            found = kept.remember(key, (earlier, earlier.recipe(problem, capabilities_of(self._device))))
        if found is None or known_failure(found[1], self._device):
            choice = self._afresh(problem)
            found = kept.remember(key, (choice, choice.recipe(problem, capabilities_of(self._device))))
        self._earlier.remember(problem, found[0])
        return found

    def _as_before(self, problem: Problem) -> Choice | None:
        """The choice made for this layer at another input size, unless a tuning result overrides it."""
        earlier = self._earlier.choice_for(problem)
        return (
            earlier if earlier and planner.goes_by_estimates(problem, self._device, self._algorithm) else None
        )

    def _afresh(self, problem: Problem) -> Choice:
        name = self._algorithm
        if name is not None and name not in algorithm_names(problem, self._device):
            name = None
        return planner.choice_for(problem, self._device, name)
