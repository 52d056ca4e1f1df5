"""The description of one stack of attention heads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, DType, Layout
from ...core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Problem
from ...core.resizing import resized, trial_shapes
from ..common.stack import storage_order

#: The longest rows of the query and of the value that the kernels take. A graph leaves wider heads spelt out.
MOST_HEAD_SIZE = 256
_TRIAL_SCORES = 2**17


@dataclass(frozen=True)
class AttentionProblem(Problem):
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
        names = "query", "key", "value", "output", "bias", "mask"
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

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        *stack, row, column = points
        found = np.empty(len(row))
        flat = np.ravel_multi_index(stack, self.query.shape[:-2]) if stack else np.zeros_like(row)
        for index in np.unique(flat):
            head, here = np.unravel_index(index, self.query.shape[:-2]), flat == index
            rows, places = np.unique(row[here], return_inverse=True)
            found[here] = self._rows({name: x[head] for name, x in operands.items()}, rows)[
                places, column[here]
            ]
        return found

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        if self.heads * self.queries * max(self.keys, self.value_size) > MOST_CHECKED_ELEMENTS:
            return None
        return self._rows(operands, np.arange(self.queries))

    def _rows(self, operands: Mapping[str, Array], rows: Array) -> Array:
        """Those rows of the output, in float64."""
        query, key, value = (np.asarray(operands[name], np.float64) for name in ("query", "key", "value"))
        scores = self.scale * query[..., rows, :] @ key.swapaxes(-1, -2)
        if self.bias is not None:
            scores += np.asarray(operands["bias"][..., rows, :], np.float64)
        if self.mask is not None:
            scores = np.where(operands["mask"][..., rows, :], scores, self.fill)
        if self.is_causal:
            scores = np.where(np.arange(self.keys) <= rows[:, None], scores, -np.inf)
        largest = scores.max(-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            weights = np.exp(scores - largest)
            mixed = weights @ value / weights.sum(-1, keepdims=True)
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
            }
            layouts: dict[str, Any] = {
                n: resized(x, (*stack, *shapes[n])) for n, x in self.operands().items()
            }
            yield replace(checked, **layouts)
