"""Filters of any width on a GPU: down into scratch memory, then across. No size is compiled in."""

from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Launch, Recipe, ints
from ..passes import LAUNCH_SECONDS, Pass, float_refusal
from ..problem import PlaneProblem

_RUN = 15
_MAX_CHANNELS = 16
#: Values in local memory for each work-item: its own run, and as much again for the halo.
_STAGED = 2 * _RUN


class GroupSize(NamedTuple):
    threads: int


class TwoPass(Algorithm[PlaneProblem, GroupSize]):
    name = "two_pass"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        if device.kind != "gpu":
            return "is in this form for GPUs"
        if problem.channels > _MAX_CHANNELS and not problem.x.is_identity:
            return f"takes at most {_MAX_CHANNELS} channels"
        return float_refusal(problem)

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[GroupSize]]:
        seconds = 0.0
        for pass_ in Pass.weighted(problem).by_axis():
            operations = problem.input.size * (2.1 * (pass_.y.size + pass_.x.size) + 100)
            seconds += max(operations / device.fma_rate, 1.2 * pass_.memory_seconds(device)) + LAUNCH_SECONDS
        for threads, penalty in ((128, 1.0), (64, 1.05), (256, 1.05), (32, 1.5)):
            if (
                threads <= device.max_group
                and threads * _STAGED * problem.acc_type.itemsize <= device.usable_local_bytes
            ):
                yield Candidate(GroupSize(threads), seconds * penalty)

    def period(self, problem: PlaneProblem, parameters: GroupSize, axis: int) -> int | None:
        # A run that touches a margin divides all of its rows, and in float64 the inner divisor is not exactly one.
        is_uneven = problem.y.mode == "renormalize" and problem.acc_type.itemsize == 8
        return {0: 1, 1: None if is_uneven else _RUN}.get(axis)

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: GroupSize) -> Recipe:
        return Recipe(
            tuple(_launch(pass_, device, parameters.threads) for pass_ in Pass.weighted(problem).by_axis())
        )


def _launch(pass_: Pass, device: Capabilities, threads: int) -> Launch:
    planes, height, width, channels = pass_.input.shape
    text = pass_.source(
        "gpu/two_pass.cl", device, front=source.defines(THREADS=threads, STAGED=threads * _STAGED)
    )
    if pass_.x.is_identity:
        groups = ceil_div(planes * ceil_div(height, _RUN) * width * channels, threads)
        return Launch(text, "down", (*pass_.arguments(), pass_.taps(pass_.y)), (groups,), (threads,))

    def work(rows: int) -> int:
        """Groups for each row, scaled to a whole number."""
        return ceil_div(width, threads // rows // channels * _RUN) * threads // rows

    # Several short rows share a work-group, as long as each keeps enough work-items for coalesced reads.
    rows = min(
        (r for r in (1, 2, 4, 8) if threads // r >= max(channels, 16)), key=lambda r: work(r) * (8 + r)
    )
    runs = threads // rows // channels
    segment = min((threads * _STAGED // rows // channels // _RUN - runs) * _RUN, round_up(pass_.x.size, _RUN))
    groups = ceil_div(planes * height, rows) * ceil_div(width, runs * _RUN)
    arguments = *pass_.arguments(), pass_.taps(pass_.x), *ints(rows, runs, segment)
    return Launch(text, "across", arguments, (groups,), (threads,))
