"""The description of one stack of matrix products."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.element_types import ELEMENT_TYPES, FLOAT16, FLOAT32
from ...core.layout import Array, DType, Layout
from ...core.problem import MOST_CHECKED_ELEMENTS, MOST_CHECKED_PRODUCTS, Algorithm, Problem
from ...core.resizing import resized, trial_shapes
from ..common.stack import storage_order

_TRIAL_MULTIPLY_ADDS = 2**24


@dataclass(frozen=True)
class MatmulProblem(Problem):
    """output = left @ right, in one float type. All three have the same leading axes, and no axis is empty."""

    left: Layout  # (..., M, K)
    right: Layout  # (..., K, N)
    output: Layout  # (..., M, N)
    #: Whether only direct sums of products are allowed: precision="exact".
    is_exact: bool = False
    #: Whether float32 may be multiplied as TF32: precision="high".
    allows_tf32: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "allows_tf32", self.allows_tf32 and self.dtype == FLOAT32)

    @property
    def dtype(self) -> DType:
        return self.output.dtype

    @property
    def multiply_adds(self) -> int:
        return self.output.size * self.left.shape[-1]

    @property
    def tolerance(self) -> float:
        return ELEMENT_TYPES[FLOAT16 if self.allows_tf32 else self.dtype].tolerance  # TF32 has its mantissa

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {"left": self.left, "right": self.right, "output": self.output}

    def tuning_key(self) -> str:
        *stack, m, n = self.output.shape
        left, right, output = map(storage_order, (self.left, self.right, self.output))
        sizes = f"batch={math.prod(stack)} m={m} n={n} k={self.left.shape[-1]}"
        dtype = "tf32" if self.allows_tf32 else self.dtype
        return f"matmul {dtype} {sizes} {left},{right}>{output}{' exact' * self.is_exact}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        *stack, row, column = points
        rows = operands["left"][(*stack, row)]
        columns = operands["right"].swapaxes(-1, -2)[(*stack, column)]
        return np.asarray(np.einsum("pk,pk->p", rows, columns, dtype=np.float64))

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        largest = max(layout.size for layout in self.operands().values())
        if largest > MOST_CHECKED_ELEMENTS or self.multiply_adds > MOST_CHECKED_PRODUCTS:
            return None
        return np.asarray(np.matmul(operands["left"], operands["right"], dtype=np.float64))

    def trials(self) -> Iterator["MatmulProblem"]:
        sizes = *self.left.shape, self.output.shape[-1]
        proportions = dict(enumerate([1 / 64] * (len(sizes) - 3) + [1.0] * 3))
        for *stack, m, k, n in trial_shapes(sizes, proportions, _TRIAL_MULTIPLY_ADDS):
            shapes = (*stack, m, k), (*stack, k, n), (*stack, m, n)
            left, right, output = map(resized, (self.left, self.right, self.output), shapes)
            yield replace(self, left=left, right=right, output=output)
