// The first and last touch of a warp's BLOCKS x 16 rows of a tile from gemm.cl.
// `row` and `column` are the lane's first, within the tile; its blocks lie BLOCK_PITCH rows apart.

inline void start_tile(float (*sums)[SUMS], const Frame f, Tile tile, int row, int column) {
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        UNROLL for (int i = 0; i < SUMS; i++) sums[block][i] = 0;
        UNROLL for (int lower = 0; lower < 2 && SPLITS == 1; lower++) {
            const pixel_t pixel = min(tile.row + row + block * BLOCK_PITCH + lower * 8, f.pixels - 1);
            start_row(sums[block], lower, f, place(f, pixel), tile.group, tile.column_tile * TILE_N + column);
        }
    }
}

inline void finish_tile(float (*sums)[SUMS], const Frame f, Tile tile, int row, int column, global float *partials) {
    column += tile.column_tile * TILE_N;
    UNROLL for (int block = 0; block < BLOCKS; block++)
        UNROLL for (int lower = 0; lower < 2; lower++) {
            const pixel_t pixel = tile.row + row + block * BLOCK_PITCH + lower * 8;
            if (pixel >= f.pixels) continue;
            if (SPLITS == 1) {
                finish_row(sums[block], lower, f, place(f, pixel), tile.group, column);
            } else {
                global run_t *to = (global run_t *)partial_sums(partials, f, tile, pixel, column);
                UNROLL for (int span = 0; span < WARP_N / RUN / 4; span++)
                    to[span * 4] = take_run(sums[block], span, lower);
            }
        }
}
