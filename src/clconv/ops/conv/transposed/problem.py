"""The description of one transposed convolution."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....core.activation import IDENTITY, Activation
from ....core.layout import Array, Layout, Shape
from ....core.problem import Algorithm, WindowedProblem
from ....core.resizing import resized, trial_images
from ....core.window import Windows, meeting, windows_of
from ..problem import ConvProblem
from ..reference import by_group, finished, mixed, ungrouped


@dataclass(frozen=True)
class TransposedProblem(WindowedProblem):
    """output = activation(transposed convolution of input with weight + bias + residual). No axis is empty.

    Input pixel i adds its product with tap r to output pixel `i * stride + r * dilation - crop`, if that exists.
    """

    input: Layout  # (N, C, [D,] H, W)
    weight: Layout  # (C, K / groups, [Q,] R, S)
    output: Layout  # (N, K, [D,] H, W), as the windows' `transposed_size` gives them
    windows: Windows  # of the weight's sizes, with padding of either sign
    groups: int = 1
    bias: Layout | None = None
    residual: Layout | None = None
    activation: Activation = IDENTITY
    allows_tf32: bool = False
    is_exact: bool = False
    #: Whether each run packs the weights anew.
    weights_change: bool = False

    @cached_property
    def crop(self) -> Shape:
        """What is cut from the start of each axis of the result."""
        return tuple(before for before, _ in self.padding)

    @cached_property
    def dense(self) -> ConvProblem:
        """The operands as a forward convolution names them. Its geometry is left for the caller to set."""
        (channels, outputs, *taps), (c, k, *along_taps) = self.weight.shape, self.weight.strides
        inputs = channels // self.groups
        weight = self.weight._replace(
            shape=(outputs * self.groups, inputs, *taps), strides=(k, c, *along_taps)
        )
        return ConvProblem(
            input=self.input,
            weight=weight,
            output=self.output,
            windows=windows_of(taps),
            groups=self.groups,
            bias=self.bias,
            residual=self.residual,
            activation=self.activation,
            allows_tf32=self.allows_tf32,
            is_exact=self.is_exact,
            weight_group_stride=inputs * c,
        )

    @property
    def tolerance(self) -> float:
        return self.dense.tolerance

    def algorithms(self) -> Sequence[Algorithm[Any, Any]]:
        from .algorithms import ALGORITHMS

        return ALGORITHMS

    def operands(self) -> Mapping[str, Layout]:
        return {**self.dense.operands(), "weight": self.weight}

    def tuning_key(self) -> str:
        crop_and_size = tuple(zip(self.crop, self.output.shape[2:], strict=True))
        windows = windows_of(self.taps, self.stride, crop_and_size, self.dilation)
        like = replace(self.dense, weight=self.weight, windows=windows)
        key = like.tuning_key().replace("conv", "conv_transpose").replace("padding", "crop_and_size")
        return f"{key} groups={self.groups}{' repacked' * self.weights_change}"

    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        image, channel, *position = points
        (batch, _, *size), outputs = self.input.shape, self.weight.shape[1]
        x = operands["input"].reshape(batch, self.groups, -1, *size)
        weight = operands["weight"].reshape(self.groups, -1, outputs, *self.taps)
        total, uncropped = np.zeros(image.shape), np.stack(position, axis=-1) + self.crop
        for tap in np.ndindex(self.taps):
            read, rest = np.divmod(uncropped - np.multiply(tap, self.dilation), self.stride)
            hit = np.all((rest == 0) & (read >= 0) & (read < size), axis=-1)
            group, k = np.divmod(channel[hit], outputs)
            pixels: tuple[Any, ...] = image[hit], group, slice(None), *read[hit].T
            factors = x[pixels], weight[..., *tap][group, :, k]
            total[hit] += np.einsum("pc,pc->p", *factors, dtype=np.float64)
        return finished(self.dense, total, operands, points)

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        # The forward convolution of which this is the input's gradient.
        forward = ConvProblem(self.output, self.weight, self.input, self.windows, self.groups)
        if not forward.is_small_enough_to_check:
            return None
        x, weight = by_group(operands["input"], self.groups), by_group(operands["weight"], self.groups, 0)
        total = by_group(np.zeros(self.output.shape), self.groups)
        for tap in np.ndindex(self.taps):
            outputs, inputs = meeting(self.windows, tap, self.output.shape[2:], self.input.shape[2:])
            total[outputs] += mixed(weight[:, :, :, *tap].swapaxes(1, 2), x[inputs])
        return finished(self.dense, ungrouped(total), operands, np.indices(self.output.shape, sparse=True))

    def trials(self) -> Iterator["TransposedProblem"]:
        for x, y in trial_images(self.input, self.output, self.windows):
            yield replace(self, input=x, output=y, residual=self.residual and resized(self.residual, y.shape))

    def for_tuning(self) -> "TransposedProblem":
        return replace(self, activation=self.dense.for_tuning().activation)
