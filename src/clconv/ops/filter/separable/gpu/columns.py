"""What the fused and the shuffle kernels share: radii that are compiled in, and taps that are not."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import is_float
from .....core.layout import Array
from .....core.recipe import Argument, Launch, Recipe, struct_of
from ...axis import AxisFilter
from ..passes import Pass
from ..problem import PlaneProblem
from . import words
from .costs import allotted

#: The radii that kernels are compiled for. A filter's is rounded up, so that a new sigma seldom compiles anything.
RADII = (0, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32)


class Radii(NamedTuple):
    y: int
    x: int


@lru_cache(16)
def adds(problem: PlaneProblem) -> bool:
    """Whether it is a box large enough to build from shared partial sums. Its exact radii are then compiled in."""
    is_centred = all(one.before == one.after for one in (problem.y, problem.x))
    return problem.is_box and is_centred and max(problem.y.radius, problem.x.radius) > 4


@lru_cache(16)
def radii(problem: PlaneProblem) -> Radii:
    if adds(problem):
        return Radii(problem.y.radius, problem.x.radius)
    return Radii(*(next(r for r in RADII if r >= one.radius) for one in (problem.y, problem.x)))


def refusal(problem: PlaneProblem, device: Capabilities, max_radius: int) -> str | None:
    if max(problem.y.radius, problem.x.radius) > max_radius:
        return words.refusal(problem, device) or f"takes a radius of at most {max_radius}"
    return words.refusal(problem, device)


def recipe(
    kernel: str,
    problem: PlaneProblem,
    device: Capabilities,
    front: str,
    groups: int,
    threads: int,
    *rest: Argument,
) -> Recipe:
    only_adds, (y_radius, x_radius) = adds(problem), radii(problem)
    pass_ = Pass.boxed(problem, problem.acc_type) if only_adds else Pass.weighted(problem, folds=False)
    as_denormals = words.reads_denormals(problem, device) and not only_adds
    constants = source.defines(
        THREADS=threads,
        ADDS=only_adds,
        Y_RADIUS=y_radius,
        X_RADIUS=x_radius,
        Y_SURE=_sure(problem, pass_.y, y_radius),
        X_SURE=_sure(problem, pass_.x, x_radius),
    )
    front = words.front(problem, device, as_denormals=as_denormals) + constants + front
    text = pass_.source(f"gpu/{kernel}.cl", device, front=front)
    y_scale, x_scale = (2.0**120, 2.0**29) if as_denormals else (1.0, 1.0)
    taps = np.concatenate([centred(pass_.y, y_radius) * y_scale, centred(pass_.x, x_radius) * x_scale])
    arguments = (
        *pass_.arguments(),
        struct_of(*taps.astype(np.float32)),
        words.fill_word(problem),
        *rest,
    )
    return Recipe((Launch(text, f"{kernel}_filter", arguments, (groups,), (threads,)),))


def register_limit(device: Capabilities, threads: int, registers: int) -> str:
    """Defines LIMIT_REGISTERS, which asks for an occupancy as CUDA's launch bounds do.

    Left alone, NVIDIA's compiler spends registers on the rare paths for the borders.
    """
    note = f"{source.SM_90A}// occupancy: {device.occupancy(threads, allotted(registers))}, of {threads}"
    return source.defines(LIMIT_REGISTERS=f'asm volatile("{note}\\n")' * device.has("wgmma"))


def centred(one: AxisFilter, radius: int) -> Array:
    return np.pad(one.taps, (radius - one.before, radius - one.after))


def _sure(problem: PlaneProblem, one: AxisFilter, radius: int) -> int:
    """The distance from the centre within which taps are applied without testing whether they are padding."""
    if not is_float(problem.input.dtype) or not radius or adds(problem):
        return radius
    smallest = RADII[RADII.index(radius) - 1] + 1
    return min(one.before, one.after, smallest)
