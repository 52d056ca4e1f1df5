// The two products of flash.cl by mma.sync. They have ended when they return, so nothing need be awaited.
//
// Expects mma_operands, the unit's product for the data's type.

#pragma once
#include "softmax.cl"

#define AWAIT_PRODUCTS(running, acc, count)
inline void publish_stage() {}

inline void start_scores(float *scores, const uint *queries, local_address_t keys) {
    const uint lane = get_local_id(0) % WARP;
    EACH_SCORE scores[i] = 0;
    UNROLL for (int k = 0; k < KEY_BLOCKS; k++)
        UNROLL for (int n = 0; n < TILE_KEYS / 16; n++) {
            uint b[4];
            load_fragment(b, keys + n * 16 * 128 + chunk_offset(b_load_row(lane), 2 * k + b_load_chunk(lane)));
            mma_operands(scores + 8 * n, queries + 4 * k, b[0], b[1]);
            mma_operands(scores + 8 * n + 4, queries + 4 * k, b[2], b[3]);
        }
}

inline void start_outputs(float *outputs, const uint *weights, local_address_t values) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int k = 0; k < TILE_KEYS / 16; k++)
        UNROLL for (int n = 0; n < VALUE_BLOCKS; n++) {
            uint b[4];
            const uint offset = chunk_offset(transposed_b_load_row(lane), 2 * n + transposed_b_load_chunk(lane));
            load_fragment_transposed(b, values + k * 16 * 128 + offset);
            mma_operands(outputs + 8 * n, weights + 4 * k, b[0], b[1]);
            mma_operands(outputs + 8 * n + 4, weights + 4 * k, b[2], b[3]);
        }
}
