// The built-in activations in float32, each only as exact as its result's type needs. A library's exp, erfc and tanh
// are right to the last bit of a float, and can take longer than the convolution before them.
//
// DEFINE_ACTIVATIONS(float4) defines gelu_float4(x, is_rough) and the rest. `is_rough` is a constant, and true where the
// result is then rounded to 16 bits. With y the true value, the error before that rounding is within
//     is_rough     the smaller of 1e-5 (|x| + |y|) and 2e-4 |y|, plus 2e-8
//     otherwise    the smaller of 5e-7 (|x| + |y|) and 1e-5 |y|, plus 1e-12
// So a 16-bit result is one of the two numbers next to y. The polynomials are minimax fits.
//
// Expects ON_CPU, and IN_PTX, which needs Ampere.

#pragma once
#include "exp2.cl"

#define LN2_HIGH 0.693147182f
#define LN2_LOW -1.9046543e-9f
#define NORMAL_PEAK 0.398942280f

// The primitives. `at_least` and `at_most` keep a NaN, and `saturate`, which clamps to [0, 1], need not.
#if IN_PTX
// One instruction each. The PTX manual bounds the errors: 2 ulp for ex2, 1 ulp for rcp, and 2^-11 of the result for tanh.
// That last bound is looser than the one above, but an H100's results stay within one unit of float16.
#define DEFINE_UNARY(name, instruction) \
    inline float name##_float(float x) { float y; asm(instruction " %0, %1;" : "=f"(y) : "f"(x)); return y; }
#define DEFINE_BINARY(name, instruction) \
    inline float name##_float(float x, float y) { float z; asm(instruction " %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y)); return z; }
DEFINE_UNARY(exp2, "ex2.approx.ftz.f32")
DEFINE_UNARY(reciprocal, "rcp.approx.ftz.f32")
DEFINE_UNARY(rough_tanh, "tanh.approx.f32")
DEFINE_UNARY(saturate, "cvt.sat.f32.f32")
DEFINE_BINARY(at_least, "max.NaN.f32")
DEFINE_BINARY(at_most, "min.NaN.f32")

#define UNARY_BY_HALVES(name, T, HALF) inline T name##_##T(T x) { return (T)(name##_##HALF(x.lo), name##_##HALF(x.hi)); }
#define BINARY_BY_HALVES(name, T, HALF) \
    inline T name##_##T(T x, float y) { return (T)(name##_##HALF(x.lo, y), name##_##HALF(x.hi, y)); }
#define DEFINE_PRIMITIVES(T, HALF)                                                                         \
    UNARY_BY_HALVES(exp2, T, HALF) UNARY_BY_HALVES(reciprocal, T, HALF) UNARY_BY_HALVES(rough_tanh, T, HALF) \
    UNARY_BY_HALVES(saturate, T, HALF) BINARY_BY_HALVES(at_least, T, HALF) BINARY_BY_HALVES(at_most, T, HALF)
DEFINE_PRIMITIVES(float2, float)
DEFINE_PRIMITIVES(float4, float2)
DEFINE_PRIMITIVES(float8, float4)
DEFINE_PRIMITIVES(float16, float8)
#define RETURN_ROUGH_TANH(T, x) return rough_tanh_##T(x)
#else
// Tests replace this with a function that adds the error which a GPU's instructions may have.
#ifndef INEXACT
#define INEXACT(T, WORDS, y, ulps) (y)
#endif

// A GPU has an instruction for exp2. On a CPU, a call to the library would spill every accumulator, so there it is
// 2^n times a polynomial in x - n. Adding 1.5 * 2^23 leaves n in the low bits. The ends of n's range give 0 and infinity.
#define DEFINE_PRIMITIVES(T, WORDS)                                                                                  \
    inline T at_least_##T(T x, float low) { return x < low ? low : x; }                                              \
    inline T at_most_##T(T x, float high) { return x > high ? high : x; }                                            \
    inline T saturate_##T(T x) { return at_least_##T(at_most_##T(x, 1), 0); }                                        \
    inline T reciprocal_##T(T x) { return INEXACT(T, WORDS, 1 / x, 1); }                                             \
    inline T exp2_##T(T x) {                                                                                         \
        if (!ON_CPU) return INEXACT(T, WORDS, exp2(x), 2);                                                           \
        x = at_least_##T(at_most_##T(x, 128), -127);                                                                 \
        const T shifted = x + (0x1.8p23f + 127), f = x - (shifted - (0x1.8p23f + 127));                              \
        return EXP2_NEAR_ZERO(f) * as_##T(as_##WORDS(shifted) << 23);                                                \
    }
DEFINE_PRIMITIVES(float, uint)
DEFINE_PRIMITIVES(float2, uint2)
DEFINE_PRIMITIVES(float4, uint4)
DEFINE_PRIMITIVES(float8, uint8)
DEFINE_PRIMITIVES(float16, uint16)
#define RETURN_ROUGH_TANH(T, x)
#endif
#undef DEFINE_PRIMITIVES

// log2 of the normal distribution's tail beyond a. Both fall steadily to minus infinity, so a needs no clamp.
#define ROUGH_LOG_TAIL(a) \
    (-1 + a * (-1.15078802f + a * (-0.460684865f + a * (-0.0506879221f + a * (0.00652330811f + a * -0.000388654258f)))))
#define LOG_TAIL(a)                                                                                              \
    (-1 + a * (-1.15110572f + a * (-0.459204562f + a * (-0.0524978709f + a * (0.00703838773f + a * (-7.93952388e-5f \
     + a * (-2.3994428e-4f + a * (6.46744025e-5f + a * (-8.92456075e-6f + a * (6.67859216e-7f + a * -2.14035548e-8f))))))))))

// log(1 + e) / e, for e from 0 to 1.
#define LOG1P_RATIO(e)                                                                                          \
    (1 + e * (-0.499996475f + e * (0.333213139f + e * (-0.248571037f + e * (0.191534487f + e * (-0.137534096f   \
     + e * (0.0792003279f + e * (-0.0300634175f + e * 0.00536427487f))))))))

// Rounding x log2(e) costs exp(x) up to |x| units in the last place, so for a float32 result `exp` puts back what is lost.
// Near zero exp(x) - 1 cancels, so `tanh` and `elu` take a series there.
#define DEFINE_ACTIVATIONS(T)                                                                                    \
    inline T exp_##T(T x, bool is_rough) {                                                                       \
        if (is_rough) return exp2_##T(LOG2_E * x);                                                               \
        x = at_least_##T(at_most_##T(x, 128), -128);                                                             \
        const T power = LOG2_E * x, lost = fma(power, (T)-LN2_HIGH, x) - power * LN2_LOW;                        \
        return exp2_##T(power) * (1 + lost);                                                                     \
    }                                                                                                            \
    inline T sigmoid_##T(T x, bool is_rough) { return reciprocal_##T(1 + exp_##T(-x, is_rough)); }               \
    inline T tanh_##T(T x, bool is_rough) {                                                                      \
        if (is_rough) { RETURN_ROUGH_TANH(T, x); }                                                               \
        const T a = fabs(x), s = x * x, far = 1 - 2 * sigmoid_##T(-2 * a, true);                                       \
        const T ratio = 1 + s * (-0.333329466f + s * (0.133207251f + s * (-0.0526718168f + s * 0.0164375871f))); \
        return a < 0.55f ? x * ratio : x < 0 ? -far : far;                                                       \
    }                                                                                                            \
    inline T gelu_##T(T x, bool is_rough) {                                                                      \
        const T a = fabs(x), tail = exp2_##T(is_rough ? ROUGH_LOG_TAIL(a) : LOG_TAIL(a));                        \
        return x * (x > 0 ? 1 - tail : tail);                                                                    \
    }                                                                                                            \
    inline T gelu_slope_##T(T x, bool is_rough) {                                                                \
        const T a = fabs(x), tail = exp2_##T(is_rough ? ROUGH_LOG_TAIL(a) : LOG_TAIL(a));                        \
        return (x > 0 ? 1 - tail : tail) + x * NORMAL_PEAK * exp2_##T(x * x * (-0.5f * LOG2_E));                 \
    }                                                                                                            \
    inline T silu_slope_##T(T x, bool is_rough) {                                                                \
        const T gate = sigmoid_##T(x, is_rough);                                                                 \
        return gate * (1 + x * (1 - gate));                                                                      \
    }                                                                                                            \
    inline T softplus_##T(T x, bool is_rough) {                                                                  \
        const T e = exp_##T(-fabs(x), is_rough);                                                                 \
        return at_least_##T(x, 0) + e * LOG1P_RATIO(e);                                                          \
    }                                                                                                            \
    inline T elu_##T(T x, float alpha, bool is_rough) {                                                          \
        const T far = alpha * exp2_##T(LOG2_E * x) - alpha;                                                      \
        const T series = is_rough ? alpha + x * (alpha * 0.49785f)                                               \
            : alpha * (1 + x * (0.5f + x * (1 / 6.0f + x * (1 / 24.0f + x * (1 / 120.0f + x * (1 / 720.0f)))))); \
        return x < (is_rough ? -0x1p-6f : -0.25f) ? far : x < 0 ? x * series : x;                                \
    }
