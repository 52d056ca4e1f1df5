"""Values that the host works out for each size: arithmetic on symbolic lengths, and small tables made from them.

Such a value has a `Computed`. If a kernel reads it, it becomes an input that the program fills by itself. Where its
elements are polynomials in the graph's symbols it has those too, so that a shape made from it stays symbolic.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.element_types import is_float
from ...core.layout import Array, DType, Shape
from ...ops.pointwise.functions import CAST, FUNCTIONS, WHERE
from ..ir import Op, Value
from ..lengths import Length, as_length, hint_of
from ..ops.elementwise import Apply, Reduce
from ..ops.kinds import Gather
from ..ops.views import Concat, View
from .checks import BOOL, INT64

if TYPE_CHECKING:
    from .nodes import Nodes

#: The most elements of an array whose elements are followed one by one, as those of a shape are.
MOST_LENGTHS = 64
#: The host computes an array that has at most the first number of elements now, and the second at any size.
_SMALL, _LARGEST = 4096, 2**22
_DEEPEST = 48


def _truncated_quotient(x: int, y: int) -> int:
    return 0 if y == 0 else x // y if (x >= 0) == (y > 0) else -(-x // y)


def _extreme(pick: Callable[[int, int], int], x: Any, y: Any) -> int:
    """`max` or `min` as a length of its own, where comparing would leave a guard."""
    difference = x - y
    if isinstance(difference, Length):
        return difference.symbols.opaque(pick, x, y)
    return as_length(y + pick(difference, 0))


_EXACT: dict[Any, Callable[..., Any]] = {
    FUNCTIONS["add"]: operator.add, FUNCTIONS["sub"]: operator.sub, FUNCTIONS["mul"]: operator.mul,
    FUNCTIONS["neg"]: operator.neg, FUNCTIONS["div"]: _truncated_quotient, FUNCTIONS["equal"]: operator.eq,
    FUNCTIONS["max"]: partial(_extreme, max), FUNCTIONS["min"]: partial(_extreme, min),
    WHERE: lambda condition, x, y: x if condition else y,
}  # fmt: skip


def of_lengths(g: "Nodes", lengths: Array, dtype: DType) -> Value:
    """The value with these elements, which are ints and `Length`s. It is a constant if all are ints."""
    elements = tuple(map(as_length, lengths.flat))
    if not any(isinstance(element, Length) for element in elements):
        return g.constant(np.array(elements, INT64).reshape(lengths.shape), dtype)
    value = g.computed(_array_of, (elements, lengths.shape, dtype), lengths.shape, dtype, identity=elements)
    if dtype == INT64 or (dtype != BOOL and all(_holds(dtype, element) for element in elements)):
        value.lengths = lengths
    return value


def folded(g: "Nodes", op: Op, values: Sequence[Value], shape: Shape, dtype: DType) -> Value | None:
    """The result of `op` on values that the host knows. None if the device should compute it."""
    size = math.prod(shape)
    if isinstance(size, int) and size <= MOST_LENGTHS and (exact := _exactly(op, values)) is not None:
        return of_lengths(g, exact, dtype)
    if (
        (hint_of(size) > _SMALL and not g.folds_all)
        or size > _LARGEST
        or any(v.computed and v.computed.depth > _DEEPEST for v in values)
    ):
        return None
    arrays = (value.computed or _Held(value) for value in values)
    return g.computed(_folded, (op, dtype, *arrays), shape, dtype, identity=(op, *values))


def as_input(g: "Nodes", value: Value) -> Value:
    """A constant as an input that the program fills, since only an input can have views of a symbolic shape."""
    return g.computed(_Held.array, (_Held(value),), value.shape, value.dtype, identity=value)


def lengths_of(value: Value) -> list[int]:
    """The elements of a value that the host knows, as whole numbers. It pins only the number of them."""
    if value.array is not None:
        return [int(number) for number in value.array.reshape(-1).tolist()]
    if value.lengths is not None:
        return list(value.lengths.flat)
    symbols = value.graph.symbols
    assert symbols
    return [symbols.opaque(_element, value.computed, index) for index in range(value.size)]


def pinned(value: Value) -> Array:
    """The contents of a value that the host knows. The graph then holds only for sizes that give the same."""
    if value.array is not None:
        return value.array
    symbols = value.graph.symbols
    assert symbols
    array: Array = symbols.hints[value.computed]
    int(symbols.opaque(partial(np.array_equal, array), value.computed))
    return array


class _Held:
    """A constant among the arguments of a `Computed`. It is read only when it is needed."""

    def __init__(self, value: Value) -> None:
        assert value.constant
        self._constant = value.constant

    def array(self) -> Array:
        return self._constant.array


def _exactly(op: Op, values: Sequence[Value]) -> Array | None:
    """The result's elements as ints and `Length`s, for the operations of shape arithmetic."""
    arrays = []
    for value in values:
        if value.lengths is not None:
            arrays.append(value.lengths)
        elif value.constant and value.size <= MOST_LENGTHS and value.dtype.kind in "ib":
            arrays.append(value.constant.array.astype(object))
        else:
            return None
    if isinstance(op, View | Concat) or (isinstance(op, Gather) and values[1].constant):
        return np.asarray(op.fold(*arrays), object)
    if isinstance(op, Reduce) and op.kind in ("max", "min") and values[0].dtype == INT64:
        extreme = np.frompyfunc(_EXACT[FUNCTIONS[op.kind]], 2, 1)
        return reduce(partial(extreme.reduce, keepdims=True), op.axes, arrays[0])
    if isinstance(op, Apply) and op.function is CAST:
        return arrays[0]
    if isinstance(op, Apply) and op.function in _EXACT and values[-1].dtype == INT64:
        return np.asarray(np.frompyfunc(_EXACT[op.function], len(arrays), 1)(*arrays), object)
    return None


def _holds(dtype: DType, length: int) -> bool:
    """Whether the type represents the number exactly."""
    if is_float(dtype):
        return dtype.itemsize >= 4 and -(2**24) <= length <= 2**24
    return bool(int(np.iinfo(dtype).min) <= length <= int(np.iinfo(dtype).max))


def _array_of(elements: Sequence[int], shape: Shape, dtype: DType) -> Array:
    return np.array(elements, INT64).reshape(shape).astype(dtype, copy=False)


def _folded(op: Op, dtype: DType, *arrays: Array | _Held) -> Array:
    given = [array.array() if isinstance(array, _Held) else array for array in arrays]
    if isinstance(op, View | Concat):  # most are, and errstate takes longer than they do
        return np.asarray(op.fold(*given), dtype)
    with np.errstate(all="ignore"):
        return np.asarray(op.fold(*given)).astype(dtype, copy=False)


def _element(array: Array, index: int) -> int:
    return int(array.flat[index])
