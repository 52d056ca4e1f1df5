// Convolution in groups of one or a few input channels. A vector holds neighbouring output channels of one pixel: a set
// of MERGED_GROUPS whole groups, or one of PIECES pieces of a group that is wider than a vector.
//
// A task is a box of pixels in one image and a slice of SLICE such sets. The accumulators of PIXELS neighbours in a row
// and SPAN taps of the filter stay in registers, so that each input is loaded once for all the taps that use it.
//
// Expects the sizes named above; IS_STAGED, input_t and `input_for_lanes` for reading the input;
// FETCHES_AHEAD; and SUM_SPANS: the spans in one block of a long sum, or 0. GROUPS and SLICE may be `Counts`.

#include "stage.cl"

#define GROUP_SETS CEIL_DIV(GROUPS, MERGED_GROUPS)
#define PIECES CEIL_DIV(OUT_C, LANES)
#define SLICES CEIL_DIV(GROUP_SETS, SLICE)

// What a task reads: the input, or a staged window of it.
typedef struct {
    const global input_t *corner;
    long plane_pitch, row_pitch, column_pitch;
    int planes, rows, columns;
    int front, top, left;  // where the box's first window starts
} Source;

// Where in the source the window of a strip's first pixel starts.
typedef struct { long front, top, left; } Start;

// `taps` and `is_at_edge` are constants.
inline void add_span(vector acc[PIXELS], const Source source, const global input_t *row, long left, int taps,
                     const global vector *weights, bool is_at_edge) {
    const int apart = min(COLUMN_STEP, taps);  // a longer step skips columns
    row += left * source.column_pitch;
    UNROLL for (int c = 0; c < IN_C; c++) {
        vector filters[SPAN];
        UNROLL for (int s = 0; s < SPAN; s++) if (s < taps) filters[s] = weights[s * IN_C + c];
        UNROLL for (int j = 0; j < (PIXELS - 1) * (COLUMN_STEP < SPAN ? COLUMN_STEP : SPAN) + SPAN; j++) {
            const long column = (long)(j / apart) * COLUMN_STEP + j % apart;
            if (j >= (PIXELS - 1) * apart + taps || (is_at_edge && (ulong)(left + column) >= (ulong)source.columns)) continue;
            const vector value = input_for_lanes(row + column * source.column_pitch, c);
            UNROLL for (int s = 0; s < SPAN; s++)
                if (s < taps && j >= s && (j - s) % apart == 0 && (j - s) / apart < PIXELS) acc[(j - s) / apart] += value * filters[s];
        }
    }
}

inline void add_window(vector acc[PIXELS], const Source source, int channel, const Start start, const global vector *weights,
                       bool is_at_edge) {
    vector totals[PIXELS];
    int pending = 0;
    if (SUM_SPANS) UNROLL for (int p = 0; p < PIXELS; p++) totals[p] = 0;
    ROLLED for (int q = 0; q < TAPS_D; q++) ROLLED for (int r = 0; r < TAPS_H; r++, weights += TAPS_W * IN_C) {
        const long front = start.front + (long)q * TAP_STEP_D, top = start.top + (long)r * TAP_STEP_H, left = start.left;
        if (!IS_STAGED && ((ulong)top >= (ulong)source.rows || (IS_VOLUME && (ulong)front >= (ulong)source.planes))) continue;
        const global input_t *row = source.corner + front * source.plane_pitch + top * source.row_pitch + channel;
        ROLLED for (int s = 0; s + SPAN <= TAPS_W; s += SPAN) {
            add_span(acc, source, row, left + s * TAP_STEP_W, SPAN, weights + s * IN_C, is_at_edge);
            // A long sum goes in blocks, which keeps its rounding error from growing with it.
            if (SUM_SPANS && ++pending == SUM_SPANS) {
                UNROLL for (int p = 0; p < PIXELS; p++) totals[p] += acc[p], acc[p] = 0;
                pending = 0;
            }
        }
        const int rest = TAPS_W / SPAN * SPAN;
        if (rest < TAPS_W) add_span(acc, source, row, left + rest * TAP_STEP_W, TAPS_W - rest, weights + rest * IN_C, is_at_edge);
    }
    if (SUM_SPANS) UNROLL for (int p = 0; p < PIXELS; p++) acc[p] += totals[p];
}

inline void finish(const ConvArgs args, vector acc[PIXELS], Place at, int pixels, int channel, int channels) {
    if (EPILOGUE_IS_SHORT && channels >= LANES) {
        UNROLL for (int p = 0; p < PIXELS; p++, at.y += args.y_w, at.z += args.z_w)
            if (p < pixels) WIDE(emit)(args, at, channel, acc[p], LANES);
        return;
    }
    vector kept[PIXELS];  // a rolled loop over `acc` itself would keep them out of registers
    UNROLL for (int p = 0; p < PIXELS; p++) kept[p] = acc[p];
    ROLLED for (int p = 0; p < min(pixels, PIXELS); p++, at.y += args.y_w, at.z += args.z_w) WIDE(emit)(args, at, channel, kept[p], channels);
}

// Prefetches one set's share of what these pixels read and write one row further down, in the order of memory. There
// are too many streams for the hardware prefetcher.
inline void fetch_below(const ConvArgs args, const Source source, const Start start, Place at, int group_set) {
    const int inputs = PIXELS * STRIDE_W * MERGED_GROUPS * IN_C, outputs = PIXELS * MERGED_GROUPS * OUT_C;
    const global input_t *row = source.corner + (start.front + (TAPS_D - 1L) * DILATION_D) * source.plane_pitch
                                + (start.top + (TAPS_H - 1) * DILATION_H) * source.row_pitch + start.left * source.column_pitch;
    if (!IS_STAGED)
        UNROLL for (int r = 1; r <= STRIDE_H; r++)
            UNROLL for (int i = 0; i < inputs; i += LINE) fetch_soon(row + r * source.row_pitch + (long)group_set * inputs + i);
    UNROLL for (int i = 0; i < outputs; i += LINE) {
        fetch_soon(at.y + args.y_h + (long)group_set * outputs + i);
        if (HAS_RESIDUAL && Z_LANES > 1) fetch_soon(at.z + args.z_h + (long)group_set * outputs + i);
    }
}

inline void convolve_pixels(const ConvArgs args, const Source source, const Start start, Place at, int pixels, int first, int end,
                            const global vector *weights, bool is_at_edge) {
    weights += (long)first * PIECES * TAP_LINES * TAPS_W * IN_C;
    ROLLED for (int group_set = first; group_set < end; group_set++)
        ROLLED for (int piece = 0; piece < PIECES; piece++, weights += TAP_LINES * TAPS_W * IN_C) {
            const int channel = group_set * MERGED_GROUPS * OUT_C + piece * LANES;
            const int groups = GROUPS % MERGED_GROUPS ? min(GROUPS - group_set * MERGED_GROUPS, MERGED_GROUPS) : MERGED_GROUPS;
            if (FETCHES_AHEAD) fetch_below(args, source, start, at, group_set);
            vector acc[PIXELS];
            UNROLL for (int p = 0; p < PIXELS; p++) acc[p] = WIDE(bias)(args, channel);
            add_window(acc, source, (group_set - first) * MERGED_GROUPS * IN_C, start, weights, is_at_edge);
            finish(args, acc, at, pixels, channel, groups * OUT_C - piece * LANES);
        }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, BOX_PARAMETERS, const global vector *weights, long plane_pitch, long row_pitch) {
    const ConvArgs args = CONV_ARGS;
    FOR_EACH_TASK(task) {
        const Box box = BOX_AT(args, task / SLICES);
        const int first = task % SLICES * SLICE, end = min(first + SLICE, GROUP_SETS), channel = first * MERGED_GROUPS * IN_C;
        const Source staged = {(const global input_t *)OWN_SLAB, plane_pitch, row_pitch, STAGED_C};
        const Source in_place = {(const global input_t *)args.x + box.n * args.x_n + channel, args.x_d, args.x_h, args.x_w,
                                 args.in_d, args.in_h, args.in_w,
                                 box.d * STRIDE_D - args.pad_front, box.h * STRIDE_H - args.pad_top, box.w * STRIDE_W - args.pad_left};
        const Source source = IS_STAGED ? staged : in_place;
        if (IS_STAGED) {
            Box whole = box;
            whole.columns = CEIL_DIV(box.columns, PIXELS) * PIXELS;
            const int channels = SLICES > 1 ? min(GROUPS * IN_C - channel, STAGED_C) : STAGED_C;
            stage(args, box_window(args, whole, 0, channel, channels), OWN_SLAB, plane_pitch, row_pitch);
        }
        ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++)
            ROLLED for (int w = 0; w < box.columns; w += PIXELS) {
                const Start start = {source.front + (long)d * PLANE_STEP, source.top + (long)h * ROW_STEP, source.left + (long)w * COLUMN_STEP};
                const long right = start.left + (PIXELS - 1L) * COLUMN_STEP + (TAPS_W - 1) * TAP_STEP_W;
                const Place at = place_in(args, box, 0, d, h, w);
                if (IS_STAGED || (start.left >= 0 && right < source.columns))
                    convolve_pixels(args, source, start, at, box.columns - w, first, end, weights, false);
                else
                    convolve_pixels(args, source, start, at, box.columns - w, first, end, weights, true);
            }
    }
}
