// What the two passes of attention share on a CPU.
//
// Expects the definitions of `params.prelude`, `worker_constants` and `RegisterBlock.source`, and IS_DOUBLE.

#pragma once
#include "../common/cpu/microkernel.cl"
#include "../common/cpu/packing.cl"
#include "../common/exp2.cl"

#if HAS_FLOAT_BIAS && !IS_DOUBLE
#define read_floats4(p) vload4(0, p)
DEFINE_PACK(pack_bias, float, load_bias, read_floats4, read_vector)
#elif HAS_FLOAT_BIAS
#define read_floats4(p) convert_double4(vload4(0, p))
#define read_floats(p) WIDE(convert_double)(read_vector(p))
DEFINE_PACK(pack_bias, float, load_bias, read_floats4, read_floats)
#else
#define pack_bias pack
#endif

// exp(x) for x <= 0 or NaN, by the method of `activations.cl`. Weights under 2^-100 are zero, which keeps their products
// out of the subnormal numbers: on Intel's processors each of those takes over a hundred cycles.
inline vector weight_of(vector x) {
#if IS_DOUBLE
    return exp(x);
#else
    const vector shifted = x * LOG2_E + (0x1.8p23f + 127), f = x * LOG2_E + ((0x1.8p23f + 127) - shifted);
    return x < -69.0f ? 0 : EXP2_NEAR_ZERO(f) * WIDE(as_float)(WIDE(as_uint)(shifted) << 23);
#endif
}

inline vector lane_numbers() {
    acc_t lanes[LANES];
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = i;
    return read_vector(lanes);
}

// Where one of the `shares` of so many queries or keys starts, or the last one ends. They are whole panels.
inline int share_start(int length, uint share, uint shares) {
    return min(CEIL_DIV((ulong)length, PANEL_WIDTH) * share / shares * PANEL_WIDTH, (ulong)length);
}

// Shares `size` elements evenly among the fewest calls of the microkernel, as f(..., the first, their number). The first
// calls take one more.
#define CALLS(size) CEIL_DIV(size, ROWS)
#define SHARE_OUT(size, f, ...)                                                                             \
    {                                                                                                       \
        const int each = size / CALLS(size);                                                                \
        int c = 0;                                                                                          \
        ROLLED for (; c < size % CALLS(size) * (each + 1); c += each + 1) f(__VA_ARGS__, c, each + 1);      \
        ROLLED for (; c < size; c += each) f(__VA_ARGS__, c, each);                                         \
    }
