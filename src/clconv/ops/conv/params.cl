// The parameters that every convolution kernel starts with, and the functions that find an output pixel from them.
//
//     kernel void conv(CONV_PARAMETERS, ...) {
//         const ConvArgs args = CONV_ARGS;
//         ...
//         emit4(args, place(args, pixel), channel, acc + bias4(args, channel), count);    (see epilogue.cl)
//
// Strides are in elements. A channel counts across all convolution groups; IN_C and OUT_C are those of one group.
//
// Expects, from `kernel_params`:
//     IN_C, OUT_C, GROUPS, TAPS_*, STRIDE_*, DILATION_*   the layer
//     IS_VOLUME                        whether it has a depth axis. An image is a volume of one plane, as constants.
//     pixel_t, offset_t                types that hold any output pixel's index, and any byte offset into x
//     X_CONTIGUOUS, Y_CONTIGUOUS       whether the channels of a pixel are adjacent
//     X_PITCH, Y_PITCH                 the stride from pixel to pixel if it is compiled in, else 0
//     OUTPUT_IS_FLAT                   whether all pixels of the output and the residual are evenly spaced
//     EXTRA_PARAMETERS, EXTRA_FIELDS   the epilogue's optional operands, and the `Counts`
//     HAS_NUMBERS                      whether those operands include `numbers`: a slope, bounds and the like

#pragma once
#include "../common/unroll.cl"

// The sizes and strides, as one struct: NVIDIA's driver spends host time on each parameter of each launch.
typedef struct {
    long x_n, x_c, x_h, x_w, y_n, y_c, y_h, y_w, z_n, z_c, z_h, z_w;
    int batch, in_h, in_w, out_h, out_w, pad_top, pad_left, backwards;
    uint h_magic, h_shift, w_magic, w_shift;
#if IS_VOLUME
    long x_d, y_d, z_d;
    int in_d, out_d, pad_front;
    uint d_magic, d_shift;
#endif
} Sizes;

// A CPU's kernel may take numbers such as IN_C at run time, so that layers share it. Their macros then read `args.counts`.
typedef struct { ushort a, b, c, d; } Counts;

#if IS_VOLUME
#define DEPTH_FIELDS given.x_d, given.y_d, given.z_d, given.in_d, given.out_d, given.pad_front, given.d_magic, given.d_shift
#define OUT_DEPTH given.out_d
#else
#define DEPTH_FIELDS 0, 0, 0, 1, 1, 0, 1, 0
#define OUT_DEPTH 1
#endif

// The filter's lines of taps, in all its planes.
#define TAP_LINES (TAPS_D * TAPS_H)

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
    long x_d, y_d, z_d;
    int in_d, out_d, pad_front;
    uint d_magic, d_shift;
    pixel_t pixels;
    int backwards;                      // a hint to compute the last pixels first
    const global acc_t *bias, *slopes;  // padded with zeros far beyond the last channel
    const global data_t *z;             // the residual
    long z_n, z_c, z_h, z_w;
#if HAS_NUMBERS
    acc8 numbers;
#endif
    Counts counts;
} ConvArgs;

#define CONV_ARGS {                                                                                  \
    x + x_offset, given.x_n, X_CONTIGUOUS ? 1 : given.x_c, given.x_h, X_PITCH ? X_PITCH : given.x_w, \
    y + y_offset, given.y_n, Y_CONTIGUOUS ? 1 : given.y_c, given.y_h, Y_PITCH ? Y_PITCH : given.y_w, \
    given.batch, given.in_h, given.in_w, given.out_h, given.out_w, given.pad_top, given.pad_left,    \
    given.h_magic, given.h_shift, given.w_magic, given.w_shift, DEPTH_FIELDS,                        \
    (pixel_t)given.batch * OUT_DEPTH * given.out_h * given.out_w, given.backwards, bias, EXTRA_FIELDS }

typedef struct { int n, d, h, w; } Pixel;
// The addresses of one pixel's channel 0, in the output and in the residual.
typedef struct { global data_t *y; const global data_t *z; } Place;

// value / divisor by multiplying with a magic number (see `division_magic`). A GPU takes twenty instructions to divide.
inline pixel_t quotient(pixel_t value, int divisor, uint magic, uint shift) {
    return sizeof(pixel_t) == 4 ? (mul_hi((uint)value, magic) + (uint)value) >> shift : value / divisor;
}

// Pixel (h, w) of an output plane, from that plane's index in the whole batch.
inline Pixel in_plane(const ConvArgs args, pixel_t plane, int h, int w) {
    const pixel_t image = IS_VOLUME ? quotient(plane, args.out_d, args.d_magic, args.d_shift) : plane;
    const Pixel pixel = {(int)image, IS_VOLUME ? (int)(plane - image * args.out_d) : 0, h, w};
    return pixel;
}

// Pixel w of an output line, from that line's index in the whole batch.
inline Pixel in_line(const ConvArgs args, pixel_t line, int w) {
    const pixel_t plane = quotient(line, args.out_h, args.h_magic, args.h_shift);
    return in_plane(args, plane, (int)(line - plane * args.out_h), w);
}

// An output pixel from its index in the whole batch.
inline Pixel locate(const ConvArgs args, pixel_t index) {
    const pixel_t line = quotient(index, args.out_w, args.w_magic, args.w_shift);
    return in_line(args, line, (int)(index - line * args.out_w));
}

// In a volume, this is in the first plane.
inline Place place_at(const ConvArgs args, int n, int h, int w) {
    const Place at = {args.y + n * args.y_n + h * args.y_h + w * args.y_w, args.z + n * args.z_n + h * args.z_h + w * args.z_w};
    return at;
}

inline Place place_of(const ConvArgs args, Pixel pixel) {
    const Place first = place_at(args, pixel.n, pixel.h, pixel.w), at = {first.y + pixel.d * args.y_d, first.z + pixel.d * args.z_d};
    return at;
}

inline Place moved(const ConvArgs args, Place from, int down, int along) {
    const Place at = {from.y + down * args.y_h + along * args.y_w, from.z + down * args.z_h + along * args.z_w};
    return at;
}

// `p` plus an offset in bytes. Given offsets in elements, compilers redo the address in 64 bits for each load.
inline const global data_t *bytes_on(const global data_t *p, offset_t bytes) {
    return (const global data_t *)((const global uchar *)p + bytes);
}
#define IN_BYTES(stride) ((offset_t)(stride) * (int)sizeof(data_t))

inline Place place(const ConvArgs args, pixel_t index) {
    if (OUTPUT_IS_FLAT) {
        const Place at = {args.y + index * args.y_w, args.z + index * args.z_w};
        return at;
    }
    return place_of(args, locate(args, index));
}
