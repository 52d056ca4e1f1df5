"""Pointwise nodes and reductions, and the loop that the fusion pass makes of each group of them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import is_float
from ...core.errors import OutOfMemoryError
from ...core.layout import Array, Layout, Shape
from ...core.recipe import Recipe
from ...core.resizing import TRIAL_ELEMENTS, resized_with, trial_shapes
from ...ops.pointwise.formula import Formula, Instruction, Load, Total, Write
from ...ops.pointwise.functions import CAST, Function
from ...ops.pointwise.kernels import formula_recipe
from ...ops.pointwise.reference import expected_stores
from ..ir import Op, Target, Value
from .views import broadcast

#: A loop may reduce an array that is never stored. Beyond this many elements it would look like a hang, in one launch
#: that Ctrl-C cannot stop.
_LARGEST_LOOP = 2**35


@dataclass(frozen=True)
class Apply(Op):
    """An element-wise function of inputs that broadcast."""

    function: Function

    def fold(self, *arrays: Array) -> Array:
        return np.asarray(self.function.numpy(*arrays))


@dataclass(frozen=True)
class Reduce(Op):
    """A reduction. Its result keeps the reduced axes, with length 1."""

    #: One of `REDUCTIONS`; or "mean" or "squares" of `MOMENTS`, for float32 and float64.
    kind: str
    axes: Shape

    def fold(self, *arrays: Array) -> Array:
        values = arrays[0].astype(np.float64) if is_float(arrays[0].dtype) else arrays[0]
        if self.kind == "squares":
            return np.asarray(
                np.square(values - values.mean(self.axes, keepdims=True)).sum(self.axes, keepdims=True)
            )
        return np.asarray(getattr(np, self.kind)(values, self.axes, keepdims=True))


@dataclass(frozen=True)
class Loop(Op):
    """Fused element-wise work and reductions over one shape."""

    #: Formulas that run in order. Each may read what the earlier ones store.
    stages: tuple[Formula, ...]

    has_reference = True

    @property
    def name(self) -> str:
        words = [
            f"reduce_{step.action.kind}" if isinstance(step.action, Total) else step.action.name
            for stage in self.stages
            for step in stage.steps
            if isinstance(step.action, Total | Function)
        ]
        return "+".join(dict.fromkeys(words)) or "copy"

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        shape = self.stages[0].shape
        if math.prod(shape) > max(_LARGEST_LOOP, target.device.max_buffer):
            raise OutOfMemoryError(
                f"no memory could hold the array of shape {shape} in {self.name}; split the work"
            )
        expanded = {name: broadcast(layout, shape) for name, layout in layouts.items()}
        return formula_recipe(self.stages, expanded, target.device)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Loop", dict[str, Layout]]]:
        shape, reduced = self.stages[0].shape, self.stages[0].reduced
        # A reduction's kernels depend on the length of its sums, so those are shortened last, and then not at all.
        everything = {axis: 16.0 if axis in reduced else 1.0 for axis in range(len(shape))}
        kept = {axis: 1.0 for axis in everything if axis not in reduced}
        found = {new for axes in (everything, kept) for new in trial_shapes(shape, axes, TRIAL_ELEMENTS)}
        for new in sorted(found, key=lambda new: (math.prod(new) < TRIAL_ELEMENTS // 2, math.prod(new), new)):
            loop = Loop(tuple(replace(stage, shape=new) for stage in self.stages))
            yield loop, {name: resized_with(layout, new) for name, layout in layouts.items()}

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        written = {store.name for stage in self.stages for store in stage.stores + stage.final_stores}
        written -= self.stages[0].updated
        return expected_stores(self.stages, {name: x for name, x in arrays.items() if name not in written})


def copying(value: Value) -> Loop:
    """A loop that copies its input "x0" to "output"."""
    return Loop((Formula(value.shape, (Instruction(Load("x0"), value.dtype),), (Write("output", 0),)),))


def is_cast(op: Op) -> bool:
    return isinstance(op, Apply) and op.function is CAST
