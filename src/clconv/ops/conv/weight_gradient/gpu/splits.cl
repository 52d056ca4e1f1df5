// What the GPU kernels share. Each split of the pixels leaves its sums in `partials` as quads, in whatever order suits
// the kernel; its `entry_at(slot, i)` says which weight the i-th sum of a quad belongs to.

#pragma once
#include "../result.cl"

#define SPLIT_PARAMETERS CONV_PARAMETERS, global sum4 *partials, long slots, int splits

inline Entry entry_at(slot_t slot, int i);

// Most of a bundle's sums are not.
inline bool is_wanted(slot_t slot) {
    return exists(entry_at(slot, 0)) || exists(entry_at(slot, 1)) || exists(entry_at(slot, 2)) || exists(entry_at(slot, 3));
}

inline pixel_t first_step(uint split, uint splits, pixel_t steps) { return (ulong)steps * split / splits; }

// A pixel's window in the input, and one place in every window. Offsets are in bytes.
typedef struct { offset_t offset; int h, w; bool exists; } Window;
typedef struct { offset_t offset; int h, w; bool exists; } Tap;

inline Window window_at(const Frame f, pixel_t index, bool is_matrix) {
    Window window = {(offset_t)index * IN_BYTES(f.x_w), 0, 0, index < f.pixels};
    if (is_matrix) return window;
    const Pixel pixel = locate(f, index);
    window.h = pixel.h * STRIDE_H - f.pad_top;
    window.w = pixel.w * STRIDE_W - f.pad_left;
    window.offset = pixel.n * IN_BYTES(f.x_n) + window.h * IN_BYTES(f.x_h) + window.w * IN_BYTES(f.x_w);
    return window;
}

// Columns run over (r, s, c), with `taps_w` taps in a line.
inline Tap tap_at(const Frame f, uint column, uint taps_w) {
    const uint position = column / IN_C;
    Tap tap = {0, TAPS_H > 1 ? position / taps_w * DILATION_H : 0, position % taps_w * DILATION_W, position < TAPS_H * taps_w};
    tap.offset = tap.h * IN_BYTES(f.x_h) + tap.w * IN_BYTES(f.x_w) + (int)(column % IN_C) * IN_BYTES(f.x_c);
    return tap;
}

inline bool is_inside(const Frame f, const Window window, const Tap tap, bool is_padded) {
    return window.exists & tap.exists
           & (!is_padded || ((uint)(window.h + tap.h) < (uint)f.in_h & (uint)(window.w + tap.w) < (uint)f.in_w));
}
