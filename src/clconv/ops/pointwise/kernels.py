"""The recipe for formulas: maps, and reductions in one launch or two."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import Layout, round_up
from ...core.recipe import Launch, Operand, Recipe, Scratch
from . import types
from .formula import MOMENTS, Formula, Instruction, Load, Total, Write, prelude
from .nest import Nest, NestArray
from .reduction import Reduction


def formula_recipe(stages: Sequence[Formula], layouts: Mapping[str, Layout], device: Capabilities) -> Recipe:
    """The stages run in turn, over one shape to which each layout is broadcast.

    If there are several, the first reduces, and the others reduce the same axes or none.
    """
    if len(stages) > 1:
        together = Reduction(stages, _arrays(stages, layouts), device)
        if together.useful_splits() == 1:
            return Recipe((together.launch(),))
    return Recipe(
        tuple(launch for stage in stages for launch in _alone(stage, _arrays([stage], layouts), device))
    )


def most_parameters(stages: Sequence[Formula]) -> int:
    """A bound on the parameters of each kernel that `formula_recipe` writes for the stages, on any layouts."""
    arrays = len({name for stage in stages for name in stage.arrays})
    # A reduction in two launches runs one stage at a time, with an array for each field of its accumulators.
    alone = (
        len(stage.arrays) + len(_storing_partials(stage)[0].final_stores) * bool(stage.totals)
        for stage in stages
    )
    numbers = sum(stage.number_count for stage in stages)
    # An array takes a pointer and an offset. The table of the loop nest and three sizes follow.
    return 2 * max(arrays, *alone) + numbers + 4


def _arrays(stages: Sequence[Formula], layouts: Mapping[str, Layout]) -> dict[str, NestArray]:
    written = {store.name for stage in stages for store in stage.stores + stage.final_stores}
    used = {name for stage in stages for name in stage.arrays}
    return {
        name: NestArray(Operand(name), layout, name in written)
        for name, layout in layouts.items()
        if name in used
    }


def _alone(formula: Formula, arrays: Mapping[str, NestArray], device: Capabilities) -> tuple[Launch, ...]:
    """The launches for a formula that shares its kernel with no other."""
    if not formula.reduced:
        nest = Nest(arrays, device)
        has_tail = device.kind == "cpu" and bool(formula.shapeless.updated)
        text = _map_source(formula.shapeless, nest.width, has_tail, device)
        return (
            nest.map(text, formula.numbers, formula.dtypes, has_scalars=has_tail, may_stream=not has_tail),
        )
    whole = Reduction([formula], arrays, device)
    splits = whole.useful_splits()
    if splits == 1 or whole.can_merge(splits):
        return (whole.launch(splits, merges=splits > 1),)
    return _in_two(formula, arrays, whole, splits)


@lru_cache(maxsize=source.PARTS_KEPT)
def _map_source(formula: Formula, width: int, has_tail: bool, device: Capabilities) -> str:
    text = prelude([formula], width, device) + "#define HAS_SCALAR_TAIL\n" * has_tail
    for mark, lanes in [("", width)] + [("1", 1)] * has_tail:
        body = formula.statements(formula.stores, lanes, mark)
        text += f"inline void evaluate{mark}(const Arrays a, const offset_t *at) {{\n{body}}}\n"
    return text


def _in_two(
    formula: Formula, arrays: Mapping[str, NestArray], whole: Reduction, splits: int
) -> tuple[Launch, ...]:
    """A two-pass reduction: the first launch stores each split's partial totals, and the second reduces those.

    Unlike atomics, that adds them in a fixed order.
    """
    device, kept = whole.nest.device, [1 if a in formula.reduced else n for a, n in enumerate(formula.shape)]
    first, parts = _storing_partials(formula)
    pitch, partials = round_up(math.prod(kept), 16), {}
    for name, index in first.final_stores:
        dense = Layout.dense(kept, types.computed(first.steps[index].dtype), whole.nest.order)
        strides = tuple(stride * (n > 1) for n, stride in zip(kept, dense.strides, strict=True))
        memory = Scratch(name, splits * pitch * dense.dtype.itemsize, like_operand=True)
        partials[name] = NestArray(memory, Layout(formula.shape, strides, dense.dtype), is_written=True)

    # The second launch's steps start with the loads of the partial totals.
    steps = [Instruction(Load(name), first.steps[index].dtype) for name, index in first.final_stores]
    loads = {name: place for place, name in enumerate(partials)}
    moved: dict[int, int] = {}
    for index in formula.needed(store.step for store in formula.final_stores):
        step = formula.steps[index]
        if isinstance(step.action, Total):
            arguments = tuple(loads[name] for name in parts[formula.accumulator_of(index)])
        else:
            arguments = tuple(moved[argument] for argument in step.arguments)
        moved[index] = len(steps)
        steps.append(step._replace(arguments=arguments))
    stores = tuple(Write(name, moved[step]) for name, step in formula.final_stores)
    second = Formula((splits, *kept), tuple(steps), stores=(), reduced=(0,), final_stores=stores)
    stacked = {
        name: NestArray(
            array.argument,
            array.layout._replace(
                shape=second.shape, strides=(pitch * (name in partials), *array.layout.strides)
            ),
            array.is_written and name not in partials,
        )
        for name, array in {**arrays, **partials}.items()
    }
    return (
        Reduction([first], {**arrays, **partials}, device).launch(splits, pitch),
        Reduction([second], stacked, device, is_last=True).launch(),
    )


def _storing_partials(formula: Formula) -> tuple[Formula, dict[int, list[str]]]:
    """The formula that stores its whole accumulators as its final results, and the names of each one's arrays."""
    steps, stores, parts = list(formula.steps), list[Write](), dict[int, list[str]]()
    for index in dict.fromkeys(map(formula.accumulator_of, formula.totals)):
        fields = [index]
        if formula.is_moment(index):
            fields = list(range(len(steps), len(steps) + len(MOMENTS)))
            steps += [steps[index]._replace(action=Total(kind)) for kind in MOMENTS]
        parts[index] = [f"p{field}" for field in fields]
        stores += map(Write, parts[index], fields)
    return replace(formula, steps=tuple(steps), final_stores=tuple(stores)), parts
