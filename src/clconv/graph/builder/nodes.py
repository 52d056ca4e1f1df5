"""Inputs, outputs, constants, types, and nodes of any kind."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from ...core.element_types import FLOAT32, STORAGE_ONLY, is_float
from ...core.errors import ArgumentError, UnsupportedError
from ...core.layout import Array, DType, Layout, Shape
from ...ops.indexing.tables import LONGEST
from ...ops.pointwise.functions import CAST, ROUND_TO_STORAGE, Function
from ...runtime.tensor import element_type
from ..constants import Constant
from ..ir import Node, Op, Output, Value
from ..lengths import Computed, Length, Symbols, resolver
from ..ops.elementwise import Apply
from ..ops.views import Expand, View
from . import varying
from .checks import INT64, Like, broadcast_shapes, checked_shape

if TYPE_CHECKING:
    from . import Graph

#: These have no type of their own, and take that of the values beside them.
_NUMBERS = bool, int, float, Length


class Nodes:
    def __init__(self, *, is_exact: bool = False, symbols: Symbols | None = None) -> None:
        #: Those of its symbolic lengths, if it is built for many sizes.
        self.symbols = symbols
        #: Whether the host computes all that depends only on those lengths, and not just the small arrays.
        self.folds_all = False
        #: Whether the user asked for `precision="exact"`: no reciprocals, and no folding into weights.
        self.is_exact = is_exact
        #: The inputs that hold learned weights, in the sense of `passes.exactness.is_learned`.
        self.learned: set[Value] = set()
        #: The outputs that a step function in another graph may read, in the sense of `passes.exactness`.
        self.watched: set[Value] = set()
        self.inputs: dict[Value, Layout] = {}
        self.outputs: list[Output] = []
        self.nodes: list[Node] = []
        #: Set it to the model's name for the layer that the next nodes belong to. Profiles show it.
        self.label = ""
        #: For each result of `expand`, the value that it repeats.
        self.expanded_from: dict[Value, Value] = {}
        #: For each result of `pad` by symbolic widths and a constant, the input, the widths, and that constant's repr.
        self._padded_from: dict[Value, tuple[Value, Sequence[tuple[int, int]], str]] = {}
        #: For each result of `pad` with zeros around the pixels, the input and the fixed widths of its spatial axes.
        self._zero_padded: dict[Value, tuple[Value, Sequence[tuple[int, int]]]] = {}
        self._known: dict[Hashable, Value] = {}

    def input(self, shape: Sequence[int], dtype: DTypeLike, order: Sequence[int] | None = None) -> Value:
        """The next input. A run takes any strides, but copies a tensor that is not dense in `order`."""
        value = self._value(checked_shape(shape), element_type(dtype))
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
        """A constant that holds `array`, which must never change. A `Value` comes back as it is, or cast to `dtype`.

        Graphs of one `ProgramCache` share the device's copy of a large array if they pass the same memory.
        """
        if not isinstance(array, Value):
            found = np.asarray(array, dtype if isinstance(array, int | float) else None)
            if found.dtype == object and all(isinstance(n, Length | int) for n in found.flat):
                return varying.of_lengths(self, found, INT64 if dtype is None else element_type(dtype))
            array = self.known(Constant.of(found.astype(element_type(found.dtype), copy=False)))
        return array if dtype is None else self.cast(array, dtype)

    def known(self, constant: Constant) -> Value:
        """The value for a constant. Equal constants get the same one."""
        return self._known.setdefault(constant.key, self._value(constant.shape, constant.dtype, constant))

    def computed(
        self, function: Callable[..., Array], arguments: tuple[Any, ...], shape: Sequence[int], dtype: DTypeLike,
        *, identity: Hashable = None,
    ) -> Value:  # fmt: skip
        """The array `function(*arguments)`, which the host makes for each size. The arguments may hold lengths.

        Calls with one function, type and shape give one value if their `identity` is equal, or else their arguments.
        """
        shape, dtype = checked_shape(shape), element_type(dtype)
        key = function, dtype, shape, arguments if identity is None else identity
        if key not in self._known:
            self._known[key] = self._value(shape, dtype)
            self._known[key].computed = Computed(function, *arguments)
        return self._known[key]

    def arange(self, count: int, dtype: DTypeLike = INT64) -> Value:
        if not isinstance(count, Length) or count < 2:
            shape, make = (max(int(count), 0),), partial(np.arange, int(count), dtype=dtype)
            return self.known(Constant.derived("arange", make, [], shape, element_type(dtype)))
        if count > LONGEST:
            raise ArgumentError(f"a range of {count:,} elements is past the limit of {LONGEST:,}")
        return self.computed(np.arange, (0, count, 1, np.dtype(dtype)), [count], dtype)

    def full(self, shape: Sequence[int], number: Any, dtype: DTypeLike) -> Value:
        shape = checked_shape(shape)
        if Length in map(type, shape):
            if 0 in shape:
                return self.computed(np.empty, (shape, element_type(dtype)), shape, dtype)
            scalar = self.full((), number, dtype)
            result = self.add(Expand(shape), {"input": scalar}, shape, dtype)
            self.expanded_from[result] = scalar
            return result
        filled = np.broadcast_to(np.asarray(number, element_type(dtype)), shape)
        return self.known(
            Constant.derived(("full", repr(number)), lambda: filled, [], filled.shape, filled.dtype)
        )

    def add(self, op: Op, inputs: Mapping[str, Like | None], shape: Sequence[int], dtype: DTypeLike) -> Value:
        """A node with one result, which its recipe calls "output". Inputs that are None are left out."""
        shape, dtype = checked_shape(shape), element_type(dtype)
        values = {name: self.constant(x) for name, x in inputs.items() if x is not None}
        if not math.prod(shape):
            return self.full(shape, 0, dtype)
        if type(op).fold is Op.fold:
            return self.add_many(op, values, {"output": (shape, dtype)})[0]
        parts = [value.constant for value in values.values() if value.constant]
        if len(parts) == len(values) and not (self.symbols and resolver((op, shape))):
            return self.known(Constant.derived(op, op.fold, parts, shape, dtype))
        if all(value.is_on_host for value in values.values()):
            if (result := varying.folded(self, op, list(values.values()), shape, dtype)) is not None:
                return result
            if isinstance(op, View) and parts:
                values = {"input": varying.as_input(self, values["input"])}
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
        results = {
            name: self._value(checked_shape(shape), element_type(t)) for name, (shape, t) in outputs.items()
        }
        self.nodes.append(Node(op, values, results, self.label))
        return list(results.values())

    def take_nodes(self) -> list[Node]:
        """Removes all nodes, for a pass that puts them back in order and builds new ones between them."""
        nodes, self.nodes = self.nodes, []
        # A node that is built from here on must not be merged with an equal one, which may come later or be gone.
        self._known = {key: value for key, value in self._known.items() if value.is_on_host}
        return nodes

    def cast(self, x: Like, dtype: DTypeLike) -> Value:
        """Within a fused kernel, a 16-bit float is computed as float32, and rounded only here and when stored."""
        value, dtype = self.constant(x), element_type(dtype)
        if value.dtype == dtype:
            return value
        if value.constant:
            return self.known(value.constant.astype(dtype))
        value = self._pointwise(CAST, [value], dtype)
        return self._pointwise(ROUND_TO_STORAGE, [value], dtype) if dtype in STORAGE_ONLY else value

    def real(self, x: Like) -> Value:
        """`x` as float32 if that holds its type exactly, and otherwise, as for 32-bit integers, as float64."""
        value = self.constant(x)
        return self.cast(value, np.result_type(value.dtype, FLOAT32))

    def narrow(self, x: Value, dtype: DTypeLike) -> Value:
        """`cast` for a statistic, such as a mean. A 16-bit result is not rounded until it is stored."""
        if x.constant or x.dtype == dtype or element_type(dtype) not in STORAGE_ONLY:
            return self.cast(x, dtype)
        return self._pointwise(CAST, [x], element_type(dtype))

    def _pointwise(self, function: Function, values: Sequence[Value], dtype: DType) -> Value:
        inputs = {f"x{index}": value for index, value in enumerate(values)}
        return self.add(Apply(function), inputs, broadcast_shapes(*(value.shape for value in values)), dtype)

    def _common_type(self, arguments: Sequence[Like]) -> DType:
        numbers = [0 if type(x) is Length else x for x in arguments if type(x) in _NUMBERS]
        types = [self.constant(x).dtype for x in arguments if type(x) not in _NUMBERS]
        if reals := [dtype for dtype in types if is_float(dtype)]:
            # float16 and bfloat16 each hold numbers that the other cannot.
            return reals[0] if len(set(reals)) == 1 else max(FLOAT32, *reals, key=lambda t: t.itemsize)
        return FLOAT32 if any(type(x) is float for x in numbers) else np.result_type(*types, *numbers)

    def _value(self, shape: Shape, dtype: DType, constant: Constant | None = None) -> Value:
        return Value(cast("Graph", self), shape, dtype, constant)

    def _real(self, x: Like, what: str) -> Value:
        value = self.constant(x)
        if not is_float(value.dtype):
            raise UnsupportedError(f"{what} takes floats, not {value.dtype}")
        return value
