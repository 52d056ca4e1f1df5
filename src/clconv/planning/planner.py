"""From a problem to a plan, once for each distinct problem."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ..core.activation import Activation
from ..core.element_types import accumulator_type
from ..core.errors import DeviceError
from ..core.problem import Problem
from ..ops.common.lone_epilogue import lone_epilogue_recipe
from ..runtime.call import may_share_memory
from ..runtime.device import Device, caches_of, capabilities_of, compiler_of
from ..runtime.fallback import Attempt, first_working, known_failure, none_left
from ..runtime.plan import Plan
from ..runtime.switches import switch
from ..runtime.tensor import Tensor
from . import store, tuner
from .bar import progress_bar
from .checking import attempt_at
from .choice import Choice
from .next_choice import next_choices
from .operands import within_poison
from .ranking import ranked
from .reuse import choice_with_reuse, first_close_to_best
from .store import Entry, Setting

T = TypeVar("T")


def choose(problem: Problem, device: Device, algorithm: str | None = None) -> tuple[Choice, str]:
    """The choice for a problem, and where it came from. It is never one whose kernels are known to fail."""
    candidates, capabilities = ranked(problem, device, algorithm), capabilities_of(device)
    entry = store.load(store.key_for(problem, device, algorithm))
    preferred, reason = _preferred(problem, device, candidates, entry)
    if not (failure := known_failure(preferred.recipe(problem, capabilities), device)):
        return preferred, reason
    if failure.subject.stage == "build":
        _require_sound_activation(problem, device)
    # On some drivers the default stands in for a named algorithm.
    name = algorithm if candidates[0].algorithm.name == algorithm else None
    failed_tuning = {setting for setting, found in entry.measured.items() if found.failure} if entry else ()
    for choice in next_choices(problem, capabilities, candidates, name):
        is_ruled_out = not choice.limits and Setting.of(choice) in failed_tuning
        if not is_ruled_out and not known_failure(choice.recipe(problem, capabilities), device):
            return choice, f"the next choice, since {preferred} {failure.reason}"
    way_out = "leave algorithm= out, " if name else ""
    raise none_left(problem.tuning_key(), device, f"{preferred} {failure.reason}", way_out)


def choice_for(problem: Problem, device: Device, algorithm: str | None = None) -> Choice:
    """The choice to run, after tuning if `CLCONV_TUNE` asks for it."""
    if tunes_every_call() and not is_tuned(problem, device, algorithm):
        tune_with_bar(problem, device, algorithm)
    return choose(problem, device, algorithm)[0]


def goes_by_estimates(problem: Problem, device: Device, algorithm: str | None = None) -> bool:
    """Whether the cost model alone decides: there is no tuning result, and `CLCONV_TUNE` asks for none."""
    return not tunes_every_call() and store.load(store.key_for(problem, device, algorithm)) is None


def run(problem: Problem, device: Device, algorithm: str | None, operands: Mapping[str, Tensor]) -> None:
    """Enqueues the problem's work."""
    is_hashable = algorithm is None or isinstance(algorithm, str)
    plan: Plan | None = caches_of(device).plans.get((problem, algorithm)) if is_hashable else None
    if plan is not None and plan.has_launched:
        plan.run(operands)
    else:
        with_plan(problem, device, algorithm, lambda plan: run_first(plan, operands))


def plan_for(problem: Problem, device: Device, algorithm: str | None = None) -> Plan:
    """A plan that is built and checked. If its launch then fails, that raises: `run` would take the next choice."""
    return with_plan(problem, device, algorithm, lambda plan: plan)


def with_plan(problem: Problem, device: Device, algorithm: str | None, use: Callable[[Plan], T]) -> T:
    """Calls `use` with the problem's plan, and with that of the next choice for as long as a launch in it fails."""
    plans, key = caches_of(device).plans, (problem, algorithm)
    cached: Plan | None = plans.get(key) if algorithm is None or isinstance(algorithm, str) else None
    if cached is not None and cached.has_launched:
        return use(cached)

    def pick() -> list[Attempt]:
        if cached is not None and not known_failure(cached.recipe, device):
            return [Attempt(f"the kernel for {problem.tuning_key()}", cached.recipe)]
        return [attempt_at(problem, choice_for(problem, device, algorithm), device)]

    def use_picked(picked: Sequence[Attempt]) -> T:
        recipe = picked[0].recipe
        return use(
            plans.remember(key, cached if cached and cached.recipe is recipe else Plan(recipe, device))
        )

    return first_working(device, pick, use_picked)


def run_first(plan: Plan, operands: Mapping[str, Tensor], packed: list[Any] | None = None) -> None:
    """Runs a plan that may not have launched yet, such that another can take over if one of its launches fails.

    The launches before that one may have written the output. That does harm only if the output is also an input, as a
    residual can be, so then the plan first runs into other memory.
    """
    output = operands["output"]
    if not plan.has_launched and len(plan.recipe.launches) > 1:
        residual = operands.get("residual")
        if residual is not None and may_share_memory(residual, output):
            plan.run({**operands, "output": within_poison(output._layout, output.device)}, packed)
    plan.run(operands, packed)
    plan.has_launched = True


def is_tuned(problem: Problem, device: Device, algorithm: str | None = None) -> bool:
    candidates = ranked(problem, device, algorithm)
    entry = store.load(store.key_for(problem, device, algorithm))
    return entry is not None and _tuned(entry, candidates, device) is not None


def tune_with_bar(
    problem: Problem, device: Device, algorithm: str | None, budget: float | None = tuner.DEFAULT_BUDGET
) -> None:
    with progress_bar(f"Tuning {problem.tuning_key()}") as progress:
        report = tuner.tune(problem, device, algorithm, budget=budget, progress=progress)
    if report.winner is None:
        raise _nothing_passed(report.problem, device.name, report.default.choice, report.default.failure)


def _require_sound_activation(problem: Problem, device: Device) -> None:
    """Raises if a user's expression does not compile even alone, since then no other candidate would."""
    if type(activation := getattr(problem, "activation", None)) is Activation:
        dtype = accumulator_type(problem.operands()["output"].dtype)
        compiler_of(device).programs(
            lone_epilogue_recipe(activation, dtype, 1, capabilities_of(device)).sources
        )


def _preferred(
    problem: Problem, device: Device, candidates: list[Choice], entry: Entry | None
) -> tuple[Choice, str]:
    if entry is None:
        choice = choice_with_reuse(problem, device, candidates)
        reused = "it was in use already, and its estimate is close to "
        return choice, f"{reused * (choice != candidates[0])}the cost model's lowest estimate"
    tuned = _tuned(entry, candidates, device)
    return tuned or (_first_that_did_not_fail(entry, candidates), _untuned_reason(entry))


def _tuned(entry: Entry, candidates: list[Choice], device: Device) -> tuple[Choice, str] | None:
    """The stored winner and the reason, if it is still a candidate and was measured against the current default.

    A rival whose estimate is close to the default's will do, since each new fit of a cost model reorders near ties.
    """
    rival = first_close_to_best(
        candidates, capabilities_of(device), lambda c: Setting.of(c) in entry.measured
    )
    if entry.winner is None or rival is None:
        return None
    winner = next((choice for choice in candidates if Setting.of(choice) == entry.winner), None)
    if winner is None:
        return None
    seconds, default = (
        entry.measured[entry.winner].seconds or 0.0,
        entry.measured.get(Setting.of(candidates[0])),
    )
    beside: str | None
    if winner is candidates[0]:
        beside = "is the same"
    elif default is None:
        beside = "was not tried"
    else:
        beside = f"took {default.seconds * 1e6:.1f} µs" if default.seconds else default.failure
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


def tunes_every_call() -> bool:
    return bool(switch("CLCONV_TUNE"))
