"""Checks of the arguments that the network operators share."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.activation import Activation, BuiltIn, resolve
from ..core.element_types import FLOAT32, STORAGE_ONLY
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array, DType
from ..runtime.call import is_same_view, overlaps
from ..runtime.tensor import Tensor, element_type

OneOrTwo: TypeAlias = int | Sequence[int]
AnyArray: TypeAlias = Tensor | Array


def integer(name: str, value: Any, least: int) -> int:
    if type(value) is int and least <= value < 2**63:
        return value
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}") from None
    if abs(number) >= 2**63:
        raise ArgumentError(f"{name} must fit in 64 bits, but has {number.bit_length()}")
    if number < least:
        raise ArgumentError(f"{name} must be at least {least}, not {number}")
    return number


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def pair(name: str, value: Any, least: int) -> tuple[int, int]:
    """One integer for both axes, or (height, width)."""
    if type(value) is int:
        return (integer(name, value, least),) * 2
    parts = list(value) if is_sequence(value) else [value]
    if len(parts) not in (1, 2):
        raise ArgumentError(f"{name} must be one integer or two, not {value!r}")
    return integer(name, parts[0], least), integer(name, parts[-1], least)


def computed_type(array: AnyArray) -> DType:
    """Floats keep their type. All else is computed as float32."""
    dtype = array.dtype
    # `is_float`, written out since every call of a layer comes here.
    return element_type(dtype) if dtype.kind == "f" or dtype in STORAGE_ONLY else FLOAT32


def check_images(input: AnyArray) -> None:
    if input.ndim not in (3, 4):
        raise ArgumentError(f"input must have shape (N, C, H, W) or (C, H, W), not {input.shape}")


def activation_for(activation: object, channels: int) -> Activation:
    record = resolve(activation)
    if isinstance(record, BuiltIn) and record.slopes and len(record.slopes) not in (1, channels):
        raise ArgumentError(f"prelu has {len(record.slopes)} slopes, but the output has {channels} channels")
    return record


def check_apart(out: Any, name: str, other: AnyArray | None, *, may_be_same: bool = False) -> None:
    """`out` must not share an element with `other`, unless `may_be_same` and it is that very view."""
    if other is None or not isinstance(out, Tensor | np.ndarray) or not overlaps(out, other):
        return
    if not (may_be_same and is_same_view(out, other)):
        raise ArgumentError(
            f"out (shape {out.shape}, strides {out.strides}) overlaps {name} (shape {other.shape}, strides "
            f"{other.strides}), which would be overwritten while it is read; pass a separate array"
        )
