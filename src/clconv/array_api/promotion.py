"""NumPy 2's rules for the types of results (NEP 50), which NumPy itself applies here. bfloat16 follows float16."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..core.element_types import FLOAT16, FLOAT32, is_bfloat16
from ..core.errors import ArgumentTypeError
from ..core.layout import DType

#: A dtype, or `int` or `float` for a Python number, which is weak: it takes the type of the array beside it.
OperandType: TypeAlias = DType | type[int] | type[float]
#: From the operands' types to those in which they are computed.
TypeRule: TypeAlias = Callable[[Sequence[OperandType]], Sequence[DType]]

BOOL, INT32, INT64, UINT64 = np.dtype(np.bool_), np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)


def _with_bfloat16(rule: TypeRule, given: Sequence[OperandType]) -> list[DType]:
    """Applies a rule that knows only NumPy's own types. Beside float16, bfloat16 becomes float32."""
    dtypes = [x for x in given if isinstance(x, np.dtype)]
    bfloat16 = next(filter(is_bfloat16, dtypes), None)
    if bfloat16 is None:
        return list(rule(given))
    stand_in = FLOAT32 if FLOAT16 in dtypes else FLOAT16
    found = rule([stand_in if isinstance(x, np.dtype) and x == bfloat16 else x for x in given])
    return [bfloat16 if dtype == FLOAT16 else dtype for dtype in found]


def common_type(given: Sequence[OperandType]) -> DType:
    def rule(types: Sequence[OperandType]) -> list[DType]:
        return [np.result_type(*(x if isinstance(x, np.dtype) else x(0) for x in types))]

    return _with_bfloat16(rule, given)[0]


def all_in_common(given: Sequence[OperandType]) -> list[DType]:
    return [common_type(given)] * len(given)


def as_bools(given: Sequence[OperandType]) -> list[DType]:
    return [BOOL] * len(given)


def unchanged(given: Sequence[OperandType]) -> list[DType]:
    return [np.dtype(x) for x in given]


def as_ufunc(name: str, ufunc: np.ufunc) -> TypeRule:
    """The types of the loop that NumPy would run."""

    def resolve(given: Sequence[OperandType]) -> Sequence[DType]:
        return ufunc.resolve_dtypes((*given, None))[:-1]

    def rule(given: Sequence[OperandType]) -> list[DType]:
        try:
            return _with_bfloat16(resolve, given)
        except TypeError:
            names = " and ".join(
                str(x) if isinstance(x, np.dtype) else f"a Python {x.__name__}" for x in given
            )
            raise ArgumentTypeError(f"{name} does not take {names}; convert with astype") from None

    return rule
