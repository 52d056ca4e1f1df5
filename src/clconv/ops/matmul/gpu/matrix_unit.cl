// Batched GEMM in 16 bits, y = a b, on the shared main loop.
//
// Expects the constants of tiles.cl; main_loop.cl in front; and A_IS_WIDE and B_IS_WIDE, whether an operand's chunks are
// whole, contiguous and aligned.

#include "tiles.cl"

// One operand, from the tile's first row on. B's rows are the columns of b.
typedef struct { const global data_t *first; long row_step, k_step; uint rows; } Panel;
struct Operands { Panel a, b; uint gemm_k; };

// Rows past the last are zero too, though their accumulators are never stored.
inline uint4 chunk_of(const Panel panel, const Side side, bool is_wide, uint pass, uint step, uint gemm_k) {
    const uint row = chunk_row(side, pass), k = step * TILE_K + chunk_k(side, pass);
    if (!(has_chunk(side, pass) & row < panel.rows & k < gemm_k)) return 0;
    if (is_wide) return *(const global uint4 *)(panel.first + (side.is_transposed ? k * panel.k_step + row : row * panel.row_step + k));

    const global ushort *from = (const global ushort *)panel.first + row * panel.row_step + k * panel.k_step;
    const uint count = side.is_transposed ? panel.rows - row : gemm_k - k;
    uint words[4] = {0};
    UNROLL for (uint i = 0; i < 8; i++, from += side.is_transposed ? panel.row_step : panel.k_step)
        if (i < count) words[i / 2] |= (uint)*from << i % 2 * 16;
    return vload4(0, words);
}

inline void fetch(uint4 *a, uint4 *b, const Operands *from, uint step) {
    UNROLL for (uint pass = 0; pass < A_PASSES; pass++) a[pass] = chunk_of(from->a, SIDE_A, A_IS_WIDE, pass, step, from->gemm_k);
    UNROLL for (uint pass = 0; pass < B_PASSES; pass++) b[pass] = chunk_of(from->b, SIDE_B, B_IS_WIDE, pass, step, from->gemm_k);
}

LOOP_KERNEL void multiply_tiles(TILE_PARAMETERS) {
    DECLARE_BUFFERS(buffers);
    const Tile tile = OWN_TILE;
    const Operands operands = {{tile.a, a_m, a_k, tile.rows}, {tile.b, b_n, b_k, tile.columns}, tile.gemm_k};

    Accumulators acc;
    clear(acc);
    main_loop(acc, buffers, &operands, 0, (tile.gemm_k + TILE_K - 1) / TILE_K);
    UNROLL for (uint row = 0; row < OWN_ROWS; row++)
        UNROLL for (uint run = 0; run < OWN_RUNS; run++) OF_RUN(store_run)(get_run(acc, row, run), &tile, own_row(row), own_column(run));
}
