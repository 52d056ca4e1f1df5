// The second kind of product in attention by plain multiply-adds: a tile of weights, which the work-group has just
// computed, times TILE_V columns of a matrix.
//
// Expects the constants of fma_loop.cl, whose accumulators become the weights, and TILE_V.

#pragma once
#include "../common/fma_loop.cl"

#define OWN_V (TILE_V / ACROSS)
#define VALUE_QUADS (TILE_K * PITCH(TILE_V))
// The quads of local memory that serve both `main_loop` and `mix`.
#define BOTH_BUFFERS (2 * (BUFFER_QUADS > VALUE_QUADS ? BUFFER_QUADS : VALUE_QUADS))
#define LOG2_E REAL(1.4426950408889634)

typedef union { acc4 whole; acc_t values[4]; } Quad;
#define EACH(i, count) UNROLL_STEP for (int i = 0; i < (count); i++)

// Adds to `mixed` the product over the first `count` of weights[TILE_N][TILE_M]. `next` holds the panel's first step,
// from `fetch`. Nobody may still be reading the buffers. It waits for all the weights, and ends with a barrier.
inline void mix(acc4 *mixed, const local acc4 *weights, local acc4 *buffers, const Panel panel, const Side side, acc4 *next, int count) {
    const int down = THREAD % DOWN, across = THREAD / DOWN;
    ROLLED for (int k = 0; k < count; k += TILE_K) {
        local acc4 *values = buffers + (uint)k / TILE_K % 2 * VALUE_QUADS;
        stage(values, next, side);
        if (k + TILE_K < count) fetch(next, panel, side, k + TILE_K);
        SYNCHRONISE;
        add_outer_products(mixed, (Share){weights + k * (TILE_M / 4) + down, OWN_M, DOWN, TILE_M / 4}, (Share){values + across, OWN_V, ACROSS, PITCH(TILE_V)});
    }
    SYNCHRONISE;
}
