"""The standard's searching functions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.errors import ArgumentError, UnsupportedError
from ..core.layout import FULL_ALIGNMENT, DType
from ..graph.ops.selections import Compaction
from ..ops.pointwise import tracing
from ..ops.pointwise.tracing import Term, apply
from ..runtime.tensor import Tensor, empty, layout_of
from .arguments import Scalar, axis_of, takes_arrays
from .assignment import write
from .evaluation import Operation, Positions, evaluate, run
from .promotion import BOOL, INT32, INT64, OperandType, common_type
from .statistical import extreme, reduce

#: `Compaction` counts in 32 bits.
_MOST_SEARCHED = 2**30


def _where_types(given: Sequence[OperandType]) -> list[DType]:
    return [BOOL, *[common_type(given[1:])] * 2]


def _first_equal(x: Term, extreme: Term, position: Term) -> Term:
    """A NaN among the terms is their extreme, though it equals nothing."""
    is_extreme = x.equals(extreme) | apply("isnan", x)
    return tracing.where(is_extreme, position, np.iinfo(position.dtype).max).total("min").to(INT64)


_WHERE = Operation("where", tracing.where, _where_types)
_FIRST_EQUAL = Operation("argmax", _first_equal)
_COORDINATE = Operation(
    "nonzero", lambda flat, step, length: apply("fmod", flat / step, length).to(INT64), lambda _: [INT32] * 3
)


@takes_arrays(3)
def where(condition: Tensor, x1: "Tensor | Scalar", x2: "Tensor | Scalar", /) -> Tensor:
    """x1 where the condition is true, and x2 elsewhere."""
    return evaluate(_WHERE, (condition, x1, x2))


@takes_arrays()
def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first element that equals `min`. Without `axis` it counts in C order."""
    return _index_of_extreme("min", x, axis, keepdims)


@takes_arrays()
def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first element that equals `max`. Without `axis` it counts in C order."""
    return _index_of_extreme("max", x, axis, keepdims)


@takes_arrays()
def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements other than zero, in C order. It waits, to learn their number."""
    if not x.shape:
        raise ArgumentError("nonzero needs a tensor with at least one axis")
    flat = true_positions(x)
    steps = (math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    return tuple(
        evaluate(_COORDINATE, (flat, step, length)) for step, length in zip(steps, x.shape, strict=True)
    )


def where_into(target: Tensor, mask: Tensor, value: Any) -> None:
    """Overwrites the target where the mask is true. The value has the target's type."""
    evaluate(_WHERE, (mask, value, target), out=target)


def true_positions(x: Tensor) -> Tensor:
    """The flat positions of the elements other than zero, as int32."""
    if x.size > _MOST_SEARCHED:
        raise UnsupportedError(
            f"at most {_MOST_SEARCHED:,} elements can be searched, not {x.size:,}; split the work"
        )
    positions, count = empty(x.device, (x.size,), INT32), empty(x.device, (), INT64)
    if not x.size:
        return positions
    if x.dtype != BOOL or not layout_of(x).is_dense() or layout_of(x).alignment < FULL_ALIGNMENT:
        x = write(empty(x.device, x.shape, BOOL), x)
    run(Compaction(), {"input": x.reshape(-1)}, {"output": positions, "count": count})
    return positions[: int(count)]


def _index_of_extreme(kind: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is not None:
        axis = axis_of(f"arg{kind}", axis, x.ndim)
    positions = Positions(tuple(n if axis in (None, index) else 1 for index, n in enumerate(x.shape)))
    return reduce(_FIRST_EQUAL, x, axis, keepdims, extreme(kind, x, axis, keepdims=True), positions)
