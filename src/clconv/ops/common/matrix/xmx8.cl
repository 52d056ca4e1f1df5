// Intel's XMX in sub-groups of 8, as on Xe-HPG. A lane holds two halves of each row of A.

#pragma once
#define LANES 8
#define A_WORDS 8
#include "xmx.cl"

inline void load_a(uint *to, const local uint4 *tile, uint rows, uint first, uint chunk) {
    vstore8(intel_sub_group_block_read8((const local uint *)(tile + chunk_at(first, chunk, rows))), 0, to);
}

inline void multiply(float *acc, const uint *a, const uint *b, uint part) {
    vstore8(XMX_PRODUCT(as_int8(vload8(0, a)), as_int8(vload8(0, b)), vload8(0, acc)), 0, acc);
}
