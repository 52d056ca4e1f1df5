"""Check before trust, for the steps of a graph that the planner's own check does not cover."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np

from ..core.element_types import is_float
from ..core.layout import Array, Layout
from ..core.lower_limits import limits_for_plain_work
from ..core.problem import MOST_CHECKED_ELEMENTS
from ..core.recipe import Recipe
from ..ops.conv.forward.gpu import image
from ..ops.conv.problem import ConvProblem
from ..planning.checking import attempt_at, wrong_result
from ..planning.choice import Choice
from ..runtime.device import Device, capabilities_of
from ..runtime.fallback import Attempt, TooLargeToCheckError
from ..runtime.trial import Trial
from .ir import Op, Target


def plain_attempts(
    op: Op,
    inputs: Collection[str],
    layouts: Mapping[str, Layout],
    target: Target,
    device: Device,
    usual: Recipe,
) -> Iterator[Attempt]:
    """The ways to run an op that writes its own recipe: the usual one, and then those within lower limits."""
    for limits in limits_for_plain_work(target.device):
        lesser = target._replace(device=limits)
        recipe = usual if limits is target.device else op.lower(layouts, lesser)
        assert isinstance(recipe, Recipe)
        check = (
            partial(_wrong_result, op, inputs, layouts, lesser, device, recipe) if op.has_reference else None
        )
        yield Attempt(f"the kernel for {op.name}", recipe, check)


def linked_attempt(problem: ConvProblem, choice: Choice, links: image.Links, device: Device) -> Attempt:
    """An `image` layer that shares images with its neighbours. One that only reads such an image has no new kernel."""
    recipe = image.linked_recipe(problem, choice.limits or capabilities_of(device), choice.parameters, links)
    attempt = attempt_at(problem, choice, device, recipe)
    if links.target is None:
        return attempt

    def check() -> str | None:
        writers = [
            partial(image.recipe_to_check, writes_output=links.writes_output, reads_back=reads_back)
            for reads_back in {True, not links.writes_output}
        ]
        return next(filter(None, (wrong_result(problem, choice, device, write) for write in writers)), None)

    return attempt._replace(check=check)


def _wrong_result(
    whole: Op,
    inputs: Collection[str],
    layouts: Mapping[str, Layout],
    target: Target,
    device: Device,
    recipe: Recipe,
) -> str | None:
    for op, resized in whole.trials(layouts):
        if max(layout.size for layout in resized.values()) > MOST_CHECKED_ELEMENTS:
            continue
        small = op.lower(resized, target)
        if isinstance(small, Recipe) and small.kernels == recipe.kernels:
            break
    else:
        raise TooLargeToCheckError(f"only arrays of over {MOST_CHECKED_ELEMENTS:,} elements use it")
    rng = np.random.default_rng(0)
    # Roots and logarithms of numbers of either sign are mostly NaN, which shows nothing.
    for is_positive in (False, True):
        trial = Trial(resized)
        for name in inputs:
            _fill(trial.arrays[name], is_positive, rng)
        op.make_valid(trial.arrays, rng)
        if fault := trial.fault(small, device, op.expected(trial.arrays)):
            return fault
    return None


def _fill(array: Array, is_positive: bool, rng: "np.random.Generator") -> None:
    if is_float(array.dtype):
        array[...] = rng.uniform(0.5, 1.5, array.shape) if is_positive else rng.standard_normal(array.shape)
    elif array.dtype == bool:
        array[...] = rng.random(array.shape) < (0.99 if is_positive else 0.5)
    else:
        low, high = (1, 8) if is_positive else (-100 * (array.dtype.kind == "i"), 100)
        array[...] = rng.integers(low, high, array.shape)
