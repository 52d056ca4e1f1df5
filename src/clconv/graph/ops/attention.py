"""The node for fused attention, which `passes/attention.py` makes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...core.layout import FULL_ALIGNMENT, Layout, Shape
from ...ops.attention.problem import AttentionProblem
from ..ir import Op, Target, order_of
from ..lengths import known_factor
from .views import broadcast

#: The operands that have a number for each query and key.
_OF_SCORES = frozenset({"bias", "mask"})


@dataclass(frozen=True)
class Attention(Op):
    """Its operands and fields are those of `AttentionProblem`. All have one rank, and their lengths of 1 broadcast."""

    multiplies = True
    #: A mask's large negative numbers would become infinite in float16, and hide whole rows.
    uncast_inputs = frozenset({"bias"})

    scale: float
    fill: float = -math.inf
    is_causal: bool = False
    zeroes_hidden_rows: bool = False

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        """Rows are contiguous. The output's heads lie as the query's do, so that merging them is a view too."""
        model, last = layouts.get("query" if name == "output" else name), len(shape) - 1
        return *(axis for axis in (order_of(model) if model else range(last)) if axis != last), last

    def accepts(self, name: str, layout: Layout) -> bool:
        """Kernels load rows in vectors, and tensor cores need them aligned, as a dense array's rows would be."""
        if name in _OF_SCORES:
            return True
        itemsize, outer = layout.dtype.itemsize, zip(layout.shape[:-1], layout.strides, strict=False)
        starts = [layout.alignment, *(known_factor(stride) * itemsize for n, stride in outer if n > 1)]
        is_aligned = layout.shape[-1] * itemsize % FULL_ALIGNMENT or math.gcd(*starts) == FULL_ALIGNMENT
        return layout.is_contiguous_along(-1) and bool(is_aligned)

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> AttentionProblem:
        stack, scores = layouts["output"].shape[:-2], (layouts["query"].shape[-2], layouts["key"].shape[-2])
        operands: dict[str, Any] = {
            name: broadcast(layout, stack + (scores if name in _OF_SCORES else layout.shape[-2:]))
            for name, layout in layouts.items()
        }
        return AttentionProblem(**operands, **vars(self))
