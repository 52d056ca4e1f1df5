// Products of a warp's 16 rows, as fragments of A, with a tile of tiles.cl, by mma.sync.
//
// Expects mma_operands, the unit's product for the data's type.

#pragma once
#include "tiles.cl"

// The products have ended when they return, so nothing need be awaited.
#define AWAIT_PRODUCTS(running, acc, count)
inline void publish_stage() {}

// Adds to acc[m][n] the dot product of A's row m and the tile's row n, over the k-th block of 16 columns. `a` has that block.
inline void add_dot_products(float *acc, const uint *a, local_address_t tile, int rows, int k) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int n = 0; n < rows / 16; n++) {
        uint b[4];
        load_fragment(b, tile + n * 16 * 128 + chunk_offset(rows, b_load_row(lane), 2 * k + b_load_chunk(lane)));
        mma_operands(acc + 8 * n, a, b[0], b[1]);
        mma_operands(acc + 8 * n + 4, a, b[2], b[3]);
    }
}

// Adds the product of the weights and a tile that is so many blocks of 16 columns wide.
inline void add_weighted_rows(float *acc, const uint *weights, local_address_t tile, int rows, int blocks) {
    const uint lane = get_local_id(0) % WARP;
    UNROLL for (int k = 0; k < rows / 16; k++)
        UNROLL for (int n = 0; n < blocks; n++) {
            uint b[4];
            const uint offset = chunk_offset(rows, transposed_b_load_row(lane), 2 * n + transposed_b_load_chunk(lane));
            load_fragment_transposed(b, tile + k * 16 * 128 + offset);
            mma_operands(acc + 8 * n, weights + 4 * k, b[0], b[1]);
            mma_operands(acc + 8 * n + 4, weights + 4 * k, b[2], b[3]);
        }
}
