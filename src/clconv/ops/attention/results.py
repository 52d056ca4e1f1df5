"""What the problems of attention and of its gradients share: a reference for each of several results."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.layout import Array, Layout
from ...core.problem import MOST_CHECKED_ELEMENTS, Algorithm, Problem


class RowsProblem(Problem):
    """A problem whose operands are stacks of matrices, and whose references are worked out by whole rows."""

    @property
    @abstractmethod
    def reference_size(self) -> int:
        """The elements of the largest array that a whole reference needs."""

    @abstractmethod
    def rows_of(self, name: str, operands: Mapping[str, Array], rows: Array) -> Array:
        """Those rows of the result `name` in float64, for one matrix of each operand or for whole stacks."""

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        *stack, row, column = points
        found, lengths = np.empty(len(row)), self.operands()["output"].shape[:-2]
        flat = np.ravel_multi_index(stack, lengths) if stack else np.zeros_like(row)
        for index in np.unique(flat):
            head, here = np.unravel_index(index, lengths), flat == index
            rows, places = np.unique(row[here], return_inverse=True)
            matrices = {name: x[head] for name, x in operands.items()}
            found[here] = self.rows_of("output", matrices, rows)[places, column[here]]
        return found

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        if self.reference_size > MOST_CHECKED_ELEMENTS:
            return None
        return self.rows_of("output", operands, np.arange(self.operands()["output"].shape[-2]))


@dataclass(frozen=True)
class OtherResult(RowsProblem):
    """A problem with its result `name` as the output, for `Problem.other_results`."""

    problem: RowsProblem
    name: str

    @property
    def tolerance(self) -> float:
        return self.problem.tolerance

    @property
    def reference_size(self) -> int:
        return self.problem.reference_size

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        return ()

    def operands(self) -> Mapping[str, Layout]:
        layouts = self.problem.operands()
        return {**layouts, self.name: layouts["output"], "output": layouts[self.name]}

    def tuning_key(self) -> str:
        return f"{self.name} of {self.problem.tuning_key()}"

    def rows_of(self, name: str, operands: Mapping[str, Array], rows: Array) -> Array:
        return self.problem.rows_of(self.name, operands, rows)
