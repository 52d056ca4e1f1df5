// What the CPU's and the GPU's transforms share. With X the DFT of a tile and S that of the weights' conjugates, over
// its size, the correlation is the conjugate of the DFT of conj(X) S.
//
// Each DFT is Cooley and Tukey's, in place. The first decimates in frequency, and leaves its elements in digit-reversed
// order. The second is its transpose: the same passes backwards, each with its twiddle factors first. That takes the
// elements in that very order, so nothing is ever sorted.
//
// Expects `types_source`, and HAS_OTHER if the output's type is acc_t.

#pragma once
#include "../../fft/butterflies.cl"
#include "tiles.cl"

#define MOST_RADIX 16

// `Step` in launches.py.
#define PLAIN 0
#define ADD 1
#define MULTIPLY 2
#define DIVIDE 3

typedef struct {
    acc_t fill, scale;
    acc_t epsilon, least_divisor, limit;
    int step;
    // With a guard, the input's NaNs and infinities are read as zero, and `snaps` has a number for the weights and
    // then one for each pair of tiles. A negative one skips them.
    int is_guarded, is_whole;
} Options;

inline Complex conjugate(Complex z) { return complex_of(z.re, -z.im); }

// One butterfly of a pass over blocks of radix * span elements, at place k in its block. `roots` are those of a whole
// transform of `length`, from `roots_table`.
inline void twiddled_butterfly(Complex *v, int radix, int span, int k, const global acc2 *roots, int length, bool is_inverse) {
    const global acc2 *own = roots + (length - radix * span + k);
    if (!is_inverse) composite_butterfly(v, radix);
    if (span > 1) {
        UNROLL for (int q = 1; q < radix; q++) v[q] = times(v[q], in_all_lanes(own[(q - 1) * span]));
    }
    if (is_inverse) composite_butterfly(v, radix);
}

inline vec cleaned(const Options options, vec v) {
    return options.is_guarded ? (fabs(v) < (vec)INFINITY ? v : (vec)0) : v;
}

// A result that lies within `snap` of zero, or of a whole number where the weights are whole, becomes that number.
inline vec snapped(const Options options, vec v, acc_t snap) {
    if (snap == 0) return v;
    const vec nearest = options.is_whole ? rint(v) : (vec)0;
    return fabs(v - nearest) <= (vec)snap ? nearest + (vec)0 : v;
}

// The fused epilogue, for a step that is not PLAIN.
inline vec combined(const Options options, vec v, vec other) {
    if (options.step == ADD) return other + v;
    if (options.step == DIVIDE) {
        const vec divisor = v + options.epsilon;
        return divisor < (vec)options.least_divisor ? (vec)0 : other / divisor;
    }
    const vec product = other * v, limit = (vec)options.limit;
    return product > limit ? limit : product < -limit ? -limit : product;
}
