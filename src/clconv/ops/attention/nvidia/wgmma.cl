// The two products of flash.cl by Hopper's wgmma. Each is one group, which goes on running after its function returns.
//
// Expects set_scores, add_scores and add_outputs, from `wgmma_function`.

#pragma once
#include "softmax.cl"
#include "wgmma_tiles.cl"

inline void start_scores(float *scores, const uint *queries, local_address_t keys) {
    const ulong matrix = for_dot_products(keys);
    fence_accumulators(scores, SCORES);
    wgmma_fence();
    set_scores(scores, queries, matrix);
    UNROLL for (int k = 1; k < KEY_BLOCKS; k++) add_scores(scores, queries + 4 * k, matrix + COLUMN_BLOCK(TILE_KEYS, k));
    wgmma_commit();
}

inline void start_outputs(float *outputs, const uint *weights, local_address_t values) {
    const ulong matrix = for_weighted_rows(values, TILE_KEYS);
    fence_accumulators(outputs, OUTPUTS);
    wgmma_fence();
    UNROLL for (int k = 0; k < TILE_KEYS / 16; k++) add_outputs(outputs, weights + 4 * k, matrix + ROW_BLOCK(k));
    wgmma_commit();
}
