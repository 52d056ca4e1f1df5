"""Filters a host array on a GPU in strips with halos, so that the upload, the kernels and the download overlap.

The result has the bits of the unsplit call. Every strip runs the very kernels that the whole array would, and starts at
a multiple of their `Algorithm.period`. Where that cannot be had, the call is not split.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.layout import Array, DType, Layout, Shape, round_up
from ..core.problem import Problem
from ..planning.choice import Choice
from ..planning.planner import choose
from ..runtime.device import Device, caches_of, capabilities_of, pinned_transfers
from ..runtime.pinned_transfer import Strip
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, buffer_of, element_type, empty, host_order
from ..runtime.transfer import Region
from .executor import ON_DEVICE
from .filters import Filter
from .routes import axis_order
from .tiles import share_memory

#: A strip costs the host about as long as the bus takes for a quarter of this.
_STRIP_BYTES = 8 * 2**20
_LEAST_STRIPS, _MOST_STRIPS = 3, 16
#: A strip is at least this many halos long, so that halos add at most a quarter to the upload.
_HALOS_IN_A_STRIP = 8


class _Cut(NamedTuple):
    """A strip's place along the axis that is cut."""

    #: What it reads, with its halo.
    reads: slice
    writes: slice


class _Whole(NamedTuple):
    """The unsplit call."""

    what: Filter
    given: Layout
    result: Layout
    algorithm: str | None


class StripPlan:
    """How one filter is cut for one layout, with the plans that its strips run."""

    def __init__(
        self,
        whole: _Whole,
        orders: tuple[Shape, Shape],
        axis: int,
        cuts: Sequence[_Cut],
        plans: Mapping[Problem, Plan],
        device: Device,
    ) -> None:
        self._whole, self._axis, self._cuts, self._device = whole, axis, cuts, device
        self._given_order, self.result_order = orders
        self._executor = ON_DEVICE._replace(run=partial(_run_planned, plans))

    def run(self, array: Any, out: Array) -> Array:
        """Writes `out`, which shares no element with `array`, and returns it."""
        transfers = pinned_transfers(self._device)
        assert transfers
        transfers.pipeline([self._strip(cut, array, np.asarray(out)) for cut in self._cuts])
        return out

    def _strip(self, cut: _Cut, array: Array, out: Array) -> Strip:
        what, given, result, algorithm = self._whole
        front = (slice(None),) * self._axis
        source, target = array[(*front, cut.reads)], out[(*front, cut.writes)]
        x = empty(self._device, source.shape, given.dtype, self._given_order)
        y = empty(self._device, source.shape, result.dtype, self.result_order)
        skipped_bytes = (cut.writes.start - cut.reads.start) * y.strides[self._axis]
        return Strip(
            Region(source.transpose(self._given_order), x.dtype, buffer_of(x)),
            partial(what.run, x, y, algorithm, self._executor),
            Region(target.transpose(self.result_order), y.dtype, buffer_of(y), skipped_bytes),
        )


def plan_for(
    what: Filter, array: Any, result: DType, out: Any, device: Device, algorithm: str | None
) -> StripPlan | None:
    """The plan for a host array on a device with memory of its own, or None if the call is to be unsplit.

    The first call of its kind is always unsplit: it builds and checks the kernels, and replaces any that fail.
    """
    if array.size * min(array.itemsize, result.itemsize) < _LEAST_STRIPS * _STRIP_BYTES:
        return None
    if isinstance(out, np.ndarray) and share_memory(array, out):
        return None
    orders = host_order(array), axis_order(array.shape, array.strides)
    given = Layout.dense(array.shape, element_type(array.dtype), orders[0])
    whole, caches = (
        _Whole(what, given, Layout.dense(array.shape, result, orders[1]), algorithm),
        caches_of(device),
    )
    problems, followed, found = caches.strips.get(whole) or (
        what.problems(given, whole.result, device),
        [],
        None,
    )
    plans = [
        caches.plans.get((problem, algorithm)) or caches.plans.get((problem, None)) for problem in problems
    ]
    if not all(plan and plan.has_launched for plan in plans):
        return None
    if plans != followed:  # they are new, or the tuner has replaced one
        found = _planned(whole, orders, problems, plans, device)
        caches.strips.remember(whole, (problems, plans, found))
    return found


def _planned(
    whole: _Whole,
    orders: tuple[Shape, Shape],
    problems: Sequence[Problem],
    plans: Sequence[Any],
    device: Device,
) -> StripPlan | None:
    what, given, result, algorithm = whole
    axis = next(axis for axis in orders[1] if given.shape[axis] > 1)
    length, halo, capabilities = given.shape[axis], what.halo(axis), capabilities_of(device)
    if halo.whole or (halo.wraps and halo.width):
        return None

    def problems_of(strip_length: int) -> list[Problem]:
        shape = (*given.shape[:axis], strip_length, *given.shape[axis + 1 :])
        reads = Layout.dense(shape, given.dtype, orders[0])
        return what.problems(reads, Layout.dense(shape, result.dtype, orders[1]), device)

    choices = [_choice_of(problem, device, algorithm) for problem in problems]
    period = _period(problems, problems_of(length - 1), choices)
    cuts = _cuts(length, halo.width, period, min(given.nbytes, result.nbytes)) if period else []
    strip_plans: dict[Problem, Plan] = {}
    for strip_length in {cut.reads.stop - cut.reads.start for cut in cuts}:
        parts = problems_of(strip_length)
        if _period(problems, parts, choices) != period:
            return None
        for part, choice, plan in zip(parts, choices, plans, strict=True):
            if choice.algorithm.refusal(part, capabilities):
                return None
            recipe = choice.recipe(part, capabilities)
            if recipe.sources != plan.recipe.sources:
                return None
            strip_plans[part] = Plan(recipe, device)
    return StripPlan(whole, orders, axis, cuts, strip_plans, device) if cuts else None


def _choice_of(problem: Problem, device: Device, algorithm: str | None) -> Choice:
    """A filter passes `algorithm=` on to its main problems, and not to the element-wise ones between them."""
    is_named = (problem, algorithm) in caches_of(device).plans
    return choose(problem, device, algorithm if is_named else None)[0]


def _period(problems: Sequence[Problem], parts: Sequence[Problem], choices: Sequence[Choice]) -> int | None:
    """The period that suits all of the choices, where `parts` are the `problems` of a shorter array."""
    if list(map(type, parts)) != list(map(type, problems)):
        return None
    periods = []
    for problem, part, choice in zip(problems, parts, choices, strict=True):
        ours, theirs = (one.operands()["output"].shape for one in (problem, part))
        shortened = [axis for axis, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b]
        if len(shortened) != 1 or not (
            found := choice.algorithm.period(problem, choice.parameters, shortened[0])
        ):
            return None
        periods.append(found)
    return math.lcm(*periods)


def _cuts(length: int, halo: int, period: int, nbytes: int) -> list[_Cut]:
    """No cuts, if they would be too few. All strips but the last read equally much, and so share their plans."""
    most = min(nbytes // _STRIP_BYTES, _MOST_STRIPS, length // max(_HALOS_IN_A_STRIP * halo, period, 2))
    if most < _LEAST_STRIPS:
        return []
    step = round_up((length - 2 * halo) // most, period)
    starts = range(0, length - 2 * halo - step // 2, step)
    edges = [0, *(start + halo for start in starts[1:]), length]
    return [
        _Cut(slice(start, min(stop + halo, length)), slice(first, stop))
        for start, (first, stop) in zip(starts, itertools.pairwise(edges), strict=True)
    ]


def _run_planned(
    plans: Mapping[Problem, Plan],
    problem: Problem,
    device: Device,
    algorithm: str | None,
    operands: Mapping[str, Tensor],
) -> None:
    plans[problem].run(operands)
