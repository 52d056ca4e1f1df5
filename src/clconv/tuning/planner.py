"""From a problem to a plan, once for each distinct problem."""

from ..core.problem import Problem
from ..runtime.device import Device, capabilities_of
from ..runtime.plan import Plan
from .choice import Choice, choices


def choose(problem: Problem, device: Device, algorithm: str | None = None) -> tuple[Choice, str]:
    """The choice for a problem, and where it came from."""
    return choices(problem, capabilities_of(device), algorithm)[0], "the cost model's lowest estimate"


def plan_for(problem: Problem, device: Device, algorithm: str | None = None) -> Plan:
    plans, key = device._backend.plans, (problem, algorithm)
    plan: Plan | None = plans.get(key) if algorithm is None or isinstance(algorithm, str) else None
    if plan is None:
        choice, _ = choose(problem, device, algorithm)
        plan = Plan(choice.recipe(problem, capabilities_of(device)), device)
        plans.remember(key, plan)
    return plan
