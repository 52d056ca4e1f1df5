"""Convolution in float64 NumPy, at chosen outputs, for the tests and the tuner alone."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...core.activation import BuiltIn
from ...core.layout import Array

if TYPE_CHECKING:
    from .problem import ConvProblem


def convolve_at(problem: "ConvProblem", operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
    image, channel, row, column = points
    x, weight = operands["input"], operands["weight"]
    (height, width), group = problem.in_size, channel // problem.out_channels
    grouped = x.reshape(problem.batch, problem.groups, problem.in_channels, height, width)
    total = np.zeros(image.shape)
    for r, s in np.ndindex(problem.taps):
        h = row * problem.stride[0] + r * problem.dilation[0] - problem.padding[0][0]
        w = column * problem.stride[1] + s * problem.dilation[1] - problem.padding[1][0]
        inside = (h >= 0) & (h < height) & (w >= 0) & (w < width)
        values = grouped[image[inside], group[inside], :, h[inside], w[inside]]
        total[inside] += np.einsum("pc,pc->p", values, weight[channel[inside], :, r, s], dtype=np.float64)
    if problem.bias:
        total += operands["bias"][channel]
    if problem.residual:
        total += operands["residual"][tuple(points)]
    activation = problem.activation
    assert isinstance(activation, BuiltIn)
    slopes = np.broadcast_to(activation.slopes or 0.0, problem.output.shape[1])
    return activation.apply(total, slopes[channel])
