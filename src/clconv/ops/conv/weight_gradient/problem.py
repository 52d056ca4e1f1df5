"""The description of one weight gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ....core.layout import Array, Layout
from ....core.problem import Algorithm, WindowedProblem
from ....core.window import Windows
from ..problem import ConvProblem


@dataclass(frozen=True)
class WeightGradientProblem(WindowedProblem):
    """output[k, c, r, s] is the sum over all pixels of gradient[k] times the input[c] under tap (r, s)."""

    input: Layout  # (N, C, H, W)
    gradient: Layout  # (N, K, H, W), of the input's type
    output: Layout  # (K, C / groups, R, S), of that type too, or float32 for float16
    windows: Windows  # of sizes R and S
    groups: int = 1
    is_exact: bool = False

    @cached_property
    def forward(self) -> ConvProblem:
        """The convolution whose gradient this is."""
        return ConvProblem(
            input=self.input,
            weight=self.output,
            output=self.gradient,
            windows=self.windows,
            groups=self.groups,
            is_exact=self.is_exact,
        )

    @property
    def tolerance(self) -> float:
        return self.forward.tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {"input": self.input, "gradient": self.gradient, "output": self.output}

    def tuning_key(self) -> str:
        return self.forward.tuning_key().replace(f"conv{self.rank}d", f"conv{self.rank}d_weight")

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        conv, total = self.forward, np.zeros(len(points[0]))
        for i, (k, c, *tap) in enumerate(zip(*points, strict=True)):
            (rows, out_rows), (columns, out_columns) = (
                self._meeting(axis, int(tap[axis])) for axis in (0, 1)
            )
            x = operands["input"][:, k // conv.out_channels * conv.in_channels + c, rows, columns]
            gradient = operands["gradient"][:, k, out_rows, out_columns]
            total[i] = np.einsum("nhw,nhw->", x, gradient, dtype=np.float64)
        return total

    def _meeting(self, axis: int, tap: int) -> tuple[slice, slice]:
        """The inputs that a tap touches, and the outputs for which it does."""
        stride, shift = self.stride[axis], tap * self.dilation[axis] - self.padding[axis][0]
        first = max(0, -(shift // stride))
        end = max(
            first, min(self.gradient.shape[2 + axis], (self.input.shape[2 + axis] - 1 - shift) // stride + 1)
        )
        return slice(first * stride + shift, end * stride + shift, stride), slice(first, end)
