// mma.sync.m16n8k8, the matrix unit of NVIDIA's Turing. fragments.cl gives its layout, and unit.cl the contract.
// Its bfloat16 form needs Ampere.

#pragma once
#include "fragments.cl"
#include "ldmatrix.cl"
#include "unit.cl"

#define LANES 32
#define UNIT_M 16
#define UNIT_N 8
#define UNIT_K 8
#define UNIT_COLUMNS 2
#define LOAD_K 32
#define A_WORDS 8
#define B_WORDS 4
#define UNIT_KERNEL

#ifndef IS_EMULATED
#define MMA_K8(type) \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) : "r"(upper_rows), "r"(lower_rows), "r"(b))
inline void mma_f16_k8(float *acc, uint upper_rows, uint lower_rows, uint b) { MMA_K8("f16"); }
inline void mma_bf16_k8(float *acc, uint upper_rows, uint lower_rows, uint b) { MMA_K8("bf16"); }
#endif

#ifdef IS_BFLOAT16
#define mma_k8 mma_bf16_k8
#else
#define mma_k8 mma_f16_k8
#endif

inline uint chunk_at(uint row, uint chunk, uint rows) { return swizzled_chunk(row, chunk); }

inline void load_b(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    load_fragment(to, LOCAL_ADDRESS(in_block(tile, first, UNIT_LANE % 8, chunk + UNIT_LANE / 8)));
}
// The instruction takes A in a pair of neighbouring registers, so each ldmatrix brings both rows of two pairs.
inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    const uint row = a_load_row(UNIT_LANE), own = chunk + a_load_chunk(UNIT_LANE);
    load_fragment(to, LOCAL_ADDRESS(in_block(tile, first, row, own)));
    load_fragment(to + 4, LOCAL_ADDRESS(in_block(tile, first, row, own + 2)));
}

inline void multiply(float *acc, const uint *a, const uint *b, uint part) { mma_k8(acc, a[2 * part], a[2 * part + 1], b[part]); }
inline uint unit_row(uint lane, uint i) { return acc_row(lane, acc_index(i, 0)); }
