// v_dot2_f32_f16, with which AMD's RDNA 2 adds two float16 products to a float in one instruction, dressed as a matrix
// unit (see unit.cl). Each of 32 work-items owns one row and two columns of a block. They exchange nothing, so the
// waves may have any size.

#pragma once
#include "amd.cl"

#define LANES 32
#define UNIT_M 8
#define UNIT_N 8
#define UNIT_K 2
#define UNIT_COLUMNS 2
#define LOAD_K 8
#define A_WORDS 4
#define B_WORDS 8

inline uint unit_row(uint lane, uint i) { return lane / 4; }

inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore4(*in_block(tile, first, unit_row(UNIT_LANE, 0), chunk), 0, to);
}
inline void load_b(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore4(*in_block(tile, first, UNIT_LANE % 4 * 2, chunk), 0, to);
    vstore4(*in_block(tile, first, UNIT_LANE % 4 * 2 + 1, chunk), 1, to);
}

inline void multiply(float *acc, const uint *a, const uint *b, uint part) {
    acc[0] = __builtin_amdgcn_fdot2(as_half2(a[part]), as_half2(b[part]), acc[0], false);
    acc[1] = __builtin_amdgcn_fdot2(as_half2(a[part]), as_half2(b[part + 4]), acc[1], false);
}
