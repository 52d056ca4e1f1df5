// v_wmma_f32_16x16x16_f16 and _bf16, the matrix unit of AMD's RDNA 3, in waves of 32. unit.cl gives the contract.
// A lane holds all of K for one row of A and one column of B. Lanes 16 to 31 must repeat lanes 0 to 15.

#pragma once
#include "amd.cl"

#define LANES 32
#define UNIT_M 16
#define UNIT_N 16
#define UNIT_K 16
#define UNIT_COLUMNS 1
#define LOAD_K 16
#define A_WORDS 8
#define B_WORDS 8

inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore4(*in_block(tile, first, UNIT_LANE % 16, chunk), 0, to);
    vstore4(*in_block(tile, first, UNIT_LANE % 16, chunk + 1), 1, to);
}
#define load_b load_a

inline void multiply(float *acc, const uint *a, const uint *b, uint part) {
    const uint8 rows = vload8(0, a), columns = vload8(0, b);
#ifdef IS_BFLOAT16
    vstore8(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as_short16(rows), as_short16(columns), vload8(0, acc)), 0, acc);
#else
    vstore8(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(rows), as_half16(columns), vload8(0, acc)), 0, acc);
#endif
}

inline uint unit_row(uint lane, uint i) { return 2 * i + lane / 16; }
