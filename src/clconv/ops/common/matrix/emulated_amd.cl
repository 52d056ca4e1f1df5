// Clang's builtins for AMD's units, emulated. They follow the layouts in AMD's ISA manuals, from an element to the lane
// and the register that hold it. The units' own files go the other way round, so that each checks the other.

#pragma once
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#include "emulation.cl"

enum { GFX11, GFX12, CDNA };

// Element k of a row of A, or of a column of B. On RDNA 3 each half of the wave reads its own copy.
inline float amd_element(const uint *words, uint row, uint k, int unit, int type) {
    if (unit == GFX11) return half_in_lane(words, LANE / 16 * 16 + row, k, type);
    if (unit == GFX12) return half_in_lane(words, k / 4 % 2 * 16 + row, k / 8 * 4 + k % 4, type);
    return half_in_lane(words, k / 4 * 16 + row, k % 4, type);
}

OUT_OF_LINE float8 amd_product(uint8 a, uint8 b, float8 sums, int unit, int type) {
    for (uint i = 0; i < (unit == CDNA ? 4 : 8); i++) {
        const uint row = unit == GFX11 ? 2 * i + LANE / 16 : LANE / 16 * (unit == GFX12 ? 8 : 4) + i;
        for (uint k = 0; k < 16; k++)
            ((float *)&sums)[i] += amd_element((uint *)&a, row, k, unit, type) * amd_element((uint *)&b, LANE % 16, k, unit, type);
    }
    return sums;
}

#define ON_GFX11(a, b, c, type) amd_product(as_uint8(a), as_uint8(b), c, GFX11, type)
#define ON_GFX12(a, b, c, type) amd_product((uint8)(as_uint4(a), (uint4)0), (uint8)(as_uint4(b), (uint4)0), c, GFX12, type)
#define ON_CDNA(a, b, c, type) \
    amd_product((uint8)(as_uint2(a), 0, 0, (uint4)0), (uint8)(as_uint2(b), 0, 0, (uint4)0), (float8)(c, (float4)0), CDNA, type).lo

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) ON_GFX11(a, b, c, F16)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) ON_GFX11(a, b, c, BF16)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c) ON_GFX12(a, b, c, F16)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c) ON_GFX12(a, b, c, BF16)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, cbsz, abid, blgp) ON_CDNA(a, b, c, F16)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, cbsz, abid, blgp) ON_CDNA(a, b, c, BF16)
#define __builtin_amdgcn_fdot2(a, b, c, clamps) ((c) + dot(convert_float2(a), convert_float2(b)))
