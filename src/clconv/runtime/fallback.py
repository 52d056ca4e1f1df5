"""Takes the next choice when a kernel fails to build, to launch, or to give the right results.

`first_working` is the one loop for eager calls, copies and graphs. Its caller picks the best recipes that are not
known to fail. The loop tries them, records what fails in the device's `Verdicts`, and asks the caller to pick again.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from ..core.errors import DeviceError
from ..core.recipe import Recipe
from .binder import LaunchError, TensorLike, checked_kernel
from .compiler import CompileError
from .device import Device, compiler_of
from .plan import Plan
from .trust import checks_are_forced, needs_checks
from .verdicts import Subject, one_line

T = TypeVar("T")


class NoKernelError(DeviceError):
    """Every choice for some work has failed, or the driver has stopped working."""


class TooLargeToCheckError(Exception):
    """A check's answer if no arrays that it can afford have the same kernels. Its text says why."""


class Attempt(NamedTuple):
    """One way to do some work."""

    #: What a message calls it.
    label: str
    recipe: Recipe
    #: Runs the recipe's kernels on arrays of its own, and says what is wrong with their results, or None.
    check: Callable[[], str | None] | None = None


class Failure(NamedTuple):
    subject: Subject
    #: The end of a sentence that starts with an attempt's label.
    reason: str
    #: Whether it has only just been found. Of several threads that find it, one gets True.
    is_new: bool = False


def known_failure(recipe: Recipe, device: Device) -> Failure | None:
    """What this process or an earlier one found wrong with the recipe's kernels. It compiles nothing."""
    found = compiler_of(device).verdicts.first_failure(recipe)
    if found is None or (found[0].stage == "check" and checks_are_forced() is False):
        return None
    return Failure(*found)


def first_without_failure(attempts: Iterable[Attempt], device: Device, work: str) -> Attempt:
    """The first of the attempts that is not known to fail."""
    failures = []
    for attempt in attempts:
        if not (failure := known_failure(attempt.recipe, device)):
            return attempt
        failures.append(failure.reason)
    raise none_left(work, device, f"the first {failures[0]}")


def none_left(work: str, device: Device, cause: str, way_out: str = "") -> NoKernelError:
    return NoKernelError(
        f"no kernel for {work} works on {device.name} ({device.driver}): {cause}; {way_out}use another driver or "
        "device, or have them all tried again with clconv cache --clear --only verdicts"
    )


def first_working(
    device: Device, pick: Callable[[], Sequence[Attempt]], use: Callable[[Sequence[Attempt]], T]
) -> T:
    """Calls `pick` until all the attempts that it gives are sound, and then `use`. It warns once if any failed.

    Args:
        pick: chooses recipes that have no `known_failure`, or raises.
        use: binds those recipes, and may launch them. It is called again after a `LaunchError`.
    """
    failed: list[str] = []

    def note(attempt: Attempt, failure: Failure) -> None:
        if failure.is_new:
            failed.append(f"{attempt.label} {failure.reason}")

    while True:
        attempts, are_sound = pick(), True
        for attempt in attempts:
            # An earlier attempt of this round may have had the same kernel.
            if failure := known_failure(attempt.recipe, device) or try_out(attempt, device):
                note(attempt, failure)
                are_sound = False
        if not are_sound:
            continue
        try:
            result = _twice_if_need_be(partial(use, attempts))
            break
        except LaunchError as error:
            owners = [attempt for attempt in attempts if error.launch.identity in attempt.recipe.kernels]
            if not owners:
                raise
            note(owners[0], _blame_launch(error, device))
    if failed:
        others = f" {len(failed) - 1} more failed too." * (len(failed) > 1)
        warnings.warn(
            f"clconv passes over a kernel that failed on {device.name} ({device.driver}), and runs its next choice, "
            f"which may be slower: {failed[0]}.{others}",
            stacklevel=1,
        )
    return result


def first_working_plan(
    attempts: Callable[[], Iterable[Attempt]], operands: Mapping[str, TensorLike], device: Device, work: str
) -> Plan:
    """Runs the first of the attempts that works, and returns its plan."""

    def use(picked: Sequence[Attempt]) -> Plan:
        plan = Plan(picked[0].recipe, device)
        plan.run(operands)
        return plan

    return first_working(device, lambda: [first_without_failure(attempts(), device, work)], use)


def try_out(attempt: Attempt, device: Device, *, always_checks: bool = False) -> Failure | None:
    """Builds the attempt's kernels, and checks them if the device needs that. A failure is recorded.

    A lack of memory, Ctrl-C and a driver that has stopped working are raised, and count against no kernel.
    """
    compiler, recipe = compiler_of(device), attempt.recipe
    if attempt.check is None or not (always_checks or needs_checks(device._handle)):
        return _build(recipe, device)
    subject, verdicts = Subject.check(recipe), compiler.verdicts

    def binaries() -> str:
        return " ".join(sorted(compiler.program(source).checksum for source in recipe.sources))

    if (passed := verdicts.get(subject).binaries) and not always_checks:
        failure = _build(recipe, device)
        if failure or passed == binaries():
            return failure
    with verdicts.watching_for_a_crash(subject):
        try:
            if failure := _build(recipe, device) or _check(attempt.check, subject, device):
                return failure
        except TooLargeToCheckError as cause:
            warnings.warn(
                f"clconv runs {attempt.label} unchecked on {device.name}, since {cause}", stacklevel=1
            )
        else:
            verdicts.record_pass(subject, binaries())
    return None


def _build(recipe: Recipe, device: Device) -> Failure | None:
    compiler, sources = compiler_of(device), recipe.sources
    if recipe.kernels in compiler.fitting_kernels:
        return None
    if len(sources) > 1:
        with suppress(CompileError):  # the loop below finds out which it was
            compiler.programs(sources)
    for source in sources:
        try:
            compiler.program(source)
        except CompileError as error:
            _require_working(device, error)
            return _record(Subject.build(source), f"does not build: {error}", device)
    for launch in recipe.every_launch:
        try:
            checked_kernel(compiler.program(launch.source), launch, device)
        except LaunchError as error:
            return _blame_launch(error, device)
    compiler.fitting_kernels.remember(recipe.kernels, True)
    return None


def _check(check: Callable[[], str | None], subject: Subject, device: Device) -> Failure | None:
    device.synchronize()  # so that a failure of earlier work is not put down to these kernels
    try:
        fault = _twice_if_need_be(check)
    except NoKernelError:  # the check's own kernels
        raise
    except DeviceError as error:
        if isinstance(error, LaunchError) and error.launch.identity in subject.kernels:
            return _blame_launch(error, device)
        failure = _record(subject, f"fails while it runs: {error}", device)
        _require_working(device, error, "; start the program again, and it will pass over that kernel")
        return failure
    return _record(subject, f"is wrong: it {fault}", device) if fault else None


def _twice_if_need_be(launching: Callable[[], T]) -> T:
    """NVIDIA's driver gives one status for a kernel that cannot run and for a passing lack of resources."""
    with suppress(LaunchError):
        return launching()
    return launching()


def _blame_launch(error: LaunchError, device: Device) -> Failure:
    _require_working(device, error)
    return _record(Subject.launch(error.launch), f"does not launch: {error}", device)


def _record(subject: Subject, reason: str, device: Device) -> Failure:
    return Failure(subject, one_line(reason), compiler_of(device).verdicts.record_failure(subject, reason))


def _require_working(device: Device, error: DeviceError, advice: str = "") -> None:
    """Raises unless a trivial kernel still builds and runs. After a fault or with a full disk, every kernel fails."""
    if not compiler_of(device).still_works():
        raise NoKernelError(f"{error}; its driver now fails even a trivial kernel{advice}") from error
