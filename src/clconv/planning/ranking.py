"""The order in which a real device's candidates are tried."""

from ..core.problem import Problem
from ..runtime.device import Device, capabilities_of
from .choice import Choice, choices
from .unit_timing import awaits_timing, time_unit


def ranked(problem: Problem, device: Device, algorithm: str | None = None) -> list[Choice]:
    """Every candidate, or those of the named algorithm, with the default first."""
    found = choices(problem, limits := capabilities_of(device), algorithm)
    if algorithm is None and awaits_timing(problem, device):
        time_unit(device)
    # This thread or another may have found the unit fast meanwhile.
    return (
        found if capabilities_of(device) is limits else choices(problem, capabilities_of(device), algorithm)
    )


def algorithm_names(problem: Problem, device: Device) -> list[str]:
    """The algorithms that can run, the likeliest first."""
    return list(dict.fromkeys(choice.algorithm.name for choice in ranked(problem, device)))
