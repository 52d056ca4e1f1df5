"""The node that takes a recurrent layer through its sequence."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.comparison import Expected
from ...core.element_types import ELEMENT_TYPES
from ...core.layout import Array, Layout
from ...core.recipe import Recipe
from ...ops.recurrent.cell import Cell, reference
from ...ops.recurrent.sequence import ROWS, recurrent_recipe
from ..ir import Target
from .dense import DenseOp

#: The size of a check. The batch and the units each end in a partial tile.
_STEPS, _BATCH, _HIDDEN = 3, 11, 37
#: What the check allows where the state is quantised, since a value on a step may round either way.
_QUANTISED_ALLOWANCE = 0.01


@dataclass(frozen=True)
class Recurrence(DenseOp):
    """`ops/recurrent/cell.py` lists its operands. "gates" comes first, so the others take its type."""

    cell: Cell
    #: The sequences that a work-group takes at once, where a check must have the kernel of a larger layer.
    rows: int | None = None

    @property
    def name(self) -> str:
        return self.cell.kind

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return recurrent_recipe(self.cell, layouts, target.device, self.rows)

    def trials(self, layouts: Mapping[str, Layout]) -> Iterator[tuple["Recurrence", dict[str, Layout]]]:
        ways, gates = len(self.cell.backwards), self.cell.gates
        shapes = {
            "gates": (_STEPS, _BATCH, ways, gates, _HIDDEN), "weight": (ways, gates, _HIDDEN, _HIDDEN),
            "lengths": (_BATCH,), "peepholes": (ways, 3, _HIDDEN), "bias": (ways, _HIDDEN),
            "output": (_STEPS, _BATCH, ways, _HIDDEN),
        }  # fmt: skip
        state = ways, _BATCH, _HIDDEN
        small = {name: Layout.dense(shapes.get(name, state), x.dtype) for name, x in layouts.items()}
        return ((Recurrence(self.cell, rows), small) for rows in ROWS)

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        arrays["lengths"][...] = np.arange(_BATCH, 0, -1) % (_STEPS + 1)
        arrays["weight"][...] /= _HIDDEN  # larger weights would amplify each step's rounding errors

    def expected(self, arrays: Mapping[str, Array]) -> dict[str, Expected]:
        dtype = arrays["output"].dtype
        share = max(10 * ELEMENT_TYPES[dtype].tolerance, _QUANTISED_ALLOWANCE * self.cell.quantises_state)
        with np.errstate(all="ignore"):
            results = reference(self.cell, arrays)
            return {
                name: Expected(y, share * (1 + abs(y))).within_range(dtype) for name, y in results.items()
            }
