"""A problem whose candidates go wrong in chosen ways. One kernel serves them all."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clconv.core.element_types import c_name
from clconv.core.layout import Layout, ceil_div
from clconv.core.problem import Algorithm, Candidate, Problem
from clconv.core.recipe import Launch, Operand, Recipe, Table, ints, longs
from clconv.core.source import defines

FLAWS = "none", "skip", "stray", "biased", "wrong_once", "nan_once", "unsteady"
#: Inside the picture, and not among the points that the verifier samples.
ODD_PLACE = 37, 41

SOURCE = """
kernel void mirror(const global T *x, long x_offset, global T *y, long y_offset, global int *runs, long rows,
                   long columns, long x_row, long x_column, long y_row, long y_column, int flaw, int speed) {
    const long r = get_global_id(0) / columns, c = get_global_id(0) % columns;
    if (r >= rows) return;
    const bool odd = r == ODD_ROW && c == ODD_COLUMN;
    T value = x[x_offset + (rows - 1 - r) * x_row + c * x_column];
    if (flaw == SKIP && odd) return;
    const long lowest = y_offset + min(0L, (rows - 1) * y_row) + min(0L, (columns - 1) * y_column);
    if (flaw == STRAY && odd) y[lowest - 1] = 0;
    if (flaw == BIASED) value += 1;
    if (flaw == WRONG_ONCE && odd) value += 9;
    if (flaw == NAN_ONCE && odd) value = (T)NAN;
    if (flaw == UNSTEADY && odd) value += ++*runs % 2;
    y[y_offset + r * y_row + c * y_column] = value;
}
"""


class Knobs(NamedTuple):
    #: In microseconds, as the `clock` fixture tells it.
    speed: int
    flaw: str = "none"


class Mirror(Algorithm):
    name = "mirror"

    def __init__(self, *settings):
        self.settings = settings

    def refusal(self, problem, device):
        return None

    def candidates(self, problem, device):
        return [Candidate(knobs, rank + 1.0) for rank, knobs in enumerate(self.settings)]

    def recipe(self, problem, device, parameters):
        if parameters.flaw == "raises":
            raise ZeroDivisionError("no recipe")
        x, y = problem.input, problem.output
        text = defines(T=c_name(x.dtype), ODD_ROW=ODD_PLACE[0], ODD_COLUMN=ODD_PLACE[1])
        text += defines(**{flaw.upper(): number for number, flaw in enumerate(FLAWS)}) + SOURCE
        if parameters.flaw == "syntax":
            text, parameters = "this is no kernel", parameters._replace(flaw="none")
        arguments = (
            Operand("input"),
            Operand("output"),
            Table(bytes(4)),
            *longs(*y.shape, *x.strides, *y.strides),
        )
        arguments += ints(FLAWS.index(parameters.flaw), parameters.speed)
        return Recipe((Launch(text, "mirror", arguments, (ceil_div(y.size, 32),), (32,)),))


class OtherMirror(Mirror):
    """Another form of the algorithm, under the same name."""


PLAIN = Layout.dense((300, 211), np.dtype(np.float32))


@dataclass(frozen=True)
class Toy(Problem):
    forms: tuple
    input: Layout = PLAIN
    output: Layout = PLAIN
    label: str = "toy"
    tolerance: float = field(default=1e-5)

    def algorithms(self):
        return self.forms

    def operands(self):
        return {"input": self.input, "output": self.output}

    def tuning_key(self):
        return f"{self.label} {self.input.dtype}"

    def reference(self, operands, points):
        return operands["input"][::-1][tuple(points)].astype(np.float64)


def toy(*settings, **fields):
    """Each setting is a speed or (speed, flaw). The cost model likes them in this order."""
    return Toy((Mirror(*(Knobs(*np.atleast_1d(np.array(s, object))) for s in settings)),), **fields)


def speed_of(plan):
    return int(plan.recipe.launches[0].arguments[-1])
