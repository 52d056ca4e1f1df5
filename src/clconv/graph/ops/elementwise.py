"""Pointwise nodes and reductions, and the loop that the fusion pass makes of each group of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...core.element_types import is_float
from ...core.layout import Array, Layout, Shape
from ...core.recipe import Recipe
from ...ops.pointwise.formula import Formula, Instruction, Load, Total, Write
from ...ops.pointwise.functions import CAST, Function
from ...ops.pointwise.kernels import formula_recipe
from ..ir import Op, Target, Value
from .views import broadcast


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
        expanded = {name: broadcast(layout, self.stages[0].shape) for name, layout in layouts.items()}
        return formula_recipe(self.stages, expanded, target.device)


def copying(value: Value) -> Loop:
    """A loop that copies its input "x0" to "output"."""
    return Loop((Formula(value.shape, (Instruction(Load("x0"), value.dtype),), (Write("output", 0),)),))


def is_cast(op: Op) -> bool:
    return isinstance(op, Apply) and op.function is CAST
