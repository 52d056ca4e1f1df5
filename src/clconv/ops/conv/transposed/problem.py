"""The description of one transposed convolution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....core.activation import IDENTITY, Activation, BuiltIn
from ....core.layout import Array, Layout, Shape
from ....core.problem import Algorithm, Problem
from ..problem import ConvProblem, Padding, Pair


@dataclass(frozen=True)
class TransposedProblem(Problem):
    """output = activation(spread input + bias + residual). No axis is empty.

    Input pixel i adds its product with tap r to output pixel `i * stride + r * dilation - crop`, if that exists.
    """

    input: Layout  # (N, C, H, W)
    weight: Layout  # (C, K / groups, R, S)
    output: Layout  # (N, K, any height, any width)
    stride: Pair = (1, 1)
    #: (top, left), of either sign.
    crop: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    bias: Layout | None = None
    residual: Layout | None = None
    activation: Activation = IDENTITY
    allows_tf32: bool = False
    is_exact: bool = False
    #: Whether each run packs the weights anew.
    weights_change: bool = False

    @property
    def dense(self) -> ConvProblem:
        """The operands as a forward convolution names them. Its geometry is left for the caller to set."""
        (channels, outputs, *taps), (c, k, r, s) = self.weight.shape, self.weight.strides
        inputs = channels // self.groups
        weight = self.weight._replace(shape=(outputs * self.groups, inputs, *taps), strides=(k, c, r, s))
        return ConvProblem(
            self.input, weight, self.output, groups=self.groups, bias=self.bias, residual=self.residual,
            activation=self.activation, allows_tf32=self.allows_tf32, is_exact=self.is_exact,
            weight_group_stride=inputs * c,
        )  # fmt: skip

    @property
    def tolerance(self) -> float:
        return self.dense.tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {**self.dense.operands(), "weight": self.weight}

    def tuning_key(self) -> str:
        padding = (self.crop[0], self.output.shape[2]), (self.crop[1], self.output.shape[3])
        like = replace(
            self.dense, weight=self.weight, stride=self.stride, padding=padding, dilation=self.dilation
        )
        key = like.tuning_key().replace("conv2d", "conv_transpose2d").replace("padding", "crop_and_size")
        return f"{key} groups={self.groups}{' repacked' * self.weights_change}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        image, channel, row, column = points
        (batch, _, height, width), (_, outputs, *taps) = self.input.shape, self.weight.shape
        x = operands["input"].reshape(batch, self.groups, -1, height, width)
        weight = operands["weight"].reshape(self.groups, -1, outputs, *taps)
        total = np.zeros(image.shape)
        for r, s in np.ndindex(*taps):
            h, h_rest = np.divmod(row + self.crop[0] - r * self.dilation[0], self.stride[0])
            w, w_rest = np.divmod(column + self.crop[1] - s * self.dilation[1], self.stride[1])
            hit = (h_rest == 0) & (w_rest == 0) & (h >= 0) & (h < height) & (w >= 0) & (w < width)
            group, k = np.divmod(channel[hit], outputs)
            factors = x[image[hit], group, :, h[hit], w[hit]], weight[group, :, k, r, s]
            total[hit] += np.einsum("pc,pc->p", *factors, dtype=np.float64)
        if self.bias:
            total += operands["bias"][channel]
        if self.residual:
            total += operands["residual"][tuple(points)]
        assert isinstance(self.activation, BuiltIn)
        slopes = np.broadcast_to(self.activation.slopes or 0.0, self.output.shape[1])
        return self.activation.apply(total, slopes[channel])

    def for_tuning(self) -> "TransposedProblem":
        return replace(self, activation=self.dense.for_tuning().activation)


def transposed_size(
    size: Shape, taps: Shape, stride: Pair, padding: Padding, dilation: Pair, extra: Pair = (0, 0)
) -> Pair:
    """The output's height and width, which are not positive if the padding crops all of it."""

    def along(axis: int) -> int:
        spread = (size[axis] - 1) * stride[axis] + (taps[axis] - 1) * dilation[axis] + 1
        return spread - sum(padding[axis]) + extra[axis]

    return along(0), along(1)
