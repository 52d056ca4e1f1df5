"""The description of one stack of matrix products."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, DType, Layout
from ...core.problem import Algorithm, Problem


@dataclass(frozen=True)
class MatmulProblem(Problem):
    """output = left @ right, in one float type. All three have the same leading axes, and no axis is empty."""

    left: Layout  # (..., M, K)
    right: Layout  # (..., K, N)
    output: Layout  # (..., M, N)

    @property
    def dtype(self) -> DType:
        return self.output.dtype

    @property
    def multiply_adds(self) -> int:
        return self.output.size * self.left.shape[-1]

    @property
    def tolerance(self) -> float:
        return ELEMENT_TYPES[self.dtype].tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .batched import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {"left": self.left, "right": self.right, "output": self.output}

    def tuning_key(self) -> str:
        *stack, m, n = self.output.shape
        left, right, output = map(_storage_order, (self.left, self.right, self.output))
        sizes = f"batch={math.prod(stack)} m={m} n={n} k={self.left.shape[-1]}"
        return f"matmul {self.dtype} {sizes} {left},{right}>{output}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        *stack, row, column = points
        rows = operands["left"][(*stack, row)]
        columns = operands["right"].swapaxes(-1, -2)[(*stack, column)]
        return np.asarray(np.einsum("pk,pk->p", rows, columns, dtype=np.float64))


def _storage_order(matrices: Layout) -> str:
    """Row-major, column-major, or neither."""
    if matrices.is_contiguous_along(-1):
        return "row"
    return "column" if matrices.is_contiguous_along(-2) else "strided"
