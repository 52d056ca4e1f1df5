"""Writes the product of a small constant matrix with an array of vectors as straight-line OpenCL C."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from .....core.layout import Array
from .....core.source import literal


def product_source(name: str, matrix: Array) -> str:
    """Defines `name(in, out)`. Rows or columns that differ only in signs share their arithmetic."""
    matrix, values = matrix.copy(), [f"in[{j}]" for j in range(matrix.shape[1])]
    lines = []
    for a, b, same in _mirrored(matrix.T):
        lines.append(f"const vector plus{a} = in[{a}] + in[{b}], minus{a} = in[{a}] - in[{b}];")
        values[a], values[b] = f"plus{a}", f"minus{a}"
        matrix[:, a], matrix[:, b] = matrix[:, a] * same, matrix[:, a] * ~same
    alone = set(range(len(matrix)))
    for a, b, same in _mirrored(matrix):
        # The common factor of the odd part costs nothing in the last two multiply-adds.
        odd = matrix[a] * ~same
        factor = odd[np.flatnonzero(odd)[-1]]
        lines += [
            f"const vector even{a} = {_sum(matrix[a] * same, values)}, odd{a} = {_sum(odd / factor, values)};",
            f"out[{a}] = {_sum((1, factor), (f'even{a}', f'odd{a}'))};",
            f"out[{b}] = {_sum((1, -factor), (f'even{a}', f'odd{a}'))};",
        ]
        alone -= {a, b}
    lines += [f"out[{i}] = {_sum(matrix[i], values)};" for i in sorted(alone)]
    return f"inline void {name}(const vector *in, vector *out) {{\n    " + "\n    ".join(lines) + "\n}\n"


def _mirrored(rows: Array) -> list[tuple[int, int, Array]]:
    """Pairs of rows that are equal in some places and opposite in the others, with a mask of the former."""
    pairs: list[tuple[int, int, Array]] = []
    taken: set[int] = set()
    for a, b in combinations(range(len(rows)), 2):
        same, opposite = (abs(rows[a] - sign * rows[b]) < 1e-13 for sign in (1, -1))
        if not taken & {a, b} and (same | opposite).all() and not same.all() and not opposite.all():
            pairs.append((a, b, same))
            taken |= {a, b}
    return pairs


def _sum(factors: Iterable[float], values: Iterable[str]) -> str:
    """A term that needs no product comes first, so that each of the others is one multiply-add."""
    terms = sorted(((f, v) for f, v in zip(factors, values, strict=True) if f), key=lambda term: term[0] != 1)
    text = " ".join(
        f"{'-' if f < 0 else '+'} {v if abs(f) == 1 else f'{literal(abs(f))} * {v}'}" for f, v in terms
    )
    return text.removeprefix("+ ")
