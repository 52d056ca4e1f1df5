// What every convolution kernel shares: its first parameters, and the epilogue.
//
//     kernel void conv(CONV_PARAMETERS, ...) {
//         const Frame f = FRAME;
//         ...
//         emit4(f, place(f, pixel), channel, sums + bias4(f, channel), count);
//
// Strides are in elements. A channel counts across all groups; IN_C and OUT_C are those of one group.

#pragma once
#include "../common/unroll.cl"

// One parameter, since NVIDIA's driver spends host time on each parameter of each launch.
typedef struct {
    long x_n, x_c, x_h, x_w, y_n, y_c, y_h, y_w, z_n, z_c, z_h, z_w;
    int batch, in_h, in_w, out_h, out_w, pad_top, pad_left, backwards;
    uint h_magic, h_shift, w_magic, w_shift;
} Sizes;

#define CONV_PARAMETERS                                                                                   \
    const global data_t *x, long x_offset, global data_t *y, long y_offset, const Sizes given,            \
    const global sum_t *bias EXTRA_PARAMETERS

typedef struct {
    const global data_t *x;
    long x_n, x_c, x_h, x_w;
    global data_t *y;
    long y_n, y_c, y_h, y_w;
    int batch, in_h, in_w, out_h, out_w, pad_top, pad_left;
    uint h_magic, h_shift, w_magic, w_shift;
    pixel_t pixels;
    int backwards;                      // a wish that the last pixels come first
    const global sum_t *bias, *slopes;  // padded with zeros far beyond the last channel
    const global data_t *z;             // the residual
    long z_n, z_c, z_h, z_w;
} Frame;

#define FRAME {                                                                                           \
    x + x_offset, given.x_n, X_CONTIGUOUS ? 1 : given.x_c, given.x_h, X_PITCH ? X_PITCH : given.x_w,      \
    y + y_offset, given.y_n, Y_CONTIGUOUS ? 1 : given.y_c, given.y_h, Y_PITCH ? Y_PITCH : given.y_w,      \
    given.batch, given.in_h, given.in_w, given.out_h, given.out_w, given.pad_top, given.pad_left,         \
    given.h_magic, given.h_shift, given.w_magic, given.w_shift,                                           \
    (pixel_t)given.batch * given.out_h * given.out_w, given.backwards, bias, EXTRA_FIELDS }

typedef struct { int n, h, w; } Pixel;
typedef struct { global data_t *y; const global data_t *z; } Place;

// A GPU takes twenty instructions to divide.
inline pixel_t quotient(pixel_t value, int divisor, uint magic, uint shift) {
    return sizeof(pixel_t) == 4 ? (mul_hi((uint)value, magic) + (uint)value) >> shift : value / divisor;
}

// An output pixel from its index in the whole batch.
inline Pixel locate(const Frame f, pixel_t index) {
    const pixel_t line = quotient(index, f.out_w, f.w_magic, f.w_shift);
    const pixel_t image = quotient(line, f.out_h, f.h_magic, f.h_shift);
    const Pixel pixel = {(int)image, (int)(line - image * f.out_h), (int)(index - line * f.out_w)};
    return pixel;
}

inline Place place_at(const Frame f, int n, int h, int w) {
    const Place at = {f.y + n * f.y_n + h * f.y_h + w * f.y_w, f.z + n * f.z_n + h * f.z_h + w * f.z_w};
    return at;
}

inline Place moved(const Frame f, Place from, int down, int along) {
    const Place at = {from.y + down * f.y_h + along * f.y_w, from.z + down * f.z_h + along * f.z_w};
    return at;
}

// Compilers would otherwise fold every offset into the kernel's argument anew, in 64 bits, for each load.
inline const global data_t *bytes_on(const global data_t *p, offset_t bytes) {
    return (const global data_t *)((const global uchar *)p + bytes);
}
#define IN_BYTES(stride) ((offset_t)(stride) * (int)sizeof(data_t))

inline Place place(const Frame f, pixel_t index) {
    if (OUTPUT_IS_FLAT) {
        const Place at = {f.y + index * f.y_w, f.z + index * f.z_w};
        return at;
    }
    const Pixel pixel = locate(f, index);
    return place_at(f, pixel.n, pixel.h, pixel.w);
}

inline sum1 terms1(const global sum_t *p) { return *p; }
#define DEFINE_TERMS(N, HALF)                                                                             \
    inline sum##N terms##N(const global sum_t *p) {                                                       \
        if (TERM_LANES == 0) return vload##N(0, p);                                                       \
        return TERM_LANES >= N ? *(const global sum##N *)p : (sum##N)(terms##HALF(p), terms##HALF(p + HALF)); \
    }
DEFINE_TERMS(2, 1)
DEFINE_TERMS(4, 2)
DEFINE_TERMS(8, 4)
DEFINE_TERMS(16, 8)

// `emit` adds the residual to sums that hold their bias, activates them, and stores the first `count`.
// With RESIDUAL_IS_LATE, the activation is a chain that takes the residual itself.
// On a GPU, a vector must start at a multiple of its width within its group.
#define DEFINE_EPILOGUE(N)                                                                                \
    inline sum##N bias##N(const Frame f, int channel) { return terms##N(f.bias + channel); }              \
    inline sum##N residual##N(const Frame f, Place at, int channel, int count) {                          \
        if (RESIDUAL_IS_LATE) return -REAL(0.0);  /* adding it is no instruction */                       \
        return get_some##N(at.z + channel * f.z_c, f.z_c, Z_LANES, count);                                \
    }                                                                                                     \
    inline sum##N activated##N(const Frame f, Place at, int channel, sum##N sums, int count) {            \
        return ending##N(sums, TERMS > 0 ? terms##N(f.slopes + channel) : (sum##N)0,                      \
            TERMS > 1 ? terms##N(f.slopes + TERM_PITCH + channel) : (sum##N)0,                            \
            RESIDUAL_IS_LATE ? get_some##N(at.z + channel * f.z_c, f.z_c, Z_LANES, count) : (sum##N)0);   \
    }                                                                                                     \
    inline void emit_summed##N(const Frame f, Place at, int channel, sum##N sums, int count) {            \
        sums = activated##N(f, at, channel, sums, count);                                                 \
        put_some##N(sums, at.y + channel * f.y_c, f.y_c, Y_LANES, count);                                 \
    }                                                                                                     \
    inline void emit##N(const Frame f, Place at, int channel, sum##N sums, int count) {                   \
        if (HAS_RESIDUAL) sums += residual##N(f, at, channel, count);                                     \
        emit_summed##N(f, at, channel, sums, count);                                                      \
    }
DEFINE_EPILOGUE(1)
DEFINE_EPILOGUE(2)
DEFINE_EPILOGUE(4)
DEFINE_EPILOGUE(8)
DEFINE_EPILOGUE(16)
