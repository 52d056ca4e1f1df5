// What both forms of Intel's XMX share (cl_intel_subgroup_matrix_multiply_accumulate). unit.cl gives the contract.
// A lane holds all of K for one column of B, and that column's eight accumulators. Each row of A is spread over the
// lanes, which is how a block read delivers it (cl_intel_subgroup_local_block_io).
//
// Expects LANES.

#pragma once
#include "unit.cl"

#define UNIT_M 8
#define UNIT_N LANES
#define UNIT_K 16
#define UNIT_COLUMNS 1
#define LOAD_K 16
#define B_WORDS 8
// With half the hardware threads on a vector engine, each has 256 registers.
#define UNIT_KERNEL __attribute__((intel_reqd_sub_group_size(LANES), annotate("num-thread-per-eu 4")))

#ifdef IS_BFLOAT16
#define XMX_PRODUCT intel_sub_group_bf16_bf16_matrix_mad_k16
#else
#define XMX_PRODUCT intel_sub_group_f16_f16_matrix_mad_k16
#endif

// A block read takes contiguous memory, so a tile lies in panels of UNIT_K.
inline uint chunk_at(uint row, uint chunk, uint rows) { return (chunk / 2 * rows + row) * 2 + chunk % 2; }

inline void load_b(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore8(*(const local uint8 *)(tile + chunk_at(first + UNIT_LANE, chunk, rows)), 0, to);
}

inline uint unit_row(uint lane, uint i) { return i; }
