// Staging: copies a window of the input to a worker's slab as [plane][row][column][STAGED_C channels] of acc_t, with
// zeros for the padding. After that a kernel need not care for the input's type, strides or edges.
//
// PLANE_AT(i), ROW_AT(i) and COLUMN_AT(i) give the distance in the input from the window's corner to its i-th plane, row
// and column.
//
// Expects those three, STAGED_C, COLUMNS_ADJOIN and the steps of `box_window`, from `StagedWindow.source`.

#pragma once
#include "boxes.cl"

typedef struct {
    int n, channel, channels;
    long front, top, left;
    int planes, rows, columns;
} Region;

// Where a window starts, which may be outside the input.
inline const global data_t *corner_of(const ConvArgs args, const Region window) {
    return args.x + window.n * args.x_n + window.front * args.x_d + window.top * args.x_h + window.left * args.x_w + window.channel * args.x_c;
}

inline void clear(global acc_t *to, long count) {
    long i = 0;
    ROLLED for (; i + LANES <= count; i += LANES) write_vector((vector)0, to + i);
    ROLLED for (; i < count; i++) to[i] = 0;
}

inline void copy_run(global acc_t *to, const global data_t *from, long count) {
    if (count < LANES) {
        ROLLED for (int i = 0; i < count; i++) to[i] = load(from + i);
        return;
    }
    _Pragma("unroll 2") for (long i = 0; i < count - LANES; i += LANES) write_vector(WIDE(load)(from + i), to + i);
    write_vector(WIDE(load)(from + count - LANES), to + count - LANES);
}

inline void copy_pixel(const ConvArgs args, global acc_t *to, const global data_t *from, int channels) {
    if (X_CONTIGUOUS && STAGED_C >= LANES) copy_run(to, from, channels);
    else _Pragma("unroll 4") for (int c = 0; c < channels; c++) to[c] = load(from + c * args.x_c);
}

// Transposes four neighbouring pixels of eight channel planes to channels-last.
inline void transpose(global acc_t *to, const global data_t *from, long plane, long pitch) {
    acc8 v[4];
    UNROLL for (int i = 0; i < 4; i++) v[i] = (acc8)(load4(from + i * plane), load4(from + (i + 4) * plane));
    const acc8 a = (acc8)(v[0].s0, v[1].s0, v[0].s1, v[1].s1, v[0].s4, v[1].s4, v[0].s5, v[1].s5);
    const acc8 b = (acc8)(v[0].s2, v[1].s2, v[0].s3, v[1].s3, v[0].s6, v[1].s6, v[0].s7, v[1].s7);
    const acc8 c = (acc8)(v[2].s0, v[3].s0, v[2].s1, v[3].s1, v[2].s4, v[3].s4, v[2].s5, v[3].s5);
    const acc8 d = (acc8)(v[2].s2, v[3].s2, v[2].s3, v[3].s3, v[2].s6, v[3].s6, v[2].s7, v[3].s7);
    vstore8((acc8)(a.s01, c.s01, a.s45, c.s45), 0, to);
    vstore8((acc8)(a.s23, c.s23, a.s67, c.s67), 0, to + pitch);
    vstore8((acc8)(b.s01, d.s01, b.s45, d.s45), 0, to + 2 * pitch);
    vstore8((acc8)(b.s23, d.s23, b.s67, d.s67), 0, to + 3 * pitch);
}

// Interleaves up to four channel planes, four pixels at a time. Each pixel's store passes its end and is overwritten by the
// next one's, so the last of the `count` pixels go singly.
inline void interleave(const ConvArgs args, global acc_t *to, const global data_t *from, int count) {
    ROLLED for (; count > 4; count -= 4, from += 4, to += 4 * STAGED_C) {
        acc4 v[4];
        UNROLL for (int c = 0; c < 4; c++) v[c] = load4(from + min(c, STAGED_C - 1) * args.x_c);
        vstore4((acc4)(v[0].s0, v[1].s0, v[2].s0, v[3].s0), 0, to);
        vstore4((acc4)(v[0].s1, v[1].s1, v[2].s1, v[3].s1), 0, to + STAGED_C);
        vstore4((acc4)(v[0].s2, v[1].s2, v[2].s2, v[3].s2), 0, to + 2 * STAGED_C);
        vstore4((acc4)(v[0].s3, v[1].s3, v[2].s3, v[3].s3), 0, to + 3 * STAGED_C);
    }
    ROLLED for (; count > 0; count--, from++, to += STAGED_C) copy_pixel(args, to, from, STAGED_C);
}

// `depth` is the plane's index in the input.
inline void stage_plane(const ConvArgs args, const Region window, long depth, global acc_t *to, long row_pitch) {
    const global data_t *image = args.x + window.n * args.x_n + window.channel * args.x_c + depth * args.x_d;
    const int height = !IS_VOLUME || (depth >= 0 && depth < args.in_d) ? args.in_h : 0;
    const int channels = window.channels;
    // Where columns are neighbours in the input, those from `first` to `end` are inside it.
    const int first = clamp(-window.left, 0L, (long)window.columns);
    const int end = clamp(args.in_w - window.left, (long)first, (long)window.columns);
    const bool is_run = COLUMNS_ADJOIN && (X_CONTIGUOUS || STAGED_C == 1) && args.x_w == STAGED_C && channels == STAGED_C;
    const bool is_few_planes = !X_CONTIGUOUS && STAGED_C > 1 && STAGED_C <= 4 && args.x_w == 1 && channels == STAGED_C;
    const bool is_planar = COLUMNS_ADJOIN && !X_CONTIGUOUS && STAGED_C >= 8 && args.x_w == 1 && channels >= 8 && end - first >= 4;

    ROLLED for (int i = 0; i < window.rows; i++) {
        const long h = window.top + ROW_AT((long)i);
        const global data_t *from = image + h * args.x_h;
        global acc_t *row = to + i * row_pitch;
        if (h < 0 || h >= height) {
            clear(row, (long)window.columns * STAGED_C);
        } else if (COLUMNS_ADJOIN) {
            clear(row, (long)first * STAGED_C);
            clear(row + (long)end * STAGED_C, (long)(window.columns - end) * STAGED_C);
            from += (window.left + first) * args.x_w, row += (long)first * STAGED_C;
            if (is_run) copy_run(row, from, (long)(end - first) * STAGED_C);
            else if (is_few_planes) interleave(args, row, from, end - first);
            else if (!is_planar)
                ROLLED for (int j = first; j < end; j++, row += STAGED_C, from += args.x_w) copy_pixel(args, row, from, channels);
        } else {
            ROLLED for (int j = 0; j < window.columns; j++, row += STAGED_C) {
                const long w = window.left + COLUMN_AT((long)j);
                if (w < 0 || w >= args.in_w) clear(row, STAGED_C);
                else copy_pixel(args, row, from + w * args.x_w, channels);
            }
        }
    }
    // Eight channels at a time, so that few streams are read at once. The last step of each loop overlaps the one before.
    if (is_planar)
        ROLLED for (int next = 0; next < channels; next += 8)
            ROLLED for (int i = 0; i < window.rows; i++) {
                const long h = window.top + ROW_AT((long)i), c = min(next, channels - 8);
                if (h < 0 || h >= height) continue;
                ROLLED for (int step = first; step < end; step += 4) {
                    const long j = min(step, end - 4);
                    transpose(to + i * row_pitch + j * STAGED_C + c, image + c * args.x_c + h * args.x_h + window.left + j, args.x_c, STAGED_C);
                }
            }
}

inline void stage(const ConvArgs args, const Region window, global acc_t *to, long plane_pitch, long row_pitch) {
    ROLLED for (int i = 0; i < window.planes; i++)
        stage_plane(args, window, window.front + PLANE_AT((long)i), to + i * plane_pitch, row_pitch);
}

// The window that one image of a box reads. Output pixels lie PLANE_STEP, ROW_STEP and COLUMN_STEP apart in it, and taps
// TAP_STEP_D, TAP_STEP_H and TAP_STEP_W.
inline Region box_window(const ConvArgs args, const Box box, int image, int channel, int channels) {
    const Region window = {
        box.n + image, channel, channels,
        (long)box.d * STRIDE_D - args.pad_front, (long)box.h * STRIDE_H - args.pad_top, (long)box.w * STRIDE_W - args.pad_left,
        (box.planes - 1) * PLANE_STEP + (TAPS_D - 1) * TAP_STEP_D + 1,
        (box.rows - 1) * ROW_STEP + (TAPS_H - 1) * TAP_STEP_H + 1,
        (box.columns - 1) * COLUMN_STEP + (TAPS_W - 1) * TAP_STEP_W + 1};
    return window;
}

// How far one of the filter's TAP_LINES lies from the first, in such a window.
inline long line_at(uint line, long plane_pitch, long row_pitch) {
    const uint plane = TAPS_D > 1 ? line / TAPS_H : 0;
    return plane * TAP_STEP_D * plane_pitch + (line - plane * TAPS_H) * TAP_STEP_H * row_pitch;
}
