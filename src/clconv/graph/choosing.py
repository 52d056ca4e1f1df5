"""Chooses the algorithm for each layer of one model."""

from collections import Counter
from collections.abc import Sequence

from ..core.problem import Problem
from ..core.recipe import Recipe
from ..planning import planner
from ..planning.choice import Choice
from ..planning.ranking import algorithm_names, ranked
from ..planning.reuse import EarlierChoices, choice_with_reuse
from ..planning.shortlists import shortlist
from ..planning.unit_timing import awaits_timing
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.fallback import known_failure

#: How much slower than with the best choices a whole model may be estimated, and still keep those that it has.
_CARRIED_MARGIN = 1.1


class Chooser:
    def __init__(self, device: Device, algorithm: str | None) -> None:
        self._device, self._algorithm = device, algorithm
        self._earlier = EarlierChoices(device)
        self._carried: dict[Problem, Choice] = {}

    def carry_over(self, layers: Sequence[tuple[Problem, Choice]]) -> None:
        """Has `choose` keep these choices for a whole model's layers, if together they are close to the best.

        The model then compiles nothing, and gives the same bits as before. A tuning result overrides its layer's.
        """
        capabilities, own, best = capabilities_of(self._device), 0.0, 0.0
        for (problem, choice), count in Counter(layers).items():
            own += count * choice.algorithm.seconds(problem, choice.limits or capabilities, choice.parameters)
            best += count * ranked(problem, self._device)[0].seconds
        self._carried = dict(layers) if own <= _CARRIED_MARGIN * best else {}

    def choose(self, problem: Problem) -> tuple[Choice, Recipe]:
        """A choice that is not known to fail, and its recipe.

        They are cached with the device's plans, so that tuning invalidates them.
        """
        if carried := self._carried.get(problem):
            recipe = carried.recipe(problem, capabilities_of(self._device))
            is_untuned = planner.goes_by_estimates(problem, self._device, self._algorithm)
            if is_untuned and not known_failure(recipe, self._device):
                return carried, recipe
        kept, key = caches_of(self._device).plans, (problem, self._algorithm, "recipe")
        found: tuple[Choice, Recipe] | None = kept.get(key)
        if found is None and (quick := self._as_before(problem) or self._from_shortlist(problem)):
            found = kept.remember(key, (quick, quick.recipe(problem, capabilities_of(self._device))))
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

    def _from_shortlist(self, problem: Problem) -> Choice | None:
        """What `_afresh` would give, if nothing but the estimates decides."""
        device = self._device
        if self._algorithm or awaits_timing(problem, device):
            return None
        best = (
            shortlist(problem, capabilities_of(device))
            if planner.goes_by_estimates(problem, device)
            else None
        )
        return choice_with_reuse(problem, device, best) if best else None

    def _afresh(self, problem: Problem) -> Choice:
        name = self._algorithm
        if name is not None and name not in algorithm_names(problem, self._device):
            name = None
        return planner.choice_for(problem, self._device, name)
