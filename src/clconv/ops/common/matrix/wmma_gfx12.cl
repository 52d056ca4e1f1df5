// v_wmma_f32_16x16x16_f16 and _bf16, the matrix unit of AMD's RDNA 4, in waves of 32. unit.cl gives the contract.
// Each half of the wave holds one chunk of K. That is not the instruction's own order of K, but A and B agree on it.

#pragma once
#include "amd.cl"

#define LANES 32
#define UNIT_M 16
#define UNIT_N 16
#define UNIT_K 16
#define UNIT_COLUMNS 1
#define LOAD_K 16
#define A_WORDS 4
#define B_WORDS 4

inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore4(*in_block(tile, first, UNIT_LANE % 16, chunk + UNIT_LANE / 16), 0, to);
}
#define load_b load_a

inline void multiply(float *acc, const uint *a, const uint *b, uint part) {
    const uint4 rows = vload4(0, a), columns = vload4(0, b);
#ifdef IS_BFLOAT16
    vstore8(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(as_short8(rows), as_short8(columns), vload8(0, acc)), 0, acc);
#else
    vstore8(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(rows), as_half8(columns), vload8(0, acc)), 0, acc);
#endif
}

inline uint unit_row(uint lane, uint i) { return lane / 16 * 8 + i; }
