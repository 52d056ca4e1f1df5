"""The description of one stack of attention heads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, DType, Layout
from ...core.problem import Algorithm, Problem
from ...core.resizing import resized, trial_shapes
from ..common.stack import storage_order
from .results import OtherResult, RowsProblem

#: The longest rows of the query and of the value that the kernels take. A graph leaves wider heads spelt out.
MOST_HEAD_SIZE = 256
_TRIAL_SCORES = 2**17


@dataclass(frozen=True)
class AttentionProblem(RowsProblem):
    """output = softmax(scores) @ value, where scores = scale * query @ keyᵀ + bias, or `fill` where a key is hidden.

    All operands have the same leading axes, and no axis is empty. Any of them may be broadcast by a stride of zero.
    """

    query: Layout  # (..., queries, head size)
    key: Layout  # (..., keys, head size)
    value: Layout  # (..., keys, value size)
    output: Layout  # (..., queries, value size)
    scale: float
    #: (..., queries, keys), of the query's type or float32.
    bias: Layout | None = None
    #: (..., queries, keys), of bool. False hides the key from the query.
    mask: Layout | None = None
    #: The score where `mask` is False. Models use minus infinity, or a large negative number.
    fill: float = -math.inf
    #: Whether the scores of query i are minus infinity for the keys after key i.
    is_causal: bool = False
    #: What a query gives whose scores are all minus infinity: zeros, or else NaN as a plain softmax does.
    zeroes_hidden_rows: bool = False
    #: (..., queries, 1), of the accumulators' type: a second result, from which the backward pass gets the weights.
    #: As in PyTorch, it is zero for a query whose scores are all minus infinity.
    log_sum_exp: Layout | None = None

    @property
    def dtype(self) -> DType:
        return self.output.dtype

    @property
    def heads(self) -> int:
        """The length of the stack: the product of all leading axes."""
        return math.prod(self.query.shape[:-2])

    @property
    def queries(self) -> int:
        return self.query.shape[-2]

    @property
    def keys(self) -> int:
        return self.key.shape[-2]

    @property
    def head_size(self) -> int:
        return self.query.shape[-1]

    @property
    def value_size(self) -> int:
        return self.value.shape[-1]

    @property
    def multiply_adds(self) -> int:
        return self.heads * self.queries * self.keys * (self.head_size + self.value_size)

    @property
    def tolerance(self) -> float:
        """Twice a product's, since a 16-bit kernel also rounds the weights of the second one."""
        return 2 * ELEMENT_TYPES[self.dtype].tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        names = "query", "key", "value", "output", "bias", "mask", "log_sum_exp"
        return {name: layout for name in names if (layout := getattr(self, name)) is not None}

    def tuning_key(self) -> str:
        sizes = f"heads={self.heads} queries={self.queries} keys={self.keys} size={self.head_size},{self.value_size}"
        query, key, value, output = map(storage_order, (self.query, self.key, self.value, self.output))
        extras = (
            " bias" * (self.bias is not None) + " mask" * (self.mask is not None) + " causal" * self.is_causal
        )
        return f"attention {self.dtype} {sizes} {query},{key},{value}>{output}{extras}"

    def for_checking(self) -> "AttentionProblem":
        """Random data needs the usual scale, and a random mask can hide every key of a short row."""
        return replace(self, scale=self.head_size**-0.5, zeroes_hidden_rows=True)

    def for_tuning(self) -> "AttentionProblem":
        return self.for_checking()

    def other_results(self) -> Mapping[str, Problem]:
        return {} if self.log_sum_exp is None else {"log_sum_exp": OtherResult(self, "log_sum_exp")}

    @property
    def reference_size(self) -> int:
        return self.heads * self.queries * max(self.keys, self.value_size)

    def scores_of(self, operands: Mapping[str, Array], rows: Array, columns: Array) -> Array:
        """The scores of those queries and keys, in float64."""
        query, key = operands["query"][..., rows, :], operands["key"][..., columns, :]
        scores = self.scale * np.asarray(query, np.float64) @ np.asarray(key, np.float64).swapaxes(-1, -2)
        if self.bias is not None:
            scores += np.asarray(operands["bias"][..., rows[:, None], columns], np.float64)
        if self.mask is not None:
            scores = np.where(operands["mask"][..., rows[:, None], columns], scores, self.fill)
        return np.where(columns <= rows[:, None], scores, -np.inf) if self.is_causal else scores

    def rows_of(self, name: str, operands: Mapping[str, Array], rows: Array) -> Array:
        scores = self.scores_of(operands, rows, np.arange(self.keys))
        largest = scores.max(-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            weights = np.exp(scores - largest)
            total = weights.sum(-1, keepdims=True)
            if name == "log_sum_exp":
                return np.where(largest == -np.inf, 0, largest + np.log(total))
            mixed = weights @ np.asarray(operands["value"], np.float64) / total
        return np.asarray(np.where(self.zeroes_hidden_rows & (largest == -np.inf), 0, mixed))

    def trials(self) -> Iterator["AttentionProblem"]:
        sizes, checked = (*self.query.shape[:-1], self.keys), self.for_checking()
        proportions = dict(enumerate([1 / 128] * (len(sizes) - 2) + [1.0] * 2))
        for *stack, queries, keys in trial_shapes(sizes, proportions, _TRIAL_SCORES):
            shapes = {
                "query": (queries, self.head_size),
                "key": (keys, self.head_size),
                "value": (keys, self.value_size),
                "output": (queries, self.value_size),
                "bias": (queries, keys),
                "mask": (queries, keys),
                "log_sum_exp": (queries, 1),
            }
            layouts: dict[str, Any] = {
                n: resized(x, (*stack, *shapes[n])) for n, x in self.operands().items()
            }
            yield replace(checked, **layouts)
