"""The standard's data type functions."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core import element_types
from ..core.element_types import FLOAT16, is_bfloat16, is_float
from ..core.errors import ArgumentError
from ..core.layout import DType
from ..runtime.device import DeviceSpec
from ..runtime.tensor import Tensor, element_type
from .arguments import SCALARS, explained, takes_arrays
from .creation import asarray
from .evaluation import type_of
from .promotion import common_type


def _dtype(given: Any) -> DType:
    return element_type(given.dtype if isinstance(given, Tensor | np.ndarray) else given)


@takes_arrays()
def astype(x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceSpec = None) -> Tensor:
    """x in another type. With `copy=False`, a tensor that has this type comes back as it is."""
    return asarray(x, dtype=element_type(dtype), device=device, copy=copy or None)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The common type of arrays, types and Python numbers."""
    with explained("result_type"):
        return common_type([type_of(x) if isinstance(x, SCALARS) else _dtype(x) for x in arrays_and_dtypes])


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Whether `to` is the common type of the two."""
    return bool(common_type([_dtype(from_), element_type(to)]) == element_type(to))


def finfo(type: Any, /) -> "np.finfo[Any]":
    """NumPy's facts about a float type, or about that of an array."""
    if not is_float(dtype := _dtype(type)):
        raise ArgumentError(f"finfo needs a float type, not {dtype}; use iinfo")
    return element_types.finfo(dtype)


def iinfo(type: Any, /) -> "np.iinfo[Any]":
    """NumPy's facts about an integer type, or about that of an array."""
    with explained("iinfo"):
        return np.iinfo(_dtype(type))


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    """Whether a type is of a kind such as "integral" or "real floating", or is one of a tuple of kinds and types."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    found = element_type(dtype)
    if not isinstance(kind, str):
        return bool(found == element_type(kind))
    with explained("isdtype"):
        return np.isdtype(FLOAT16 if is_bfloat16(found) else found, kind)
