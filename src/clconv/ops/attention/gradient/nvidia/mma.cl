// The products of this folder's flash.cl by mma.sync.
//
// Expects TILE_OWN, TILE_OTHER, GIVES_RESULT and GIVES_DV.

#pragma once
#include "../../nvidia/mma_tiles.cl"

// Of each row of the warp's share of the own tile with each row of the other tile. The accumulators must be zero.
inline void start_dot_products(float *acc, local_address_t own, local_address_t others, int blocks) {
    const uint lane = get_local_id(0) % WARP, row = get_local_id(0) / WARP * FRAGMENT_M + a_load_row(lane);
    UNROLL for (int k = 0; k < blocks; k++) {
        uint a[4];
        load_fragment(a, own + chunk_offset(TILE_OWN, row, 2 * k + a_load_chunk(lane)));
        add_dot_products(acc, a, others, TILE_OTHER, k);
    }
}

inline void add_gradients(float *result, const uint *of_scores, local_address_t qk, float *of_values, const uint *weights, local_address_t gv) {
    if (GIVES_RESULT) add_weighted_rows(result, of_scores, qk, TILE_OTHER, KEY_BLOCKS);
    if (GIVES_DV) add_weighted_rows(of_values, weights, gv, TILE_OTHER, VALUE_BLOCKS);
}
