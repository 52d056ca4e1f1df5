// A strided depthwise transposed convolution on a CPU, with all its phases in one pass. So it reads the input once, and
// writes the output in the order of memory.
//
// A task is a row of the output, which it takes STRIDE_W pixels at a time: one of each phase. Those pixels share the
// REACH_W inputs that they read from each row. A vector holds neighbouring channels.
//
// Expects the weights as depthwise_pack.cl packs them. GROUPS may be a `Count`.

#include "../../epilogue.cl"
#include "../../../common/cpu/workers.cl"

#define REACH_W CEIL_DIV(TAPS_W, STRIDE_W)
#define MAX_LINES (CEIL_DIV(TAPS_D, STRIDE_D) * CEIL_DIV(TAPS_H, STRIDE_H))
#define FETCHED_AHEAD (2048 / (int)sizeof(data_t))

// A row of the input that reaches the task's, and the first tap of the filter's line by which it does.
typedef struct { const global data_t *row; int tap; } Line;

// `d` and `h` count from before the crop.
inline int find_lines(const ConvArgs args, int n, long d, long h, Line *lines) {
    int count = 0;
    ROLLED for (int q = 0; q < TAPS_D; q++) ROLLED for (int r = 0; r < TAPS_H; r++) {
        const long plane = (d - q) / STRIDE_D, row = (h - r) / STRIDE_H;
        if ((d - q) % STRIDE_D || (h - r) % STRIDE_H || (ulong)plane >= args.in_d || (ulong)row >= args.in_h) continue;
        lines[count].row = args.x + n * args.x_n + plane * args.x_d + row * args.x_h;
        lines[count++].tap = (q * TAPS_H + r) * TAPS_W;
    }
    return count;
}

// The outputs from `w` on, in the `count` channels from `c` on. `column` is the last input that reaches them.
inline void convolve(const ConvArgs args, const Line *lines, int line_count, const global vector *weights, const Place row,
                     long w, long column, int c, int count, bool is_at_edge) {
    vector acc[STRIDE_W];
    UNROLL for (int p = 0; p < STRIDE_W; p++) acc[p] = WIDE(bias)(args, c);
    ROLLED for (int i = 0; i < line_count; i++)
        UNROLL for (int back = 0; back < REACH_W; back++) {
            if (is_at_edge && (ulong)(column - back) >= args.in_w) continue;
            const global data_t *from = lines[i].row + (column - back) * args.x_w + c * args.x_c;
            if (X_CONTIGUOUS && !back) fetch_soon(from + FETCHED_AHEAD);
            const vector value = WIDE(get_some)(from, args.x_c, X_LANES, count);
            UNROLL for (int p = 0; p < STRIDE_W; p++)
                if (back * STRIDE_W + p < TAPS_W) acc[p] += value * weights[lines[i].tap + back * STRIDE_W + p];
        }
    UNROLL for (int p = 0; p < STRIDE_W; p++) {
        if (is_at_edge && (ulong)(w + p) >= args.out_w) continue;
        const Place at = {row.y + (w + p) * args.y_w, row.z + (w + p) * args.z_w};
        if (Y_CONTIGUOUS) fetch_soon(at.y + c + FETCHED_AHEAD);
        if (HAS_RESIDUAL && Z_LANES > 1) fetch_soon(at.z + c + FETCHED_AHEAD);
        WIDE(emit)(args, at, c, acc[p], count);
    }
}

WORKER conv(CONV_PARAMETERS, WORKER_PARAMETERS, const global vector *weights, long crop_front, long crop_top, long crop_left) {
    const ConvArgs args = CONV_ARGS;
    // The first step starts this far before the row, at an output of phase 0.
    const int early = (crop_left % STRIDE_W + STRIDE_W) % STRIDE_W;
    FOR_EACH_TASK(task) {
        const Pixel pixel = in_line(args, task, 0);
        const Place row = place_of(args, pixel);
        Line lines[MAX_LINES];
        const int count = find_lines(args, pixel.n, pixel.d + crop_front, pixel.h + crop_top, lines);
        ROLLED for (long w = -early, column = (crop_left - early) / STRIDE_W; w < args.out_w; w += STRIDE_W, column++) {
            const global vector *own = weights;
            int c = 0;
            if (w >= 0 && w + STRIDE_W <= args.out_w && column >= REACH_W - 1 && column < args.in_w)
                ROLLED for (; MOSTLY(c + LANES <= GROUPS); c += LANES, own += TAP_LINES * TAPS_W)
                    convolve(args, lines, count, own, row, w, column, c, LANES, false);
            ROLLED for (; c < GROUPS; c += LANES, own += TAP_LINES * TAPS_W)
                convolve(args, lines, count, own, row, w, column, c, GROUPS % LANES ? GROUPS - c : LANES, true);
        }
    }
}
