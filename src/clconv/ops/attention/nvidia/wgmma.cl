// The two products of flash.cl by Hopper's wgmma. Each is one group, which goes on running after its function returns.
//
// Expects set_scores, add_scores and add_outputs, from `wgmma_function`.

#pragma once
#include "softmax.cl"

// Waits until only the last `running` products are left. The `count` accumulators of the one before may then be used.
#define AWAIT_PRODUCTS(running, acc, count) WGMMA_WAIT(running); fence_accumulators(acc, count)

// Makes a work-item's finished copies visible to wgmma.
inline void publish_stage() { fence_async_proxy(); }

inline void start_scores(float *scores, const uint *queries, local_address_t keys) {
    const ulong matrix = opaque_descriptor(matrix_descriptor(keys, 16));
    fence_accumulators(scores, SCORES);
    wgmma_fence();
    set_scores(scores, queries, matrix);
    UNROLL for (int k = 1; k < KEY_BLOCKS; k++) add_scores(scores, queries + 4 * k, matrix + k / 4 * (PANEL_BYTES / 16) + k % 4 * 2);
    wgmma_commit();
}

inline void start_outputs(float *outputs, const uint *weights, local_address_t values) {
    const ulong matrix = opaque_descriptor(matrix_descriptor(values, PANEL_BYTES));
    fence_accumulators(outputs, OUTPUTS);
    wgmma_fence();
    UNROLL for (int k = 0; k < TILE_KEYS / 16; k++) add_outputs(outputs, weights + 4 * k, matrix + k * 128);
    wgmma_commit();
}
