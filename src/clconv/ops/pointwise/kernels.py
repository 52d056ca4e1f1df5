"""The recipe for a formula: a map, or a reduction in one launch or two."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import Layout, ceil_div, round_up
from ...core.recipe import Launch, Operand, Recipe, Scratch, ints, longs
from . import types
from .formula import Formula, Load, Step, Store, Total, call
from .functions import REDUCTIONS, neutral
from .nest import CPU_TASK, TASKS_PER_CORE, Array, Axis, Nest

#: The most values that a work-item adds to one total, which bounds the rounding error. A CPU adds them in blocks.
_LONGEST_SUM = {"cpu": 65536, "gpu": 2048}
#: The vectors of totals that a CPU's task keeps.
_CPU_DEPTH = 32
#: A second launch costs a CPU as much as this many elements.
_CPU_LAUNCH = 2**17
_GPU_GROUP = 256
_GPU_GROUPS_PER_UNIT = 4
#: A GPU's work-item waits about as long for this many values as for a second launch.
_GPU_SHORT_SUM = 32


def formula_recipe(formula: Formula, layouts: Mapping[str, Layout], device: Capabilities) -> Recipe:
    """Each layout is broadcast to the formula's shape."""
    written = {store.name for store in formula.stores + formula.final_stores}
    arrays = {name: Array(Operand(name), layout, name in written) for name, layout in layouts.items()}
    if not formula.reduced:
        body = formula.statements(formula.stores, (nest := Nest(arrays, device)).width)
        evaluate = f"inline void evaluate(const Arrays a, const offset_t *at) {{\n{body}}}\n"
        return Recipe((nest.map(evaluate, formula.numbers, formula.dtypes),))
    whole = _Reduction(formula, arrays, device)
    splits = whole.useful_splits()
    return Recipe((whole.launch(1),) if splits == 1 else _in_two(formula, arrays, whole, splits))


def _in_two(
    formula: Formula, arrays: Mapping[str, Array], whole: "_Reduction", splits: int
) -> tuple[Launch, ...]:
    """The first launch stores each split's totals, and the second reduces those, always in one order."""
    device, kept = whole.nest.device, [1 if a in formula.reduced else n for a, n in enumerate(formula.shape)]
    pitch, partials = round_up(math.prod(kept), 16), {}
    for index in formula.totals:
        dense = Layout.dense(kept, types.computed(formula.steps[index].dtype), whole.nest.order)
        strides = tuple(stride * (n > 1) for n, stride in zip(kept, dense.strides, strict=True))
        memory = Scratch(f"p{index}", splits * pitch * dense.dtype.itemsize, like_operand=True)
        partials[memory.name] = Array(memory, Layout(formula.shape, strides, dense.dtype), True)
    first = replace(formula, final_stores=tuple(Store(f"p{index}", index) for index in formula.totals))

    # Each total's step moves one place on for each load of partial totals before it.
    steps: list[Step] = []
    moved: dict[int, int] = {}
    for index in formula.needed(store.step for store in formula.final_stores):
        step = formula.steps[index]
        if isinstance(step.action, Total):
            steps.append(Step(Load(f"p{index}"), step.dtype))
            steps.append(step._replace(arguments=(len(steps) - 1,)))
        else:
            steps.append(step._replace(arguments=tuple(moved[argument] for argument in step.arguments)))
        moved[index] = len(steps) - 1
    stores = tuple(Store(name, moved[step]) for name, step in formula.final_stores)
    second = Formula((splits, *kept), tuple(steps), (), (0,), stores)
    stacked = {
        name: Array(
            array.argument,
            array.layout._replace(
                shape=second.shape, strides=(pitch * (name in partials), *array.layout.strides)
            ),
            array.is_written and name not in partials,
        )
        for name, array in {**arrays, **partials}.items()
    }
    return (
        _Reduction(first, {**arrays, **partials}, device).launch(splits, pitch),
        _Reduction(second, stacked, device, may_split=False).launch(1),
    )


class _Reduction:
    """The kernels' table has axis 0, then the other reduced axes, the other kept ones, and that of the splits."""

    def __init__(
        self, formula: Formula, arrays: Mapping[str, Array], device: Capabilities, *, may_split: bool = True
    ) -> None:
        stores = formula.stores + formula.final_stores
        results = [
            *(s.step for s in stores),
            *(formula.steps[total].arguments[0] for total in formula.totals),
        ]
        actions = [formula.steps[index].action for index in formula.needed(results)]
        used = {store.name for store in stores} | {a.name for a in actions if isinstance(a, Load)}
        self.formula = formula
        self.nest = nest = Nest(
            {name: a for name, a in arrays.items() if name in used}, device, formula.reduced
        )
        self.inner, *outer = nest.axes
        self.reduced = [axis for axis in outer if axis.is_reduced]
        self.kept = [axis for axis in outer if not axis.is_reduced]
        self.vectors = ceil_div(self.inner.length, nest.width)
        #: The vectors in one total, and the totals, which are vectors too unless axis 0 is reduced.
        self.terms = math.prod(axis.length for axis in self.reduced) * (
            self.vectors if self.inner.is_reduced else 1
        )
        self.results = math.prod(axis.length for axis in self.kept) * (
            1 if self.inner.is_reduced else self.vectors
        )
        if device.kind == "gpu":
            self._share_out(device, may_split)

    def _share_out(self, device: Capabilities, may_split: bool) -> None:
        """A group's work-items form `parts` that share each result."""
        widest = max(
            types.computed(self.formula.steps[index].dtype).itemsize for index in self.formula.totals
        )
        room = device.local_bytes // (2 * len(self.formula.totals) * widest * self.nest.width)
        self.group = _power_below(min(_GPU_GROUP, device.max_group, room))
        # Neighbours read neighbours: whole cache lines of many rows, or sectors where groups would be too few.
        across = (
            1 if self.inner.is_reduced else min(_power_above(self.vectors), 8 if may_split else 2, self.group)
        )
        self.parts = min(self.group // across, _power_above(ceil_div(self.terms, 4)))
        wanted = 2 * _GPU_GROUPS_PER_UNIT * device.compute_units
        while self.parts > (32 if self.inner.is_reduced else 1) and self._groups() > 2 * wanted:
            self.parts //= 2

    def _groups(self) -> int:
        return ceil_div(self.results, self.group // self.parts)

    def _units(self) -> int:
        """What a CPU's tasks are made of: one result along a reduced axis 0, or else a chunk of them."""
        chunks = 1 if self.inner.is_reduced else ceil_div(self.vectors, _CPU_DEPTH)
        return chunks * math.prod(axis.length for axis in self.kept)

    def useful_splits(self) -> int:
        device = self.nest.device
        if device.kind == "cpu":
            terms, units = self.terms, self._units()
            wanted = ceil_div(2 * device.compute_units, units) if units % device.compute_units else 1
            wanted = min(wanted, self.nest.size // _CPU_LAUNCH)
        else:
            terms = ceil_div(self.terms, self.parts)
            wanted = _GPU_GROUPS_PER_UNIT * device.compute_units // self._groups()
            wanted = min(wanted, terms // 4) if terms > _GPU_SHORT_SUM else 1
        return min(max(wanted, ceil_div(terms, _LONGEST_SUM[device.kind])), terms)

    def launch(self, splits: int, pitch: int = 0) -> Launch:
        nest, formula, device = self.nest, self.formula, self.nest.device
        is_cpu, along_rows = device.kind == "cpu", self.inner.is_reduced
        fixed = nest.fixed_along([self.inner] * along_rows + self.reduced)
        kept = self.kept + [nest.spare_axis] * ((2 if is_cpu else 1) - len(self.kept))
        split_axis = Axis(
            splits, tuple(pitch * isinstance(a.argument, Scratch) for a in nest.arrays.values())
        )
        axes = [self.inner, *self.reduced, *kept, split_axis]
        numbers: dict[str, np.generic[Any]] = formula.numbers
        for index in formula.totals:
            action, dtype, _ = formula.steps[index]
            assert isinstance(action, Total)
            numbers[f"neutral{index}"] = types.computed(dtype).type(neutral(action.kind, dtype))
        text, arguments = nest.head(axes, numbers, formula.dtypes, nest.arrays if along_rows else ())
        text += source.defines(ALONG_ROWS=along_rows, FIRST_KEPT=1 + len(self.reduced), FIXED=f"{fixed}L")
        text += self._functions()
        if is_cpu:
            units = self._units()
            tasks = min(ceil_div(nest.size // splits, CPU_TASK), TASKS_PER_CORE * device.compute_units)
            each = ceil_div(units, tasks)
            # With more streams than this, addresses leave the registers and the processor stops fetching ahead.
            rows = 4 if len(nest.arrays) - fixed.bit_count() == 1 else 1
            text += source.defines(DEPTH=1 if along_rows else _CPU_DEPTH, ROWS=rows) + source.read(
                __file__, "reduce_cpu.cl"
            )
            sizes = longs(self.terms, units, each)
            return Launch(text, "reduce", (*arguments, *sizes), (splits * ceil_div(units, each),), (1,))
        text += source.defines(THREADS=self.group) + source.read(__file__, "reduce_gpu.cl")
        arguments = *arguments, *longs(self.terms, self.results), *ints(self.parts)
        return Launch(text, "reduce", arguments, (splits * self._groups(),), (self.group,))

    def _functions(self) -> str:
        """`Totals` and its functions, as the kernels describe them."""
        formula, width, along_rows = self.formula, self.nest.width, self.inner.is_reduced
        lanes = f"(int{types.suffix(width)})({', '.join(map(str, range(width)))})"
        fields, scalars, empty, terms, merging, folding = [], [], [], [], [], []
        for index in formula.totals:
            action, dtype, (argument,) = formula.steps[index]
            assert isinstance(action, Total)
            vector, combine = types.vector(dtype, width), REDUCTIONS[action.kind]
            fields.append(f"{vector} v{index};")
            scalars.append(f"{types.vector(dtype, 1)} v{index};")
            empty.append(f"({vector})a.neutral{index}")
            mask = ("long" if dtype.itemsize == 8 else "int") + types.suffix(width)
            terms.append(f"convert_{mask}({lanes}) >= skipped ? v{argument} : {empty[-1]}")
            merging.append(call(combine, [f"x.v{index}", f"y.v{index}"], dtype, dtype, width))
            name, half = f"given.v{index}", width // 2
            while half and along_rows:
                value = call(combine, [f"{name}.lo", f"{name}.hi"], dtype, dtype, half)
                name = f"half{half}_of_{index}"
                folding.append(f"    const {types.vector(dtype, half)} {name} = {value};\n")
                half //= 2
            folding.append(f"    totals.v{index} = {name};\n")
            if not along_rows or self.nest.device.kind == "gpu":
                terms[-1] = f"v{argument}"
        summed = [formula.steps[index].arguments[0] for index in formula.totals]
        return (
            f"typedef struct {{ {' '.join(fields)} }} Totals;\n"
            f"inline Totals nothing(const Arrays a) {{ const Totals t = {{{', '.join(empty)}}}; return t; }}\n"
            f"inline Totals merged(Totals x, Totals y) {{ const Totals t = {{{', '.join(merging)}}}; return t; }}\n"
            "inline Totals evaluate(const Arrays a, const offset_t *at, int skipped) {\n"
            f"{formula.statements(formula.stores, width, also=summed)}"
            f"    const Totals t = {{{', '.join(terms)}}};\n    return t;\n}}\n"
            "inline void finish(const Arrays a, const offset_t *at, const Totals given) {\n"
            f"    struct {{ {' '.join(scalars if along_rows else fields)} }} totals;\n{''.join(folding)}"
            f"{formula.statements(formula.final_stores, *((1, '1') if along_rows else (width, '')))}}}\n"
        )


def _power_below(value: int) -> int:
    return 1 << value.bit_length() - 1


def _power_above(value: int) -> int:
    return 1 << (value - 1).bit_length()
