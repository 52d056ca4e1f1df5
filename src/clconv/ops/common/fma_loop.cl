// The main loop of a matrix product by plain multiply-adds, for operands of any strides, in OpenCL C 1.2.
//
// A work-group owns a tile of TILE_M x TILE_N accumulators, shared out as in outer_products.cl. Local memory is
// double-buffered: while one step of TILE_K is multiplied from it, the next is prefetched into registers.
//
// Expects the definitions of `vector_source`, and from `FmaLoop.source`: TILE_M, TILE_N, TILE_K, OWN_M, OWN_N and
// THREADS; and SIDE_A and SIDE_B, each a `Side`.

#pragma once
#include "outer_products.cl"

#define DOWN (TILE_M / OWN_M)
#define ACROSS (TILE_N / OWN_N)
#define THREAD ((int)get_local_id(0))
// In quads of four elements: the distance between two places of K in local memory, skewed against bank conflicts; and
// what a work-item fetches in one step.
#define PITCH(rows) ((rows) / 4 + 1)
#define PASSES(rows) (((rows) * TILE_K / 4 + THREADS - 1) / THREADS)
#define BUFFER_QUADS (TILE_K * (PITCH(TILE_M) + PITCH(TILE_N)))

// A lone work-item has nobody to wait for, and so runs on drivers that miscompile barriers.
#if THREADS > 1
#define SYNCHRONISE barrier(CLK_LOCAL_MEM_FENCE)
#else
#define SYNCHRONISE
#endif

// How an operand is fetched, in constants: the rows of its tile, whether its quads run across K, the elements that one
// access may take, and whether every quad lies wholly inside or outside the matrix.
typedef struct { int rows, is_transposed, lanes, has_whole_quads; } Side;

// An operand, from the tile's first row on, with the rows and the K that it has from there. B's rows are its columns.
typedef struct { const global data_t *first; long row_step, k_step; int rows, gemm_k; } Panel;

// Whether the work-item has a quad in this pass, and where in the step it starts. Neighbours take neighbours in memory.
inline bool has_quad(const Side side, int pass) {
    return (pass + 1) * THREADS <= side.rows * TILE_K / 4 || THREAD + pass * THREADS < side.rows * TILE_K / 4;
}
inline int quad_row(const Side side, int pass) {
    const uint quad = THREAD + pass * THREADS;
    return side.is_transposed ? quad % (side.rows / 4) * 4 : quad / (TILE_K / 4);
}
inline int quad_k(const Side side, int pass) {
    const uint quad = THREAD + pass * THREADS;
    return side.is_transposed ? quad / (side.rows / 4) : quad % (TILE_K / 4) * 4;
}

// Whatever lies outside the panel is zero.
inline void fetch(acc4 *quads, const Panel panel, const Side side, int first_k) {
    UNROLL for (int pass = 0; pass < PASSES(side.rows); pass++) {
        const int row = quad_row(side, pass), k = first_k + quad_k(side, pass);
        const global data_t *from = panel.first + first_k * panel.k_step
            + (side.lanes == 1 ? row * panel.row_step + quad_k(side, pass) * panel.k_step
               : side.is_transposed ? row + quad_k(side, pass) * panel.k_step : row * panel.row_step + quad_k(side, pass));
        const long step = side.lanes > 1 ? 1 : side.is_transposed ? panel.row_step : panel.k_step;
        const int count = side.has_whole_quads ? 4 : side.is_transposed ? panel.rows - row : panel.gemm_k - k;
        quads[pass] = 0;
        if (has_quad(side, pass) & row < panel.rows & k < panel.gemm_k) quads[pass] = get_some4(from, step, side.lanes, count);
    }
}

inline void stage(local acc4 *tile, const acc4 *quads, const Side side) {
    UNROLL for (int pass = 0; pass < PASSES(side.rows); pass++) {
        if (!has_quad(side, pass)) continue;
        local acc4 *line = tile + quad_k(side, pass) * PITCH(side.rows);
        if (side.is_transposed) line[quad_row(side, pass) / 4] = quads[pass];
        else scatter4(quads[pass], (local acc_t *)line + quad_row(side, pass), 4 * PITCH(side.rows));
    }
}

// Adds the products from `first_k` up to `last_k`, which is a whole number of steps later or the end of K, to the
// accumulators of the work-item at (down, across). `buffers` holds 2 * BUFFER_QUADS, and nobody may still be reading it.
inline void main_loop(acc4 *acc, local acc4 *buffers, const Panel a, const Panel b, int first_k, int last_k, int down, int across) {
    acc4 next_a[PASSES(TILE_M)], next_b[PASSES(TILE_N)];
    fetch(next_a, a, SIDE_A, first_k);
    fetch(next_b, b, SIDE_B, first_k);
    ROLLED for (int k = first_k; k < last_k; k += TILE_K) {
        local acc4 *tile_a = buffers + (uint)k / TILE_K % 2 * BUFFER_QUADS, *tile_b = tile_a + TILE_K * PITCH(TILE_M);
        stage(tile_a, next_a, SIDE_A);
        stage(tile_b, next_b, SIDE_B);
        if (k + TILE_K < last_k) {  // ahead of the barrier, or a compiler moves the loads to their use
            fetch(next_a, a, SIDE_A, k + TILE_K);
            fetch(next_b, b, SIDE_B, k + TILE_K);
        }
        SYNCHRONISE;
        add_outer_products(acc, (Share){tile_a + down, OWN_M, DOWN, PITCH(TILE_M)}, (Share){tile_b + across, OWN_N, ACROSS, PITCH(TILE_N)});
    }
}
