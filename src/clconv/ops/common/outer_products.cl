// The inner loop of every GPU kernel that multiplies matrices by plain multiply-adds.
//
// Both operands lie in local memory with K as the slow axis. A work-item owns blocks of 4 x 4 accumulators that are
// spread over the tile, so that neighbours read neighbouring words.
//
// Expects the definitions of `vector_source`; TILE_K; and UNROLL_STEP, which is UNROLL or ROLLED.

#pragma once
#include "unroll.cl"

#define MOST_OWN_QUADS 4

// A work-item's share of an operand's tile: its first quad of four rows, how many rows it has, and the distances in
// quads to its next four rows and to the next place of K. All but the first are constants.
typedef struct { const local acc4 *first; int rows, spacing, pitch; } Share;

// Where in the tile the i-th row of the work-item at `place` lies.
inline int own_place(int place, int spacing, int i) { return (i / 4 * spacing + place) * 4 + i % 4; }

// Transposes neighbours along K into a tile whose places of K lie `pitch` elements apart.
inline void scatter1(acc1 v, local acc_t *to, int pitch) { *to = v; }
inline void scatter2(acc2 v, local acc_t *to, int pitch) { scatter1(v.lo, to, pitch); scatter1(v.hi, to + pitch, pitch); }
inline void scatter4(acc4 v, local acc_t *to, int pitch) { scatter2(v.lo, to, pitch); scatter2(v.hi, to + 2 * pitch, pitch); }

// Adds one step of TILE_K to acc[a.rows][b.rows / 4].
inline void add_outer_products(acc4 *acc, const Share a, const Share b) {
    const int quads = b.rows / 4;
    UNROLL_STEP for (int k = 0; k < TILE_K; k++) {
        acc4 right[MOST_OWN_QUADS];
        UNROLL for (int n = 0; n < quads; n++) right[n] = b.first[k * b.pitch + n * b.spacing];
        UNROLL for (int m = 0; m < a.rows; m += 4) {
            const acc4 left = a.first[k * a.pitch + m / 4 * a.spacing];
            UNROLL for (int n = 0; n < quads; n++) {
                acc[m * quads + n] += left.x * right[n];
                acc[(m + 1) * quads + n] += left.y * right[n];
                acc[(m + 2) * quads + n] += left.z * right[n];
                acc[(m + 3) * quads + n] += left.w * right[n];
            }
        }
    }
}
