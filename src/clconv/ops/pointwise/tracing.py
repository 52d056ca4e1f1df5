"""Writes a formula as Python expressions: each operation on a `Term` adds a step to its `Trace`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...core.layout import DType
from .formula import Instruction, Load, Number, Position, Total
from .functions import CAST, FUNCTIONS, WHERE, Function, neutral

BOOL = np.dtype(np.bool_)


class Trace:
    """The steps of one formula so far. `count` is the number of terms in each of its totals."""

    def __init__(self, count: int = 1) -> None:
        self.steps: list[Instruction] = []
        self.count = count

    def add(
        self, action: Load | Position | Number | Total | Function, dtype: DType, *arguments: "Term"
    ) -> "Term":
        self.steps.append(Instruction(action, dtype, tuple([term.step for term in arguments])))
        return Term(self, len(self.steps) - 1, dtype)

    def load(self, name: str, dtype: DType) -> "Term":
        """A true bool becomes 1, whatever its byte holds: Pillow's hold 255."""
        term = self.add(Load(name), dtype)
        return self.add(CAST, dtype, term) if dtype == BOOL else term

    def number(self, value: Any, dtype: DType) -> "Term":
        return self.add(Number(dtype.type(value)), dtype)


def _binary(name: str) -> Callable[["Term", "TermLike"], "Term"]:
    return lambda x, y: apply(name, x, y)


class Term:
    """The value of one step. A Python number beside it takes its type, and nothing else is converted unasked."""

    def __init__(self, trace: Trace, step: int, dtype: DType) -> None:
        self.trace, self.step, self.dtype = trace, step, dtype

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __and__, __or__, __xor__ = map(_binary, ("and", "or", "xor"))
    __lt__, __gt__ = map(_binary, ("less", "greater"))
    equals, differs = map(_binary, ("equal", "not_equal"))

    def to(self, dtype: DType) -> "Term":
        return self if dtype == self.dtype else self.trace.add(CAST, dtype, self)

    def total(self, kind: str) -> "Term":
        """Its reduction. Fewer than two terms need no `Total`, and leave the formula a map."""
        if self.trace.count == 0:
            return self.trace.number(0 if kind == "squares" else neutral(kind, self.dtype), self.dtype)
        if self.trace.count == 1:
            return self - self if kind == "squares" else self
        return self.trace.add(Total(kind), self.dtype, self)


TermLike: TypeAlias = Term | float


def apply(function: Function | str, *arguments: TermLike) -> Term:
    """A function, or that of a name in `FUNCTIONS`, of arguments that have one type."""
    found, terms = FUNCTIONS[function] if isinstance(function, str) else function, _terms(arguments)
    return terms[0].trace.add(found, BOOL if found.is_test else terms[0].dtype, *terms)


def where(condition: Term, x: TermLike, y: TermLike) -> Term:
    choices = _terms((x, y))
    return condition.trace.add(WHERE, choices[0].dtype, condition, *choices)


def _terms(arguments: tuple[TermLike, ...]) -> list[Term]:
    model = next(x for x in arguments if isinstance(x, Term))
    terms = [x if isinstance(x, Term) else model.trace.number(x, model.dtype) for x in arguments]
    assert all(term.dtype == model.dtype for term in terms)
    return terms
