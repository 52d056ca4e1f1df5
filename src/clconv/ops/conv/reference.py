"""Convolution in float64 NumPy, for the tests, the tuner and the check of new kernels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...core.activation import BuiltIn
from ...core.layout import Array
from ...core.window import meeting

if TYPE_CHECKING:
    from .problem import ConvProblem


def convolve_at(problem: "ConvProblem", operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
    image, channel, *position = points
    weight, group, total = operands["weight"], channel // problem.out_channels, np.zeros(image.shape)

    def pixels(index: tuple[Array, ...], x: Array) -> Array:
        grouped = x.reshape(problem.batch, problem.groups, problem.in_channels, *problem.in_size)
        return np.moveaxis(grouped, 2, -1)[index]

    for tap in np.ndindex(problem.taps):
        axes = zip(problem.windows, position, tap, strict=True)
        read = np.stack([at * w.stride + t * w.dilation - w.padding[0] for w, at, t in axes], axis=-1)
        inside = np.all((read >= 0) & (read < problem.in_size), axis=-1)
        values = _input(problem, operands, partial(pixels, (image[inside], group[inside], *read[inside].T)))
        total[inside] += np.einsum("pc,pc->p", values, weight[..., *tap][channel[inside]], dtype=np.float64)
    return finished(problem, total, operands, points)


def convolve(problem: "ConvProblem", operands: Mapping[str, Array]) -> Array:
    """The whole output, as one matrix product for each tap."""
    x = by_group(_input(problem, operands, np.asarray), problem.groups)
    weight = by_group(operands["weight"], problem.groups, 0)
    total = np.zeros((problem.groups, problem.out_channels, problem.batch, *problem.out_size))
    for tap in np.ndindex(problem.taps):
        inputs, outputs = meeting(problem.windows, tap, problem.in_size, problem.out_size)
        total[outputs] += mixed(weight[:, :, :, *tap], x[inputs])
    return finished(problem, ungrouped(total), operands, np.indices(problem.output.shape, sparse=True))


def _input(problem: "ConvProblem", operands: Mapping[str, Array], take: Callable[[Array], Array]) -> Array:
    """The part that `take` selects, after any prologue."""
    return problem.prologue.reference(operands, take) if problem.prologue else take(operands["input"])


def mixed(weight: Array, x: Array) -> Array:
    """(groups, K, C) times (groups, C, ...)."""
    products: Array = np.ascontiguousarray(weight) @ x.reshape(*x.shape[:2], -1)
    return products.reshape(*weight.shape[:2], *x.shape[2:])


def by_group(array: Array, groups: int, axis: int = 1) -> Array:
    """In float64, with the channels of `axis` in front, as (groups, channels of one group, the other axes...)."""
    moved = np.ascontiguousarray(np.moveaxis(array, axis, 0), np.float64)
    return moved.reshape(groups, -1, *moved.shape[1:])


def ungrouped(images: Array) -> Array:
    """Undoes `by_group`."""
    return images.reshape(-1, *images.shape[2:]).swapaxes(0, 1)


def finished(
    problem: "ConvProblem", total: Array, operands: Mapping[str, Array], points: Sequence[Array]
) -> Array:
    """The sums at those points, with the bias, the residual and the activation."""
    channel = points[1]
    if problem.bias:
        total += operands["bias"][channel]
    if problem.residual:
        total += operands["residual"][tuple(points)]
    activation = problem.activation
    assert isinstance(activation, BuiltIn)
    slopes = np.broadcast_to(activation.slopes or 0.0, problem.output.shape[1])
    return activation.apply(total, slopes[channel])
