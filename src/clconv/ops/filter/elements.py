"""The types that a filter reads, sums in and writes."""

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.layout import Array, DType, Layout
from ...core.source import C_TYPES, FLOAT16, FLOAT32, FLOAT64

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)


def sum_type(given: DType, result: DType) -> DType:
    """float32, unless that would lose digits which the result can hold."""
    is_wide_integer = result.kind in "iu" and result.itemsize >= 4
    return FLOAT64 if is_wide_integer or FLOAT64 in (given, result) else FLOAT32


def index_type(*layouts: Layout) -> DType:
    """Leaves room for the positions that a tile overhangs."""
    reach = max(max(layout.size, layout.extent[1] - layout.extent[0]) for layout in layouts)
    return INT32 if reach < 2**30 else INT64


def limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def holds(dtype: DType, value: float) -> bool:
    """Whether an element of `dtype` can stand for `value` in a sum."""
    if dtype.kind != "f":
        return value.is_integer() and limits(dtype)[0] <= value <= limits(dtype)[1]
    with np.errstate(over="ignore"):
        return dtype != FLOAT16 or np.isnan(value) or float(np.float16(value)) == value


def saturated(values: Array, dtype: DType) -> Array:
    """float64 `values`, within the range of `dtype`."""
    if dtype.kind == "b":
        return np.asarray(np.rint(values) != 0, np.float64)
    if dtype.kind == "f":
        return values
    low, high = limits(dtype)
    return np.asarray(np.clip(values, float(low), float(high)))


def tolerance(result: DType) -> float:
    """Rounding may move an integer by a half, and random bytes are seldom much below 50."""
    if result.kind == "f":
        return {FLOAT16: 2e-3, FLOAT32: 1e-5, FLOAT64: 1e-12}[result]
    return 1e-2 if result.itemsize == 1 else 1e-3


def lanes(device: Capabilities, summed: DType) -> int:
    """Sums in one of a CPU's vectors."""
    return device.vector_width * 4 // summed.itemsize


def element_source(
    given: DType, result: DType, summed: DType, index: DType, width: int = 1, *, in_range: bool = False
) -> str:
    """Defines input_t, output_t, sum_t, index_t and `vec`, which is `width` sums, with their conversions.

    `load` and `store` move a `vec` and need only an element's alignment; `load1` reads one element; `get`
    and `put` move a `vec` unconverted. `in_range` promises that results need no saturation.
    """
    n = str(width) if width > 1 else ""
    name = C_TYPES[summed.name]
    stored = ["ushort" if dtype == FLOAT16 else C_TYPES[dtype.name] for dtype in (given, result)]
    lines = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] if FLOAT64 in (given, result, summed) else []
    lines += [
        f"typedef {stored[0]} input_t;\ntypedef {stored[1]} output_t;\ntypedef {name} sum_t;",
        f"typedef {name}{n} vec;\ntypedef {C_TYPES[index.name]} index_t;",
        f"#define LANES {width}\n#define to_sums convert_{name}{n}\n#define to_floats convert_float{n}",
        source.include(__file__, "../common/unroll.cl"),
        f"#define get(p) vload{n}(0, p)" if n else "#define get(p) (*(p))",
        f"#define put(v, p) vstore{n}(v, 0, p)" if n else "#define put(v, p) (*(p) = (v))",
    ]
    if given == FLOAT16:
        lines.append(f"#define load(p) convert_{name}{n}(vload_half{n}(0, (const global half *)(p)))")
        lines.append("#define load1(p) ((sum_t)vload_half(0, (const global half *)(p)))")
    else:
        lines += [f"#define load(p) convert_{name}{n}(get(p))", "#define load1(p) ((sum_t)*(p))"]
    if result == FLOAT16:
        lines.append(f"#define store_in(space, v, p) vstore_half{n}(v, 0, (space half *)(p))")
    else:
        if result.kind in "iu" and result.itemsize <= 2 and summed.kind == "f":
            lines.append(_in_mantissa(result, summed, in_range))
        lines.append(f"inline {stored[1]}{n} narrow(vec v) {{ return {_narrowed(result, summed, n)}; }}")
        lines.append("#define store_in(space, v, p) put(narrow(v), p)")
    lines.append("#define store(v, p) store_in(global, v, p)")
    return "\n".join([*lines, ""])


def _narrowed(result: DType, summed: DType, n: str) -> str:
    """Rounds ties to even, and saturates."""
    convert = f"convert_{C_TYPES[result.name]}{n}"
    if result.kind == "b":
        return f"{convert}(v > (sum_t)0.5f || v < (sum_t)-0.5f ? (vec)1 : (vec)0)"
    if result.kind == "f" or summed.kind != "f":
        return f"{convert}(v)"
    if result.itemsize > 2:
        return f"{convert}_sat_rte(v)"
    return f"{convert}(as_{'int' if summed == FLOAT32 else 'long'}{n}(in_mantissa(v)))"


def _in_mantissa(result: DType, summed: DType, in_range: bool) -> str:
    """Adding 1.5 * 2^23 leaves a rounded integer in the low bits. Conversions run at a fraction of that rate."""
    low, high = (f"(vec){limit}" for limit in limits(result))
    clamp = "" if in_range else f"v = v > {low} ? v : {low}; v = v < {high} ? v : {high}; "
    return f"inline vec in_mantissa(vec v) {{ {clamp}return v + {'0x1.8p23f' if summed == FLOAT32 else '0x1.8p52'}; }}"


def cpu_kernel(device: Capabilities) -> str:
    """Defines CPU_KERNEL. PoCL halves vectors of 16 floats unless it is told otherwise."""
    wide = " __attribute__((min_vector_width(512)))" * device.has("avx512")
    return source.defines(
        CPU_KERNEL=f"kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(vec))){wide}"
    )
