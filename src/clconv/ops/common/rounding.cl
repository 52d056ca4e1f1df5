// Correctly rounded float division and square root, for a GPU whose driver does not offer them.
//
// OpenCL lets `/` and `sqrt` be off by a few units in the last place, but `fma` is exact before its one rounding. So a
// Newton step brings the driver's estimate within one unit, and residuals then choose between it and its neighbours.
// A subnormal quotient keeps the driver's accuracy.

// Tests replace these with worse estimates than a CPU's.
#ifndef ROUGH_QUOTIENT
#define ROUGH_QUOTIENT(x, y) ((x) / (y))
#define ROUGH_ROOT(x) sqrt(x)
#endif

// Below this a residual could underflow, so the operands are scaled up first.
#define SMALL_OPERAND 0x1p-64f

inline float divide_float(float x, float y) {
    float q = ROUGH_QUOTIENT(x, y);
    if (!isnormal(q)) return q;
    if (fabs(x) < SMALL_OPERAND) x *= 0x1p64f, y *= 0x1p64f;
    q += ROUGH_QUOTIENT(fma(-q, y, x), y);
    const float residual = fma(-q, y, x);
    const float neighbour = as_float(as_int(q) + ((residual > 0) == (x > 0) ? 1 : -1));
    return fabs(fma(-neighbour, y, x)) < fabs(residual) ? neighbour : q;
}

// Tuckerman's test: s is the rounded root of x if and only if s * below < x <= s * above.
inline float sqrt_float(float x) {
    const bool is_small = x < SMALL_OPERAND;
    if (is_small) x *= 0x1p64f;
    float s = ROUGH_ROOT(x);
    if (!isnormal(s)) return s;
    s += ROUGH_QUOTIENT(fma(-s, s, x), 2 * s);
    const float above = as_float(as_int(s) + 1), below = as_float(as_int(s) - 1);
    s = fma(-s, above, x) > 0 ? above : fma(-s, below, x) <= 0 ? below : s;
    return is_small ? s * 0x1p-32f : s;
}

#define DEFINE_ROUNDED(T, HALF)                                                                           \
    inline T divide_##T(T x, T y) { return (T)(divide_##HALF(x.lo, y.lo), divide_##HALF(x.hi, y.hi)); }   \
    inline T sqrt_##T(T x) { return (T)(sqrt_##HALF(x.lo), sqrt_##HALF(x.hi)); }
DEFINE_ROUNDED(float2, float)
DEFINE_ROUNDED(float4, float2)
DEFINE_ROUNDED(float8, float4)
DEFINE_ROUNDED(float16, float8)
