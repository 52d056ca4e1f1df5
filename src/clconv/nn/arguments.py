"""Checks of the arguments that the network operators share."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from ..core.activation import Activation, BuiltIn, resolve
from ..core.element_types import FLOAT32, STORAGE_ONLY
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array, DType, Shape, channels_last
from ..core.window import Padding, windows_of
from ..runtime.call import as_array, is_same_view, overlaps
from ..runtime.tensor import Tensor, element_type

#: One integer for all the spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
PaddingSpec: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
AnyArray: TypeAlias = Tensor | Array

#: How messages name the spatial axes of each rank.
AXES = {1: "L", 2: "H, W", 3: "D, H, W"}
FILTER_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}
_COUNTS = {1: "one integer", 2: "one integer or two", 3: "one integer or three"}
_PADDINGS = {
    1: "an integer or ((left, right),)",
    2: "an integer, (h, w) or ((top, bottom), (left, right))",
    3: "an integer, (d, h, w) or ((front, back), (top, bottom), (left, right))",
}

#: Cached, since every call of a function such as `conv2d` needs its windows.
cached_windows = lru_cache(maxsize=1024)(windows_of)
#: The order in memory of a layer's result, by its rank and its number of axes: with a batch axis, or without.
CHANNELS_LAST_OF = {
    rank: {rank + 2: channels_last(rank + 2), rank + 1: (*range(1, rank + 1), 0)} for rank in AXES
}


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


def per_axis(name: str, value: Any, least: int, rank: int) -> Shape:
    """From one integer for all of `rank` axes, or one for each."""
    if type(value) is int:
        return (integer(name, value, least),) * rank
    if (
        type(value) is tuple and len(value) == rank
    ):  # the other common form, which a warm call must pass quickly
        for part in value:
            if type(part) is not int or not least <= part < 2**63:
                break
        else:
            return value
    parts = list(value) if is_sequence(value) else [value]
    if len(parts) not in (1, rank):
        raise ArgumentError(f"{name} must be {_COUNTS[rank]}, not {value!r}")
    return tuple([integer(name, part, least) for part in parts]) * (rank // len(parts))


def padding_of(padding: Any, rank: int) -> Padding | None:
    """(before, after) for each axis, or None for "same"."""
    if type(padding) is int:
        return ((integer("padding", padding, 0),) * 2,) * rank
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ArgumentError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
        return None if padding == "same" else ((0, 0),) * rank
    parts = list(padding) if is_sequence(padding) else [padding]
    if len(parts) not in (1, rank):
        raise ArgumentError(f"padding must be {_PADDINGS[rank]}, not {padding!r}")
    sides: list[Any] = [per_axis("padding", part, 0, 2) for part in parts]
    return tuple(sides) * (rank // len(parts))


def optional_array(name: str, value: Any) -> AnyArray | None:
    return None if value is None else as_array(name, value)


def computed_type(array: AnyArray) -> DType:
    """Floats keep their type. All else is computed as float32."""
    dtype = array.dtype
    # `is_float`, written out since every call of a layer comes here.
    return element_type(dtype) if dtype.kind == "f" or dtype in STORAGE_ONLY else FLOAT32


def check_rank(input: Shape, rank: int) -> None:
    if len(input) - rank not in (1, 2):
        raise ArgumentError(f"input must have shape (N, C, {AXES[rank]}) or (C, {AXES[rank]}), not {input}")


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
