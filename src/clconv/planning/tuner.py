"""The one tuner: it verifies and times the candidates of any problem, and stores the winner."""

import hashlib
import math
import statistics
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from numbers import Real

from ..core.errors import ArgumentError, DeviceError, Error, UnsupportedError
from ..core.problem import Problem
from ..core.recipe import Recipe
from ..core.source import expanded
from ..runtime.device import Device, caches_of, capabilities_of
from ..runtime.fallback import known_failure
from ..runtime.plan import Plan
from ..runtime.timing import device_seconds
from . import store
from .bar import Progress as Progress
from .building import build_all
from .ranking import ranked
from .report import Report, Trial
from .store import Entry, Measurement, Setting
from .verifier import Verifier

DEFAULT_BUDGET = 60.0

_COMPILING_SHARE = 0.7
_FINALISTS = 4
#: A candidate is a finalist if its first, quick timing is within this factor of the best.
_FINALIST_MARGIN = 1.3
#: The factor by which a winner must beat the default, which is the cost model's pick.
_MARGIN = 1.02
#: A call that takes this long is timed well enough by the verifier's single run.
_LONG_SECONDS = 0.02

#: Two timings at once would spoil each other.
_measuring = threading.RLock()


def tune(
    problem: Problem,
    device: Device,
    algorithm: str | None = None,
    *,
    budget: float | None = DEFAULT_BUDGET,
    limit: int | None = None,
    progress: Progress | None = None,
    again: bool = False,
) -> Report:
    """Finds the fastest correct candidate, which later plans for this problem use.

    Args:
        budget: seconds after which no further candidate is started; None for no end.
        limit: try only this many, those that the cost model likes best.
        again: measure everything anew. Otherwise a stored measurement of the same kernels is kept.
    """
    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, Real) or not budget > 0):
        raise ArgumentError(f"budget must be a positive number of seconds or None, not {budget!r}")
    if limit is not None and limit < 1:
        raise ArgumentError(f"limit must be at least 1, not {limit}")
    with _measuring:
        tuning = _TuningRun(problem, device, algorithm, limit, again)
        tuning.run(math.inf if budget is None else budget, progress or (lambda done, total: None))
    return tuning.report()


def precompile(problems: Iterable[Problem], device: Device, limit: int | None = None) -> None:
    """Compiles the candidates of many problems on every core. `tune` then finds them in the cache."""
    capabilities, sources = capabilities_of(device), []
    for problem in (problem.for_tuning() for problem in problems):
        with suppress(UnsupportedError):
            for choice in ranked(problem, device)[:limit]:
                with suppress(Exception):  # `tune` meets it again, and records it
                    sources += choice.recipe(problem, capabilities).sources
    build_all(sources, device, load=False)


class _TuningRun:
    """One tuning run: it compiles, verifies and quickly times each candidate, and then times the best with care."""

    def __init__(
        self, problem: Problem, device: Device, algorithm: str | None, limit: int | None, again: bool
    ) -> None:
        self._device, self._key = device, store.key_for(problem, device, algorithm)
        self._problem, self._capabilities = problem.for_tuning(), capabilities_of(device)
        candidates = ranked(self._problem, device, algorithm)
        stored = (None if again else store.load(self._key)) or Entry(self._key, {}, None)
        # A narrower search must not lose what a wider one found.
        entrants = candidates[:limit] + [
            choice for choice in candidates if Setting.of(choice) == stored.winner
        ]
        self._choices = {Setting.of(choice): choice for choice in entrants}
        self._recipes: dict[Setting, Recipe] = {}
        self._measured: dict[Setting, Measurement] = {}
        #: Failures that may not recur, such as a lack of memory. They are reported but not stored.
        self._transient_failures: dict[Setting, str] = {}
        for setting, choice in self._choices.items():
            try:
                self._recipes[setting] = choice.recipe(self._problem, self._capabilities)
            except Exception as error:
                self._transient_failures[setting] = _brief(error)
                continue
            earlier = stored.measured.get(setting)
            if failure := known_failure(self._recipes[setting], device):
                # It may have crashed the process. The verdict has a file of its own, so it is not stored here too.
                self._transient_failures[setting] = failure.reason
                del self._recipes[setting]
            elif earlier and earlier.kernels == _digest(self._recipes[setting]):
                self._measured[setting] = earlier
        self._winner = stored.winner if stored.winner in self._measured else None
        self._calls: dict[Setting, Callable[[], object]] = {}

    def run(self, budget: float, progress: Progress) -> None:
        start = time.monotonic()
        waiting = [setting for setting in self._recipes if setting not in self._measured]
        if self._winner and not waiting:
            return
        self._winner, steps = None, 2 * len(waiting) + 1
        # Nothing is timed meanwhile, since compiling takes every core.
        compiled = build_all(
            [source for setting in waiting for source in self._recipes[setting].sources],
            self._device,
            start + _COMPILING_SHARE * budget,
            lambda done, total: progress(done * len(waiting) // total, steps),
        )
        self._verifier = Verifier(self._problem, self._device)
        self._operands = self._verifier.operands()
        try:
            for turn, setting in enumerate(waiting):
                sources = self._recipes[setting].sources
                is_in_time = time.monotonic() < start + budget and all(text in compiled for text in sources)
                if complaint := next(filter(None, map(compiled.get, sources)), None):
                    self._record(setting, None, _brief(DeviceError(complaint)))
                elif is_in_time or not self._ranking():
                    self._try(setting)
                progress(len(waiting) + turn + 1, steps)
            self._winner = self._pick_winner()
            progress(steps, steps)
        finally:
            store.save(Entry(self._key, self._measured, self._winner))
            self._forget_plans()

    def report(self) -> Report:
        trials = {}
        for setting, choice in self._choices.items():
            _, seconds, failure = self._measured.get(
                setting, ("", None, self._transient_failures.get(setting))
            )
            trials[setting] = Trial(choice, seconds, failure)
        return Report(self._key["problem"], tuple(trials.values()), self._winner and trials[self._winner])

    def _try(self, setting: Setting) -> None:
        """Verifies a candidate, and times it quickly."""
        self._measured.pop(setting, None)
        self._calls.pop(setting, None)
        try:
            plan = Plan(self._recipes[setting], self._device)
            packed = plan.pack(self._operands)
            if fault := self._verifier.fault(partial(plan.run, packed=packed)):
                self._record(setting, None, fault)
                return
            call, seconds = partial(plan.run, self._operands, packed), self._verifier.run_seconds
            if seconds < _LONG_SECONDS:
                seconds = self._seconds(call, care=1)
        except MemoryError as error:
            self._transient_failures[setting] = _brief(error)
        except Exception as error:
            self._record(setting, None, _brief(error))
            self._check_device(setting)
        else:
            self._record(setting, seconds, None)
            # Each call holds its own packed weights, so keep only those that `_pick_winner` may need.
            needed = {*self._ranking()[:_FINALISTS], self._default()}
            self._calls = {s: c for s, c in (self._calls | {setting: call}).items() if s in needed}

    def _pick_winner(self) -> Setting | None:
        """Times the best few with care, and then their winner again beside the default."""
        counterexamples = 0
        while True:
            if counterexamples != self._verifier.counterexamples:
                counterexamples = self._verifier.counterexamples
                self._calls.clear()
            ranking, default = self._ranking(), self._default()
            if default is None:
                return None
            bar = _FINALIST_MARGIN * self._time(ranking[0])
            finalists = [setting for setting in ranking[:_FINALISTS] if self._time(setting) <= bar]
            # Those measured by an earlier run are verified by this one too.
            unverified = [setting for setting in (default, *finalists) if setting not in self._calls]
            if not unverified:
                break
            self._try(unverified[0])
        self._time_interleaved(finalists, rounds=3)
        best = min(finalists, key=self._time)
        if best == default:
            return default
        # The least of several noisy times is biased low, so the decision takes fresh measurements.
        ours, defaults = self._time_interleaved([best, default], rounds=5)
        wins = sum(_MARGIN * a < b for a, b in zip(ours, defaults, strict=True))
        return best if wins >= 0.8 * len(ours) else default

    def _time_interleaved(self, settings: list[Setting], rounds: int) -> list[list[float]]:
        """Times the candidates in alternation, so that a drifting clock or other load affects all alike."""
        times: dict[Setting, list[float]] = {setting: [] for setting in settings}
        if max(map(self._time, settings)) > 10 * _LONG_SECONDS:
            rounds = 1
        for turn in range(rounds):
            for setting in reversed(settings) if turn % 2 else settings:
                times[setting].append(self._seconds(self._calls[setting], care=2))
        for setting in settings:
            self._record(setting, statistics.median(times[setting]), None)
        return list(times.values())

    def _seconds(self, call: Callable[[], object], care: int) -> float:
        # A CPU shares its cores with everything else, so its times scatter more.
        batches = 1 if self._device.kind == "gpu" else 3
        return device_seconds(self._device, call, batch_seconds=care * 0.001, batches=batches)

    def _record(self, setting: Setting, seconds: float | None, failure: str | None) -> None:
        self._measured[setting] = Measurement(_digest(self._recipes[setting]), seconds, failure)

    def _time(self, setting: Setting) -> float:
        measurement = self._measured.get(setting)
        return measurement.seconds or math.inf if measurement else math.inf

    def _ranking(self) -> list[Setting]:
        """Those that passed, the fastest first."""
        return sorted((s for s in self._measured if self._time(s) < math.inf), key=self._time)

    def _default(self) -> Setting | None:
        """The cost model's pick among those that passed."""
        return next((setting for setting in self._choices if self._time(setting) < math.inf), None)

    def _check_device(self, setting: Setting) -> None:
        """Raises if a candidate has crashed the device, so that those after it are not recorded as failures."""
        try:
            self._verifier.operands()
            self._device.synchronize()
        except Exception as error:
            raise DeviceError(
                f"{self._device.name} stopped working after {self._choices[setting]} ({_brief(error)}); "
                "tune again in a new process, which skips that candidate"
            ) from None

    def _forget_plans(self) -> None:
        """Drops this problem's cached plans, whose keys start with the problem, so that calls use the new winner."""
        caches_of(self._device).plans.forget(
            lambda key: isinstance(key[0], Problem) and key[0].tuning_key() == self._key["problem"]
        )


def _digest(recipe: Recipe) -> str:
    sizes = ((launch.groups, launch.group_size) for launch in recipe.launches)
    text = repr([*map(expanded, recipe.sources), *sizes])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _brief(error: BaseException) -> str:
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:400]
