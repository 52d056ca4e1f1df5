"""The description of one batch normalisation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.activation import IDENTITY, Activation, BuiltIn
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, DType, Layout
from ...core.problem import Algorithm, Problem
from ...core.resizing import TRIAL_ELEMENTS, resized, trial_shapes

#: The tuner draws variances from a standard normal distribution, and this keeps them positive.
_TUNING_EPS = 16.0


@dataclass(frozen=True)
class NormProblem(Problem):
    """output = activation((input - mean) / sqrt(variance + eps) * weight + bias). No axis is empty."""

    input: Layout  # (N, C, ...)
    output: Layout
    #: Each (C,), and all of one type, which may be wider than the input's.
    mean: Layout
    variance: Layout
    weight: Layout | None = None
    bias: Layout | None = None
    eps: float = 1e-5
    activation: Activation = IDENTITY

    @property
    def dtype(self) -> DType:
        return self.input.dtype

    @property
    def channels(self) -> int:
        return self.input.shape[1]

    @property
    def slopes(self) -> tuple[float, ...] | None:
        return self.activation.slopes if isinstance(self.activation, BuiltIn) else None

    @property
    def tolerance(self) -> float:
        return ELEMENT_TYPES[self.dtype].tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .direct import Direct

        return (Direct(),)

    def operands(self) -> Mapping[str, Layout]:
        layouts = {
            name: getattr(self, name) for name in ("input", "output", "mean", "variance", "weight", "bias")
        }
        return {name: layout for name, layout in layouts.items() if layout is not None}

    def tuning_key(self) -> str:
        orders = ">".join("nhwc" if x.is_contiguous_along(1) else "nchw" for x in (self.input, self.output))
        return f"batch_norm {self.dtype} input={'x'.join(map(str, self.input.shape))} {orders}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        def term(name: str, default: float = 0.0) -> Array:
            values = np.broadcast_to(np.asarray(operands.get(name, default), np.float64), self.channels)
            return np.asarray(values[points[1]])

        normal = (operands["input"][tuple(points)] - term("mean")) / np.sqrt(term("variance") + self.eps)
        assert isinstance(self.activation, BuiltIn)
        slopes = np.broadcast_to(self.slopes or 0.0, self.channels)[points[1]]
        return self.activation.apply(normal * term("weight", 1.0) + term("bias"), slopes)

    def for_checking(self) -> "NormProblem":
        return replace(self, eps=_TUNING_EPS)

    def trials(self) -> Iterator["NormProblem"]:
        proportions = {axis: 1.0 + axis for axis in range(len(self.input.shape)) if axis != 1}
        for shape in trial_shapes(self.input.shape, proportions, TRIAL_ELEMENTS):
            yield replace(
                self.for_checking(), input=resized(self.input, shape), output=resized(self.output, shape)
            )

    def for_tuning(self) -> "NormProblem":
        """The problem with a safe `eps`, and without a user's expression, for which there is no NumPy reference."""
        activation = self.activation if isinstance(self.activation, BuiltIn) else IDENTITY
        return replace(self, eps=_TUNING_EPS, activation=activation)
