// Stores the elements of a weight gradient. In ConvArgs, `x` is the input and `y` the gradient of the output.
//
// Expects, from `Formulation.source`: MERGED_GROUPS; OWN_IN_C, OWN_OUT_C and OWN_TAPS_W, the sizes of one convolution
// group of the true weights, since IN_C and the rest may describe merged groups or padded copies; result_t, place_t and
// `put_result`.

#pragma once
#include "../params.cl"

#define RESULT_PARAMETERS global result_t *dw, long dw_offset, long dw_g, long dw_k, long dw_c, long dw_q, long dw_r, long dw_s
#define RESULT {dw + dw_offset, dw_g, dw_k, dw_c, dw_q, dw_r, dw_s}

typedef struct { global result_t *first; place_t g, k, c, q, r, s; } Result;
// `r` counts the TAP_LINES of all planes.
typedef struct { uint group, k, c, r, s; } Entry;

// Whether an entry is a real weight. A tile may overhang the weights, and merged groups include pairs of channels from
// different groups.
inline bool exists(const Entry e) {
    return e.group < GROUPS && e.k < MERGED_GROUPS * OWN_OUT_C && e.c < MERGED_GROUPS * OWN_IN_C && e.r < TAP_LINES && e.s < OWN_TAPS_W
           && (MERGED_GROUPS == 1 || e.k / OWN_OUT_C == e.c / OWN_IN_C);
}

inline global result_t *address_of(const Result to, const Entry e) {
    const uint own = MERGED_GROUPS == 1 ? 0 : e.k / OWN_OUT_C;
    const place_t group = e.group * MERGED_GROUPS + own, k = e.k - own * OWN_OUT_C, c = e.c - own * OWN_IN_C;
    const place_t q = TAPS_D > 1 ? e.r / TAPS_H : 0, r = e.r - q * TAPS_H, s = e.s;
    return to.first + (group * to.g + k * to.k + c * to.c + q * to.q + r * to.r + s * to.s);
}

inline void deliver(const Result to, const Entry e, acc_t value) {
    if (exists(e)) put_result(value, address_of(to, e));
}
