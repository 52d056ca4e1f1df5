// The innermost loop of the matrix products: COLUMNS neighbouring inputs times VECTORS vectors of the gradient.

#pragma once
#include "tasks.cl"

#define BLOCK (VECTORS * LANES)
#define BLOCK_ACCS (COLUMNS * VECTORS)
#define EACH_ACC UNROLL for (int c = 0; c < COLUMNS; c++) UNROLL for (int v = 0; v < VECTORS; v++)

// Adds `count` products to `totals`. The p-th inputs lie at `places[p]` or, without `places`, at `p * pitch`.
// Summing them apart from the totals keeps the rounding error of a long sum small.
inline void add_products(global vector *totals, bool is_first, const global acc_t *inputs, const uint *places, int pitch,
                         const global vector *gradients, int count) {
    vector acc[COLUMNS][VECTORS];
    EACH_ACC acc[c][v] = 0;
    UNROLL for (int i = 0; i < BLOCK_ACCS * LANES; i += LINE_BYTES / sizeof(acc_t)) fetch_soon((global acc_t *)totals + i);
    _Pragma("unroll 4") for (int p = 0; MOSTLY(p < count); p++, gradients += VECTORS) {
        const global acc_t *own = inputs + (pitch ? (long)p * pitch : places[p]);
        vector factors[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) factors[v] = gradients[v];
        EACH_ACC acc[c][v] += own[c] * factors[v];
    }
    if (!is_first) EACH_ACC acc[c][v] += totals[c * VECTORS + v];
    EACH_ACC totals[c * VECTORS + v] = acc[c][v];
}
