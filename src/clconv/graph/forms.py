"""A form is a step of a resizable program without its lengths and its memory: an op and its operands' layouts.

Steps of one form have the same recipe wherever their lengths are equal, so it is written once for them all, in
whichever of a model's programs they are. That is most of the host's work for a new size.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from ..core.layout import Layout
from ..core.problem import Problem, refusal_of
from ..core.recipe import Kernel, Operand, Packed, Recipe
from ..planning.checking import attempt_at
from ..planning.choice import Choice
from ..runtime.fallback import known_failure
from ..runtime.fifo_cache import FifoCache
from ..runtime.plan import Plan
from .ir import Node, Op
from .lengths import Length, Sizes, resolver, without_lengths
from .lowering import LoweringContext, Step, lower_node
from .passes.placement import Placed

#: The values of a form's lengths.
Key: TypeAlias = tuple[int, ...]

#: Few, since Python's garbage collector runs for as long as such caches grow.
_RECIPES_KEPT = 8
_CHOICES_KEPT = 32
#: Each plan has kernel objects of its own, which are slow to create. Beyond this many, the oldest plan is resized.
_PLANS_KEPT = 3
#: A layer keeps its algorithm while its output is within this factor of the size for which that was chosen.
_SAME_CHOICE = 8


class Lowered(NamedTuple):
    """A form at one size."""

    recipe: Recipe
    problem: Problem | None
    choice: Choice | None


class Reading(NamedTuple):
    """How a recipe reads memory: the operands that its kernels take, and the weights that it wants packed."""

    names: frozenset[str]
    packed: list[Packed]


class Form:
    """Whoever changes it, or runs one of its plans, holds `ModelMemory.lock`."""

    def __init__(self, placed: Placed, lengths: Iterable[Length], context: LoweringContext) -> None:
        self._node, self._places = placed
        self._lengths, self._context = tuple(lengths), context
        self._work = _work_of(placed)
        self._resolve = resolver(self._work)
        self.readings: list[Reading] = []
        self.forget()
        for size, choice in context.in_use.choices_for(self._node):
            steady = replace(choice, algorithm=choice.algorithm.for_fallback())
            self._choices += [(size, one) for one in dict.fromkeys([steady, choice])]

    def forget(self) -> None:
        """Drops its recipes and plans, and its trust in their kernels."""
        self._lowered: FifoCache[Key, Lowered] = FifoCache(_RECIPES_KEPT)
        #: Each with the index of its reading. The oldest comes first.
        self.plans: dict[Key, tuple[Plan, int]] = {}
        #: The sets of kernels that have been built and checked, and the choices made, each with its output's size.
        self._trusted: set[frozenset[Kernel]] = set()
        self._choices: list[tuple[int, Choice]] = []

    def lowered(self, key: Key) -> Lowered | None:
        """None if no kernels that it has used will do. It skips the cost models and the checks of new kernels."""
        if found := self._lowered.get(key):
            return found
        op, layouts = self._at(key)
        target = self._context.target_for(self._node)
        work = op.lower(layouts, target)
        if isinstance(work, Recipe):
            return self._lowered.remember(key, Lowered(work, None, None)) if self._trusts(work) else None
        size = layouts["output"].size
        # The oldest choice that will do, so that a size keeps the bits of its results when later ones add choices.
        for earlier, choice in self._choices:
            algorithm, limits = choice.algorithm, choice.limits or target.device
            if max(earlier / size, size / earlier) > _SAME_CHOICE or refusal_of(algorithm, work, limits):
                continue
            if algorithm.allows(work, limits, choice.parameters) and self._trusts(
                recipe := choice.recipe(work, target.device)
            ):
                return self._lowered.remember(key, Lowered(recipe, work, choice))
        return None

    def _trusts(self, recipe: Recipe) -> bool:
        kernels, context = recipe.kernels, self._context
        if kernels in self._trusted:
            return True
        if kernels in context.in_use.kernels and not known_failure(recipe, context.device):
            self._trusted.add(kernels)
        return kernels in self._trusted

    def planned(self, key: Key, recipe: Recipe) -> tuple[Plan, int]:
        """Adds the recipe to `plans`."""
        if len(self.plans) >= _PLANS_KEPT:
            oldest = self.plans.pop(next(iter(self.plans)))
            if oldest[0].resize(recipe):
                self.plans[key] = oldest
                return oldest
        plan = Plan(recipe, self._context.device)
        arguments = (argument for launch in recipe.launches for argument in launch.arguments)
        reading = Reading(frozenset([a.name for a in arguments if type(a) is Operand]), plan.packed)
        try:
            index = self.readings.index(reading)
        except ValueError:
            index = len(self.readings)
            self.readings.append(reading)
        self.plans[key] = plan, index
        return plan, index

    def chosen_afresh(self, key: Key) -> Step:
        """The best kernels that are not known to fail, in a form that does not change with the size if it can."""
        (op, layouts), device = self._at(key), self._context.device
        places = {name: where._replace(layout=layouts[name]) for name, where in self._places.items()}
        step = lower_node(replace(self._node, op=op), places, self._context)
        if not step.problem or not step.choice:
            return step
        if (steady := step.choice.algorithm.for_fallback()) is step.choice.algorithm:
            return step
        choice = replace(step.choice, algorithm=steady)
        attempt = attempt_at(step.problem, choice, device)
        return (
            step if known_failure(attempt.recipe, device) else step._replace(attempt=attempt, choice=choice)
        )

    def adopt(self, key: Key, step: Step) -> None:
        """Takes a step from `chosen_afresh`, whose kernels have been built and checked."""
        self.planned(key, step.recipe)
        self._lowered.remember(key, Lowered(step.recipe, step.problem, step.choice))
        if step.choice:
            self._choices = [
                *self._choices[-_CHOICES_KEPT:],
                (step.places["output"].layout.size, step.choice),
            ]
        self._context.in_use.kernels.remember(step.recipe.kernels, True)
        self._trusted.add(step.recipe.kernels)

    def _at(self, key: Key) -> tuple[Op, dict[str, Layout]]:
        if not self._resolve:
            return self._work
        sizes = Sizes(())
        sizes.update(zip(self._lengths, key, strict=True))
        return self._resolve(sizes)  # type: ignore[no-any-return]


class Forms:
    """The forms of one model. Each lasts as long as a program uses it."""

    def __init__(self, context: LoweringContext) -> None:
        self._context = context
        self._forms: WeakValueDictionary[Hashable, Form] = WeakValueDictionary()

    def of(self, steps: Iterable[Placed]) -> list[tuple[Form, tuple[Length, ...]]]:
        """For each step of one program, its form and the lengths that make the form's key.

        A form has one key in a run: steps that are alike but for their lengths get a form each.
        """
        found: dict[Hashable, tuple[Form, tuple[Length, ...]]] = {}
        alike: Counter[Hashable] = Counter()
        forms = []
        for placed in steps:
            pattern, lengths = _pattern_of(placed)
            if (identity := (pattern, *map(id, lengths))) not in found:
                alike[pattern] += 1
                name = pattern, alike[pattern]
                form = self._forms.get(name) or self._forms.setdefault(
                    name, Form(placed, lengths, self._context)
                )
                found[identity] = form, lengths
            forms.append(found[identity])
        return forms


def _work_of(placed: Placed) -> tuple[Op, dict[str, Layout]]:
    node, places = placed
    return node.op, {name: where.layout for name, where in places.items()}


def _pattern_of(placed: Placed) -> tuple[Hashable, tuple[Length, ...]]:
    node: Node = placed[0]
    work, lengths = without_lengths(_work_of(placed))
    try:
        hash(work)
    except TypeError:  # only an op that folds has to be hashable
        return node, lengths
    return (work, node.is_exact), lengths
