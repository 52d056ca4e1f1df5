"""The source of `vectors.cl`, with the accesses that suit a device, and of activations on its vectors."""

import math

from ..core import source
from ..core.activation import NAMED, Activation, BuiltIn, scalar_expression
from ..core.capabilities import Capabilities
from ..core.layout import DType, Layout
from ..core.source import FLOAT16

WIDTHS = (2, 4, 8, 16)

_HALF_PAIRS = """
inline uint pack_halves(float2 v) { uint bits; vstore_half2(v, 0, (half *)&bits); return bits; }
inline float2 unpack_halves(uint bits) { return vload_half2(0, (const half *)&bits); }
"""
_HALF_PAIRS_IN_PTX = """
inline uint pack_halves(float2 v) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(v.y), "f"(v.x));
    return bits;
}
inline float2 unpack_halves(uint bits) {
    float low, high;
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
        : "=f"(low), "=f"(high) : "r"(bits));
    return (float2)(low, high);
}
"""
_RELU_IN_PTX = 'sum1 y; asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(y) : "f"(x)); return y;'


def has_ampere_ptx(device: Capabilities) -> bool:
    """Whether inline PTX may use what came with `mma.sync`, such as packed conversions."""
    return device.has("ptx") and device.has("mma")


def half_source(device: Capabilities) -> str:
    """`halves.cl`, for a GPU."""
    return (_HALF_PAIRS_IN_PTX if has_ampere_ptx(device) else _HALF_PAIRS) + source.include(
        __file__, "halves.cl"
    )


def vector_source(dtype: DType, device: Capabilities) -> str:
    """`source.float_types` and `vectors.cl`. A GPU's wide accesses must be aligned; a CPU's need not be."""
    text = source.float_types(dtype)
    is_packed = dtype == FLOAT16 and device.kind == "gpu"
    if is_packed:
        text += half_source(device)
    for n in WIDTHS:
        # A raw vector is what one access moves.
        raw, widen, narrow = (
            (f"bits{n}", f"unpack_halves{n}", f"pack_halves{n}") if is_packed else (f"sum{n}", "", "")
        )
        load, store = f"(*(const global {raw} *)(p))", f"*(global {raw} *)(p) = {narrow}(v)"
        if device.kind == "cpu":
            load, store = f"load{n}(p)", f"store{n}(v, p)"
        text += f"typedef {raw} raw{n};\n#define LOAD_RAW{n}(p) {load}\n#define FROM_RAW{n}(v) {widen}(v)\n"
        text += f"#define STORE_WHOLE{n}(v, p) {store}\n"
    return text + source.include(__file__, "vectors.cl")


def lanes(layout: Layout, axis: int, device: Capabilities, starts_every: int = 0) -> int:
    """The `lanes` of accesses along `axis`. A vector starts at a multiple of its width, plus any of `starts_every`."""
    if layout.strides[axis] != 1:
        return 1
    if device.kind == "cpu":
        return max(WIDTHS)
    return math.gcd(layout.vector_bytes(axis) // layout.dtype.itemsize, starts_every)


def activation_source(activation: Activation, *, in_ptx: bool = False) -> str:
    """Defines `activate1` to `activate16`, each of `(x, slope)`. `in_ptx` needs Ampere, and sums in float32."""
    expression = scalar_expression(activation)
    is_ptx = in_ptx and activation == NAMED["relu"]  # one instruction for two
    body = _RELU_IN_PTX if is_ptx else f"return ({expression});"
    text = f"inline sum1 activate1(const sum1 x, const sum1 slope) {{ {body} }}\n"
    for n in WIDTHS:
        # A user's expression is about scalars: on vectors, a true comparison is -1.
        halves = f"(sum{n})(activate{n // 2}(x.lo, slope.lo), activate{n // 2}(x.hi, slope.hi))"
        body = expression if isinstance(activation, BuiltIn) and not is_ptx else halves
        text += f"inline sum{n} activate{n}(const sum{n} x, const sum{n} slope) {{ return {body}; }}\n"
    return text
