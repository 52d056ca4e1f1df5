"""The nodes for fused attention and for its gradients. `passes/attention.py` and `graph/attention.py` make them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...core.layout import FULL_ALIGNMENT, Layout, Shape
from ...ops.attention.gradient.problem import AttentionGradientProblem
from ...ops.attention.problem import AttentionProblem
from ..ir import Op, Target, order_of
from ..lengths import known_factor
from .views import broadcast

#: The operands that have a number for each query and key.
_OF_SCORES = frozenset({"bias", "mask"})
#: The results of `AttentionGradient`, each with the operand whose gradient it is.
GRADIENTS = {"output": "query", "key_gradient": "key", "value_gradient": "value"}


@dataclass(frozen=True)
class Attention(Op):
    """Its operands and fields are those of `AttentionProblem`. All have one rank, and their lengths of 1 broadcast."""

    multiplies = True
    #: A mask's large negative numbers would become infinite in float16, and hide whole rows.
    uncast_inputs = frozenset({"bias"})
    wide_outputs = frozenset({"log_sum_exp"})

    scale: float
    fill: float = -math.inf
    is_causal: bool = False
    zeroes_hidden_rows: bool = False

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        """The output's heads lie as the query's do, so that merging them is a view too."""
        return _rows_last(layouts.get("query" if name == "output" else name), shape)

    def accepts(self, name: str, layout: Layout) -> bool:
        return _has_aligned_rows(name, layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> AttentionProblem:
        return AttentionProblem(**_broadcast(layouts), **vars(self))


@dataclass(frozen=True)
class AttentionGradient(Op):
    """Its operands are those of `AttentionGradientProblem`, and broadcast as those of the forward node do."""

    multiplies = True
    uncast_inputs = Attention.uncast_inputs
    wide_inputs = Attention.wide_outputs

    forward: Attention

    @property
    def name(self) -> str:
        return "attention_gradient"

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        """A gradient lies as its operand does, so that undoing that operand's views copies nothing."""
        return _rows_last(layouts.get(GRADIENTS.get(name, name)), shape)

    def accepts(self, name: str, layout: Layout) -> bool:
        return _has_aligned_rows(name, layout)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> AttentionGradientProblem:
        operands = _broadcast(layouts)
        own = {name: operands.pop(name) for name in ("gradient", *GRADIENTS)}
        operands["output"] = operands.pop("attended")
        return AttentionGradientProblem(self.forward.lower(operands, target), **own)


def _rows_last(model: Layout | None, shape: Shape) -> Shape:
    """The order of the model's axes, but with contiguous rows."""
    last = len(shape) - 1
    return *(axis for axis in (order_of(model) if model else range(last)) if axis != last), last


def _has_aligned_rows(name: str, layout: Layout) -> bool:
    """Kernels load rows in vectors, and tensor cores need them aligned, as a dense array's rows would be."""
    if name in _OF_SCORES:
        return True
    itemsize, outer = layout.dtype.itemsize, zip(layout.shape[:-1], layout.strides, strict=False)
    starts = [layout.alignment, *(known_factor(stride) * itemsize for n, stride in outer if n > 1)]
    is_aligned = layout.shape[-1] * itemsize % FULL_ALIGNMENT or math.gcd(*starts) == FULL_ALIGNMENT
    return layout.is_contiguous_along(-1) and bool(is_aligned)


def _broadcast(layouts: Mapping[str, Layout]) -> dict[str, Any]:
    stack, scores = layouts["output"].shape[:-2], (layouts["query"].shape[-2], layouts["key"].shape[-2])
    return {
        name: broadcast(layout, stack + (scores if name in _OF_SCORES else layout.shape[-2:]))
        for name, layout in layouts.items()
    }
