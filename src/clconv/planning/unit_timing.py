"""Decides whether a device's matrix unit is a default, by timing it once against the plain kernel.

The cost models were fitted on other hardware, and a driver may emulate an instruction that it advertises.
"""

import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..core.capabilities import Capabilities
from ..core.element_types import FLOAT16
from ..core.layout import CHANNELS_LAST, Layout
from ..core.problem import Problem, refusal_of
from ..core.window import Window
from ..ops.common.matrix.main_loop import NAME
from ..ops.conv.problem import ConvProblem
from ..runtime.device import Device, caches_of, capabilities_of, compiler_of, mark_unit_fast
from ..runtime.fallback import NoKernelError, first_working_plan
from ..runtime.timing import device_seconds
from ..runtime.verdicts import Subject
from .checking import attempt_at
from .choice import Choice, choices
from .operands import random_operands, within_poison

#: The timed layer takes about this long at the peak of the device's FMA lanes.
_SECONDS = 0.0005
_PLAIN = "implicit_gemm"
_ROUNDS = 3
#: How many of an algorithm's candidates may fail before it counts as not working.
_TRIES = 3

_timing = threading.RLock()


def awaits_timing(problem: Problem, device: Device) -> bool:
    """Whether the device's unit has not been timed yet, and would be a default for the problem if it won."""
    unit = next((algorithm for algorithm in problem.algorithms() if algorithm.name == NAME), None)
    if unit is None or caches_of(device).has_timed_unit:
        return False
    limits = capabilities_of(device)
    return refusal_of(unit, problem, limits) is None and unit.is_default_on(
        replace(limits, has_fast_unit=True)
    )


def time_unit(device: Device) -> None:
    """Sets `has_fast_unit` if the unit is the faster. The verdict is kept on disk, so later processes time nothing."""
    with _timing:
        caches, limits, verdicts = caches_of(device), capabilities_of(device), compiler_of(device).verdicts
        if caches.has_timed_unit:
            return
        problem = _layer(limits)
        unit, plain = (choices(problem, limits, name)[:_TRIES] for name in (NAME, _PLAIN))
        subject = Subject("timing", Subject.check(unit[0].recipe(problem, limits)).kernels)
        if (is_faster := verdicts.get(subject).is_faster) is None:
            is_faster = _is_faster(problem, unit, plain, device)
            verdicts.record_timing(subject, is_faster=is_faster)
        if is_faster:
            mark_unit_fast(device)
        caches.has_timed_unit = True


def _layer(device: Capabilities) -> ConvProblem:
    """A 3×3 layer like those in the middle of a ResNet, at a batch that keeps the device busy."""
    weight, side = Layout.dense((128, 128, 3, 3), FLOAT16), 32
    batch = min(max(round(_SECONDS * device.fma_rate / (weight.size * side**2)), 1), 128)
    image = Layout.dense((batch, 128, side, side), FLOAT16, CHANNELS_LAST)
    return ConvProblem(image, weight, image, (Window(3, padding=(1, 1)),) * 2)


def _is_faster(problem: ConvProblem, unit: list[Choice], plain: list[Choice], device: Device) -> bool:
    operands = random_operands(problem.operands(), device).device
    operands["output"] = within_poison(problem.output, device)

    def working(candidates: list[Choice]) -> Callable[[], object] | None:
        attempts = [attempt_at(problem, choice, device) for choice in candidates]
        try:
            plan = first_working_plan(lambda: attempts, operands, device, problem.tuning_key())
        except NoKernelError:
            if not compiler_of(device).still_works():
                raise
            return None
        return partial(plan.run, operands, plan.pack(operands))

    if (ours := working(unit)) is None:
        warnings.warn(
            f"clconv leaves the matrix units of {device.name} idle, and so runs slower, since their kernels fail; "
            "clconv check tells why",
            stacklevel=1,
        )
        return False
    if (theirs := working(plain)) is None:
        return True
    # They take turns, and each keeps its best, so that a spell of other work decides nothing.
    rounds = [(_seconds(device, ours), _seconds(device, theirs)) for _ in range(_ROUNDS)]
    unit_seconds, plain_seconds = map(min, zip(*rounds, strict=True))
    return bool(unit_seconds < plain_seconds)


def _seconds(device: Device, call: Callable[[], object]) -> float:
    return device_seconds(device, call, batch_seconds=0.002, batches=1)
