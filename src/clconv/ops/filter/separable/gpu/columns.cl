// What the fused and the shuffle kernels share. A work-item loads WORDS words of each row, and sums them
// downwards in registers.

#pragma once
#include "words.cl"

#define ELEMENTS (WORDS * PER_WORD)
#define REACH (X_RADIUS * CHANNELS)

// Passed by value, taps lie where a multiply-add can read them for free. One kernel serves several radii.
typedef struct {
    float y[2 * Y_RADIUS + 1], x[2 * X_RADIUS + 1];
} Taps;

inline void unpack_row(const uint *row, float *values) {
    UNROLL for (int e = 0; e < ELEMENTS; e++) values[e] = unpack(row[e / PER_WORD], e % PER_WORD);
}

// Applies tap k of `radius` to `count` sums. Tap 0 starts them.
inline void add_tap(const Axis a, int radius, int sure, int k, float tap, const float *values, float *acc, int count) {
    const int offset = k - radius;
    // Taps within `sure` of the centre always count. A zero in place of the others would pass on NaN.
    const bool counts = offset < -sure ? offset >= -a.before : offset <= sure || offset < a.taps - a.before;
    if (k == 0) UNROLL for (int i = 0; i < count; i++) acc[i] = counts ? tap * values[i] : 0;
    else if (counts) UNROLL for (int i = 0; i < count; i++) acc[i] += tap * values[i];
}

