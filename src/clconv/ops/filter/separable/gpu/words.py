"""The definitions that words.cl expects, and the limits of the kernels that are built on it."""

import math

import numpy as np

from .....core import access, source
from .....core.capabilities import Capabilities
from .....core.element_types import ELEMENT_TYPES, FLOAT32, STORAGE_ONLY, c_name, is_bfloat16
from ....common.vectors import has_ampere_ptx
from ... import elements
from ..passes import float_refusal
from ..problem import PlaneProblem, row_alignment

MAX_CHANNELS = 4

_PTX = """inline uint permute(uint a, uint b, uint picks) {
    uint picked;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(a), "r"(b), "r"(picks));
    return picked;
}
#define prefetch_line(p) asm volatile("prefetch.global.L2 [%0];" : : "l"(p))
#define reciprocal native_recip
"""
# Elsewhere native_recip may have only 12 bits.
_PORTABLE = """inline uint permute(uint a, uint b, uint picks) {
    uint picked = 0;
    UNROLL for (int i = 0; i < 4; i++, picks >>= 4) picked |= ((picks & 4 ? b : a) >> 8 * (picks & 3) & 255) << 8 * i;
    return picked;
}
#define prefetch_line(p)
#define reciprocal(x) (1 / (x))
"""
# From compute capability 8.6 on, each pair becomes one instruction.
_PTX_BYTES = """inline uint push_bytes(float low, float high, uint above) {
    uint bytes;
    asm("{ .reg .s32 a, b; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.pack.sat.u8.s32.b32 %0, b, a, %3; }"
        : "=r"(bytes) : "f"(low), "f"(high), "r"(above));
    return bytes;
}
#define four_bytes(values, bits) push_bytes(values[0], values[1], push_bytes(values[2], values[3], 0))
"""
_PORTABLE_BYTES = "#define four_bytes(values, bits) pick_bytes(bits, 0)\n"


def refusal(problem: PlaneProblem, device: Capabilities) -> str | None:
    given = problem.input.dtype
    if device.kind != "gpu":
        return "is in this form for GPUs"
    if problem.acc_type != FLOAT32 or (given.itemsize > 2 and given != FLOAT32):
        return f"cannot take {given} to {problem.output.dtype}"
    if problem.channels > MAX_CHANNELS:
        return f"takes at most {MAX_CHANNELS} channels"
    if not elements.holds(given, problem.fill):
        return f"needs a cval that {given} can hold"
    return float_refusal(problem)


def front(problem: PlaneProblem, device: Capabilities, *, as_denormals: bool = False) -> str:
    """The source that precedes words.cl: the layouts' constants, and helpers in PTX or in portable C.

    `permute` picks four of two words' bytes, as PTX's `prmt` does. `bits_of` gives a result in a word's low bytes,
    and `four_bytes` packs four. The others are `load_from_word`, `prefetch_line` and `reciprocal`.
    """
    given, result = problem.input.dtype, problem.output.dtype
    constants = source.defines(
        CHANNELS=problem.channels,
        INPUT_ALIGNMENT=row_alignment(problem.input),
        OUTPUT_ALIGNMENT=math.gcd(row_alignment(problem.output), problem.line * result.itemsize),
        AS_DENORMALS=as_denormals,
        INPUT_IS_STORAGE_ONLY=given in STORAGE_ONLY,
        INPUT_IS_SIGNED=given.kind == "i",
        input_bits=ELEMENT_TYPES[given].bits_name,
        output_bits=ELEMENT_TYPES[result].bits_name,
    )
    element = access.load(given, f"(const private {c_name(given)} *)&word", index="i")
    if is_bfloat16(given):  # C's aliasing rules forbid reading the word through a pointer to ushort
        element = "as_float((word) >> 16 * (i) << 16)"
    constants += f"#define load_from_word(word, i) {element}\n"
    if result in STORAGE_ONLY:
        store = access.store(result, "v", f"(private {c_name(result)} *)&bits")
        bits = f"inline uint bits_of(float v) {{ output_bits bits; {store}; return bits; }}\n"
    elif result.kind == "b":
        bits = source.defines(bits_of="narrow")
    else:
        bits = f"#define bits_of(v) as_uint({'v' if result.kind == 'f' else 'in_mantissa(v)'})\n"
    helpers = _PTX if device.has("ptx") else _PORTABLE
    packing = _PTX_BYTES if has_ampere_ptx(device) and result == np.uint8 else _PORTABLE_BYTES
    return constants + helpers + packing + bits


def reads_denormals(problem: PlaneProblem, device: Capabilities) -> bool:
    """Whether unsigned integers are read as denormal floats, unconverted. NVIDIA multiplies those at full rate."""
    return device.has("ptx") and problem.input.dtype.kind == "u" and problem.stays_in_range


def fill_word(problem: PlaneProblem) -> np.uint32:
    """A word whose every element is the fill."""
    dtype = problem.input.dtype
    with np.errstate(over="ignore"):
        return np.uint32(np.full(4 // dtype.itemsize, problem.fill).astype(dtype).view(np.uint32)[0])
