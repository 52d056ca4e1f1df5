"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Literal

from ...core.element_types import FLOAT32, is_float
from ...core.errors import ArgumentError
from ...core.window import Window, Windows, windows_of
from ...ops.conv.problem import MAX_AXIS, output_shape
from ...ops.indexing import tables
from ..ir import Value
from ..lengths import are_identical, as_length, hint_of
from ..ops.kinds import Pool
from ..ops.products import Convolution, TransposedConvolution, WeightGradient
from .checks import Like
from .layers import Layers


class WindowedLayers(Layers):
    """Each method takes one `Window` for each axis after the channels. A convolution's have its weight's size."""

    def conv(
        self,
        x: Like,
        weight: Like,
        bias: Like | None = None,
        windows: Sequence[Window] | None = None,
        groups: int = 1,
    ) -> Value:
        """(N, C, ...) with (K, C / groups, ...) and (K,), over one to three axes.

        Without `windows`, the stride is 1 and there is no padding.
        """
        value, weight = self._real(x, "a convolution"), self.constant(weight)
        windows = _convolution_windows(value, weight, windows, groups)
        weight, bias = self._weights(weight, bias, value.dtype)
        if not weight.size or 0 in value.shape[1:]:
            raise ArgumentError(
                f"cannot convolve an input of shape {value.shape} with weights {weight.shape}"
            )
        _check_limits(windows)
        shape = output_shape(value.shape, weight.shape, windows, groups)
        value, windows = self._unpadded(value, windows)
        op = Convolution(weights_change=weight.constant is None, windows=windows, groups=int(groups))
        return self.add(op, {"input": value, "weight": weight, "bias": bias}, shape, value.dtype)

    def _unpadded(self, x: Value, windows: Windows) -> tuple[Value, Windows]:
        """Padding with zeros that `pad` would copy becomes the windows' own, if they have none."""
        if x not in self._zero_padded or not all(are_identical(w.padding, (0, 0)) for w in windows):
            return x, windows
        source, widths = self._zero_padded[x]
        pairs = [(w, (int(before), int(after))) for w, (before, after) in zip(windows, widths, strict=True)]
        if not source.size or not all(0 <= n < w.span for w, pair in pairs for n in pair):
            return x, windows
        return source, tuple(w._replace(padding=pair) for w, pair in pairs)

    def conv_transpose(
        self,
        x: Like,
        weight: Like,
        bias: Like | None = None,
        windows: Sequence[Window] | None = None,
        groups: int = 1,
    ) -> Value:
        """(N, C, ...) with (C, K / groups, ...) and (K,), over one to three axes.

        The padding crops the result, and a negative one adds to it. So PyTorch's `output_padding` is taken off the
        padding at the end of each axis.
        """
        value, weight = self._real(x, "a transposed convolution"), self.constant(weight)
        windows = _convolution_windows(value, weight, windows, groups, is_transposed=True)
        weight = self.constant(weight, value.dtype)
        if not weight.size or 0 in value.shape[1:] or value.shape[1] != weight.shape[0]:
            raise ArgumentError(
                f"a transposed convolution cannot take an input of shape {value.shape} "
                f"with weights {weight.shape} and groups={groups}"
            )
        _check_limits(windows)
        channels, size = (
            weight.shape[1] * groups,
            tuple(map(Window.transposed_size, windows, value.shape[2:])),
        )
        bias = None if bias is None else self.constant(bias, value.dtype)
        if any(length < 1 for length in size) or (bias is not None and bias.shape != (channels,)):
            padding = tuple(window.padding for window in windows)
            raise ArgumentError(
                f"padding {padding} leaves no output, or the bias does not have {channels} values"
            )
        op = TransposedConvolution(
            weights_change=weight.constant is None, windows=windows, groups=int(groups)
        )
        inputs = {"input": value, "weight": weight, "bias": bias}
        return self.add(op, inputs, (value.shape[0], channels, *size), value.dtype)

    def conv_weight_gradient(
        self, x: Value, gradient: Value, windows: Sequence[Window], groups: int = 1
    ) -> Value:
        """The gradient of `conv`'s weight, from its input and the gradient of its result."""
        windows = _checked_windows(x, windows)
        shape = gradient.shape[1], x.shape[1] // groups, *(window.size for window in windows)
        if not x.size or not gradient.size:
            return self.full(shape, 0, x.dtype)
        op = WeightGradient(Convolution(windows=windows, groups=groups))
        return self.add(op, {"input": x, "gradient": gradient}, shape, x.dtype)

    def pool(
        self,
        kind: Literal["max", "avg"],
        x: Like,
        windows: Sequence[Window],
        *,
        ceil_mode: bool = False,
        counts_padding: bool = False,
    ) -> Value:
        """Over all the axes of (N, C, ...) after the channels, however many. For a global pool, use `reduce`."""
        value = self.constant(x)
        windows, lengths = _checked_windows(value, windows), value.shape[2:]
        _check_limits(windows)
        size = [_pooled_length(w, length, ceil_mode) for w, length in zip(windows, lengths, strict=True)]
        shape, is_real = (*value.shape[:2], *size), is_float(value.dtype)

        def means() -> dict[int, tables.Taps]:
            return {
                axis: tables.window_means(window, value.shape[axis], shape[axis], counts_padding)
                for axis, window in enumerate(windows, 2)
            }

        if len(windows) > 3:  # axis by axis, a mean of means would be rounded more than once
            return (
                self.average(value, means())
                if kind == "avg"
                else self._max_by_axis(value, windows, ceil_mode)
            )
        # The hints come first: a pool serves whole axes too, so lengths that differ now need no guard.
        whole = tuple(window.size for window in windows)
        if whole == tuple(map(hint_of, lengths)) == lengths and all(w.padding == (0, 0) for w in windows):
            return self.reduce("max" if kind == "max" else "mean", value, range(2, value.ndim))
        if kind == "max" and not is_real and value.dtype.itemsize < 4:
            wide = self.cast(value, FLOAT32)
            return self.cast(
                self.add(Pool(kind, windows, False), {"input": wide}, shape, FLOAT32), value.dtype
            )
        if is_real and (kind == "max" or all(window.dilation == 1 for window in windows)):
            if (
                kind == "avg"
                and not ceil_mode
                and (unpadded := self._unpadded(value, windows))[0] is not value
            ):
                (value, windows), counts_padding = unpadded, True
            return self.add(Pool(kind, windows, counts_padding), {"input": value}, shape, value.dtype)
        return self.average(value, means()) if kind == "avg" else self._reduce_windows("max", value, means())

    def _max_by_axis(self, x: Value, windows: Windows, ceil_mode: bool) -> Value:
        """For more axes than the kernels take. The axes after the pooled one form the rows of an image."""
        for axis, window in enumerate(windows, 2):
            outer, inner = x.shape[:axis], x.shape[axis + 1 :]
            planes = self.reshape(x, (outer[0], math.prod(outer[1:]), x.shape[axis], math.prod(inner)))
            pooled = self.pool("max", planes, (window, Window()), ceil_mode=ceil_mode)
            x = self.reshape(pooled, (*outer, pooled.shape[2], *inner))
        return x


def _checked_windows(x: Value, windows: Sequence[Window], *, is_transposed: bool = False) -> Windows:
    """The windows in Python's own integers, if they suit `x`."""
    if not windows or x.ndim != len(windows) + 2:
        raise ArgumentError(f"{len(windows)} windows do not suit an input of shape {x.shape}")
    for w in windows:
        if min(w.size, w.stride, w.dilation) < 1 or (any(n < 0 for n in w.padding) and not is_transposed):
            raise ArgumentError(f"{w} is out of range")
    plain = int if is_transposed else as_length  # "same" padding depends on the input's size
    return tuple(
        Window(int(size), int(stride), int(dilation), (plain(before), plain(after)))
        for size, stride, dilation, (before, after) in windows
    )


def _convolution_windows(
    x: Value, weight: Value, windows: Sequence[Window] | None, groups: int, *, is_transposed: bool = False
) -> Windows:
    """The checks that hold at every rank."""
    taps = weight.shape[2:]
    if x.ndim != weight.ndim or not 1 <= len(taps) <= 3:
        raise ArgumentError(f"cannot convolve an input of shape {x.shape} with weights {weight.shape}")
    if groups < 1 or weight.shape[0] % groups:
        side = "input" if is_transposed else "output"
        raise ArgumentError(f"groups={groups} does not divide the {weight.shape[0]} {side} channels")
    windows = _checked_windows(
        x, windows_of(taps) if windows is None else windows, is_transposed=is_transposed
    )
    if (size := tuple(window.size for window in windows)) != taps:
        raise ArgumentError(f"windows of size {size} do not suit weights of shape {weight.shape}")
    return windows


def _check_limits(windows: Windows) -> None:
    for w in windows:
        if any(abs(n) > MAX_AXIS for n in (w.stride, w.dilation, *w.padding)):
            raise ArgumentError(
                f"{w} is out of range: no stride, dilation or padding may exceed {MAX_AXIS:,}"
            )


def _pooled_length(window: Window, length: int, ceil_mode: bool) -> int:
    outputs = window.output_size(length, ceil_mode)
    if outputs < 1 or not length or any(n >= window.span for n in window.padding):
        raise ArgumentError(
            f"a window that spans {window.span} does not suit an axis of {length} with padding {window.padding}"
        )
    return outputs
