"""What the fused and the shuffle kernels share: radii that are compiled in, and taps that are not."""

from typing import NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.recipe import Argument, Launch, Recipe
from . import words
from .axis import AxisFilter
from .problem import PlaneProblem
from .sweep import Sweep

#: A filter runs in the kernel of the next of these radii, so that a new sigma seldom compiles anything.
RADII = (0, 1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32)
#: The most words that a work-item may load before it starts to add.
MAX_LOADED_WORDS = 100


class Radii(NamedTuple):
    y: int
    x: int


def radii(problem: PlaneProblem) -> Radii:
    return Radii(*(next(r for r in RADII if r >= one.radius) for one in (problem.y, problem.x)))


def refusal(problem: PlaneProblem, device: Capabilities, max_radius: int) -> str | None:
    if max(problem.y.radius, problem.x.radius) > max_radius:
        return words.refusal(problem, device) or f"takes a radius of at most {max_radius}"
    return words.refusal(problem, device)


def down_operations(problem: PlaneProblem, rows: int, word_count: int) -> float:
    """Instructions of the first pass, for each element."""
    radius, size = radii(problem).y, problem.input.dtype.itemsize
    for_each_loaded = (2 if size < 4 else 0) + (2 + word_count) * size / (4 * word_count)
    return 2 * radius + 1 + for_each_loaded * (rows + 2 * radius) / rows + 80 * size / (4 * word_count * rows)


def recipe(
    kernel: str,
    problem: PlaneProblem,
    device: Capabilities,
    front: str,
    groups: int,
    threads: int,
    *rest: Argument,
) -> Recipe:
    sweep, (y_radius, x_radius) = Sweep.weighted(problem, folds=False), radii(problem)
    constants = source.defines(
        THREADS=threads,
        Y_RADIUS=y_radius,
        X_RADIUS=x_radius,
        Y_SURE=_sure(problem, sweep.y, y_radius),
        X_SURE=_sure(problem, sweep.x, x_radius),
    )
    text = sweep.source(
        "words.cl", "columns.cl", f"{kernel}.cl", front=words.front(problem, device) + constants + front
    )
    y_scale, x_scale = (2.0**120, 2.0**29) if words.reads_denormals(problem, device) else (1.0, 1.0)
    taps = np.concatenate([centred(sweep.y, y_radius) * y_scale, centred(sweep.x, x_radius) * x_scale])
    arguments = (
        *sweep.arguments(),
        np.void(taps.astype(np.float32).tobytes()),
        words.fill_word(problem),
        *rest,
    )
    return Recipe((Launch(text, kernel, arguments, (groups,), (threads,)),))


def centred(one: AxisFilter, radius: int) -> np.ndarray:
    return np.pad(one.taps, (radius - one.before, radius - one.after))


def _sure(problem: PlaneProblem, one: AxisFilter, radius: int) -> int:
    """The distance within which the kernel need not ask whether a tap counts."""
    if problem.input.dtype.kind != "f" or not radius:
        return radius
    smallest = RADII[RADII.index(radius) - 1] + 1
    return min(one.before, one.after, smallest)
