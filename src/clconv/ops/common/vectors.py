"""The source of `vectors.cl`, with the accesses that suit a device, and of activations on its vectors."""

import math

from ...core import access, source
from ...core.access import WIDTHS
from ...core.activation import NAMED, Activation, BuiltIn, scalar_expression
from ...core.capabilities import Capabilities
from ...core.layout import DType, Layout

_RELU_IN_PTX = 'acc1 y; asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(y) : "f"(x)); return y;'


def has_ampere_ptx(device: Capabilities) -> bool:
    """Whether inline PTX may use what came with `mma.sync`, such as packed conversions."""
    return device.has("ptx") and device.has("mma")


def vector_source(dtype: DType, device: Capabilities) -> str:
    """`access.float_types` and `vectors.cl`. A GPU's wide accesses must be aligned; a CPU's need not be."""
    text = access.float_types(dtype)
    if device.kind == "gpu":
        text += access.packing_source(dtype, in_ptx=has_ampere_ptx(device))
    for n in WIDTHS:
        # A raw vector is what one access moves. A CPU's is widened as it is loaded.
        if device.kind == "gpu":
            raw, widened = access.raw_type(dtype, n), access.from_raw(dtype, "v", n)
            load, store = access.load_raw(dtype, "p", n), access.store_aligned(dtype, "v", "p", n)
        else:
            raw, widened = f"acc{n}", "(v)"
            load, store = access.load(dtype, "p", n), access.store(dtype, "v", "p", n)
        text += f"typedef {raw} raw{n};\n#define LOAD_RAW{n}(p) {load}\n#define FROM_RAW{n}(v) {widened}\n"
        text += f"#define STORE_WHOLE{n}(v, p) {store}\n"
    return text + source.include(__file__, "vectors.cl")


def lanes(layout: Layout, axis: int, device: Capabilities, starts_every: int = 0) -> int:
    """The `lanes` of vectors.cl: the most elements along `axis` that one aligned access may take.

    A vector starts at a multiple of its width, plus any multiple of `starts_every`.
    """
    if layout.strides[axis] != 1:
        return 1
    if device.kind == "cpu":
        return max(WIDTHS)
    return math.gcd(layout.vector_bytes(axis) // layout.dtype.itemsize, starts_every)


def activation_source(activation: Activation, *, in_ptx: bool = False) -> str:
    """Defines `activate1` to `activate16`, each of `(x, slope)`. `in_ptx` needs Ampere, and float32 accumulators."""
    expression = scalar_expression(activation)
    is_ptx = in_ptx and activation == NAMED["relu"]  # max.NaN replaces a compare and a select
    body = _RELU_IN_PTX if is_ptx else f"return ({expression});"
    text = f"inline acc1 activate1(const acc1 x, const acc1 slope) {{ {body} }}\n"
    for n in WIDTHS:
        # A user's expression is about scalars: on vectors, a true comparison is -1.
        halves = f"(acc{n})(activate{n // 2}(x.lo, slope.lo), activate{n // 2}(x.hi, slope.hi))"
        body = expression if isinstance(activation, BuiltIn) and not is_ptx else halves
        text += f"inline acc{n} activate{n}(const acc{n} x, const acc{n} slope) {{ return {body}; }}\n"
    return text
