"""Check before trust: compares a choice's kernels with the reference, on a small problem that has the same kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..core.capabilities import Capabilities
from ..core.errors import OutOfMemoryError
from ..core.problem import Problem, refusal_of
from ..core.recipe import Recipe
from ..runtime.device import Device, capabilities_of
from ..runtime.fallback import Attempt, try_out
from ..runtime.plan import Plan
from .choice import Choice
from .verifier import Verifier

#: How many of a trial's candidates are searched for the same kernels. Some parameters are only arguments.
_NEAREST = 6
#: Writes the recipe for a problem, a device's limits and an algorithm's parameters.
Writer = Callable[[Any, Capabilities, Any], Recipe]


def attempt_at(problem: Problem, choice: Choice, device: Device, recipe: Recipe | None = None) -> Attempt:
    """The choice, with its check. `recipe` spares writing it again."""
    recipe = recipe or choice.recipe(problem, capabilities_of(device))
    check = partial(wrong_result, problem, choice, device, choice.algorithm.recipe)
    return Attempt(f"{choice}, for {problem.tuning_key()},", recipe, check)


def failure_of(problem: Problem, choice: Choice, device: Device) -> str | None:
    """Builds and checks a choice now, whatever is known of it and of the device, and records the verdict.

    Returns None, or the end of a sentence that starts with the choice.
    """
    failure = try_out(attempt_at(problem, choice, device), device, always_checks=True)
    return failure and failure.reason


def wrong_result(problem: Problem, choice: Choice, device: Device, write: Writer) -> str | None:
    """What is wrong with the results of the recipe that `write` gives for the choice, or None."""
    trial, recipe = trial_for(problem, choice, capabilities_of(device), write)
    try:
        return Verifier(trial, device, is_thorough=True).fault(Plan(recipe, device).run)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"{error}, or set CLCONV_CHECK=0: the memory was for checking a new kernel on {trial.tuning_key()}"
        ) from None


def trial_for(
    problem: Problem, choice: Choice, device: Capabilities, write: Writer
) -> tuple[Problem, Recipe]:
    """The first of the problem's `trials` that one of the algorithm's candidates runs with the very same kernels.

    It must be a candidate there, since a kernel need not be right with parameters that its algorithm would not offer.
    """
    limits, algorithm = choice.limits or device, choice.algorithm
    wanted = write(problem, limits, choice.parameters).kernels
    for trial in problem.trials():
        if refusal_of(algorithm, trial, limits) is None:
            offered = [candidate.parameters for candidate in algorithm.candidates(trial, limits)]
            for parameters in sorted(offered, key=partial(_differences, choice.parameters))[:_NEAREST]:
                if (recipe := write(trial, limits, parameters)).kernels == wanted:
                    return trial, recipe
    whole = problem.for_checking()
    return whole, write(whole, limits, choice.parameters)


def _differences(ours: tuple[Any, ...], theirs: tuple[Any, ...]) -> int:
    return sum(a != b for a, b in zip(ours, theirs, strict=False))
