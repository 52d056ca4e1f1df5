// Intel's XMX and its block reads of local memory, emulated as the two extensions' texts describe them.

#pragma once
#include "emulation.cl"

// Element i of a block read lies i sub-groups beyond the lane's own.
#define BLOCK_READ(type, p) \
    (type##8)((p)[LANE], (p)[LANE + EMULATED_LANES], (p)[LANE + 2 * EMULATED_LANES], (p)[LANE + 3 * EMULATED_LANES], \
              (p)[LANE + 4 * EMULATED_LANES], (p)[LANE + 5 * EMULATED_LANES], (p)[LANE + 6 * EMULATED_LANES],        \
              (p)[LANE + 7 * EMULATED_LANES])
#define intel_sub_group_block_read8(p) BLOCK_READ(uint, p)
#define intel_sub_group_block_read_us8(p) BLOCK_READ(ushort, p)

// Word `row` of `a` holds the lane's part of that row of A: two halves with 8 lanes, and one with 16.
OUT_OF_LINE float8 intel_product(uint8 a, uint8 b, float8 sums, int type) {
    const uint per_lane = 16 / EMULATED_LANES;
    ROLLED for (uint row = 0; row < 8; row++)
        ROLLED for (uint k = 0; k < 16; k++)
            ((float *)&sums)[row] += half_in_lane((uint *)&a + row, k / per_lane, k % per_lane, type)
                                   * element_of(((uint *)&b)[k / 2], k % 2, type);
    return sums;
}
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, c) intel_product(as_uint8(convert_int8(a)), as_uint8(b), c, F16)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, c) intel_product(as_uint8(convert_int8(a)), as_uint8(b), c, BF16)
