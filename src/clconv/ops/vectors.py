"""The source of `vectors.cl`, with the accesses that suit a device, and of activations on its vectors."""

import math

from ..core import source
from ..core.activation import Activation, BuiltIn, scalar_expression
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
_HALF_VECTORS = """
#define pack_halves2 pack_halves
#define unpack_halves2 unpack_halves
typedef uint bits2; typedef uint2 bits4; typedef uint4 bits8; typedef uint8 bits16;
#define DEFINE_HALVES(N, HALF) \\
    inline bits##N pack_halves##N(float##N v) { return (bits##N)(pack_halves##HALF(v.lo), pack_halves##HALF(v.hi)); } \\
    inline float##N unpack_halves##N(bits##N b) { \\
        return (float##N)(unpack_halves##HALF(b.lo), unpack_halves##HALF(b.hi)); \\
    }
DEFINE_HALVES(4, 2)
DEFINE_HALVES(8, 4)
DEFINE_HALVES(16, 8)
"""


def vector_source(dtype: DType, device: Capabilities) -> str:
    """`source.float_types` and `vectors.cl`. A GPU's wide accesses must be aligned; a CPU's need not be."""
    text = source.float_types(dtype)
    if device.kind == "cpu":
        load, store = "load{n}(p)", "store{n}(v, p)"
    elif dtype == FLOAT16:
        text += (_HALF_PAIRS_IN_PTX if device.has("mma") else _HALF_PAIRS) + _HALF_VECTORS
        load, store = (
            "unpack_halves{n}(*(const global bits{n} *)(p))",
            "*(global bits{n} *)(p) = pack_halves{n}(v)",
        )
    else:
        load, store = "(*(const global sum{n} *)(p))", "*(global sum{n} *)(p) = (v)"
    for n in WIDTHS:
        text += (
            f"#define LOAD_WHOLE{n}(p) {load.format(n=n)}\n#define STORE_WHOLE{n}(v, p) {store.format(n=n)}\n"
        )
    return text + source.read(__file__, "vectors.cl")


def lanes(layout: Layout, axis: int, device: Capabilities, starts_every: int = 0) -> int:
    """The `lanes` of accesses along `axis`. A vector starts at a multiple of its width, plus any of `starts_every`."""
    if layout.strides[axis] != 1:
        return 1
    if device.kind == "cpu":
        return max(WIDTHS)
    return math.gcd(layout.vector_bytes(axis) // layout.dtype.itemsize, starts_every)


def activation_source(activation: Activation) -> str:
    """Defines `activate1` to `activate16`, each of `(x, slope)`."""
    expression = scalar_expression(activation)
    text = f"inline sum1 activate1(const sum1 x, const sum1 slope) {{ return ({expression}); }}\n"
    for n in WIDTHS:
        # A user's expression is about scalars: on vectors, a true comparison is -1.
        halves = f"(sum{n})(activate{n // 2}(x.lo, slope.lo), activate{n // 2}(x.hi, slope.hi))"
        body = expression if isinstance(activation, BuiltIn) else halves
        text += f"inline sum{n} activate{n}(const sum{n} x, const sum{n} slope) {{ return {body}; }}\n"
    return text
