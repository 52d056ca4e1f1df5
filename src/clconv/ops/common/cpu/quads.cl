// Transposes in registers. Expects what workers.cl does, with at least 4 LANES.

#pragma once
#include "workers.cl"

// A quad is four neighbouring lanes. Processors shuffle within quads at twice the rate at which they do across them.
#if LANES == 4
#define EACH_QUAD(f, ...) f(0, 1, 2, 3, __VA_ARGS__)
#elif LANES == 8
#define EACH_QUAD(f, ...) f(0, 1, 2, 3, __VA_ARGS__), f(4, 5, 6, 7, __VA_ARGS__)
#else
#define EACH_QUAD(f, ...) f(0, 1, 2, 3, __VA_ARGS__), f(4, 5, 6, 7, __VA_ARGS__), f(8, 9, A, B, __VA_ARGS__), f(C, D, E, F, __VA_ARGS__)
#endif
#define LOW_LANES(i, j, k, l, x, y) x.s##i, y.s##i, x.s##j, y.s##j
#define HIGH_LANES(i, j, k, l, x, y) x.s##k, y.s##k, x.s##l, y.s##l
#define LOW_PAIRS(i, j, k, l, x, y) x.s##i##j, y.s##i##j
#define HIGH_PAIRS(i, j, k, l, x, y) x.s##k##l, y.s##k##l

// Transposes each 4 x 4 block of four vectors.
inline void transpose_quads(vector v[4]) {
    const vector a = (vector)(EACH_QUAD(LOW_LANES, v[0], v[1])), b = (vector)(EACH_QUAD(HIGH_LANES, v[0], v[1]));
    const vector c = (vector)(EACH_QUAD(LOW_LANES, v[2], v[3])), d = (vector)(EACH_QUAD(HIGH_LANES, v[2], v[3]));
    v[0] = (vector)(EACH_QUAD(LOW_PAIRS, a, c)), v[1] = (vector)(EACH_QUAD(HIGH_PAIRS, a, c));
    v[2] = (vector)(EACH_QUAD(LOW_PAIRS, b, d)), v[3] = (vector)(EACH_QUAD(HIGH_PAIRS, b, d));
}
