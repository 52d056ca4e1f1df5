// Intel's XMX in sub-groups of 16, as on Xe2 and Xe-HPC. A lane holds one half of each row of A.
// On Xe-HPG this compiles without an error and without the instruction, which only the self-test shows.

#pragma once
#define LANES 16
#define A_WORDS 4
#include "xmx.cl"

inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore4(as_uint4(intel_sub_group_block_read_us8((const local ushort *)(tile + chunk_at(first, chunk, rows)))), 0, to);
}

inline void multiply(float *acc, const uint *a, const uint *b, uint part) {
    vstore8(XMX_PRODUCT(as_short8(vload4(0, a)), as_int8(vload8(0, b)), vload8(0, acc)), 0, acc);
}
