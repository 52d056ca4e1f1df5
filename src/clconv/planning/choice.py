"""A choice is an algorithm with its parameters."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.capabilities import NO_BARRIERS, Capabilities
from ..core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ..core.problem import Algorithm, Problem, refusal_of
from ..core.recipe import Recipe


@dataclass(frozen=True)
class Choice:
    algorithm: Algorithm[Any, Any]
    parameters: Any
    #: The cost model's estimate.
    seconds: float
    #: For a fallback: the device's `lower_limits` that it was chosen for.
    limits: Capabilities | None = None

    def recipe(self, problem: Problem, device: Capabilities) -> Recipe:
        return self.algorithm.recipe(problem, self.limits or device, self.parameters)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.parameters._asdict().items())
        return f"{self.algorithm.name}({settings}){' within lower limits' * bool(self.limits)}"


def check_name(name: object, algorithms: Sequence[Algorithm[Any, Any]]) -> None:
    if name is not None and not isinstance(name, str):
        raise ArgumentTypeError(f"algorithm must be a name or None, not {name!r}")
    known = dict.fromkeys(algorithm.name for algorithm in algorithms)
    if name is not None and name not in known:
        raise ArgumentError(f"algorithm {name!r} is unknown; use one of {', '.join(known)}")


def choices(problem: Problem, device: Capabilities, name: str | None = None) -> list[Choice]:
    """Every candidate, or those of the algorithm `name`, with the cost model's pick first."""
    algorithms = problem.algorithms()
    if name is not None:
        check_name(name, algorithms)
        algorithms = [algorithm for algorithm in algorithms if algorithm.name == name]
    refusals = [refusal_of(algorithm, problem, device) for algorithm in algorithms]
    found = _ranked(problem, device, (a for a, why in zip(algorithms, refusals, strict=True) if why is None))
    if not found and name and NO_BARRIERS in refusals:
        warnings.warn(f"clconv runs its default in place of {name}, since that {NO_BARRIERS}", stacklevel=1)
        return choices(problem, device)
    if not found:
        reasons = dict.fromkeys(f"{a.name} {why}" for a, why in zip(algorithms, refusals, strict=True))
        way_out = "; leave algorithm= out to let clconv choose" if name else ""
        raise UnsupportedError(
            f"cannot run {problem.tuning_key()} on this device: {'; '.join(reasons)}{way_out}"
        )
    return found


def default_choices(problem: Problem, device: Capabilities) -> list[Choice]:
    """The first of `choices`: those of the algorithms that are a default on the device. There may be none."""
    defaults = (algorithm for algorithm in problem.algorithms() if algorithm.is_default_on(device))
    return _ranked(problem, device, (a for a in defaults if refusal_of(a, problem, device) is None))


def _ranked(
    problem: Problem, device: Capabilities, algorithms: Iterable[Algorithm[Any, Any]]
) -> list[Choice]:
    found = (Choice(a, c.parameters, c.seconds) for a in algorithms for c in a.candidates(problem, device))
    return sorted(found, key=lambda choice: (not choice.algorithm.is_default_on(device), choice.seconds))
