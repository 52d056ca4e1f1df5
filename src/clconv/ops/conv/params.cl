// What every convolution kernel shares: its first parameters, and the epilogue.
//
//     kernel void conv(CONV_PARAMETERS, ...) {
//         const ConvArgs args = CONV_ARGS;
//         ...
//         emit4(args, place(args, pixel), channel, sums + bias4(args, channel), count);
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
    const global acc_t *bias EXTRA_PARAMETERS

typedef struct {
    const global data_t *x;
    long x_n, x_c, x_h, x_w;
    global data_t *y;
    long y_n, y_c, y_h, y_w;
    int batch, in_h, in_w, out_h, out_w, pad_top, pad_left;
    uint h_magic, h_shift, w_magic, w_shift;
    pixel_t pixels;
    int backwards;                      // a wish that the last pixels come first
    const global acc_t *bias, *slopes;  // padded with zeros far beyond the last channel
    const global data_t *z;             // the residual
    long z_n, z_c, z_h, z_w;
} ConvArgs;

#define CONV_ARGS {                                                                                  \
    x + x_offset, given.x_n, X_CONTIGUOUS ? 1 : given.x_c, given.x_h, X_PITCH ? X_PITCH : given.x_w, \
    y + y_offset, given.y_n, Y_CONTIGUOUS ? 1 : given.y_c, given.y_h, Y_PITCH ? Y_PITCH : given.y_w, \
    given.batch, given.in_h, given.in_w, given.out_h, given.out_w, given.pad_top, given.pad_left,    \
    given.h_magic, given.h_shift, given.w_magic, given.w_shift,                                      \
    (pixel_t)given.batch * given.out_h * given.out_w, given.backwards, bias, EXTRA_FIELDS }

typedef struct { int n, h, w; } Pixel;
typedef struct { global data_t *y; const global data_t *z; } Place;

// A GPU takes twenty instructions to divide.
inline pixel_t quotient(pixel_t value, int divisor, uint magic, uint shift) {
    return sizeof(pixel_t) == 4 ? (mul_hi((uint)value, magic) + (uint)value) >> shift : value / divisor;
}

// An output pixel from its index in the whole batch.
inline Pixel locate(const ConvArgs args, pixel_t index) {
    const pixel_t line = quotient(index, args.out_w, args.w_magic, args.w_shift);
    const pixel_t image = quotient(line, args.out_h, args.h_magic, args.h_shift);
    const Pixel pixel = {(int)image, (int)(line - image * args.out_h), (int)(index - line * args.out_w)};
    return pixel;
}

inline Place place_at(const ConvArgs args, int n, int h, int w) {
    const Place at = {args.y + n * args.y_n + h * args.y_h + w * args.y_w, args.z + n * args.z_n + h * args.z_h + w * args.z_w};
    return at;
}

inline Place moved(const ConvArgs args, Place from, int down, int along) {
    const Place at = {from.y + down * args.y_h + along * args.y_w, from.z + down * args.z_h + along * args.z_w};
    return at;
}

// Compilers would otherwise fold every offset into the kernel's argument anew, in 64 bits, for each load.
inline const global data_t *bytes_on(const global data_t *p, offset_t bytes) {
    return (const global data_t *)((const global uchar *)p + bytes);
}
#define IN_BYTES(stride) ((offset_t)(stride) * (int)sizeof(data_t))

inline Place place(const ConvArgs args, pixel_t index) {
    if (OUTPUT_IS_FLAT) {
        const Place at = {args.y + index * args.y_w, args.z + index * args.z_w};
        return at;
    }
    const Pixel pixel = locate(args, index);
    return place_at(args, pixel.n, pixel.h, pixel.w);
}

inline acc1 load_operand1(const global acc_t *p) { return *p; }
#define DEFINE_LOAD_OPERAND(N, HALF)                                                                                 \
    inline acc##N load_operand##N(const global acc_t *p) {                                                           \
        if (OPERAND_LANES == 0) return vload##N(0, p);                                                           \
        return OPERAND_LANES >= N ? *(const global acc##N *)p : (acc##N)(load_operand##HALF(p), load_operand##HALF(p + HALF)); \
    }
DEFINE_LOAD_OPERAND(2, 1)
DEFINE_LOAD_OPERAND(4, 2)
DEFINE_LOAD_OPERAND(8, 4)
DEFINE_LOAD_OPERAND(16, 8)

// `emit` adds the residual to sums that hold their bias, activates them, and stores the first `count`.
// With RESIDUAL_IS_LATE, the activation is a chain that takes the residual itself.
// On a GPU, a vector must start at a multiple of its width within its group.
#define DEFINE_EPILOGUE(N)                                                                                    \
    inline acc##N bias##N(const ConvArgs args, int channel) { return load_operand##N(args.bias + channel); }         \
    inline acc##N residual##N(const ConvArgs args, Place at, int channel, int count) {                        \
        if (RESIDUAL_IS_LATE) return -REAL(0.0);  /* adding it is no instruction */                           \
        return get_some##N(at.z + channel * args.z_c, args.z_c, Z_LANES, count);                              \
    }                                                                                                         \
    inline acc##N activated##N(const ConvArgs args, Place at, int channel, acc##N acc, int count) {           \
        return epilogue##N(acc, CHANNEL_OPERANDS > 0 ? load_operand##N(args.slopes + channel) : (acc##N)0,                        \
            CHANNEL_OPERANDS > 1 ? load_operand##N(args.slopes + OPERAND_PITCH + channel) : (acc##N)0,                             \
            RESIDUAL_IS_LATE ? get_some##N(at.z + channel * args.z_c, args.z_c, Z_LANES, count) : (acc##N)0); \
    }                                                                                                         \
    inline void emit_summed##N(const ConvArgs args, Place at, int channel, acc##N acc, int count) {           \
        acc = activated##N(args, at, channel, acc, count);                                                    \
        put_some##N(acc, at.y + channel * args.y_c, args.y_c, Y_LANES, count);                                \
    }                                                                                                         \
    inline void emit##N(const ConvArgs args, Place at, int channel, acc##N acc, int count) {                  \
        if (HAS_RESIDUAL) acc += residual##N(args, at, channel, count);                                       \
        emit_summed##N(args, at, channel, acc, count);                                                        \
    }
DEFINE_EPILOGUE(1)
DEFINE_EPILOGUE(2)
DEFINE_EPILOGUE(4)
DEFINE_EPILOGUE(8)
DEFINE_EPILOGUE(16)
