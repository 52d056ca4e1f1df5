// The weight gradient of a depthwise layer whose channels are last, read in place and in the order of memory. A task has
// SLICE channels. A strip is PIXELS neighbours in a row, whose gradients stay in registers beside one line of taps. So each
// input is loaded once for all the taps of the line.
//
// Expects PIXELS and SLICE. The channels fill whole vectors.

#include "../../../common/cpu/packing.cl"
#include "tasks.cl"

#define PARTS CEIL_DIV(GROUPS, SLICE)
#define TAPS (TAP_LINES * TAPS_W)

// A strip's first gradient, and where its first window starts, which may be outside the input.
typedef struct { const global data_t *gradient, *image; long front, top, left; } Strip;

// Prefetches one vector's share of what the strip below this one adds. There are too many streams for the hardware.
inline void fetch_below(const ConvArgs args, const Strip strip, int c) {
    const int sharing = max(LINE / LANES, 1), own = c / LANES % sharing;
    const global data_t *last = strip.image + (strip.front + TAPS_D - 1) * args.x_d + (strip.top + TAPS_H - 1) * args.x_h + c;
    UNROLL for (int p = 0; p < PIXELS; p += sharing) fetch_soon(strip.gradient + args.y_h + (p + own) * args.y_w + c);
    UNROLL for (int r = 1; r <= STRIDE_H; r++)
        UNROLL for (int j = 0; j < PIXELS * STRIDE_W; j += sharing) fetch_soon(last + r * args.x_h + (strip.left + j + own) * args.x_w);
}

// `pixels` and `is_at_edge` are constants.
inline void add_strip(const ConvArgs args, const Strip strip, int pixels, int first, int channels, global vector *totals, bool is_at_edge) {
    ROLLED for (int c = first; c < first + channels; c += LANES) {
        if (pixels > 1) fetch_below(args, strip, c);
        vector gradients[PIXELS];
        UNROLL for (int p = 0; p < PIXELS; p++) if (p < pixels) gradients[p] = WIDE(load)(strip.gradient + p * args.y_w + c);
        ROLLED for (int q = 0; q < TAPS_D; q++) ROLLED for (int r = 0; r < TAPS_H; r++, totals += TAPS_W) {
            if ((ulong)(strip.top + r) >= args.in_h || (IS_VOLUME && (ulong)(strip.front + q) >= args.in_d)) continue;
            const global data_t *row = strip.image + (strip.front + q) * args.x_d + (strip.top + r) * args.x_h + strip.left * args.x_w + c;
            vector acc[TAPS_W];
            UNROLL for (int s = 0; s < TAPS_W; s++) acc[s] = totals[s];
            UNROLL for (int j = 0; j < (PIXELS - 1) * STRIDE_W + TAPS_W; j++) {
                if (j >= (pixels - 1) * STRIDE_W + TAPS_W || (is_at_edge && (ulong)(strip.left + j) >= args.in_w)) continue;
                const vector value = WIDE(load)(row + j * args.x_w);
                UNROLL for (int s = 0; s < TAPS_W; s++)
                    if (j >= s && (j - s) % STRIDE_W == 0 && (j - s) / STRIDE_W < pixels) acc[s] += value * gradients[(j - s) / STRIDE_W];
            }
            UNROLL for (int s = 0; s < TAPS_W; s++) totals[s] = acc[s];
        }
    }
}

inline void add_row(const ConvArgs args, Strip strip, int columns, int first, int channels, global vector *totals) {
    ROLLED for (; columns >= PIXELS; columns -= PIXELS, strip.gradient += PIXELS * args.y_w, strip.left += PIXELS * STRIDE_W) {
        if (strip.left >= 0 && strip.left + (PIXELS - 1) * STRIDE_W + TAPS_W <= args.in_w) add_strip(args, strip, PIXELS, first, channels, totals, false);
        else add_strip(args, strip, PIXELS, first, channels, totals, true);
    }
    ROLLED for (; columns > 0; columns--, strip.gradient += args.y_w, strip.left += STRIDE_W) add_strip(args, strip, 1, first, channels, totals, true);
}

WORKER conv(TASK_PARAMETERS) {
    const ConvArgs args = CONV_ARGS;
    const Result result = RESULT;
    // Each box is summed apart from the totals, which keeps the rounding error of a long sum small.
    global vector *totals = (global vector *)OWN_SLAB, *of_box = totals + SLICE / LANES * TAPS;
    FOR_EACH_TASK(task) {
        const int split = task / PARTS, first = task % PARTS * SLICE, channels = min(GROUPS - first, SLICE);
        clear_vectors((global acc_t *)totals, 2 * SLICE * TAPS);
        FOR_EACH_BOX(index, split) {
            const Box box = BOX_AT(args, index);
            ROLLED for (int n = 0; n < box.images; n++) ROLLED for (int d = 0; d < box.planes; d++) ROLLED for (int h = 0; h < box.rows; h++) {
                const Strip strip = {place_in(args, box, n, d, h, 0).y, args.x + (box.n + n) * args.x_n, (long)(box.d + d) * STRIDE_D - args.pad_front,
                                     (long)(box.h + h) * STRIDE_H - args.pad_top, (long)box.w * STRIDE_W - args.pad_left};
                add_row(args, strip, box.columns, first, channels, of_box);
            }
            ROLLED for (int i = 0; i < SLICE / LANES * TAPS; i++) totals[i] += of_box[i], of_box[i] = 0;
        }
        hand_over_groups(result, OWN_PARTIALS(split), first, channels, totals);
    }
}
