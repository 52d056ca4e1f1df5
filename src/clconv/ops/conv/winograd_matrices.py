"""Winograd's transforms along one axis: `outputs = output @ ((weight @ taps) * (input @ window))`."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ...core.layout import Array

_ROOT2 = math.sqrt(2)

#: For each number of products, the points at which polynomials are evaluated, besides infinity. Pairs of opposite
#: sign share most of their arithmetic, and these sizes round far less than the textbook's whole numbers.
_POINTS: dict[int, tuple[float, ...]] = {
    2: (0,),
    3: (0.625, -0.625),
    4: (0, 1, -1),
    5: (0.375, -0.375, 1.25, -1.25),
    6: (0, 1 / _ROOT2, -1 / _ROOT2, _ROOT2, -_ROOT2),
    7: (0.28125, -0.28125, 0.84375, -0.84375, 1.75, -1.75),
    8: (0, 0.5, -0.5, 1, -1, 2, -2),
    9: (0.21875, -0.21875, 0.65625, -0.65625, 1.125, -1.125, 2.1875, -2.1875),
    10: (0, 0.40625, -0.40625, 0.8125, -0.8125, 1.25, -1.25, 2.40625, -2.40625),
    11: (0.1875, -0.1875, 0.53125, -0.53125, 1, -1, 1.375, -1.375, 2.625, -2.625),
}
#: The most that `outputs + taps - 1` may be, at stride 1. The errors of a tile's axes multiply, so a transform along
#: one axis alone may be longer.
MAX_PRODUCTS, MAX_LONE_PRODUCTS = 8, max(_POINTS)


class Transforms(NamedTuple):
    """Read-only float64 matrices. The literature calls them Bᵀ, G and Aᵀ."""

    input: Array  # (products, window)
    weight: Array  # (products, taps)
    output: Array  # (outputs, products)

    @property
    def error_growth(self) -> float:
        """How much a rounding of the products grows on its way to the outputs, for random data."""
        power = (self.input**2).sum(1) * (self.weight**2).sum(1)
        return math.sqrt((self.output**2 @ power).mean() / self.weight.shape[1])


@cache
def transforms(outputs: int, taps: int, stride: int = 1) -> Transforms:
    """F(outputs, taps). With a stride, each phase of the taps is such a filter of its own, and their results add."""
    phases = [_toom_cook(outputs, len(range(phase, taps, stride))) for phase in range(min(stride, taps))]
    output = np.hstack([phase.output for phase in phases])
    products, first = output.shape[1], 0
    whole = Transforms(
        np.zeros((products, (outputs - 1) * stride + taps)), np.zeros((products, taps)), output
    )
    for offset, phase in enumerate(phases):
        rows = slice(first, first + len(phase.input))
        whole.input[rows, offset::stride], whole.weight[rows, offset::stride] = phase.input, phase.weight
        first = rows.stop
    for matrix in whole:
        matrix.flags.writeable = False
    return whole


def _toom_cook(outputs: int, taps: int) -> Transforms:
    if taps == 1:
        return Transforms(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    if outputs == 1:
        return Transforms(np.eye(taps), np.eye(taps), np.ones((1, taps)))
    points = np.array(_POINTS[outputs + taps - 1], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Lagrange's polynomials, whose denominators go to the weights, since those are transformed only once.
    others = [np.delete(points, i) for i in range(len(points))]
    rows = [np.append(np.atleast_1d(np.poly(roots))[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    denominators = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)] + [1.0]
    matrices = np.array(rows), evaluation(taps) / np.array(denominators)[:, None], evaluation(outputs).T
    return Transforms(*map(_snapped, matrices))


def _snapped(matrix: Array) -> Array:
    """Makes zeros, ones and halves exact again, after arithmetic on square roots."""
    nearest = np.round(matrix * 16) / 16
    return np.where(abs(matrix - nearest) < 1e-14, nearest, matrix)
