// v_mfma_f32_16x16x16_f16, the matrix unit of AMD's CDNA, in waves of 64. unit.cl gives the contract.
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
    const half4 rows = as_half4(vload2(part, a)), columns = as_half4(vload2(part, b));
    vstore4(__builtin_amdgcn_mfma_f32_16x16x16f16(rows, columns, vload4(0, acc), 0, 0, 0), 0, acc);
}

inline uint unit_row(uint lane, uint i) { return lane / 16 * 4 + i; }
