// What every emulated matrix unit shares. An emulation defines a unit's instructions in plain sub-group operations, so
// that a CPU's driver can run the kernels on it. It needs sub-groups of the unit's size, with shuffles.
//
// Expects EMULATED_LANES, that size.

#pragma once
#include "../unroll.cl"

#define IS_EMULATED
#define MATRIX_KERNEL __attribute__((intel_reqd_sub_group_size(EMULATED_LANES)))
#define LANE get_sub_group_local_id()

// A CPU's compiler would take minutes over the unrolled loops.
#undef UNROLL
#define UNROLL ROLLED
#define OUT_OF_LINE static __attribute__((noinline))

enum { F16, BF16, TF32, S8, U8 };

// The i-th element of a word. A float holds each, and any sum of 32 products of bytes, exactly.
inline float element_of(uint word, uint i, int type) {
    return type == F16 ? vload_half(i, (const half *)&word) : type == BF16 ? as_float(word >> 16 * i << 16)
         : type == TF32 ? as_float(word & 0xFFFFE000) : type == S8 ? (char)(word >> 8 * i) : (uchar)(word >> 8 * i);
}

// Half number i of another lane's words. All lanes must ask for the same i.
inline float half_in_lane(const uint *words, uint lane, uint i, int type) {
    return element_of(sub_group_shuffle(words[i / 2], lane), i % 2, type);
}
