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

// Half number i of another lane's words. All lanes must ask for the same i.
inline float half_in_lane(const uint *words, uint lane, uint i) {
    const uint word = sub_group_shuffle(words[i / 2], lane);
    return vload_half(i % 2, (const half *)&word);
}
