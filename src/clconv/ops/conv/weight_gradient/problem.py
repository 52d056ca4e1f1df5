"""The description of one weight gradient."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....core.layout import Array, Layout
from ....core.problem import MOST_CHECKED_ELEMENTS, Algorithm, WindowedProblem
from ....core.resizing import trial_images
from ....core.window import Windows, meeting
from ..problem import ConvProblem
from ..reference import by_group


@dataclass(frozen=True)
class WeightGradientProblem(WindowedProblem):
    """output[k, c, r, s] is the sum over all pixels of gradient[k] times the input[c] under tap (r, s)."""

    input: Layout  # (N, C, [D,] H, W)
    gradient: Layout  # (N, K, [D,] H, W), of the input's type
    output: Layout  # (K, C / groups, [Q,] R, S), of that type too, or float32 for float16
    windows: Windows  # of sizes [Q,] R and S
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
            inputs, outputs = meeting(self.windows, list(map(int, tap)), conv.in_size, conv.out_size)
            x = operands["input"][:, k // conv.out_channels * conv.in_channels + c][inputs]
            gradient = operands["gradient"][:, k][outputs]
            total[i] = np.einsum(x, axes := range(x.ndim), gradient, axes, (), dtype=np.float64)
        return total

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        conv = self.forward
        if not conv.is_small_enough_to_check or self.output.size > MOST_CHECKED_ELEMENTS:
            return None
        x, gradient = (by_group(operands[name], self.groups) for name in ("input", "gradient"))
        total = np.zeros((self.groups, conv.out_channels, conv.in_channels, *self.taps))
        for tap in np.ndindex(self.taps):
            inputs, outputs = meeting(self.windows, tap, conv.in_size, conv.out_size)
            left, right = (one.reshape(*one.shape[:2], -1) for one in (gradient[outputs], x[inputs]))
            total[:, :, :, *tap] = left @ right.swapaxes(1, 2)
        return total.reshape(self.output.shape)

    def trials(self) -> Iterator["WeightGradientProblem"]:
        for gradient, x in trial_images(self.gradient, self.input, self.windows):
            yield replace(self, input=x, gradient=gradient)
