"""The description of the backward pass of one stack of attention heads."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....core.element_types import accumulator_type
from ....core.layout import Array, Layout
from ....core.problem import Algorithm, Problem
from ....core.resizing import resized
from ...common.stack import storage_order
from ..problem import AttentionProblem
from ..results import OtherResult, RowsProblem


@dataclass(frozen=True)
class AttentionGradientProblem(RowsProblem):
    """The gradients of the query, the key and the value. The forward problem's output is the operand "attended".

        weights        = exp(min(scores - log_sum_exp, 0))
        delta          = the sum of each row of gradient * attended
        of_scores      = weights * (gradient @ valueᵀ - delta)
        output         = scale * of_scores @ key
        key_gradient   = scale * of_scoresᵀ @ query
        value_gradient = weightsᵀ @ gradient

    The minimum matters only where huge scores round otherwise than in the forward pass. Each head has its own results,
    even where its key and value are broadcast.
    """

    #: It has a `log_sum_exp`, and no `mask`.
    forward: AttentionProblem
    #: That of the forward problem's output.
    gradient: Layout
    #: The query's gradient.
    output: Layout
    key_gradient: Layout
    value_gradient: Layout

    def __post_init__(self) -> None:
        assert self.forward.log_sum_exp is not None
        assert self.forward.mask is None

    @classmethod
    def of(cls, forward: AttentionProblem) -> "AttentionGradientProblem":
        """The backward pass with a dense log-sum-exp, where each gradient lies as its operand does."""
        statistics = Layout.dense((*forward.query.shape[:-1], 1), accumulator_type(forward.dtype))
        layouts = forward.output, forward.query, forward.key, forward.value
        return cls(replace(forward, log_sum_exp=statistics), *layouts)

    @property
    def own_layouts(self) -> dict[str, Layout]:
        """The operands that the forward problem lacks."""
        return {
            name: getattr(self, name) for name in ("gradient", "output", "key_gradient", "value_gradient")
        }

    @property
    def tolerance(self) -> float:
        return self.forward.tolerance

    @property
    def reference_size(self) -> int:
        forward = self.forward
        return max(forward.reference_size, forward.query.size, forward.key.size, forward.value.size)

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        read = {"attended" if name == "output" else name: x for name, x in self.forward.operands().items()}
        return read | self.own_layouts

    def other_results(self) -> Mapping[str, Problem]:
        return {name: OtherResult(self, name) for name in ("key_gradient", "value_gradient")}

    def tuning_key(self) -> str:
        return f"gradient of {self.forward.tuning_key()} {','.join(map(storage_order, self.own_layouts.values()))}"

    def for_checking(self) -> "AttentionGradientProblem":
        return replace(self, forward=self.forward.for_checking())

    def for_tuning(self) -> "AttentionGradientProblem":
        return self.for_checking()

    def trials(self) -> Iterator["AttentionGradientProblem"]:
        for forward in self.forward.trials():
            models = forward.output, forward.query, forward.key, forward.value
            pairs = zip(self.own_layouts.values(), models, strict=True)
            yield AttentionGradientProblem(forward, *(resized(x, model.shape) for x, model in pairs))

    def rows_of(self, name: str, operands: Mapping[str, Array], rows: Array) -> Array:
        forward = self.forward
        queries = rows if name == "output" else np.arange(forward.queries)
        keys = np.arange(forward.keys) if name == "output" else rows
        query, gradient, attended, log_sum_exp = (
            np.asarray(operands[x][..., queries, :], np.float64)
            for x in ("query", "gradient", "attended", "log_sum_exp")
        )
        key, value = (np.asarray(operands[x][..., keys, :], np.float64) for x in ("key", "value"))
        weights = np.exp(np.minimum(forward.scores_of(operands, queries, keys) - log_sum_exp, 0))
        if name == "value_gradient":
            return np.asarray(weights.swapaxes(-1, -2) @ gradient)
        delta = (gradient * attended).sum(-1, keepdims=True)
        of_scores = forward.scale * weights * (gradient @ value.swapaxes(-1, -2) - delta)
        return np.asarray(of_scores @ key if name == "output" else of_scores.swapaxes(-1, -2) @ query)
