// The microkernel of a GEMM whose operands are both computed, as in Goto and van de Geijn's "Anatomy of High-Performance
// Matrix Multiplication": ROWS x VECTORS accumulators in registers, which gain one outer product for each step along K.
//
// Expects ROWS and VECTORS, from `RegisterBlock.source`.

#pragma once
#include "workers.cl"

#define PANEL_WIDTH (VECTORS * LANES)

// Loops over the accumulators in use, whose counts must be constants after inlining.
#define EACH_VECTOR(vectors) UNROLL for (int v = 0; v < VECTORS; v++) if (v < (vectors))
#define EACH_ACC(rows, vectors) UNROLL for (int r = 0; r < ROWS; r++) if (r < (rows)) EACH_VECTOR(vectors)

inline void add_step(vector acc[ROWS][VECTORS], int rows, int vectors, const global acc_t *a, long a_row, const global vector *line) {
    EACH_ACC(rows, vectors) acc[r][v] += a[r * a_row] * line[v];
}

// acc[r][v] = the sum over k of a[r * a_row + k * a_k] * panel[k][v]
inline void multiply(vector acc[ROWS][VECTORS], int rows, int vectors, const global acc_t *a, long a_row, long a_k,
                     const global vector *panel, int gemm_k) {
    EACH_ACC(rows, vectors) acc[r][v] = 0;
    int k = gemm_k;
    ROLLED for (; MOSTLY(k >= 4); k -= 4)
        UNROLL for (int j = 0; j < 4; j++, a += a_k, panel += VECTORS) add_step(acc, rows, vectors, a, a_row, panel);
    ROLLED for (; k > 0; k--, a += a_k, panel += VECTORS) add_step(acc, rows, vectors, a, a_row, panel);
}
