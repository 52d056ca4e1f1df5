// What the fused and the shuffle kernels share. A work-item loads WORDS words of each row, and filters them
// vertically in registers.
//
// Expects words.cl's macros, WORDS, the compiled radii Y_RADIUS and X_RADIUS, and Y_SURE and X_SURE (see `add_tap`).

#pragma once
#include "words.cl"

#define ELEMENTS (WORDS * PER_WORD)
#define X_HALO (X_RADIUS * CHANNELS)

// The taps, padded with zeros to the compiled radii, so that one kernel serves several. As a by-value argument they
// lie in constant memory, which a multiply-add reads without a separate load.
typedef struct {
    float y[2 * Y_RADIUS + 1], x[2 * X_RADIUS + 1];
} Taps;

inline void unpack_row(const uint *row, float *values) {
    UNROLL for (int e = 0; e < ELEMENTS; e++) values[e] = unpack(row[e / PER_WORD], e % PER_WORD);
}

// Applies tap k of a filter of `radius` to `count` accumulators. Tap 0 initialises them.
inline void add_tap(const Axis a, int radius, int sure, int k, float tap, const float *values, float *acc, int count) {
    const int offset = k - radius;
    // Taps within `sure` of the centre are always applied. Others are skipped if they are padding: 0 * NaN is NaN.
    const bool counts = offset < -sure ? offset >= -a.before : offset <= sure || offset < a.taps - a.before;
    if (k == 0) UNROLL for (int i = 0; i < count; i++) acc[i] = counts ? tap * values[i] : 0;
    else if (counts) UNROLL for (int i = 0; i < count; i++) acc[i] += tap * values[i];
}

