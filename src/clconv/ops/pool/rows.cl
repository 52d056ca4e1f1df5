// For a CPU, where rows are contiguous. A work-item owns `lines` output rows, which run on from one plane into
// the next, within one strip of STRIP columns. A vector holds WIDTH neighbouring outputs.
//
// A vector may hang over its row's end, into whatever lies there; those lanes are masked. Only at the two ends
// of the whole input, `lowest` and `highest`, are outputs computed one by one.
//
// Expects params.cl's macros, STRIP, Y_LANES, PUT_SOME, VLOAD, TO_VECTOR, and mask_t, a vector of mask_element_t.

#include "params.cl"

DEFINE_POOL(pool_one, acc1, get1, 1, MEAN1)

#define LANES VLOAD(0, lane_numbers)
constant mask_element_t lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

inline vector_t strided(const global data_t *p, long step) {
    if (step == 1) return GET(p, 1, WIDTH);
    if (step == 2) return (vector_t)(GET(p, 1, WIDTH).even, GET(p + WIDTH - 1, 1, WIDTH).odd);
    return GET(p, step, 1);
}

inline vector_t pool_vector(const PoolArgs args, const global data_t *corner, long front, long top, long left, bool is_inside) {
    // The row's ends, relative to `left`. The end is clamped so that it fits a lane of a mask.
    const long span = WIDTH * STRIDE_W + WINDOW_W * DILATION_W;
    const mask_element_t start = max(-left, 0L), end = min(args.in_w - left, span);
    const mask_t first = LANES * (mask_element_t)STRIDE_W;
    vector_t total = NEUTRAL;
    UNROLL_WINDOW for (long s = 0; s < WINDOW_W; s++) {
        vector_t line = NEUTRAL;
        UNROLL_PLANES for (long q = 0; q < WINDOW_D; q++) {
            if (!is_inside && !is_within(front + q * DILATION_D, args.in_d)) continue;
            vector_t part = NEUTRAL;
            UNROLL_WINDOW for (long r = 0; r < WINDOW_H; r++) {
                const vector_t value = is_inside || is_within(top + r * DILATION_H, args.in_h)
                    ? strided(corner + q * DILATION_D * args.x_d + r * DILATION_H * args.x_h + s * DILATION_W, STRIDE_W) : (vector_t)NEUTRAL;
                part = r ? COMBINE(part, value) : value;
            }
            line = q ? COMBINE(line, part) : part;
        }
        const mask_t column = first + (mask_element_t)(s * DILATION_W);
        if (!is_inside) line = (column >= start) & (column < end) ? line : (vector_t)NEUTRAL;
        total = s ? COMBINE(total, line) : line;
    }
    if (!IS_MEAN) return total;
    if (is_inside) return total / (acc_t)(WINDOW_D * WINDOW_H * WINDOW_W);
    const mask_t last = first + (mask_element_t)WINDOW_W;
    const mask_t columns = COUNTS_PADDING ? min(last, (mask_t)min(args.in_w + args.pad_right - left, span)) - first
                                          : min(last, (mask_t)end) - max(first, (mask_t)start);
    return total / (TO_VECTOR(columns) * counted_rows(args, front, top));
}

// Kept out of line, since it is rare and would crowd the main loop's registers.
__attribute__((noinline)) void pool_one_by_one(const PoolArgs *args, long n, long c, long d, long h, long w, long end) {
    for (Point at = {n, c, d, h, w}; at.w < end; at.w++) store(pool_one(*args, at, false), output_at(*args, at));
}

KERNEL void pool(POOL_PARAMETERS, long lines, long lowest, long highest) {
    const PoolArgs args = POOL_ARGS, copy = POOL_ARGS;
    const long strips = (out_w + STRIP - 1) / STRIP, line = get_global_id(0) / strips * lines;
    const long first = get_global_id(0) % strips * STRIP, end = min(first + STRIP, out_w);
    const long downward = (WINDOW_H - 1) * DILATION_H * x_h;
    const long onward = (WIDTH - 1) * STRIDE_W + (WINDOW_W - 1) * DILATION_W;
    const long room = in_w + pad_left - onward - 1;
    const long last_inside = room < 0 ? -1 : min(room / STRIDE_W, end - WIDTH);  // where a vector needs no mask
    const long plane = line / out_h, channel = plane / args.out_d;
    Point at = {channel / channels, channel % channels, plane % args.out_d, line % out_h, 0};
    for (long i = 0; i < lines && at.n < batch; i++) {
        const long front = front_of(args, at.d), top = top_of(args, at.h), row = at.n * x_n + at.c * x_c + front * args.x_d + top * x_h;
        const bool has_all_rows = rows_are_inside(args, front, top);
        // From a window's corner to the first and the last plane that it may read.
        const long near = max(-front, 0L) * args.x_d, far = min((WINDOW_D - 1) * DILATION_D, args.in_d - 1 - front) * args.x_d;
        for (long w = first; w < end; w += WIDTH) {
            if (has_all_rows && left_of(args, w) >= 0) {
                at.w = w;
                global data_t *to = output_at(args, at);
                for (; w <= last_inside; w += WIDTH, to += WIDTH * y_w)
                    PUT(pool_vector(args, args.x + row + left_of(args, w), front, top, 0, true), to, y_w, Y_LANES);
                if (w >= end) break;
            }
            at.w = end - first >= WIDTH ? min(w, end - WIDTH) : w;
            const long left = left_of(args, at.w), corner = row + left;
            if (corner + min(near, far) + min(downward, 0L) >= lowest && corner + max(near, far) + max(downward, 0L) + onward < highest)
                PUT_SOME(pool_vector(args, args.x + corner, front, top, left, false), output_at(args, at), y_w, Y_LANES, end - at.w);
            else
                pool_one_by_one(&copy, at.n, at.c, IS_VOLUME ? at.d : 0, at.h, at.w, min(at.w + WIDTH, end));
        }
        if (++at.h < out_h) continue;
        at.h = 0;
        if (IS_VOLUME && ++at.d < args.out_d) continue;
        at.d = 0;
        if (++at.c < channels) continue;
        at.c = 0;
        at.n++;
    }
}
