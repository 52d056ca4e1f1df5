"""A box filter whose cost hardly grows with its size, in scalar code for any device. See box.cl."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....core.capabilities import Capabilities
from ....core.layout import Layout, ceil_div
from ....core.problem import Algorithm, Candidate
from ....core.recipe import Argument, Launch, Recipe, Scratch, Table, ints, longs
from ..axis import IDENTITY, AxisFilter
from ..elements import INT32, INT64
from .gpu.two_pass import GroupSize
from .passes import LAUNCH_SECONDS, Pass
from .problem import PlaneProblem

_RUN = 8
#: Up to this size a work-item adds up the core of its windows itself, without launches for block sums.
_SHORT_BOX = 40


class Box(Algorithm[PlaneProblem, GroupSize]):
    name = "box"

    def refusal(self, problem: PlaneProblem, device: Capabilities) -> str | None:
        return None if problem.is_box else "takes only equal taps"

    def candidates(self, problem: PlaneProblem, device: Capabilities) -> Iterator[Candidate[GroupSize]]:
        scalar_penalty = 1 if device.kind == "gpu" else 8
        seconds = sum(
            max(2.5 * pass_.memory_seconds(device), scalar_penalty * 110 * pass_.input.size / device.fma_rate)
            + 3 * LAUNCH_SECONDS
            for pass_ in _passes(problem)
        )
        for threads in sorted({min(128, device.max_group), min(256, device.max_group)}):
            yield Candidate(GroupSize(threads), seconds)

    def period(self, problem: PlaneProblem, parameters: GroupSize, axis: int) -> int | None:
        return 1 if problem.exact or axis == 0 else None

    def recipe(self, problem: PlaneProblem, device: Capabilities, parameters: GroupSize) -> Recipe:
        launches: list[Launch] = []
        for pass_ in _passes(problem):
            launches += _launches(pass_, device, 1 if pass_.x.is_identity else 2, parameters.threads)
        return Recipe(tuple(launches))


def _passes(problem: PlaneProblem) -> tuple[Pass, ...]:
    acc_type = problem.acc_type
    if not problem.float_is_exact:
        acc_type = INT32 if problem.largest_sum < 2**31 else INT64
    return Pass.boxed(problem, acc_type).by_axis()


def _launches(pass_: Pass, device: Capabilities, axis: int, threads: int) -> list[Launch]:
    """The launches for a box along `axis` of the layouts. A long box first recurses, for the cores of its windows."""

    def resized(length: int) -> Layout:
        shape = pass_.input.shape
        return Layout.dense((*shape[:axis], length, *shape[axis + 1 :]), pass_.acc_type)

    def launch(part: Pass, kernel: str, tasks: Layout, *rest: Argument) -> Launch:
        arguments = *part.arguments(), *ints(axis == 2), *rest
        return Launch(
            part.source("box.cl", device), kernel, arguments, (ceil_div(tasks.size, threads),), (threads,)
        )

    size, outputs = (pass_.y, pass_.x)[axis - 1].size, pass_.output.shape[axis]
    cores = resized(ceil_div(outputs, _RUN))
    if size <= _SHORT_BOX:
        return [launch(pass_, "windows", cores, *longs(outputs), Table(b""), *ints(0))]

    core_blocks = size // _RUN - 1
    blocks = resized(cores.shape[axis] + core_blocks - 1)
    block_memory = Scratch(f"blocks of {size} along {axis}", blocks.nbytes, like_operand=True)
    core_memory = Scratch(f"cores of {size} along {axis}", cores.nbytes, like_operand=True)
    shorter = AxisFilter(np.ones(core_blocks).tobytes(), 0, "nearest", is_box=True)
    y, x = (shorter, IDENTITY) if axis == 1 else (IDENTITY, shorter)
    summing = replace(pass_, output=blocks, writes=block_memory)
    inner = replace(pass_, y=y, x=x, input=blocks, reads=block_memory, output=cores, writes=core_memory)
    found = replace(core_memory, like_operand=False)
    return [
        launch(summing, "block_sums", blocks, *longs(blocks.shape[axis])),
        *_launches(inner, device, axis, threads),
        launch(pass_, "windows", cores, *longs(outputs), found, *ints(core_blocks)),
    ]
