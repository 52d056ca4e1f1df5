// The two products of flash.cl by mma.sync.

#pragma once
#include "mma_tiles.cl"
#include "softmax.cl"

inline void start_scores(float *scores, const uint *queries, local_address_t keys) {
    EACH_SCORE scores[i] = 0;
    UNROLL for (int k = 0; k < KEY_BLOCKS; k++) add_dot_products(scores, queries + 4 * k, keys, TILE_KEYS, k);
}

inline void start_outputs(float *outputs, const uint *weights, local_address_t values) {
    add_weighted_rows(outputs, weights, values, TILE_KEYS, VALUE_BLOCKS);
}
