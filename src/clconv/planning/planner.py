"""From a problem to a plan, once for each distinct problem."""

import os

from ..core.errors import ArgumentError, DeviceError
from ..core.problem import Problem
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.plan import Plan
from . import store, tuner
from .bar import progress_bar
from .choice import Choice
from .ranking import ranked
from .reuse import choice_with_reuse
from .store import Entry, Setting

_SWITCH = {"": False, "0": False, "false": False, "no": False, "off": False}
_SWITCH |= {"1": True, "true": True, "yes": True, "on": True}


def choose(problem: Problem, device: Device, algorithm: str | None = None) -> tuple[Choice, str]:
    """The choice for a problem, and where it came from."""
    candidates = ranked(problem, device, algorithm)
    entry = store.load(store.key_for(problem, device, algorithm))
    if entry is None:
        choice = choice_with_reuse(problem, device, candidates)
        reused = "it was in use already, and its estimate is close to "
        return choice, f"{reused * (choice != candidates[0])}the cost model's lowest estimate"
    return _tuned(entry, candidates) or (_first_that_did_not_fail(entry, candidates), _untuned_reason(entry))


def choice_for(problem: Problem, device: Device, algorithm: str | None = None) -> Choice:
    """The choice to run, after tuning if `CLCONV_TUNE` asks for it."""
    if _tunes_every_call() and not is_tuned(problem, device, algorithm):
        tune_with_bar(problem, device, algorithm)
    return choose(problem, device, algorithm)[0]


def goes_by_estimates(problem: Problem, device: Device, algorithm: str | None = None) -> bool:
    """Whether the cost model alone decides: there is no tuning result, and `CLCONV_TUNE` asks for none."""
    return not _tunes_every_call() and store.load(store.key_for(problem, device, algorithm)) is None


def plan_for(problem: Problem, device: Device, algorithm: str | None = None) -> Plan:
    plans, key = caches_of(device).plans, (problem, algorithm)
    plan: Plan | None = plans.get(key) if algorithm is None or isinstance(algorithm, str) else None
    if plan is None:
        choice = choice_for(problem, device, algorithm)
        plan = Plan(choice.recipe(problem, capabilities_of(device)), device)
        plans.remember(key, plan)
    return plan


def is_tuned(problem: Problem, device: Device, algorithm: str | None = None) -> bool:
    candidates = ranked(problem, device, algorithm)
    entry = store.load(store.key_for(problem, device, algorithm))
    return entry is not None and _tuned(entry, candidates) is not None


def tune_with_bar(
    problem: Problem, device: Device, algorithm: str | None, budget: float | None = tuner.DEFAULT_BUDGET
) -> None:
    with progress_bar(f"Tuning {problem.tuning_key()}") as progress:
        report = tuner.tune(problem, device, algorithm, budget=budget, progress=progress)
    if report.winner is None:
        raise _nothing_passed(report.problem, device.name, report.default.choice, report.default.failure)


def _tuned(entry: Entry, candidates: list[Choice]) -> tuple[Choice, str] | None:
    """The stored winner and the reason, if it is still a candidate and was measured against the current default."""
    default = entry.measured.get(Setting.of(candidates[0]))
    if entry.winner is None or default is None:
        return None
    winner = next((choice for choice in candidates if Setting.of(choice) == entry.winner), None)
    if winner is None:
        return None
    seconds = entry.measured[entry.winner].seconds or 0.0
    beside = f"took {default.seconds * 1e6:.1f} µs" if default.seconds else default.failure
    beside = "is the same" if winner is candidates[0] else beside
    count = len(entry.measured)
    return winner, f"tuned: {seconds * 1e6:.1f} µs, out of {count} tried; the cost model's pick {beside}"


def _first_that_did_not_fail(entry: Entry, candidates: list[Choice]) -> Choice:
    failures = {setting: measurement.failure for setting, measurement in entry.measured.items()}
    for choice in candidates:
        if not failures.get(Setting.of(choice)):
            return choice
    raise _nothing_passed(
        entry.key["problem"], entry.key["device"], candidates[0], failures[Setting.of(candidates[0])]
    )


def _untuned_reason(entry: Entry) -> str:
    state = "outdated" if entry.winner else "unfinished"
    return f"the cost model's lowest estimate that has not failed; the tuning result is {state}"


def _nothing_passed(problem: str, device: str, first: Choice, failure: str | None) -> DeviceError:
    return DeviceError(
        f"no candidate passed the tuner's check for {problem} on {device} ({first}: {failure}); use another "
        "algorithm, device or driver, or forget the failures with clconv cache --clear --only tuning"
    )


def _tunes_every_call() -> bool:
    value = os.environ.get("CLCONV_TUNE", "")
    if value.strip().lower() not in _SWITCH:
        raise ArgumentError(f"CLCONV_TUNE is {value!r}; set it to 1 or 0")
    return _SWITCH[value.strip().lower()]
