"""The types that an array's elements may have, with one record for each. `access.py` turns them into OpenCL C."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .layout import DType

FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
_INT32 = np.dtype(np.int32)


@dataclass(frozen=True)
class Conversions:
    """How a 16-bit float that OpenCL C cannot compute in is widened to `float`, and rounded from it."""

    #: An expression for `{n}` elements at `{pointer}`, which is moved on by `{index}` such vectors. `{n}` is empty
    #: for one element, and so is `{xn}`, which is otherwise "x4" and the like. Only an element's alignment may be
    #: assumed.
    load: str
    #: An expression that rounds `{value}` to nearest even, and writes its `{n}` elements to `{pointer}`.
    store: str
    #: PTX for Ampere and later that rounds the floats %2 and %1 into the low and the high half of the word %0.
    pack_in_ptx: str
    #: PTX that widens the low and the high half of the word %2 into the floats %0 and %1.
    unpack_in_ptx: str
    #: The file that defines what `load` and `store` call, if OpenCL C does not, with the `widen_` and `narrow_`
    #: functions behind them. The `narrow_` for one element gives way to `pack_in_ptx` where that can run.
    header: str | None = None


@dataclass(frozen=True)
class ElementType:
    dtype: DType
    #: The OpenCL C type to which a pointer to such elements points.
    c_name: str
    #: PTX's name for it, which also marks the functions that are generated for it.
    short_name: str
    #: The type in which element-wise kernels compute it.
    computed: DType
    #: The type of the accumulators in which layers sum it.
    accumulator: DType = FLOAT32
    #: For a float: the largest relative root-mean-square error that one layer or filter may have.
    tolerance: float = 0.0
    #: For a float: gives its range and precision. NumPy's function knows only NumPy's own types.
    finfo: Callable[[DType], "np.finfo[Any]"] = np.finfo
    #: For a storage-only type. C itself reads and writes the others.
    conversions: Conversions | None = None

    @property
    def is_storage_only(self) -> bool:
        """Whether kernels widen it on loading and round it on storing, and hold no variable of `c_name`."""
        return self.conversions is not None

    @property
    def bits_name(self) -> str:
        """The unsigned OpenCL C type of the same size."""
        return ELEMENT_TYPES[np.dtype(f"u{self.dtype.itemsize}")].c_name

    @property
    def storage_name(self) -> str:
        """The OpenCL C type of a variable that holds one element unconverted."""
        return self.bits_name if self.is_storage_only else self.c_name


def _integer(name: str, c_name: str, short_name: str) -> ElementType:
    """Those narrower than an int are computed as ints, as C promotes them."""
    dtype = np.dtype(name)
    return ElementType(dtype, c_name, short_name, computed=dtype if dtype.itemsize >= 4 else _INT32)


_RECORDS = (
    _integer("bool", "uchar", "u8"),
    _integer("uint8", "uchar", "u8"),
    _integer("int8", "char", "s8"),
    _integer("uint16", "ushort", "u16"),
    _integer("int16", "short", "s16"),
    _integer("uint32", "uint", "u32"),
    _integer("int32", "int", "s32"),
    _integer("uint64", "ulong", "u64"),
    _integer("int64", "long", "s64"),
    ElementType(
        FLOAT16,
        "half",
        "f16",
        computed=FLOAT32,
        tolerance=2e-3,
        conversions=Conversions(
            load="vload_half{n}({index}, {pointer})",
            store="vstore_half{n}({value}, 0, {pointer})",
            pack_in_ptx="cvt.rn.f16x2.f32 %0, %1, %2;",
            unpack_in_ptx="{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }",
        ),
    ),
    ElementType(FLOAT32, "float", "f32", computed=FLOAT32, tolerance=1e-5),
    ElementType(FLOAT64, "double", "f64", computed=FLOAT64, accumulator=FLOAT64, tolerance=1e-12),
)

#: The names of all the types that a tensor can hold.
TYPE_NAMES = (*(record.dtype.name for record in _RECORDS), "bfloat16")


@cache
def _bfloat16() -> ElementType:
    import ml_dtypes  # which can take half a second, so only those who use the type wait for it

    conversions = Conversions(
        load="vload_bf16{xn}({index}, {pointer})",
        store="vstore_bf16{xn}({value}, 0, {pointer})",
        pack_in_ptx="cvt.rn.bf16x2.f32 %0, %1, %2;",
        unpack_in_ptx="shl.b32 %0, %2, 16; and.b32 %1, %2, 0xFFFF0000;",
        header="bfloat16.cl",
    )
    dtype = np.dtype(ml_dtypes.bfloat16)
    return ElementType(
        dtype, "ushort", "bf16", FLOAT32, tolerance=4e-3, finfo=ml_dtypes.finfo, conversions=conversions
    )


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16" and dtype.type is _bfloat16().dtype.type


def dtype_named(name: Any) -> DType:
    """`np.dtype(name)`, which knows the name "bfloat16" only once ml_dtypes has been imported."""
    return _bfloat16().dtype if isinstance(name, str) and name == "bfloat16" else np.dtype(name)


class _Records(dict[DType, ElementType]):
    def __missing__(self, dtype: DType) -> ElementType:
        if not (is_bfloat16(dtype) and dtype.isnative):
            raise KeyError(dtype)
        return self.setdefault(dtype, _bfloat16())


class _StorageOnly:
    def __contains__(self, dtype: DType) -> bool:
        return dtype.type is np.float16 or (dtype.kind == "V" and is_bfloat16(dtype))


#: The record of each type, by its dtype in the host's byte order. bfloat16 joins when it is first looked up, so go
#: through `TYPE_NAMES` to list them.
ELEMENT_TYPES = _Records({record.dtype: record for record in _RECORDS})
#: The floats that are stored in 16 bits and computed as float32. It answers only `in`.
STORAGE_ONLY = _StorageOnly()


def is_float(dtype: DType) -> bool:
    """Ask this, and not for the kind: NumPy's is "V" for the floats that other packages define."""
    return dtype.kind == "f" or dtype in STORAGE_ONLY


def storage_only_among(dtypes: Iterable[DType]) -> list[DType]:
    """Once each, in a fixed order."""
    return sorted((dtype for dtype in set(dtypes) if dtype in STORAGE_ONLY), key=str, reverse=True)


def finfo(dtype: DType) -> "np.finfo[Any]":
    """`np.finfo` for any float in `ELEMENT_TYPES`."""
    return ELEMENT_TYPES[dtype].finfo(dtype)


def c_name(dtype: DType, width: int = 1) -> str:
    """The OpenCL C type of `width` elements, such as "float4"."""
    return ELEMENT_TYPES[dtype].c_name + suffix(width)


def suffix(width: int) -> str:
    """What ends the names of OpenCL's types and functions for vectors of this width."""
    return str(width) if width > 1 else ""


def accumulator_type(dtype: DType) -> DType:
    """The type in which values of `dtype` are summed."""
    return ELEMENT_TYPES[dtype].accumulator
