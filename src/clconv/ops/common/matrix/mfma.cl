// v_mfma_f32_16x16x16_f16 and _bf16, the matrix unit of AMD's CDNA, in waves of 64. unit.cl gives the contract.
// Each quarter of the wave loads one chunk of K, for two instructions. That reorders K, but alike for A and B.

#pragma once
#include "amd.cl"

#define LANES 64
#define UNIT_M 16
#define UNIT_N 16
#define UNIT_K 16
#define UNIT_COLUMNS 1
#define LOAD_K 32
#define A_WORDS 4
#define B_WORDS 4

inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore4(*in_block(tile, first, UNIT_LANE % 16, chunk + UNIT_LANE / 16), 0, to);
}
#define load_b load_a

inline void multiply(float *acc, const uint *a, const uint *b, uint part) {
    const uint2 rows = vload2(part, a), columns = vload2(part, b);
    float4 sums = vload4(0, acc);
#if !defined(IS_BFLOAT16)
    sums = __builtin_amdgcn_mfma_f32_16x16x16f16(as_half4(rows), as_half4(columns), sums, 0, 0, 0);
#elif defined(__gfx908__)  // the first CDNA takes half as much K in bfloat16
    sums = __builtin_amdgcn_mfma_f32_16x16x8bf16(as_short2(rows.x), as_short2(columns.x), sums, 0, 0, 0);
    sums = __builtin_amdgcn_mfma_f32_16x16x8bf16(as_short2(rows.y), as_short2(columns.y), sums, 0, 0, 0);
#else
    sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as_short4(rows), as_short4(columns), sums, 0, 0, 0);
#endif
    vstore4(sums, 0, acc);
}

inline uint unit_row(uint lane, uint i) { return lane / 16 * 4 + i; }
