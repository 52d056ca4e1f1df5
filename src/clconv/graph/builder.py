"""`Graph`: what a front end calls to describe a network, for one set of input shapes."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..core import activation
from ..core.activation import IDENTITY, BuiltIn
from ..core.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ..core.layout import DType, Layout, Shape, ceil_div
from ..core.source import FLOAT16, FLOAT32, sum_type
from ..ops.conv.problem import MAX_AXIS, Padding, Pair, output_shape
from ..ops.conv.transposed.problem import transposed_size
from ..ops.indexing import tables
from ..ops.indexing.tables import PadMode, Taps
from ..ops.pointwise.functions import CAST, FUNCTIONS, ROUND_TO_HALF, WHERE, Function, neutral, of_activation
from ..ops.pool.problem import Window
from ..runtime.tensor import element_type
from .constants import Constant
from .elementwise import Apply, Reduce
from .ir import Node, Op, Output, Value
from .kinds import Gather, MatMul, Pool, Resample, TopK
from .products import Convolution, Linear, TransposedConvolution
from .views import Concat, Expand, Reshape, Slice, Transpose

#: A value, or anything that NumPy reads, which becomes a constant.
Like: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None

_BOOL, _INT32, _INT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64)
_NO_PADDING = (0, 0), (0, 0)
_MOST_AXES = 32
_FEW_CHANNELS = 8
#: Whole exponents up to this become products.
_LARGEST_PLAIN_POWER = 4


class Graph:
    """Shapes, broadcasting and negative axes are NumPy's. A fault raises a `clconv.Error` at once.

    Work on constants is done on the host and gives a constant, whose contents are `value.array`: so shape
    arithmetic needs no special care. Values have `+ - * /`. Write operators out in primitives; they are fused later.
    """

    def __init__(self) -> None:
        self.inputs: dict[Value, Layout] = {}
        self.outputs: list[Output] = []
        self.nodes: list[Node] = []
        #: Set it to the model's name for the layer that the next nodes belong to. Profiles show it.
        self.label = ""
        self._known: dict[Hashable, Value] = {}

    # Inputs, outputs, and nodes of any kind.

    def input(self, shape: Sequence[int], dtype: DTypeLike, order: Sequence[int] | None = None) -> Value:
        """The next input. A run takes any strides, but copies a tensor that is not dense in `order`."""
        value = Value(self, _shape(shape), element_type(dtype))
        self.inputs[value] = Layout.dense(value.shape, value.dtype, order)
        return value

    def output(self, value: Like, *, any_layout: bool = False) -> None:
        """The next output, in C order and in memory of its own.

        `any_layout` is for what only another graph reads. It leaves the order to the engine, and in a float16 run
        the type too: `Program.outputs` has both.
        """
        value = self.constant(value)
        self.outputs.append(Output(value, None if any_layout else tuple(range(value.ndim))))

    def constant(self, array: Like, dtype: DTypeLike | None = None) -> Value:
        """Graphs of one workspace share the device's copy of a large array if they pass the same memory.

        It must never change. A value comes back as it is, or cast to `dtype`.
        """
        if not isinstance(array, Value):
            found = np.asarray(array, dtype if isinstance(array, int | float) else None)
            array = self.known(Constant.of(found.astype(element_type(found.dtype), copy=False)))
        return array if dtype is None else self.cast(array, dtype)

    def known(self, constant: Constant) -> Value:
        return self._known.setdefault(constant.key, Value(self, constant.shape, constant.dtype, constant))

    def full(self, shape: Sequence[int], number: Any, dtype: DTypeLike) -> Value:
        filled = np.broadcast_to(np.asarray(number, element_type(dtype)), _shape(shape))
        return self.known(
            Constant.derived(("full", repr(number)), lambda: filled, [], filled.shape, filled.dtype)
        )

    def add(self, op: Op, inputs: Mapping[str, Like | None], shape: Sequence[int], dtype: DTypeLike) -> Value:
        """A node with one result, which its recipe calls "output". Inputs that are None are left out."""
        shape, dtype = _shape(shape), element_type(dtype)
        values = {name: self.constant(x) for name, x in inputs.items() if x is not None}
        if not math.prod(shape):
            return self.full(shape, 0, dtype)
        if type(op).fold is Op.fold:
            return self.add_many(op, values, {"output": (shape, dtype)})[0]
        parts = [value.constant for value in values.values() if value.constant]
        if len(parts) == len(values):
            return self.known(Constant.derived(op, op.fold, parts, shape, dtype))
        key = op, dtype, *values.values()
        if key not in self._known:
            self._known[key] = self.add_many(op, values, {"output": (shape, dtype)})[0]
        return self._known[key]

    def add_many(
        self,
        op: Op,
        inputs: Mapping[str, Like | None],
        outputs: Mapping[str, tuple[Sequence[int], DTypeLike]],
    ) -> list[Value]:
        """A node with several results, each named and given its shape and type. None may be empty."""
        values = {name: self.constant(x) for name, x in inputs.items() if x is not None}
        results = {name: Value(self, _shape(shape), element_type(t)) for name, (shape, t) in outputs.items()}
        self.nodes.append(Node(op, values, results, self.label))
        return list(results.values())

    # Pointwise work.

    def apply(self, function: str | BuiltIn | Function, *arguments: Like) -> Value:
        """A name from `ops.pointwise.functions.FUNCTIONS`, an activation, or a `Function` of the caller's own.

        Arguments broadcast. They meet in one type as in PyTorch: Python numbers and lower kinds give way.
        Integers become float32 for a function of reals alone; "div" of integers cuts toward zero.
        """
        if not isinstance(function, Function):
            function = FUNCTIONS[function] if isinstance(function, str) else of_activation(function)
        dtype = self._common_type(arguments)
        if function.form(dtype) is None:
            if dtype.kind == "f":
                raise ArgumentTypeError(f"{function.name} takes integers or bools, not {dtype}")
            dtype = FLOAT32
        if function is FUNCTIONS["invert"] and dtype == _BOOL:
            function = FUNCTIONS["not"]
        values = [self.constant(argument, dtype) for argument in arguments]
        if function is FUNCTIONS["pow"] and values[1].size == 1 and values[1].ndim <= values[0].ndim:
            exponent = values[1].array
            if exponent is not None and exponent.item() in range(1, _LARGEST_PLAIN_POWER + 1):
                return math.prod([values[0]] * (int(exponent.item()) - 1), start=values[0])
        return self._pointwise(function, values, _BOOL if function.is_test else dtype)

    def where(self, condition: Like, x: Like, y: Like) -> Value:
        dtype = self._common_type((x, y))
        values = [self.constant(condition, _BOOL), self.constant(x, dtype), self.constant(y, dtype)]
        return self._pointwise(WHERE, values, dtype)

    def clip(self, x: Like, low: Like | None, high: Like | None) -> Value:
        value = self.constant(x)
        bounds = [-math.inf if low is None else low, math.inf if high is None else high]
        known = [self.constant(bound, value.dtype).array for bound in bounds if value.dtype.kind == "f"]
        numbers = [float(bound.item()) for bound in known if bound is not None and not bound.ndim]
        if len(numbers) == 2 and numbers[0] <= numbers[1]:
            is_relu = numbers == [0, math.inf]
            return self.apply("relu" if is_relu else activation.clip(numbers[0], numbers[1]), value)
        value = value if low is None else self.apply("max", value, low)
        return value if high is None else self.apply("min", value, high)

    def cast(self, x: Like, dtype: DTypeLike) -> Value:
        """Within a fused kernel, float16 is computed as float32, and rounded only here and when it is stored."""
        value, dtype = self.constant(x), element_type(dtype)
        if value.dtype == dtype:
            return value
        if value.constant:
            return self.known(value.constant.astype(dtype))
        value = self._pointwise(CAST, [value], dtype)
        return self._pointwise(ROUND_TO_HALF, [value], dtype) if dtype == FLOAT16 else value

    def _pointwise(self, function: Function, values: Sequence[Value], dtype: DType) -> Value:
        inputs = {f"x{index}": value for index, value in enumerate(values)}
        return self.add(Apply(function), inputs, _broadcast(*(value.shape for value in values)), dtype)

    def _common_type(self, arguments: Sequence[Like]) -> DType:
        numbers = [x for x in arguments if type(x) in (bool, int, float)]
        types = [self.constant(x).dtype for x in arguments if type(x) not in (bool, int, float)]
        if reals := [dtype for dtype in types if dtype.kind == "f"]:
            return np.result_type(*reals)
        return FLOAT32 if any(type(x) is float for x in numbers) else np.result_type(*types, *numbers)

    # Reductions. Those over the same axes of one shape share a pass, with the pointwise work before and after.

    def reduce(
        self,
        kind: Literal["sum", "mean", "prod", "max", "min"],
        x: Like,
        axes: Axes = None,
        keepdims: bool = True,
    ) -> Value:
        """The result has the input's type. Float16 is summed as float32; cast first to keep that type."""
        value = self.constant(x)
        axes = _axes(axes, value.ndim)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(value.shape))
        if kind == "mean":
            total = self.reduce("sum", self.cast(value, FLOAT32) if value.dtype == FLOAT16 else value, axes)
            value = self.cast(total / math.prod(value.shape[axis] for axis in axes), value.dtype)
        elif not value.size:
            value = self.full(shape, neutral(kind, value.dtype), value.dtype)
        elif shape != value.shape:
            long_axes = tuple(axis for axis in axes if value.shape[axis] > 1)
            value = self.add(Reduce(kind, long_axes), {"input": value}, shape, value.dtype)
        return (
            value
            if keepdims
            else self.reshape(value, [n for axis, n in enumerate(shape) if axis not in axes])
        )

    def moments(self, x: Like, axes: Axes) -> tuple[Value, Value]:
        """The mean and the biased variance from one pass, as float32 or float64, with the axes kept."""
        value = self.constant(x)
        axes, dtype = _axes(axes, value.ndim), sum_type(value.dtype)
        # Sums of differences from a typical element do not cancel, as those of the elements would.
        middle = [
            slice(n // 2, n // 2 + 1) if axis in axes else slice(None) for axis, n in enumerate(value.shape)
        ]
        typical = self.slice(value, middle) if value.size else self.constant(0, dtype)
        difference = self.cast(value, dtype) - self.cast(typical, dtype)
        shift, square = (
            self.reduce("mean", difference, axes),
            self.reduce("mean", difference * difference, axes),
        )
        return shift + typical, self.apply("max", square - shift * shift, 0)

    def normalize(self, x: Like, axes: Axes, eps: float) -> Value:
        """(x - mean) / sqrt(variance + eps), the heart of layer, instance and group norm."""
        value = self.constant(x)
        mean, variance = self.moments(value, axes)
        return self.cast((value - mean) * self.apply("rsqrt", variance + float(eps)), value.dtype)

    def batch_norm(
        self, x: Like, mean: Like, variance: Like, scale: Like | None, shift: Like | None, eps: float
    ) -> Value:
        """With given statistics, each of shape (C,). Constant ones fold into the convolution before."""
        value = self.constant(x)
        dtype = sum_type(value.dtype)

        def term(values: Like) -> Value:
            return self.reshape(self.constant(values, dtype), (-1, *[1] * (value.ndim - 2)))

        factor = (1 if scale is None else term(scale)) / self.apply("sqrt", term(variance) + float(eps))
        result = (value - term(mean)) * factor
        return self.cast(result if shift is None else result + term(shift), value.dtype)

    def arg_reduce(
        self, kind: Literal["max", "min"], x: Like, axis: int, keepdims: bool = True, *, last: bool = False
    ) -> Value:
        """The int64 place of the first, or the last, extreme. A NaN counts as one."""
        value = self.constant(x)
        axis = _axis(axis, value.ndim)
        length = value.shape[axis]
        if not length:
            raise ArgumentError(f"an array of shape {value.shape} has no {kind} along axis {axis}")
        places = np.arange(length, dtype=_INT32 if length < 2**31 else _INT64)
        places = places.reshape(-1, *[1] * (value.ndim - axis - 1))
        is_best = self.apply("equal", value, self.reduce(kind, value, axis))
        found = self.where(
            self.apply("or", is_best, self.apply("isnan", value)), places, 0 if last else length
        )
        return self.cast(self.reduce("max" if last else "min", found, axis, keepdims), _INT64)

    def softmax(self, x: Like, axis: int, *, log: bool = False) -> Value:
        value = self._real(x, "softmax")
        largest = self.reduce("max", value, axis)
        shifted = self.cast(value, sum_type(value.dtype)) - largest
        powers = self.apply("exp", shifted)
        total = self.reduce("sum", powers, axis)
        return self.cast(shifted - self.apply("log", total) if log else powers * (1 / total), value.dtype)

    # Products. Constant weights are packed once, and others on each run.

    def conv(
        self, x: Like, weight: Like, bias: Like | None = None, stride: Pair = (1, 1),
        padding: Padding = _NO_PADDING, dilation: Pair = (1, 1), groups: int = 1,
    ) -> Value:  # fmt: skip
        """(N, C, H, W) with (K, C / groups, R, S) and (K,). `padding` is ((top, bottom), (left, right))."""
        value = self._real(x, "a convolution")
        weight, bias = self._weights(weight, bias, value.dtype)
        if value.ndim != 4 or weight.ndim != 4 or not weight.size or 0 in value.shape[1:]:
            raise ArgumentError(
                f"cannot convolve an input of shape {value.shape} with weights {weight.shape}"
            )
        stride, padding, dilation = _geometry(stride, padding, dilation)
        if groups < 1 or weight.shape[0] % groups:
            raise ArgumentError(f"groups={groups} does not divide the {weight.shape[0]} output channels")
        shape = output_shape(value.shape, weight.shape, stride, padding, dilation, groups)
        op = Convolution(IDENTITY, weight.constant is None, stride, padding, dilation, int(groups))
        return self.add(op, {"input": value, "weight": weight, "bias": bias}, shape, value.dtype)

    def conv_transpose(
        self, x: Like, weight: Like, bias: Like | None = None, stride: Pair = (1, 1),
        padding: Padding = _NO_PADDING, dilation: Pair = (1, 1), groups: int = 1,
    ) -> Value:  # fmt: skip
        """(N, C, H, W) with (C, K / groups, R, S) and (K,). `padding` crops the result; a negative one adds to it.

        So PyTorch's `output_padding` is taken off the padding at the bottom and the right.
        """
        value = self._real(x, "a transposed convolution")
        weight, _ = self._weights(weight, None, value.dtype)
        is_possible = value.ndim == weight.ndim == 4 and weight.size and all(value.shape[1:])
        if not is_possible or value.shape[1] != weight.shape[0] or groups < 1 or weight.shape[0] % groups:
            raise ArgumentError(
                f"cannot spread an input of shape {value.shape} with weights {weight.shape} and groups={groups}"
            )
        (top, bottom), (left, right) = ((int(before), int(after)) for before, after in padding)
        stride, _, dilation = _geometry(stride, ((abs(top), abs(bottom)), (abs(left), abs(right))), dilation)
        padding, channels = ((top, bottom), (left, right)), weight.shape[1] * groups
        size = transposed_size(value.shape[2:], weight.shape[2:], stride, padding, dilation)
        bias = None if bias is None else self.constant(bias, value.dtype)
        if min(size) < 1 or (bias is not None and bias.shape != (channels,)):
            raise ArgumentError(
                f"padding {padding} leaves no output, or the bias does not have {channels} values"
            )
        is_tiled = weight.shape[2:] == stride and (padding, dilation, groups) == (_NO_PADDING, (1, 1), 1)
        if is_tiled and channels < _FEW_CHANNELS and weight.constant:
            # Too few channels to fill a vector: a 1×1 convolution makes whole tiles, which are then laid side by side.
            filters = self.reshape(self.transpose(weight, (1, 2, 3, 0)), (-1, weight.shape[0], 1, 1))
            tiles = self.reshape(
                self.conv(value, filters), (value.shape[0], *weight.shape[1:], *value.shape[2:])
            )
            result = self.reshape(
                self.transpose(tiles, (0, 1, 4, 2, 5, 3)), (value.shape[0], channels, *size)
            )
            return result if bias is None else result + self.reshape(bias, (channels, 1, 1))
        op = TransposedConvolution(IDENTITY, weight.constant is None, stride, padding, dilation, int(groups))
        inputs = {"input": value, "weight": weight, "bias": bias}
        return self.add(op, inputs, (value.shape[0], channels, *size), value.dtype)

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
        batch = _broadcast(x.shape[:-2], y.shape[:-2])
        if dtype.kind != "f" or not x.size or not y.size:
            rows, columns = self.reshape(x, (*x.shape, 1)), self.reshape(y, (*y.shape[:-2], 1, *y.shape[-2:]))
            return self.reduce("sum", rows * columns, -2, keepdims=False)
        if y.ndim == 2:
            return self.linear(x, self.transpose(y, (1, 0)))
        return self.add(MatMul(), {"left": x, "right": y}, (*batch, x.shape[-2], y.shape[-1]), dtype)

    def _real(self, x: Like, what: str) -> Value:
        value = self.constant(x)
        if value.dtype.kind != "f":
            raise UnsupportedError(f"{what} takes float16, float32 or float64, not {value.dtype}")
        return value

    def _weights(self, weight: Like, bias: Like | None, dtype: DType) -> tuple[Value, Value | None]:
        weight, bias = self.constant(weight, dtype), None if bias is None else self.constant(bias, dtype)
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ArgumentError(f"a bias of shape {bias.shape} does not suit weights of shape {weight.shape}")
        return weight, bias

    # Windows and tables.

    def pool(
        self, kind: Literal["max", "avg"], x: Like, size: Pair, stride: Pair, padding: Padding = _NO_PADDING,
        dilation: Pair = (1, 1), *, ceil_mode: bool = False, counts_padding: bool = False,
    ) -> Value:  # fmt: skip
        """Over the last two axes of (N, C, H, W). For a global pool, use `reduce`."""
        value = self.constant(x)
        if value.ndim != 4 or len(size) != 2 or min(size) < 1:
            raise ArgumentError(f"cannot pool an input of shape {value.shape} with a window of {size}")
        if value.dtype.kind != "f":
            wide = self.cast(value, FLOAT32 if value.dtype.itemsize < 4 else np.float64)
            pooled = self.pool(
                kind,
                wide,
                size,
                stride,
                padding,
                dilation,
                ceil_mode=ceil_mode,
                counts_padding=counts_padding,
            )
            return self.cast(pooled, value.dtype)
        window = Window((int(size[0]), int(size[1])), *_geometry(stride, padding, dilation))
        lengths = [_windows(window, axis, value.shape[2 + axis], ceil_mode) for axis in (0, 1)]
        if window.size == value.shape[2:] and window.padding == _NO_PADDING:
            return self.reduce("max" if kind == "max" else "mean", value, (2, 3))
        if kind == "avg" and window.dilation != (1, 1):
            means = [
                tables.window_means(window, a, value.shape[2 + a], lengths[a], counts_padding) for a in (0, 1)
            ]
            return self.resample(value, dict(enumerate(means, 2)))
        shape = *value.shape[:2], *lengths
        return self.add(Pool(kind, window, counts_padding), {"input": value}, shape, value.dtype)

    def resample(self, x: Like, taps: Mapping[int, Taps], fill: float = 0) -> Value:
        """Applies a table along each of some axes: every kind of resizing, adaptive pooling, and their gradients.

        `ops.indexing.tables` makes the usual tables, and transposes them.
        """
        value = self.constant(x)
        along = {_axis(axis, value.ndim): table for axis, table in taps.items()}
        for axis, table in list(along.items()):
            length, (outputs, count) = value.shape[axis], table.indices.shape
            if table.indices.size and not -1 <= table.indices.min() <= table.indices.max() < length:
                raise ArgumentError(f"an index lies outside axis {axis} of an array of shape {value.shape}")
            if length > MAX_AXIS:
                raise ArgumentError(
                    f"cannot resample an axis of {length:,} elements; the limit is {MAX_AXIS:,}"
                )
            is_copy = count == 1 and (table.weights is None or (table.weights == 1).all())
            if is_copy and outputs == length and (table.indices[:, 0] == np.arange(length)).all():
                del along[axis]
        if value.dtype.kind != "f" and any(table.weights is not None for table in along.values()):
            return self.cast(
                self.apply("round", self.resample(self.cast(value, FLOAT32), along)), value.dtype
            )
        for weighted in (True, False):
            axes = sorted(axis for axis, table in along.items() if (table.weights is not None) == weighted)
            for pair in (axes[first : first + 2] for first in range(0, len(axes), 2)):
                shape = [
                    len(along[axis].indices) if axis in pair else n for axis, n in enumerate(value.shape)
                ]
                if not value.size:
                    value = self.full(shape, 0 if weighted else fill, value.dtype)
                    continue
                op = Resample({axis: along[axis] for axis in pair}, fill)
                value = self.add(op, {"input": value}, shape, value.dtype)
        return value

    def pad(self, x: Like, widths: Sequence[Pair], mode: PadMode = "constant", fill: float = 0) -> Value:
        """`widths` is (before, after) for every axis. A negative one crops."""
        value = self.constant(x)
        if len(widths) != value.ndim or any(n + sum(w) < 0 for n, w in zip(value.shape, widths, strict=True)):
            raise ArgumentError(f"cannot pad an array of shape {value.shape} by {widths}")
        _shape([n + sum(pair) for n, pair in zip(value.shape, widths, strict=True)])
        taps = {}
        for axis, (before, after) in enumerate(widths):
            length = value.shape[axis]
            if max(abs(before), abs(after)) > tables.LONGEST:
                raise ArgumentError(f"cannot pad by {(before, after)}; the limit is {tables.LONGEST:,}")
            if mode != "constant" or max(before, after) <= 0:
                kept = slice(max(-before, 0), max(length - max(-after, 0), 0))
                value = self.slice(value, [slice(None)] * axis + [kept])
                before, after, length = max(before, 0), max(after, 0), value.shape[axis]
            if max(before, after) > 0:
                if not length and mode != "constant":
                    raise ArgumentError(f"cannot pad an empty axis in the mode {mode!r}")
                taps[axis] = tables.padding(length, before, after, mode)
        return self.resample(value, taps, fill)

    # Views, which copy only where layouts force it.

    def reshape(self, x: Like, shape: Sequence[int]) -> Value:
        """One length may be -1."""
        value, wanted = self.constant(x), [int(length) for length in shape]
        if wanted.count(-1) == 1 and (others := -math.prod(wanted)):
            wanted[wanted.index(-1)] = value.size // others
        if math.prod(wanted) != value.size or min(wanted, default=0) < 0:
            raise ArgumentError(f"cannot reshape an array of shape {value.shape} to {tuple(map(int, shape))}")
        if tuple(wanted) == value.shape:
            return value
        return self.add(Reshape(tuple(wanted)), {"input": value}, wanted, value.dtype)

    def transpose(self, x: Like, axes: Sequence[int]) -> Value:
        value = self.constant(x)
        axes = tuple(_axis(axis, value.ndim) for axis in axes)
        if sorted(axes) != list(range(value.ndim)):
            raise ArgumentError(f"cannot transpose an array of shape {value.shape} by {axes}")
        if list(axes) == sorted(axes):
            return value
        return self.add(Transpose(axes), {"input": value}, [value.shape[axis] for axis in axes], value.dtype)

    def slice(self, x: Like, slices: "Sequence[Any]") -> Value:
        """One Python slice for each of the first axes."""
        value = self.constant(x)
        if len(slices) > value.ndim or any(part.step == 0 for part in slices):
            raise ArgumentError(f"cannot slice an array of shape {value.shape} by {slices}")
        ranges = [range(length) for length in value.shape]
        ranges[: len(slices)] = (whole[part] for whole, part in zip(ranges, slices, strict=False))
        if ranges == [range(length) for length in value.shape]:
            return value
        return self.add(Slice(tuple(ranges)), {"input": value}, [len(taken) for taken in ranges], value.dtype)

    def expand(self, x: Like, shape: Sequence[int]) -> Value:
        """Broadcasts `x` and `shape` against each other."""
        value = self.constant(x)
        shape = _broadcast(value.shape, _shape(shape))
        return (
            value if shape == value.shape else self.add(Expand(shape), {"input": value}, shape, value.dtype)
        )

    def concat(self, parts: Sequence[Like], axis: int) -> Value:
        if not parts:
            raise ArgumentError("cannot concatenate nothing")
        dtype = self._common_type(parts)
        values = [self.constant(part, dtype) for part in parts]
        axis = _axis(axis, values[0].ndim)
        if len({(v.ndim, v.shape[:axis], v.shape[axis + 1 :]) for v in values}) > 1:
            raise ArgumentError(f"cannot concatenate shapes {[v.shape for v in values]} along axis {axis}")
        shape = [
            sum(v.shape[axis] for v in values) if a == axis else n for a, n in enumerate(values[0].shape)
        ]
        inputs = {f"x{index}": value for index, value in enumerate(values) if value.size}
        return (
            next(iter(inputs.values())) if len(inputs) == 1 else self.add(Concat(axis), inputs, shape, dtype)
        )

    # Picking. Indices may be negative. A constant one out of range raises, and one from the device gives zero.

    def gather(self, x: Like, indices: Like, axis: int) -> Value:
        """As `numpy.take`."""
        value = self.constant(x)
        axis = _axis(axis, value.ndim)
        places = self._indices(indices, value, axis)
        shape = *value.shape[:axis], *places.shape, *value.shape[axis + 1 :]
        if places.size == 1 and places.array is not None:
            place = int(places.array.item()) % value.shape[axis]
            return self.reshape(self.slice(value, [slice(None)] * axis + [slice(place, place + 1)]), shape)
        flat = [places.size if a == axis else n for a, n in enumerate(value.shape)]
        places = self.reshape(places, [n if a == axis else 1 for a, n in enumerate(flat)])
        return self.reshape(
            self.add(Gather(axis), {"input": value, "indices": places}, flat, value.dtype), shape
        )

    def gather_elements(self, x: Like, indices: Like, axis: int) -> Value:
        """As `torch.gather`: the result has the shape of `indices`."""
        value = self.constant(x)
        axis = _axis(axis, value.ndim)
        places = self._indices(indices, value, axis)
        value = self.slice(value, [slice(None if a == axis else n) for a, n in enumerate(places.shape)])
        if places.ndim != value.ndim or any(
            a != axis and n != value.shape[a] for a, n in enumerate(places.shape)
        ):
            raise ArgumentError(f"indices of shape {places.shape} do not fit an array of shape {value.shape}")
        return self.add(Gather(axis), {"input": value, "indices": places}, places.shape, value.dtype)

    def top_k(self, x: Like, k: int, axis: int, *, largest: bool = True) -> tuple[Value, Value]:
        """Sorted values and their int64 places. Of equal ones the earlier comes first; a NaN is the largest."""
        value = self.constant(x)
        axis = _axis(axis, value.ndim)
        if not 0 <= k <= value.shape[axis] <= 2**30:
            raise ArgumentError(
                f"cannot take the top {k} along axis {axis} of an array of shape {value.shape}"
            )
        shape = [k if a == axis else n for a, n in enumerate(value.shape)]
        places = self.add(TopK(axis, largest), {"input": value}, shape, _INT64)
        return self.gather_elements(value, places, axis), places

    def _indices(self, indices: Like, value: Value, axis: int) -> Value:
        places, length = self.constant(indices), value.shape[axis]
        if places.dtype.kind not in "iu":
            raise ArgumentTypeError(f"indices must be integers, not {places.dtype}")
        known = places.array
        if places.size and (
            not length or (known is not None and not -length <= known.min() <= known.max() < length)
        ):
            raise ArgumentError(f"an index lies outside axis {axis} of an array of shape {value.shape}")
        return places


def _shape(lengths: Sequence[int]) -> Shape:
    shape = tuple(map(int, lengths))
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise ArgumentError(f"no array can have the shape {shape}")
    return shape


def _broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [
        set(lengths) - {1} for lengths in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)
    ]
    if any(len(lengths) > 1 for lengths in columns):
        raise ArgumentError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(lengths.pop() if lengths else 1 for lengths in columns)


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"an array with {rank} axes has no axis {axis}")
    return int(axis) % rank


def _axes(axes: Axes, rank: int) -> Shape:
    if axes is None:
        return tuple(range(rank))
    return tuple(sorted({_axis(axis, rank) for axis in np.asarray(axes).reshape(-1).tolist()}))


def _geometry(stride: Pair, padding: Padding, dilation: Pair) -> tuple[Pair, Padding, Pair]:
    pairs = [(int(first), int(second)) for first, second in (stride, dilation, *padding)]
    if min(pairs[0] + pairs[1]) < 1 or min(pairs[2] + pairs[3]) < 0 or max(map(max, pairs)) > MAX_AXIS:
        raise ArgumentError(f"stride {stride}, dilation {dilation} or padding {padding} is out of range")
    return pairs[0], (pairs[2], pairs[3]), pairs[1]


def _windows(window: Window, axis: int, length: int, ceil_mode: bool) -> int:
    """With `ceil_mode` the last window may pass the padding, but must start before the input's end."""
    padding, stride = window.padding[axis], window.stride[axis]
    room = length + sum(padding) - window.span(axis)
    last = ceil_div(room, stride) if ceil_mode else room // stride
    if last < 0 or not length or max(padding) >= window.span(axis):
        raise ArgumentError(
            f"a window that spans {window.span(axis)} does not suit an axis of {length} with padding {padding}"
        )
    return last + (last * stride < length + padding[0])
