// What every separable kernel shares: the planes' geometry, border handling, and the division that ends a mean.
// `Pass.arguments` fills PLANE_PARAMETERS.
//
// Expects elements.py's definitions, and from `Pass.source`: DIVIDES (taps are ones, so the sum is divided at the
// end), IS_EXACT (an integer box mean), PLAIN_SUMS (precision="exact"), PRODUCT_IS_MEAN (multiplying by the
// reciprocal is accurate enough), ROUND, and `mean`, which names one of the functions below.

#pragma once
#include "../../common/unroll.cl"

typedef struct {
    index_t length;
    int taps, before;
    int head, tail;                // outputs at each end that lose taps to the border
    const global index_t *border;  // the sources of the positions in front, then of those behind
    const global acc_t *divisors;  // for each output of the head, for the middle, for each of the tail
} Axis;

typedef struct {
    const global input_t *input;
    global output_t *output;
    index_t planes, input_plane, input_row, output_plane, output_row;
    int channels;
    acc_t fill, count, inverse;  // count is the divisor away from the borders
    Axis y, x;
} Plane;

// The numbers of a Plane, as one parameter: a kernel for Apple's GPUs may have only 31.
typedef struct {
    long planes, input_plane, input_row, output_plane, output_row, y_length, x_length;
    acc_t fill, count, inverse;
    int channels, y_taps, y_before, y_head, y_tail, x_taps, x_before, x_head, x_tail;
} PlaneNumbers;

#define AXIS_PARAMETERS(a) const global index_t *a##_border, const global acc_t *a##_divisors
#define AXIS(a) {(index_t)given.a##_length, given.a##_taps, given.a##_before, given.a##_head, given.a##_tail, \
    a##_border, a##_divisors}
#define PLANE_PARAMETERS \
    const global input_t *restrict input, long input_offset, global output_t *restrict output, \
    long output_offset, const PlaneNumbers given, AXIS_PARAMETERS(y), AXIS_PARAMETERS(x)
#define PLANE {input + input_offset, output + output_offset, (index_t)given.planes, (index_t)given.input_plane, \
    (index_t)given.input_row, (index_t)given.output_plane, (index_t)given.output_row, given.channels, given.fill, \
    given.count, given.inverse, AXIS(y), AXIS(x)}

// The index of the element that position i reads under the border mode, or -1 for the fill value. Positions beyond
// the halo reach no output, and get some valid index.
inline index_t source(const Axis a, index_t i) {
    if (i < 0) return a.border[max(i + a.before + 1, (index_t)0)];
    if (i >= a.length) return a.border[a.before + 1 + min(i - a.length, (index_t)(a.taps - 1 - a.before))];
    return i;
}

// Whether any output from first up to end loses taps.
inline bool in_margin(const Axis a, index_t first, index_t end) {
    return first < a.head || (a.tail && end > a.length - a.tail);
}

inline acc_t divisor(const Axis a, index_t i) {
    const index_t middle_end = max(a.length - a.tail - 1, (index_t)a.head);
    i = min(i, a.length - 1);
    return a.divisors[min(i, (index_t)a.head) + max(i - middle_end, (index_t)0)];
}

#if PLAIN_SUMS
#define plain_mean divided
#else
inline vec plain_mean(vec sum, vec count) { return sum / count; }
#endif

// (sum + count // 2) // count, for whole numbers held in floats: the remainder corrects a rough quotient. That comes
// from a reciprocal, which the compiler can hoist out of a loop with a constant count.
inline vec corrected(vec sum, vec count, vec rough) {
    const vec quotient = ROUND(rough), twice = 2 * (sum - quotient * count);
    // Oclgrind would take a vector comparison that is added as 1 for 255.
    return twice >= count ? quotient + 1 : twice < -count ? quotient - 1 : quotient;
}
inline vec exact_mean(vec sum, vec count) { return corrected(sum, count, sum * (1 / count)); }

// `mean` for float accumulators, given the reciprocal of the count, which several outputs can then share.
inline vec quick_mean(vec sum, vec count, vec inverse) {
    return IS_EXACT ? corrected(sum, count, sum * inverse) : PLAIN_SUMS ? plain_mean(sum, count) : sum * inverse;
}

// `exact_mean` for integer accumulators. It goes through floats, since integer division is many times slower.
inline vec whole_mean(vec sum, vec count) {
    return corrected(sum, count, to_acc(to_floats(sum) * (1 / to_floats(count))));
}

// The result of an output that has all of its taps.
inline vec inner_mean(const Plane p, vec sum) {
    if (!DIVIDES) return sum;
    return PRODUCT_IS_MEAN && !PLAIN_SUMS ? sum * p.inverse : mean(sum, (vec)p.count);
}

