// Complex arithmetic, and forward DFTs of up to 16 points in registers. For an inverse, conjugate before and after.
//
// Expects `float_types`, and lanes_t: acc_t, or a vector of it that holds one transform in each lane.

#pragma once
#include "../common/unroll.cl"

#define LARGEST_RADIX 13

typedef struct __attribute__((aligned(2 * sizeof(lanes_t)))) { lanes_t re, im; } Complex;

inline Complex complex_of(lanes_t re, lanes_t im) { const Complex z = {re, im}; return z; }
inline Complex in_all_lanes(acc2 z) { return complex_of((lanes_t)z.x, (lanes_t)z.y); }
inline Complex plus(Complex a, Complex b) { return complex_of(a.re + b.re, a.im + b.im); }
inline Complex minus(Complex a, Complex b) { return complex_of(a.re - b.re, a.im - b.im); }
inline Complex times(Complex a, Complex b) { return complex_of(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re); }
inline Complex scaled(Complex a, acc_t by) { return complex_of(a.re * by, a.im * by); }

// a + ib and a - ib
inline Complex plus_i(Complex a, Complex b) { return complex_of(a.re - b.im, a.im + b.re); }
inline Complex minus_i(Complex a, Complex b) { return complex_of(a.re + b.im, a.im - b.re); }

// Over v[0], v[step], v[2 * step] and v[3 * step].
inline void butterfly4(Complex *v, int step) {
    const Complex even_sum = plus(v[0], v[2 * step]), even_difference = minus(v[0], v[2 * step]);
    const Complex odd_sum = plus(v[step], v[3 * step]), odd_difference = minus(v[step], v[3 * step]);
    v[0] = plus(even_sum, odd_sum);
    v[step] = minus_i(even_difference, odd_difference);
    v[2 * step] = minus(even_sum, odd_sum);
    v[3 * step] = plus_i(even_difference, odd_difference);
}

inline void butterfly8(Complex *v) {
    butterfly4(v, 2);
    butterfly4(v + 1, 2);
    // The odd points' transform, turned by 0, 1, 2 and 3 eighths of a circle. The last two still lack a factor of -i.
    const acc_t root_half = REAL(0.70710678118654752);
    const Complex even[4] = {v[0], v[2], v[4], v[6]};
    const Complex odd[4] = {v[1], scaled(minus_i(v[3], v[3]), root_half), v[5], scaled(minus_i(v[7], v[7]), root_half)};
    UNROLL for (int k = 0; k < 2; k++) {
        v[k] = plus(even[k], odd[k]);
        v[k + 2] = minus_i(even[k + 2], odd[k + 2]);
        v[k + 4] = minus(even[k], odd[k]);
        v[k + 6] = plus_i(even[k + 2], odd[k + 2]);
    }
}

// The cosine and the sine of 2 pi k / radix, for an odd radix and 0 < k < radix / 2.
inline acc2 unit_circle(int radix, int k) {
    switch (100 * radix + k) {
    case 301: return (acc2)(REAL(-0.5000000000000000), REAL(0.86602540378443865));
    case 501: return (acc2)(REAL(0.30901699437494742), REAL(0.95105651629515357));
    case 502: return (acc2)(REAL(-0.80901699437494742), REAL(0.58778525229247313));
    case 701: return (acc2)(REAL(0.62348980185873353), REAL(0.78183148246802981));
    case 702: return (acc2)(REAL(-0.22252093395631440), REAL(0.97492791218182361));
    case 703: return (acc2)(REAL(-0.90096886790241913), REAL(0.43388373911755812));
    case 1101: return (acc2)(REAL(0.84125353283118117), REAL(0.54064081745559758));
    case 1102: return (acc2)(REAL(0.41541501300188643), REAL(0.90963199535451837));
    case 1103: return (acc2)(REAL(-0.14231483827328514), REAL(0.98982144188093273));
    case 1104: return (acc2)(REAL(-0.65486073394528506), REAL(0.75574957435425828));
    case 1105: return (acc2)(REAL(-0.95949297361449739), REAL(0.2817325568414297));
    case 1301: return (acc2)(REAL(0.8854560256532099), REAL(0.46472317204376855));
    case 1302: return (acc2)(REAL(0.56806474673115580), REAL(0.82298386589365639));
    case 1303: return (acc2)(REAL(0.12053668025532305), REAL(0.99270887409805399));
    case 1304: return (acc2)(REAL(-0.35460488704253563), REAL(0.93501624268541482));
    case 1305: return (acc2)(REAL(-0.7485107481711011), REAL(0.66312265824079520));
    default: return (acc2)(REAL(-0.97094181742605203), REAL(0.23931566428755777));
    }
}

// Points q and radix - q share their cosines and sines, and so do outputs k and radix - k.
inline void odd_butterfly(Complex *v, int radix) {
    const Complex first = v[0];
    Complex sums[LARGEST_RADIX / 2 + 1], differences[LARGEST_RADIX / 2 + 1];
    UNROLL for (int q = 1; q <= radix / 2; q++) {
        sums[q] = plus(v[q], v[radix - q]);
        differences[q] = minus(v[q], v[radix - q]);
        v[0] = plus(v[0], sums[q]);
    }
    UNROLL for (int k = 1; k <= radix / 2; k++) {
        Complex cosines = first, sines = complex_of((lanes_t)0, (lanes_t)0);
        UNROLL for (int q = 1; q <= radix / 2; q++) {
            const int turn = q * k % radix;
            const bool is_below = 2 * turn > radix;
            const acc2 point = unit_circle(radix, is_below ? radix - turn : turn);
            const acc_t sine = is_below ? -point.y : point.y;
            cosines = complex_of(sums[q].re * point.x + cosines.re, sums[q].im * point.x + cosines.im);
            sines = complex_of(differences[q].re * sine + sines.re, differences[q].im * sine + sines.im);
        }
        v[k] = minus_i(cosines, sines);
        v[radix - k] = plus_i(cosines, sines);
    }
}

// Replaces v[0] to v[radix - 1] by their DFT, in natural order. `radix` must be a constant.
inline void butterfly(Complex *v, int radix) {
    if (radix == 2) {
        const Complex difference = minus(v[0], v[1]);
        v[0] = plus(v[0], v[1]);
        v[1] = difference;
    } else if (radix == 4) butterfly4(v, 1);
    else if (radix == 8) butterfly8(v);
    else odd_butterfly(v, radix);
}

// Good and Thomas's prime-factor algorithm, for coprime factors. It needs no twiddle factors.
inline void coprime_butterfly(Complex *v, int odd, int even) {
    Complex columns[4][5], rows[5][4];
    UNROLL for (int e = 0; e < even; e++) {
        UNROLL for (int o = 0; o < odd; o++) columns[e][o] = v[(even * o + odd * e) % (odd * even)];
        odd_butterfly(columns[e], odd);
    }
    UNROLL for (int o = 0; o < odd; o++) {
        UNROLL for (int e = 0; e < even; e++) rows[o][e] = columns[e][o];
        butterfly(rows[o], even);
    }
    UNROLL for (int k = 0; k < odd * even; k++) v[k] = rows[k % odd][k % even];
}

// z times exp(-2 pi i turn / 16), for the products of two numbers below 4.
inline Complex turned16(Complex z, int turn) {
    const acc_t c = REAL(0.92387953251128676), s = REAL(0.38268343236508977), root_half = REAL(0.70710678118654752);
    switch (turn) {
    case 0: return z;
    case 1: return times(z, in_all_lanes((acc2)(c, -s)));
    case 2: return scaled(minus_i(z, z), root_half);
    case 3: return times(z, in_all_lanes((acc2)(s, -c)));
    case 4: return complex_of(z.im, -z.re);
    case 6: return scaled(plus_i(z, z), -root_half);
    default: return times(z, in_all_lanes((acc2)(-c, s)));
    }
}

inline void butterfly16(Complex *v) {
    Complex turned[16];
    UNROLL for (int q = 0; q < 4; q++) butterfly4(v + q, 4);
    UNROLL for (int i = 0; i < 16; i++) turned[i] = turned16(v[i % 4 * 4 + i / 4], i % 4 * (i / 4));
    UNROLL for (int k = 0; k < 4; k++) butterfly4(turned + k, 4);
    UNROLL for (int k = 0; k < 16; k++) v[k] = turned[k];
}

// `butterfly`, also for 6, 10, 12 and 16 points.
inline void composite_butterfly(Complex *v, int radix) {
    if (radix == 16) butterfly16(v);
    else if (radix == 12) coprime_butterfly(v, 3, 4);
    else if (radix == 10) coprime_butterfly(v, 5, 2);
    else if (radix == 6) coprime_butterfly(v, 3, 2);
    else butterfly(v, radix);
}

// A real transform of 2n points is a complex one of n, whose parts are the even and the odd samples. From that one's
// elements k and n - k, and exp(-i pi k / n), this gives twice element k of the real transform. From the real
// transform's conjugates it gives twice the complex one's conjugate, so it serves the inverse too.
inline Complex real_butterfly(Complex z, Complex opposite, acc2 root) {
    const Complex conjugate = complex_of(opposite.re, -opposite.im);
    return minus_i(plus(z, conjugate), times(minus(z, conjugate), in_all_lanes(root)));
}
