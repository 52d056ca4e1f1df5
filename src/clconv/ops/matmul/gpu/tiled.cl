// Batched GEMM by plain multiply-adds, y = a b, for any strides and every float type.
//
// Expects the constants of tiles.cl and fma_loop.cl; BLOCK_K, the length of one block of a long sum, or 0; and
// REGISTER_FILE.

#include "../../common/fma_loop.cl"
#include "tiles.cl"

#define EACH_QUAD UNROLL for (int i = 0; i < OWN_M * OWN_N / 4; i++)

kernel REGISTER_FILE __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void multiply_tiles(TILE_PARAMETERS) {
    local acc4 buffers[2 * BUFFER_QUADS];
    const Tile tile = OWN_TILE;
    const Panel left = {tile.a, a_m, a_k, tile.rows, tile.gemm_k}, right = {tile.b, b_n, b_k, tile.columns, tile.gemm_k};
    const int across = THREAD % ACROSS, down = THREAD / ACROSS;

    acc4 acc[OWN_M * OWN_N / 4];
    EACH_QUAD acc[i] = 0;
#if BLOCK_K
    // A long sum goes in blocks, which keeps its rounding error from growing with it. A block has an even number of
    // steps, so the next one starts in the buffer that is free.
    ROLLED for (int first = 0; first < tile.gemm_k; first += BLOCK_K) {
        acc4 block[OWN_M * OWN_N / 4];
        EACH_QUAD block[i] = 0;
        main_loop(block, buffers, left, right, first, min(first + BLOCK_K, tile.gemm_k), down, across);
        EACH_QUAD acc[i] += block[i];
    }
#else
    main_loop(acc, buffers, left, right, 0, tile.gemm_k, down, across);
#endif
    EACH_QUAD store_run4(acc[i], &tile, own_place(down, DOWN, i / (OWN_N / 4)), own_place(across, ACROSS, i % (OWN_N / 4) * 4));
}
