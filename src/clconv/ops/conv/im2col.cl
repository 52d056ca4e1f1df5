// The im2col matrix of a convolution's input, which kernels gather from and never store. It has a row for each
// output pixel, and a column for each (q, r, s, c) of that pixel's window: plane, line, tap and channel. An element lies
// at the sum of a row's offset and a column's, so a kernel works out either once and the other at each step.
//
// Expects:
//     GATHERED_C        the channels of each tap, padding included
//     INPUT_IS_MATRIX   whether the input is that matrix already, as for a 1 x 1 layer on evenly spaced pixels
//     IS_PADDED         whether a window can reach beyond the input

#pragma once
#include "params.cl"

// A row: the corner of a pixel's window in the input. A column: one place in every window. Offsets are in bytes.
typedef struct { offset_t offset; int d, h, w; } WindowOrigin;
typedef struct { offset_t offset; int q, r, s; bool exists; } Tap;

inline WindowOrigin window_at(const ConvArgs args, pixel_t index) {
    WindowOrigin window = {(offset_t)index * IN_BYTES(args.x_w), 0, 0, 0};
    if (INPUT_IS_MATRIX) return window;
    const Pixel pixel = locate(args, index);
    window.d = pixel.d * STRIDE_D - args.pad_front;
    window.h = pixel.h * STRIDE_H - args.pad_top;
    window.w = pixel.w * STRIDE_W - args.pad_left;
    window.offset = pixel.n * IN_BYTES(args.x_n) + window.d * IN_BYTES(args.x_d) + window.h * IN_BYTES(args.x_h)
                    + window.w * IN_BYTES(args.x_w);
    return window;
}

// Channel c under tap s of one of the filter's TAP_LINES.
inline Tap tap_in_line(const ConvArgs args, uint line, int s, int c, bool exists) {
    Tap tap = {0, TAPS_D > 1 ? line / TAPS_H : 0, TAPS_H == 1 ? 0 : TAPS_D > 1 ? line % TAPS_H : line, s, exists};
    tap.offset = tap.q * DILATION_D * IN_BYTES(args.x_d) + tap.r * DILATION_H * IN_BYTES(args.x_h)
                 + s * DILATION_W * IN_BYTES(args.x_w) + c * IN_BYTES(args.x_c);
    return tap;
}

// The kernel takes columns `multiple` at a time, so it may ask for some past the last. It gathers `taps_w` taps of
// each line: all of them, or 1 if it finds the others in neighbouring rows.
inline Tap tap_at(const ConvArgs args, uint column, uint taps_w, uint multiple) {
    const uint columns = TAP_LINES * taps_w * GATHERED_C, position = column / GATHERED_C;
    return tap_in_line(args, position / taps_w, position % taps_w, column % GATHERED_C, columns % multiple == 0 || column < columns);
}

// False for padding. It has no branch, since one between two wgmmas would make the second wait for the first.
inline bool is_inside(const ConvArgs args, WindowOrigin window, Tap tap) {
    return tap.exists & (!IS_PADDED || ((uint)(window.h + tap.r * DILATION_H) < (uint)args.in_h
                                        & (uint)(window.w + tap.s * DILATION_W) < (uint)args.in_w
                                        & (!IS_VOLUME || (uint)(window.d + tap.q * DILATION_D) < (uint)args.in_d)));
}
