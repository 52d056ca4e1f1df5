// Forward FFTs in local memory, in place, by Cooley and Tukey's decimation in frequency with mixed radices. A pass of
// radix r splits each block into r blocks. Afterwards element k of a transform lies at `order[k]`. `passes.py` makes
// that table, and `radices` and `roots`.
//
// Lengths are arguments, so one kernel serves them all. A caller that passes constants gets specialised code.
//
// Expects what butterflies.cl does, and THREADS: the size of the work-group, all of which must call `transform`.

#pragma once
#include "butterflies.cl"

// Where element i lies. On a GPU, the gaps spread strides that are powers of two over the banks.
#define SLOT(i) (THREADS > 1 ? (i) + ((i) >> 4) + ((i) >> 8) : (i))

inline void synchronize(void) {
    if (THREADS > 1) barrier(CLK_LOCAL_MEM_FENCE);
}

// i / n for i below 2^16, from 1 / n. A GPU has no instruction for dividing integers.
inline int quotient(int i, float reciprocal) { return (int)((i + 0.5f) * reciprocal); }

// The butterfly over z[first], z[first + span], ..., and its twiddle factors. Those of a last pass are all 1.
inline void butterfly_at(local Complex *z, int radix, int first, int span, const global acc2 *roots, int turn) {
    Complex v[LARGEST_RADIX];
    UNROLL for (int q = 0; q < radix; q++) v[q] = z[SLOT(first + q * span)];
    butterfly(v, radix);
    if (span > 1) {
        UNROLL for (int q = 1; q < radix; q++) v[q] = times(v[q], in_all_lanes(roots[q * turn]));
    }
    UNROLL for (int q = 0; q < radix; q++) z[SLOT(first + q * span)] = v[q];
}

// One pass over `total` elements, in blocks of radix * span. A transform has `blocks` of those.
inline void pass(local Complex *z, int radix, int total, int span, int blocks, const global acc2 *roots) {
    const float reciprocal = 1.0f / span;
    ROLLED for (int index = get_local_id(0); index < total / radix; index += THREADS) {
        const int block = quotient(index, reciprocal), k = index - block * span;
        butterfly_at(z, radix, block * span * radix + k, span, roots, k * blocks);
    }
}

// `count` transforms of `length`, which lie one after another. It synchronises before and after.
inline void transform(local Complex *z, int count, int length, ulong radices, const global acc2 *roots) {
    synchronize();
    ROLLED for (int span = length, blocks = 1; radices; radices >>= 8) {
        const int radix = radices & 255;
        span /= radix;
#define PASS_OF(r) case r: pass(z, r, count * length, span, blocks, roots); break;
        switch (radix) { PASS_OF(2) PASS_OF(3) PASS_OF(4) PASS_OF(5) PASS_OF(7) PASS_OF(8) PASS_OF(11) PASS_OF(13) }
#undef PASS_OF
        blocks *= radix;
        synchronize();
    }
}
