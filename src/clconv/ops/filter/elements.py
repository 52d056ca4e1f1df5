"""The input, accumulator and output types of the filters' kernels, and the source that converts between them."""

import numpy as np

from ...core import access, source
from ...core.capabilities import Capabilities
from ...core.element_types import ELEMENT_TYPES, FLOAT32, FLOAT64, STORAGE_ONLY, c_name, is_float, suffix
from ...core.layout import Array, DType, Layout
from ..common.rounding import rounding_source

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)


def accumulator_type(given: DType, result: DType) -> DType:
    """float32, unless that would lose digits which the result can hold."""
    is_wide_integer = result.kind in "iu" and result.itemsize >= 4
    return FLOAT64 if is_wide_integer or FLOAT64 in (given, result) else FLOAT32


def index_type(*layouts: Layout) -> DType:
    """int32 if every offset fits it, with room for tiles that overhang the array; otherwise int64."""
    farthest = max(max(layout.size, layout.extent[1] - layout.extent[0]) for layout in layouts)
    return INT32 if farthest < 2**30 else INT64


def limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def holds(dtype: DType, value: float) -> bool:
    """Whether `value` can be stored as an element of `dtype` without changing a sum that it takes part in."""
    if not is_float(dtype):
        return value.is_integer() and limits(dtype)[0] <= value <= limits(dtype)[1]
    with np.errstate(over="ignore"):
        return dtype not in STORAGE_ONLY or np.isnan(value) or float(dtype.type(value)) == value


def saturated(values: Array, dtype: DType) -> Array:
    """float64 `values`, within the range of `dtype`."""
    if dtype.kind == "b":
        return np.asarray(np.rint(values) != 0, np.float64)
    if is_float(dtype):
        return values
    low, high = limits(dtype)
    return np.asarray(np.clip(values, float(low), float(high)))


def tolerance(result: DType) -> float:
    """The verifier's relative tolerance. Rounding moves an integer by up to a half, which is 1% of a byte of 50."""
    if is_float(result):
        return ELEMENT_TYPES[result].tolerance
    return 1e-2 if result.itemsize == 1 else 1e-3


def lanes(device: Capabilities, acc_type: DType) -> int:
    """The number of accumulators in one of a CPU's vectors."""
    return device.vector_width * 4 // acc_type.itemsize


def element_source(
    given: DType, result: DType, acc_type: DType, index: DType, width: int = 1, *, in_range: bool = False
) -> str:
    """Defines input_t, output_t, acc_t, index_t and `vec`, which is `width` accumulators, with their conversions.

    `load` and `store` move a `vec` and need only an element's alignment; `load1` reads one element; `get`
    and `put` move a `vec` unconverted. `in_range` promises that results need no saturation.
    """
    n, vec = suffix(width), c_name(acc_type, width)
    input_t, output_t = ELEMENT_TYPES[given].storage_name, ELEMENT_TYPES[result].storage_name
    given_at, result_at = (
        access.pointer_to(given, "p", "const global"),
        access.pointer_to(result, "p", "space"),
    )
    lines = [
        f"typedef {input_t} input_t;\ntypedef {output_t} output_t;\ntypedef {c_name(acc_type)} acc_t;",
        f"typedef {vec} vec;\ntypedef {c_name(index)} index_t;",
        f"#define LANES {width}\n#define to_acc convert_{vec}\n#define to_floats convert_float{n}",
        source.include(__file__, "../common/unroll.cl"),
        f"#define get(p) {access.load(acc_type, 'p', width)}",
        f"#define put(v, p) {access.store(acc_type, 'v', 'p', width)}",
        f"#define load(p) to_acc({access.load(given, given_at, width)})",
        f"#define load1(p) ((acc_t){access.load(given, given_at)})",
    ]
    value = "v"
    if result not in STORAGE_ONLY:  # whose stores round by themselves
        value = "narrow(v)"
        if result.kind in "iu" and result.itemsize <= 2 and acc_type.kind == "f":
            lines.append(_in_mantissa(result, acc_type, in_range))
        lines.append(f"inline {output_t}{n} narrow(vec v) {{ return {_narrowed(result, acc_type, n)}; }}")
    lines.append(f"#define store_in(space, v, p) {access.store(result, value, result_at, width)}")
    lines.append("#define store(v, p) store_in(global, v, p)")
    return access.extensions(given, result, acc_type) + "\n".join([*lines, ""])


def _narrowed(result: DType, acc_type: DType, n: str) -> str:
    """Rounds ties to even, and saturates."""
    convert = f"convert_{c_name(result)}{n}"
    if result.kind == "b":
        return f"{convert}(v > (acc_t)0.5f || v < (acc_t)-0.5f ? (vec)1 : (vec)0)"
    if is_float(result) or acc_type.kind != "f":
        return f"{convert}(v)"
    if result.itemsize > 2:
        return f"{convert}_sat_rte(v)"
    return f"{convert}(as_{'int' if acc_type == FLOAT32 else 'long'}{n}(in_mantissa(v)))"


def _in_mantissa(result: DType, acc_type: DType, in_range: bool) -> str:
    """Defines `in_mantissa`, which rounds to an integer by adding a magic number, 1.5 * 2^23 for float32.

    That leaves the integer in the low bits, and is several times faster than a conversion instruction.
    """
    low, high = (f"(vec){limit}" for limit in limits(result))
    clamp = "" if in_range else f"v = v > {low} ? v : {low}; v = v < {high} ? v : {high}; "
    magic = "0x1.8p23f" if acc_type == FLOAT32 else "0x1.8p52"
    return f"inline vec in_mantissa(vec v) {{ {clamp}return v + {magic}; }}"


def division_source(acc_type: DType, device: Capabilities, width: int = 1) -> str:
    """Defines `divided(x, y)`, the correctly rounded quotient of two `vec`s, which precision="exact" requires."""
    vec = c_name(acc_type, width)
    return rounding_source([vec], device) + source.defines(divided=f"divide_{vec}")


def cpu_kernel(device: Capabilities) -> str:
    """Defines CPU_KERNEL. PoCL halves vectors of 16 floats unless it is told otherwise."""
    wide = " __attribute__((min_vector_width(512)))" * device.has("avx512")
    return source.defines(
        CPU_KERNEL=f"kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(vec))){wide}"
    )
