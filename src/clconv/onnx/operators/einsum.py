"""Einstein sums"""

import math
import re

from ...core.errors import ArgumentError
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import along, operator


@operator("Einsum")
def einsum(g: Graph, *inputs: Value, equation: str) -> Value:
    terms, wanted = _einsum_labels(equation, inputs)
    operands = [_without_repeats(g, x, term) for x, term in zip(inputs, terms, strict=True)]
    result, labels = operands.pop(0)
    while operands:
        other, other_labels = operands.pop(0)
        needed = {*wanted, *(label for _, term in operands for label in term)}
        result, labels = _contract(g, result, labels, other, other_labels, needed)
    summed = [axis for axis, label in enumerate(labels) if label not in wanted]
    labels = [label for label in labels if label in wanted]
    return g.transpose(g.reduce("sum", result, summed, keepdims=False), [labels.index(w) for w in wanted])


def _einsum_labels(equation: str, inputs: tuple[Value, ...]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each input, and of the result. Those under an ellipsis are numbers."""
    left, arrow, right = equation.replace(" ", "").partition("->")

    def spelled(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        if not re.fullmatch("[A-Za-z]*", before + after):
            raise ArgumentError(f"cannot read the equation {equation!r}")
        return [*before, *(str(n) for n in range(hidden if dots else 0, 0, -1)), *after]

    pairs = list(zip(left.split(","), inputs, strict=False))
    terms = [spelled(term, x.ndim - len(term) + 3) for term, x in pairs]
    if left.count(",") + 1 != len(inputs) or any(
        len(t) != x.ndim for t, x in zip(terms, inputs, strict=True)
    ):
        raise ArgumentError(f"the equation {equation!r} does not suit the shapes {[x.shape for x in inputs]}")
    once = "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    hidden = max(sum(map(str.isdigit, term)) for term in terms)
    return terms, spelled(right if arrow else f"...{once}", hidden)


def _without_repeats(g: Graph, x: Value, labels: list[str]) -> tuple[Value, list[str]]:
    """Takes the diagonal of any two axes with one label."""
    while repeated := [axis for axis, label in enumerate(labels) if labels.index(label) < axis]:
        pair = labels.index(labels[repeated[0]]), repeated[0]
        others, length = [axis for axis in range(x.ndim) if axis not in pair], x.shape[pair[0]]
        flat = g.reshape(g.transpose(x, (*others, *pair)), (*(x.shape[axis] for axis in others), length**2))
        x = g.slice(flat, along(len(others), None, None, length + 1))
        labels = [labels[axis] for axis in (*others, pair[0])]
    return x, labels


def _contract(
    g: Graph, a: Value, a_labels: list[str], b: Value, b_labels: list[str], needed: set[str]
) -> tuple[Value, list[str]]:
    """One batched product, which sums over the shared labels that nothing later needs."""
    lengths = dict(zip(a_labels, a.shape, strict=True))
    lengths |= {label: n for label, n in zip(b_labels, b.shape, strict=True) if lengths.get(label, 1) == 1}
    common = [label for label in a_labels if label in b_labels]
    batch, depth = [c for c in common if c in needed], [c for c in common if c not in needed]
    rows, columns = ([label for label in labels if label not in common] for labels in (a_labels, b_labels))

    def matrices(x: Value, labels: list[str], *groups: list[str]) -> Value:
        whole = g.expand(x, [lengths[label] for label in labels])
        ordered = g.transpose(whole, [labels.index(label) for group in (batch, *groups) for label in group])
        merged = [math.prod(lengths[label] for label in group) for group in groups]
        return g.reshape(ordered, (*ordered.shape[: len(batch)], *merged))

    product = g.matmul(matrices(a, a_labels, rows, depth), matrices(b, b_labels, depth, columns))
    labels = batch + rows + columns
    return g.reshape(product, [lengths[label] for label in labels]), labels
