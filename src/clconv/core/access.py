"""The one generator of loads and stores: OpenCL C expressions that read and write elements of any type.

A load gives the element's own C type, and a store takes it. A storage-only type gives and takes floats instead.
"""

from functools import cache

from . import source
from .element_types import ELEMENT_TYPES, FLOAT64, STORAGE_ONLY, accumulator_type, c_name, is_bfloat16, suffix
from .layout import DType

#: The widths of OpenCL's vectors, apart from 3.
WIDTHS = (2, 4, 8, 16)


def extensions(*dtypes: DType) -> str:
    """The pragmas and headers that a program with these types needs."""
    headers = {
        found.header for dtype in dtypes if (found := ELEMENT_TYPES[dtype].conversions) and found.header
    }
    pragma = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" * (FLOAT64 in dtypes)
    return pragma + "".join(source.include(__file__, header) for header in sorted(headers))


def _width_fields(width: int) -> dict[str, str]:
    return {"n": suffix(width), "xn": f"x{width}" * (width > 1)}


def load(dtype: DType, pointer: str, width: int = 1, *, index: str = "0") -> str:
    """Reads vector number `index` of `width` elements. It needs only an element's alignment."""
    if conversions := ELEMENT_TYPES[dtype].conversions:
        return conversions.load.format(**_width_fields(width), index=index, pointer=pointer)
    if width > 1:
        return f"vload{width}({index}, {pointer})"
    return f"(*({pointer}))" if index == "0" else f"({pointer})[{index}]"


def store(dtype: DType, value: str, pointer: str, width: int = 1) -> str:
    """Writes `width` elements. It needs only an element's alignment."""
    if conversions := ELEMENT_TYPES[dtype].conversions:
        return conversions.store.format(**_width_fields(width), value=value, pointer=pointer)
    return f"vstore{width}({value}, 0, {pointer})" if width > 1 else f"(*({pointer}) = ({value}))"


def pointer_to(dtype: DType, pointer: str, qualifiers: str) -> str:
    """What `load` and `store` take, from a pointer to the type's `storage_name`."""
    return f"({qualifiers} {c_name(dtype)} *)({pointer})" if dtype in STORAGE_ONLY else pointer


# Aligned accesses move a whole vector of global memory in one instruction, which is what a GPU needs. The vector as it
# lies in memory is called raw. For a storage-only type that is words of two elements, and needs `packing_source`.


def raw_type(dtype: DType, width: int) -> str:
    return f"bits{width}" if dtype in STORAGE_ONLY else c_name(dtype, width)


def from_raw(dtype: DType, raw: str, width: int) -> str:
    return f"unpack_{ELEMENT_TYPES[dtype].short_name}x{width}({raw})" if dtype in STORAGE_ONLY else f"({raw})"


def to_raw(dtype: DType, value: str, width: int) -> str:
    return (
        f"pack_{ELEMENT_TYPES[dtype].short_name}x{width}({value})" if dtype in STORAGE_ONLY else f"({value})"
    )


def load_raw(dtype: DType, pointer: str, width: int) -> str:
    return f"(*(const global {raw_type(dtype, width)} *)({pointer}))"


def load_aligned(dtype: DType, pointer: str, width: int) -> str:
    return from_raw(dtype, load_raw(dtype, pointer, width), width)


def store_aligned(dtype: DType, value: str, pointer: str, width: int) -> str:
    return f"*(global {raw_type(dtype, width)} *)({pointer}) = {to_raw(dtype, value, width)}"


def packing_source(dtype: DType, *, in_ptx: bool) -> str:
    """Defines the functions that `from_raw` and `to_raw` call, if this type has any. `in_ptx` needs Ampere."""
    element = ELEMENT_TYPES[dtype]
    if element.conversions is None:
        return ""
    name = element.short_name
    if in_ptx:
        pack = f'asm("{element.conversions.pack_in_ptx}" : "=r"(bits) : "f"(v.y), "f"(v.x));'
        unpack = (
            f'float low, high; asm("{element.conversions.unpack_in_ptx}" : "=f"(low), "=f"(high) : "r"(bits)); '
            "return (float2)(low, high);"
        )
    elif element.conversions.header:
        pack, unpack = f"bits = as_uint(narrow_{name}x2(v));", f"return widen_{name}x2(as_ushort2(bits));"
    else:
        pack = store(dtype, "v", f"({element.c_name} *)&bits", 2) + ";"
        unpack = f"return {load(dtype, f'(const {element.c_name} *)&bits', 2)};"
    scalar = f"#define narrow_{name}(v) ((ushort)pack_{name}x2((float2)((float)(v))))\n"
    return (
        f"inline uint pack_{name}x2(float2 v) {{ uint bits; {pack} return bits; }}\n"
        f"inline float2 unpack_{name}x2(uint bits) {{ {unpack} }}\n"
        f"{source.include(__file__, 'packed_vectors.cl')}DEFINE_PACKED_VECTORS({name})\n"
    ) + scalar * (in_ptx and element.conversions.header is not None)


@cache
def float_types(dtype: DType) -> str:
    """Defines `data_t` (stored), `acc_t` and `acc2` to `acc16` (computed), and loads and stores between them.

    `load(p)`, `store(value, p)` and their forms `load2` to `store16` need only an element's alignment.
    IS_BFLOAT16 is defined for that type.
    """
    summed = accumulator_type(dtype)
    lines = [
        f"typedef {c_name(dtype)} data_t;",
        f"typedef {c_name(summed)} acc_t, acc1;",
        "#define REAL(x) x" if summed == FLOAT64 else "#define REAL(x) x##f",
        f"#define load(p) {load(dtype, 'p')}",
        f"#define store(v, p) {store(dtype, 'v', 'p')}",
        "#define load1 load",
        "#define store1 store",
        *["#define IS_BFLOAT16"] * is_bfloat16(dtype),
    ]
    for width in WIDTHS:
        lines += [
            f"typedef {c_name(summed, width)} acc{width};",
            f"#define load{width}(p) {load(dtype, 'p', width)}",
            f"#define store{width}(v, p) {store(dtype, 'v', 'p', width)}",
        ]
    return extensions(dtype) + "\n".join([*lines, ""])
