"""The element-wise formulas. Each is a NumPy function, which is its reference and, when traced, gives its OpenCL C.

One takes the operands and the numbers, and returns the new values of its first operands. It follows PyTorch's order
of operations.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

Values = Sequence[Any]


class Formula(NamedTuple):
    function: Callable[..., Values]
    #: What the function takes after the operands and the numbers.
    options: tuple[Any, ...] = ()
    #: What it does with the array "shared", of one element: reads it as the first number, or sets it to one if the
    #: first operand holds an infinity or a NaN.
    shared: Literal["number", "flag"] | None = None

    def __call__(self, operands: Values, numbers: Values) -> Values:
        return self.function(operands, numbers, *self.options)


def fill(x: Values, n: Values) -> Values:
    return [n[0]]


def copy(x: Values, n: Values) -> Values:
    return [x[1]]


def scale(x: Values, n: Values) -> Values:
    return [x[0] * n[0]]


def with_number(x: Values, n: Values, operation: np.ufunc) -> Values:
    return [operation(x[1], n[0])]


def with_array(x: Values, n: Values, operation: np.ufunc) -> Values:
    return [operation(x[1], x[2])]


def root(x: Values, n: Values) -> Values:
    return [np.sqrt(x[1])]


def add_scaled(x: Values, n: Values) -> Values:
    return [x[1] + x[2] * n[0]]


def add_product(x: Values, n: Values) -> Values:
    return [x[1] + n[0] * x[2] * x[3]]


def add_quotient(x: Values, n: Values) -> Values:
    return [x[1] + n[0] * x[2] / x[3]]


def lerp(x: Values, n: Values, from_end: bool) -> Values:
    """For a weight of a half or more, the number is one less, so that a weight of one gives the end exactly."""
    return [x[2 if from_end else 1] + n[0] * (x[2] - x[1])]


def sgd(
    x: Values, n: Values, maximises: bool, decays: bool, has_momentum: bool, is_first: bool, is_nesterov: bool
) -> Values:
    """The operands are the parameter, the momentum buffer if there is one, and the gradient."""
    (parameter, *_, gradient), (rate, decay, momentum, undamped) = x, n[:4]
    gradient = -gradient if maximises else gradient
    gradient = gradient + decay * parameter if decays else gradient
    if not has_momentum:
        return [parameter - rate * gradient]
    buffer = gradient if is_first else x[1] * momentum + undamped * gradient
    return [parameter - rate * (gradient + momentum * buffer if is_nesterov else buffer), buffer]


def adam(x: Values, n: Values, maximises: bool, decay_kind: str | None, is_amsgrad: bool) -> Values:
    """The operands are the parameter, its two moments, AMSGrad's maximum if there is one, and the gradient."""
    parameter, mean, square, *_, gradient = x
    step_size, decay, mean_weight, beta2, square_weight, correction, epsilon = n[:7]
    gradient = -gradient if maximises else gradient
    if decay_kind == "decoupled":
        parameter = parameter * decay
    elif decay_kind:
        gradient = gradient + decay * parameter
    mean = mean + mean_weight * (gradient - mean)
    square = square * beta2 + square_weight * gradient * gradient
    largest = np.maximum(x[3], square) if is_amsgrad else square
    parameter = parameter - step_size * mean / (np.sqrt(largest) / correction + epsilon)
    return [parameter, mean, square, largest][: 3 + is_amsgrad]
