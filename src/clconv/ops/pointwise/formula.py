"""A formula is a fused kernel's body, as instructions in SSA form. This module writes it as OpenCL C."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT64, c_name, is_float
from ...core.layout import DType, Shape
from ..common.activations import fast_forms_source, for_result
from ..common.rounding import rounding_source
from . import types
from .functions import CAST, FUNCTIONS, ROUND_TO_STORAGE, WHERE, Function

_NAMES = re.compile(r"(?:\b|(?<=_))T\b|\b(?:[xyzw]|acc_t)\b|REAL\(([^()]*)\)")

#: The reductions that `moments.cl` finds together: the number of terms, their mean, what rounding took from the mean,
#: and the sum of their squared deviations from it.
MOMENTS = "count", "mean", "mean_low", "squares"


class Load(NamedTuple):
    """Reads the array of this name."""

    name: str


class Position(NamedTuple):
    """The offset of each element in the array of this name, whose memory is never read. So it counts for free."""

    name: str


class Number(NamedTuple):
    """A constant. It is a kernel argument, so that formulas which differ only in their constants share a kernel."""

    #: An int stands for a length, which may be symbolic until the formula is lowered.
    value: "np.generic[Any] | int"


_ZERO = Number(0)


class Total(NamedTuple):
    """A reduction of its argument. One that merges partial moments has an argument for each of `MOMENTS`."""

    #: One of `REDUCTIONS` or `MOMENTS`.
    kind: str


class Instruction(NamedTuple):
    """One step of a formula. Other steps refer to its value by its index in `Formula.steps`."""

    action: Load | Position | Number | Total | Function
    dtype: DType
    #: The indices of earlier steps.
    arguments: tuple[int, ...] = ()


class Write(NamedTuple):
    """Stores the value of `step` in the array of this name."""

    name: str
    step: int


@dataclass(frozen=True)
class Formula:
    #: What all arrays broadcast to.
    shape: Shape
    steps: tuple[Instruction, ...]
    #: Results of that shape.
    stores: tuple[Write, ...]
    #: The axes that every `Total` reduces, and the results that follow from totals, which lack those axes.
    reduced: Shape = ()
    final_stores: tuple[Write, ...] = ()
    #: Its index among the formulas that share a kernel.
    stage: int = 0

    @cached_property
    def shapeless(self) -> "Formula":
        """The same without its shape and numbers, on which no source depends. Sources are cached under this key."""
        steps = tuple([Instruction(_ZERO, s.dtype) if type(s.action) is Number else s for s in self.steps])
        return Formula((), steps, self.stores, self.reduced, self.final_stores, self.stage)

    @property
    def totals(self) -> list[int]:
        return [index for index, step in enumerate(self.steps) if isinstance(step.action, Total)]

    @property
    def terms(self) -> list[int]:
        """The steps that the totals reduce."""
        return [argument for total in self.totals for argument in self.steps[total].arguments]

    def is_moment(self, step: int) -> bool:
        action = self.steps[step].action
        return isinstance(action, Total) and action.kind in MOMENTS

    def accumulator_of(self, total: int) -> int:
        """The first of the totals that share an accumulator with this one, as the moments of one value do."""
        if not self.is_moment(total):
            return total
        terms = self.steps[total].arguments
        return next(i for i in self.totals if self.is_moment(i) and self.steps[i].arguments == terms)

    @property
    def dtypes(self) -> set[DType]:
        return {step.dtype for step in self.steps}

    @property
    def numbers(self) -> dict[str, "np.generic[Any]"]:
        return {
            self.number_name(index): types.computed(step.dtype).type(step.action.value)
            for index, step in enumerate(self.steps)
            if isinstance(step.action, Number)
        }

    @property
    def number_count(self) -> int:
        """The kernel's arguments for its numbers and for the neutral element of each total."""
        return sum(isinstance(step.action, Number | Total) for step in self.steps)

    def number_name(self, step: int) -> str:
        return f"n{self.stage}_{step}"

    @cached_property
    def arrays(self) -> frozenset[str]:
        """The names of the arrays that it loads or stores."""
        return _arrays(self.shapeless)

    @cached_property
    def updated(self) -> frozenset[str]:
        """The names of the arrays that it both loads and stores, and so changes in place."""
        loaded = (step.action.name for step in self.steps if isinstance(step.action, Load))
        return frozenset(store.name for store in self.stores).intersection(loaded)

    def renamed(self, names: Mapping[str, str], stage: int) -> "Formula":
        steps = (
            s._replace(action=Load(names[s.action.name])) if isinstance(s.action, Load) else s
            for s in self.steps
        )
        early, late = (
            tuple(Write(names[n], step) for n, step in stores) for stores in (self.stores, self.final_stores)
        )
        return Formula(self.shape, tuple(steps), early, self.reduced, late, stage)

    def needed(self, results: Iterable[int]) -> list[int]:
        """The steps that `results` depend on, themselves included. The search stops at loads and totals."""
        found = set(results)
        for index in reversed(range(len(self.steps))):
            if index in found and not isinstance(self.steps[index].action, Total):
                found.update(self.steps[index].arguments)
        return sorted(found)

    def statements(
        self,
        stores: Sequence[Write],
        width: int,
        mark: str = "",
        also: Iterable[int] = (),
        forwarded: Collection[str] = (),
    ) -> str:
        """OpenCL C that computes each step i that `stores` or `also` need, as `v{i}`, and then stores.

        Reductions are read from a struct `totals`. `mark` is "1" for the scalar forms of `read` and `write`.
        The arrays in `forwarded` have one element here, which stores also leave in `last`, and loads take from there.
        """
        lines = []
        for index in self.needed([*also, *(store.step for store in stores)]):
            action, dtype, arguments = self.steps[index]
            if isinstance(action, Load) and action.name in forwarded:
                value = f"last->{action.name}"
            elif isinstance(action, Load):
                value = f"read{mark}_{action.name}(a, at[AT_{action.name.upper()}])"
            elif isinstance(action, Position):
                value = _offsets(action.name, dtype, width)
            elif isinstance(action, Number):
                value = f"a.{self.number_name(index)}"
            elif isinstance(action, Total):
                value = f"totals.t{self.accumulator_of(index)}" + f".{action.kind}" * self.is_moment(index)
            else:
                names = [f"v{argument}" for argument in arguments]
                value = call(action, names, self.steps[arguments[-1]].dtype, dtype, width)
            lines.append(f"const {types.vector(dtype, width)} v{index} = {value};")
        lines += [f"write{mark}_{name}(a, at[AT_{name.upper()}], v{step});" for name, step in stores]
        lines += [f"last->{name} = v{step};" for name, step in stores if name in forwarded]
        return "".join(f"    {line}\n" for line in lines)


def _offsets(name: str, dtype: DType, width: int) -> str:
    """The offset of each lane's element in an array."""
    index, scalar = f"AT_{name.upper()}", types.vector(dtype, 1)
    lanes = f"({types.vector(dtype, width)})({', '.join(map(str, range(width)))})"
    return f"({scalar})at[{index}] + {lanes} * ({scalar})stride(a, 0, {index})"


@lru_cache(maxsize=source.PARTS_KEPT)
def _arrays(formula: Formula) -> frozenset[str]:
    stores = formula.stores + formula.final_stores
    results = [*(store.step for store in stores), *formula.terms]
    actions = (formula.steps[index].action for index in formula.needed(results))
    return frozenset(
        action.name for action in (*stores, *actions) if isinstance(action, Write | Load | Position)
    )


def prelude(stages: Sequence[Formula], width: int, device: Capabilities) -> str:
    """The pragma and the helper functions that the stages' statements need.

    Each step is rounded as written, so that it has the same bits in every kernel that works it out. The fused
    multiply-add that this forbids would save nothing in a loop that waits for memory.
    """
    steps = [step for stage in stages for step in stage.steps]

    def vectors(is_wanted: Callable[[Function, DType], object]) -> set[str]:
        dtypes = {t for action, t, _ in steps if isinstance(action, Function) and is_wanted(action, t)}
        return {types.vector(dtype, n) for dtype in dtypes for n in (1, width)}

    has_fast_forms = vectors(_uses_fast_form)
    text = fast_forms_source((1, width), device) if has_fast_forms else ""
    text += "#pragma OPENCL FP_CONTRACT OFF\n"
    text += rounding_source(vectors(lambda function, dtype: function.rounded and is_float(dtype)), device)
    if bases := vectors(lambda function, dtype: function is FUNCTIONS["pow"] and not is_float(dtype)):
        text += source.include(__file__, "power.cl")
        for name in sorted(bases):
            signed, lanes = name.removeprefix("u"), name.lstrip("uintlog")
            text += f"DEFINE_POWER({name}, u{signed}, {'any' if lanes else ''})\n"
    return text


def _uses_fast_form(function: Function, dtype: DType) -> bool:
    """A loop waits for memory, so it gains only where the plain form calls a library."""
    return bool(function.fast) and not function.is_cheap and dtype != FLOAT64


def call(function: Function, names: Sequence[str], given: DType, result: DType, width: int) -> str:
    """`function` of the variables `names`, whose type is `given`."""
    vector = types.vector(result, width)
    if function is ROUND_TO_STORAGE:
        return f"{types.rounding_function(result, width)}({names[0]})"
    if function is WHERE:
        return f"convert_{types.mask(result, width)}({names[0]}) != 0 ? {names[1]} : {names[2]}"
    form = function.rounded if function.rounded and is_float(given) else function.form(given)
    if function.fast and _uses_fast_form(function, given):
        form = for_result(function.fast, given)
    assert form is not None
    scalar = c_name(types.computed(given) if is_float(given) else given)
    words = dict(zip("xyzw", names, strict=False)) | {"T": types.vector(given, width), "acc_t": scalar}
    ending = "" if given == FLOAT64 else "f"
    value = _NAMES.sub(lambda found: found[1] + ending if found[1] else words[found[0]], form)
    if result.kind == "b":  # a true comparison of vectors is -1
        test = value if function.is_test else f"({value}) != ({words['T']})0"
        return f"convert_{vector}({test}) & 1"
    if function is CAST:
        value = f"convert_{vector}({value})"
    if not is_float(result) and result != types.computed(result):
        value = f"convert_{vector}(convert_{c_name(result, width)}({value}))"
    return value
