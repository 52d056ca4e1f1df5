// Converts bfloat16, for which OpenCL C has no type: its 16 bits are the upper half of a float's.
// Defines widen_bf16 and narrow_bf16 for one element, and widen_bf16x2 to narrow_bf16x16 for vectors.

#pragma once

// Adding just under half a unit, and the last bit that is kept, rounds to nearest even. That sum could turn a NaN into
// an infinity or a zero, so a NaN gets its quiet bit instead.
#define DEFINE_BFLOAT16(WIDEN, NARROW, FLOATS, WORDS, SHORTS)                                  \
    inline FLOATS WIDEN(SHORTS bits) { return as_##FLOATS(convert_##WORDS(bits) << 16); }      \
    inline SHORTS NARROW(FLOATS v) {                                                           \
        const WORDS bits = as_##WORDS(v), rounded = bits + 0x7FFFu + (bits >> 16 & 1u);        \
        return convert_##SHORTS((v != v ? bits | 0x400000u : rounded) >> 16);                  \
    }
DEFINE_BFLOAT16(widen_bf16, narrow_bf16, float, uint, ushort)
DEFINE_BFLOAT16(widen_bf16x2, narrow_bf16x2, float2, uint2, ushort2)
DEFINE_BFLOAT16(widen_bf16x4, narrow_bf16x4, float4, uint4, ushort4)
DEFINE_BFLOAT16(widen_bf16x8, narrow_bf16x8, float8, uint8, ushort8)
DEFINE_BFLOAT16(widen_bf16x16, narrow_bf16x16, float16, uint16, ushort16)

// As vload_half and vstore_half, and their forms for vectors.
#define vload_bf16(i, p) widen_bf16((p)[i])
#define vload_bf16x2(i, p) widen_bf16x2(vload2(i, p))
#define vload_bf16x4(i, p) widen_bf16x4(vload4(i, p))
#define vload_bf16x8(i, p) widen_bf16x8(vload8(i, p))
#define vload_bf16x16(i, p) widen_bf16x16(vload16(i, p))
#define vstore_bf16(v, i, p) (void)((p)[i] = narrow_bf16(v))
#define vstore_bf16x2(v, i, p) vstore2(narrow_bf16x2(convert_float2(v)), i, p)
#define vstore_bf16x4(v, i, p) vstore4(narrow_bf16x4(convert_float4(v)), i, p)
#define vstore_bf16x8(v, i, p) vstore8(narrow_bf16x8(convert_float8(v)), i, p)
#define vstore_bf16x16(v, i, p) vstore16(narrow_bf16x16(convert_float16(v)), i, p)
