"""Matrix products, and resampling by tables. Constant weights are packed once, and others on each run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np

from ...core.element_types import accumulator_type, is_float
from ...core.errors import ArgumentError
from ...core.layout import DType
from ...core.window import Pair
from ...ops.conv.problem import MAX_AXIS
from ...ops.indexing import tables
from ...ops.indexing.tables import PadMode, Taps
from ...ops.pointwise.functions import neutral
from ..ir import Op, Value
from ..lengths import Length, are_identical, as_length, resolver
from ..ops.kinds import LazyResample, LazyTaps, MatMul, Resample
from ..ops.products import Linear
from .checks import INT64, Like, broadcast_shapes, checked_axis, checked_shape
from .selecting import Selecting


class Layers(Selecting):
    def linear(self, x: Like, weight: Like, bias: Like | None = None) -> Value:
        """(..., C) times the transpose of (K, C), plus (K,), on the convolution's kernels."""
        value = self._real(x, "a linear layer")
        weight, bias = self._weights(weight, bias, value.dtype)
        if weight.ndim != 2 or value.shape[-1:] != weight.shape[1:]:
            raise ArgumentError(f"cannot multiply shape {value.shape} by the transpose of {weight.shape}")
        shape = *value.shape[:-1], weight.shape[0]
        if not weight.size:
            return self.full(shape, 0, value.dtype) + (0 if bias is None else bias)
        op = Linear(weights_change=weight.constant is None)
        return self.add(op, {"input": value, "weight": weight, "bias": bias}, shape, value.dtype)

    def matmul(self, a: Like, b: Like) -> Value:
        """As `numpy.matmul`."""
        dtype = self._common_type((a, b))
        x, y = self.constant(a, dtype), self.constant(b, dtype)
        if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
            raise ArgumentError(f"cannot multiply matrices of shapes {x.shape} and {y.shape}")
        if y.ndim == 1:
            product = self.matmul(x, self.reshape(y, (*y.shape, 1)))
            return self.reshape(product, product.shape[:-1])
        if x.ndim == 1:
            product = self.matmul(self.reshape(x, (1, *x.shape)), y)
            return self.reshape(product, product.shape[:-2] + product.shape[-1:])
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        if not is_float(dtype) or not x.size or not y.size:
            rows, columns = self.reshape(x, (*x.shape, 1)), self.reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
            return self.reduce("sum", rows * columns, -2, keepdims=False)
        matrix = self.expanded_from.get(y, y)  # PyTorch repeats a weight for each matrix of a strided batch
        if (
            matrix.ndim == 2
            and are_identical(matrix.shape, y.shape[-2:])
            and are_identical(batch, x.shape[:-2])
        ):
            y = matrix
        if y.ndim == 2:
            return self.linear(x, self.transpose(y, (1, 0)))
        return self.add(MatMul(), {"left": x, "right": y}, (*batch, x.shape[-2], y.shape[-1]), dtype)

    def _weights(self, weight: Like, bias: Like | None, dtype: DType) -> tuple[Value, Value | None]:
        weight, bias = self.constant(weight, dtype), None if bias is None else self.constant(bias, dtype)
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ArgumentError(f"a bias of shape {bias.shape} does not suit weights of shape {weight.shape}")
        return weight, bias

    def average(self, x: Like, means: Mapping[int, Taps], divisor: int | None = None) -> Value:
        """`resample` by tables whose rows each hold one weight, 1 / count, as a sum and a single division.

        So the mean of whole numbers is correctly rounded. `divisor` replaces the product of the counts.
        """
        value = self.constant(x)
        along = {checked_axis(axis, value.ndim): table for axis, table in means.items()}
        counts, sums, scale = np.ones([1] * value.ndim, np.int64), {}, 1.0
        for axis, (indices, weights) in along.items():
            assert weights is not None
            largest = weights.max(1, initial=0).reshape(-1, *[1] * (value.ndim - axis - 1))
            count = np.rint(1 / np.where(largest > 0, largest, 1)).astype(np.int64)
            counts = counts * (count if np.unique(count).size != 1 else count.flat[0])
            # Scaling by a power of two is exact, and keeps the sums of a float16 run within range.
            weight = 2.0 ** -(indices.shape[1] - 1).bit_length()
            sums[axis], scale = Taps(indices, (indices >= 0) * weight), scale * weight
        counts = counts if divisor is None else np.asarray(divisor, np.int64)
        if not is_float(value.dtype):
            return self.cast(
                self._reduce_windows("sum", self.cast(value, INT64), along) / counts, value.dtype
            )
        if (counts * scale == 1).all():
            return self.resample(value, sums)
        wide = self.cast(value, accumulator_type(value.dtype))
        return self.cast(self.resample(wide, sums) / self.constant(counts * scale, wide.dtype), value.dtype)

    def _reduce_windows(self, kind: Literal["max", "sum"], x: Value, windows: Mapping[int, Taps]) -> Value:
        """Copies out each window and reduces it, which keeps every digit of an integer."""
        for axis, (indices, _) in windows.items():
            picked = self.resample(x, {axis: tables.picking(indices)}, neutral(kind, x.dtype))
            split = self.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
            x = self.reduce(kind, split, axis + 1, keepdims=False)
        return x

    def resample(self, x: Like, taps: Mapping[int, Taps], fill: float = 0) -> Value:
        """Applies a table along each of some axes: every kind of resizing, adaptive pooling, and their gradients.

        `ops.indexing.tables` makes the usual tables, and transposes them.
        """
        value = self.constant(x)
        along = {checked_axis(axis, value.ndim): table for axis, table in taps.items()}
        for axis, table in list(along.items()):
            length, (outputs, count) = value.shape[axis], table.indices.shape
            if table.indices.size and not -1 <= table.indices.min() <= table.indices.max() < length:
                raise ArgumentError(f"an index lies outside axis {axis} of an array of shape {value.shape}")
            is_copy = count == 1 and (table.weights is None or (table.weights == 1).all())
            if is_copy and outputs == length and (table.indices[:, 0] == np.arange(length)).all():
                del along[axis]
        if not is_float(value.dtype) and any(table.weights is not None for table in along.values()):
            return self.cast(self.apply("round", self.resample(self.real(value), along)), value.dtype)
        outputs = {axis: (len(table.indices), table.weights is not None) for axis, table in along.items()}
        return self._resampled(value, outputs, fill, lambda axes: Resample({a: along[a] for a in axes}, fill))

    def resample_lazily(self, x: Like, taps: Mapping[int, LazyTaps], fill: float = 0) -> Value:
        """`resample` by tables that may depend on symbolic lengths, and are then made for each size."""
        value = self.constant(x)
        if not self.symbols or not resolver(dict(taps)):
            return self.resample(value, {axis: table.made() for axis, table in taps.items()}, fill)
        assert is_float(value.dtype) or not any(table.is_weighted for table in taps.values())
        outputs = {axis: (table.outputs, table.is_weighted) for axis, table in taps.items()}
        return self._resampled(
            value, outputs, fill, lambda axes: LazyResample(tuple((axis, taps[axis]) for axis in axes), fill)
        )

    def _resampled(
        self, x: Value, outputs: Mapping[int, tuple[int, bool]], fill: float, op: Callable[[list[int]], Op]
    ) -> Value:
        """Takes a few axes at a time. `outputs` has each one's new length, and whether its table has weights."""
        if longest := max((x.shape[axis] for axis in outputs if x.shape[axis] > MAX_AXIS), default=0):
            raise ArgumentError(f"cannot resample an axis of {longest:,} elements; the limit is {MAX_AXIS:,}")
        for weighted in (True, False):
            axes = sorted(axis for axis, (_, is_weighted) in outputs.items() if is_weighted == weighted)
            most = 2 if weighted else 3  # three weighted axes at once are slower: their taps multiply
            for together in (axes[first : first + most] for first in range(0, len(axes), most)):
                shape = [outputs[axis][0] if axis in together else n for axis, n in enumerate(x.shape)]
                if x.size:
                    x = self.add(op(together), {"input": x}, shape, x.dtype)
                else:
                    x = self.full(shape, 0 if weighted else fill, x.dtype)
        return x

    def pad(self, x: Like, widths: Sequence[Pair], mode: PadMode = "constant", fill: float = 0) -> Value:
        """`widths` is (before, after) for every axis. A negative one crops."""
        value = self.constant(x)
        if len(widths) != value.ndim or any(n + sum(w) < 0 for n, w in zip(value.shape, widths, strict=True)):
            raise ArgumentError(f"cannot pad an array of shape {value.shape} by {widths}")
        checked_shape([n + sum(pair) for n, pair in zip(value.shape, widths, strict=True)])
        if mode == "constant":
            value, widths = self._merged_padding(value, widths, fill)
        source, taps = value, {}
        for axis, (before, after) in enumerate(widths):
            length = value.shape[axis]
            if not all(-tables.LONGEST <= width <= tables.LONGEST for width in (before, after)):
                raise ArgumentError(f"cannot pad by {(before, after)}; the limit is {tables.LONGEST:,}")
            # A table serves any widths, so symbolic ones are not compared, which would leave guards.
            varies = mode == "constant" and Length in map(type, (before, after))
            if not varies and (mode != "constant" or max(before, after) <= 0):
                kept = slice(max(-before, 0), max(length - max(-after, 0), 0))
                value = self.slice(value, [slice(None)] * axis + [kept])
                before, after, length = max(before, 0), max(after, 0), value.shape[axis]
            if varies or before > 0 or after > 0:
                if not length and mode != "constant":
                    raise ArgumentError(f"cannot pad an empty axis in the mode {mode!r}")
                arguments = length, as_length(before), as_length(after), mode
                taps[axis] = LazyTaps(length + before + after, False, tables.padding, arguments)
        result = self.resample_lazily(value, taps, fill)
        if mode == "constant" and resolver(widths):
            self._padded_from[result] = source, widths, repr(fill)
        elif mode == "constant" and fill == 0 and not source.is_on_host and not any(map(any, widths[:2])):
            self._zero_padded[result] = source, widths[2:]
        return result

    def _merged_padding(self, x: Value, widths: Sequence[Pair], fill: float) -> tuple[Value, Sequence[Pair]]:
        """Two paddings of different axes become one, which halves the host's work for each new size."""
        if x in self._padded_from:
            source, earlier, earlier_fill = self._padded_from[x]
            pairs = list(zip(earlier, widths, strict=True))
            if earlier_fill == repr(fill) and all(
                any(are_identical(w, (0, 0)) for w in pair) for pair in pairs
            ):
                return source, [(a[0] + b[0], a[1] + b[1]) for a, b in pairs]
        return x, widths
