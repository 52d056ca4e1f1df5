"""The order in which a real device's candidates are tried."""

from ..core.problem import Problem
from ..runtime.device import Device, capabilities_of
from .choice import Choice, choices


def ranked(problem: Problem, device: Device, algorithm: str | None = None) -> list[Choice]:
    """Every candidate, or those of the named algorithm, with the default first."""
    return choices(problem, capabilities_of(device), algorithm)


def algorithm_names(problem: Problem, device: Device) -> list[str]:
    """The algorithms that can run, the likeliest first."""
    return list(dict.fromkeys(choice.algorithm.name for choice in ranked(problem, device)))
