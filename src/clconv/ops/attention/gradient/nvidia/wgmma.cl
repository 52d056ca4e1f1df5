// The products of this folder's flash.cl by Hopper's wgmma.
//
// Expects TILE_OWN, TILE_OTHER, GIVES_RESULT, GIVES_DV, RESULT_ACCS and DV_ACCS; and set_dots, add_dots, add_to_result
// and add_to_dv, from `wgmma_function`.

#pragma once
#include "../../nvidia/wgmma_tiles.cl"

// Of each row of the warpgroup's share of the own tile with each row of the other tile, as one group, which goes on running.
inline void start_dot_products(float *acc, local_address_t own, local_address_t others, int blocks) {
    const uint warpgroup = THREADS > WARPGROUP ? from_first_lane(get_local_id(0) / WARPGROUP) : 0;
    const ulong a = for_dot_products(own + warpgroup * PANEL_BYTES(64)), b = for_dot_products(others);
    fence_accumulators(acc, TILE_OTHER / 2);
    wgmma_fence();
    set_dots(acc, a, b);
    UNROLL for (int k = 1; k < blocks; k++) add_dots(acc, a + COLUMN_BLOCK(TILE_OWN, k), b + COLUMN_BLOCK(TILE_OTHER, k));
    wgmma_commit();
}

// It returns when they have ended.
inline void add_gradients(float *result, const uint *of_scores, local_address_t qk, float *of_values, const uint *weights, local_address_t gv) {
    const ulong first = for_weighted_rows(qk, TILE_OTHER), second = for_weighted_rows(gv, TILE_OTHER);
    fence_accumulators(result, GIVES_RESULT * RESULT_ACCS);
    fence_accumulators(of_values, GIVES_DV * DV_ACCS);
    wgmma_fence();
    UNROLL for (int k = 0; k < GIVES_RESULT * TILE_OTHER / 16; k++) add_to_result(result, of_scores + 4 * k, first + ROW_BLOCK(k));
    UNROLL for (int k = 0; k < GIVES_DV * TILE_OTHER / 16; k++) add_to_dv(of_values, weights + 4 * k, second + ROW_BLOCK(k));
    wgmma_commit();
    AWAIT_PRODUCTS(0, result, GIVES_RESULT * RESULT_ACCS);
    fence_accumulators(of_values, GIVES_DV * DV_ACCS);
}
