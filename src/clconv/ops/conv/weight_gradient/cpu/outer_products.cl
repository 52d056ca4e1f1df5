// The innermost loop of the matrix products: COLUMNS neighbouring inputs times VECTORS vectors of the gradient.

#pragma once
#include "tasks.cl"

#define BLOCK (VECTORS * LANES)
#define BLOCK_SUMS (COLUMNS * VECTORS)
#define EACH_SUM UNROLL for (int c = 0; c < COLUMNS; c++) UNROLL for (int v = 0; v < VECTORS; v++)

// Adds `count` products to `totals`. The p-th inputs lie at `places[p]` or, without `places`, at `p * pitch`.
// Summing them apart from the totals keeps the rounding error of a long sum small.
inline void add_products(global vector *totals, bool is_first, const global sum_t *inputs, const uint *places, int pitch,
                         const global vector *gradients, int count) {
    vector sums[COLUMNS][VECTORS];
    EACH_SUM sums[c][v] = 0;
    UNROLL for (int i = 0; i < BLOCK_SUMS * LANES; i += LINE_BYTES / sizeof(sum_t)) fetch_soon((global sum_t *)totals + i);
    _Pragma("unroll 4") for (int p = 0; p < count; p++, gradients += VECTORS) {
        const global sum_t *own = inputs + (pitch ? (long)p * pitch : places[p]);
        vector factors[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) factors[v] = gradients[v];
        EACH_SUM sums[c][v] += own[c] * factors[v];
    }
    if (!is_first) EACH_SUM sums[c][v] += totals[c * VECTORS + v];
    EACH_SUM totals[c * VECTORS + v] = sums[c][v];
}
