// Pooling of large windows, as in global pooling, by a parallel reduction. A window is cut into `splits` pieces, as
// in split-K. PARTS work-items of a work-group share a piece, and combine their results by a tree reduction in local
// memory. A work-group takes one piece each of GROUP_OUTPUTS outputs at once, RUN times over. With CHANNELS_INSIDE,
// an "output" is VECTORS x WIDTH channels of one pixel; otherwise it is one value, and vectors run along its rows.
//
// With IS_SPLIT, the kernel `merge` reduces the pieces' partial results, in a fixed order.
//
// Expects params.cl's macros, those above, Y_LANES, FOLD, and own_t with OWNED and PUT_OWNED, for a vector of
// results.

#include "params.cl"

#define OWN (CHANNELS_INSIDE ? VECTORS * WIDTH : 1)
#define COLUMNS_AT_ONCE (CHANNELS_INSIDE ? 1 : WIDTH)
#define BLOCK 64  // sums go in blocks, which keeps their rounding error from growing with them

inline acc1 fold1(acc1 v) { return v; }
inline acc1 fold2(acc2 v) { return fold1(COMBINE(v.lo, v.hi)); }
inline acc1 fold4(acc4 v) { return fold2(COMBINE(v.lo, v.hi)); }
inline acc1 fold8(acc8 v) { return fold4(COMBINE(v.lo, v.hi)); }
inline acc1 fold16(acc16 v) { return fold8(COMBINE(v.lo, v.hi)); }

// Rows are numbered through all the planes of a window, with `plane_rows` in each. A piece has `rows` from `first_row` on.
typedef struct { const global data_t *corner; offset_t rows, columns, first_row, plane_rows; } Piece;

inline const global data_t *row_of(const PoolArgs args, Piece piece, offset_t r) {
    if (!IS_VOLUME) return piece.corner + r * DILATION_H * args.x_h;
    const offset_t row = piece.first_row + r, plane = row / piece.plane_rows;
    return piece.corner + (plane * DILATION_D * args.x_d + (row - plane * piece.plane_rows) * DILATION_H * args.x_h);
}

inline offset_t taps_before(offset_t distance, offset_t dilation) {
    return distance > 0 ? (distance + dilation - 1) / dilation : 0;
}

inline Piece piece_at(const PoolArgs args, Point at, offset_t split, offset_t splits) {
    const offset_t front = front_of(args, at.d), top = top_of(args, at.h), left = left_of(args, at.w);
    const offset_t q = taps_before(-front, DILATION_D), r = taps_before(-top, DILATION_H), s = taps_before(-left, DILATION_W);
    Piece piece = {
        args.x + (at.n * args.x_n + at.c * args.x_c + (front + q * DILATION_D) * args.x_d + (top + r * DILATION_H) * args.x_h
                  + (left + s * DILATION_W) * args.x_w),
        min(WINDOW_H, taps_before(args.in_h - top, DILATION_H)) - r,
        min(WINDOW_W, taps_before(args.in_w - left, DILATION_W)) - s, 0, 1};
    if (piece.columns * DILATION_W * args.x_w == DILATION_H * args.x_h) {  // the rows join into one
        piece.columns *= piece.rows;
        piece.rows = 1;
    }
    if (IS_VOLUME) {
        const offset_t planes = min(WINDOW_D, taps_before(args.in_d - front, DILATION_D)) - q;
        piece.plane_rows = piece.rows;
        if (piece.rows == 1 && piece.columns * DILATION_W * args.x_w == DILATION_D * args.x_d) piece.columns *= planes;  // so do the planes
        else piece.rows *= planes;
    }
    if (!IS_SPLIT) return piece;
    if (piece.rows * COLUMNS_AT_ONCE * PARTS >= piece.columns || piece.rows >= 4 * splits) {
        const offset_t share = (piece.rows + splits - 1) / splits, first = min(split * share, piece.rows);
        if (IS_VOLUME) piece.first_row = first;
        else piece.corner += first * DILATION_H * args.x_h;
        piece.rows = min(share, piece.rows - first);
    } else {
        const offset_t share = ((piece.columns - 1) / (splits * WIDTH) + 1) * WIDTH;
        const offset_t first = min(split * share, piece.columns);
        piece.corner += first * DILATION_W * args.x_w;
        piece.columns = min(share, piece.columns - first);
    }
    return piece;
}

// Combines every PARTS-th vector of each of the piece's rows into `totals`.
inline void combine_part(const PoolArgs args, Piece piece, int part, vector_t *totals) {
    const offset_t step = DILATION_W * args.x_w, whole = piece.columns / COLUMNS_AT_ONCE;
    vector_t acc[VECTORS];
    acc_t rest = NEUTRAL, rests = NEUTRAL;
    UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = acc[v] = NEUTRAL;
    offset_t pending = 0;
    for (offset_t r = 0; r < piece.rows; r++) {
        const global data_t *row = row_of(args, piece, r);
        for (offset_t s = whole * COLUMNS_AT_ONCE + part; s < piece.columns; s += PARTS, pending++) {
            const acc_t value = load(row + s * step);
            rest = COMBINE(rest, value);
        }
        offset_t first = part;
        do {
            const offset_t end = min(first + BLOCK * PARTS, whole);
            _Pragma("unroll 4") for (offset_t s = first; s < end; s += PARTS, pending++)
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    const vector_t value = GET(row + (s * COLUMNS_AT_ONCE * step + v * WIDTH * args.x_c), 1, WIDTH);
                    acc[v] = COMBINE(acc[v], value);
                }
            if (pending >= BLOCK) {
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    totals[v] = COMBINE(totals[v], acc[v]);
                    acc[v] = NEUTRAL;
                }
                rests = COMBINE(rests, rest);
                rest = NEUTRAL;
                pending = 0;
            }
            first = end;
        } while (first < whole);
    }
    UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = COMBINE(totals[v], acc[v]);
    if (!CHANNELS_INSIDE) {
        const acc_t folded = FOLD(totals[0]);
        rests = COMBINE(rests, rest);
        totals[0] = COMBINE(folded, rests);
    }
}

inline Point output_point(const PoolArgs args, task_t index) {
    Point at = task_at(index, args.channels / OWN, args.out_d, args.out_h, args.out_w);
    at.c *= OWN;
    return at;
}

// `partials` is [split][output][OWN].
KERNEL __attribute__((reqd_work_group_size(GROUP_OUTPUTS * PARTS, 1, 1)))
void pool(POOL_PARAMETERS, global acc_t *partials, long outputs, long splits) {
    local vector_t shared[PARTS][GROUP_OUTPUTS];
    const PoolArgs args = POOL_ARGS;
    // Neighbouring work-items read neighbours in memory.
    const int thread = get_local_id(0);
    const int own_output = CHANNELS_INSIDE ? thread % GROUP_OUTPUTS : thread / PARTS;
    const int part = CHANNELS_INSIDE ? thread / GROUP_OUTPUTS : thread % PARTS;
    const task_t groups = (outputs + RUN * GROUP_OUTPUTS - 1) / (RUN * GROUP_OUTPUTS), group = get_group_id(0);
    const task_t split = IS_SPLIT ? group / groups : 0,
                 first = (group - split * groups) * RUN * GROUP_OUTPUTS + own_output;
    Point at = output_point(args, first);
    for (int run = 0; run < RUN; run++) {
        vector_t totals[VECTORS];
        Piece piece = piece_at(args, at, split, splits);
        if (at.n >= args.batch) piece.rows = 0;
        combine_part(args, piece, part, totals);
        if (PARTS > 1) {
            shared[part][own_output] = totals[0];
            UNROLL for (int apart = PARTS / 2; apart > 0; apart /= 2) {
                barrier(CLK_LOCAL_MEM_FENCE);
                if (part < apart) {
                    const vector_t other = shared[part + apart][own_output];
                    shared[part][own_output] = totals[0] = COMBINE(totals[0], other);
                }
            }
        }
        if (part == 0 && at.n < args.batch)
            UNROLL for (int v = 0; v < VECTORS; v++) {
                const vector_t result = IS_SPLIT ? totals[v] : MEAN(totals[v], divisor(args, at));
                if (IS_SPLIT)
                    ((global own_t *)partials)[(split * outputs + first + run) * VECTORS + v] = OWNED(result);
                else
                    PUT_OWNED(OWNED(result), output_at(args, at) + v * WIDTH * args.y_c, args.y_c, Y_LANES);
            }
        if (RUN == 1) break;
        // Stepping to the next channel avoids the three divisions of `output_point`.
        if ((CHANNELS_INSIDE || args.out_d * args.out_h * args.out_w == 1) && at.c + OWN < args.channels) at.c += OWN;
        else at = output_point(args, first + run + 1);
    }
}

// Reduces the partial results of the splits. A work-item owns one output value.
KERNEL void merge(POOL_PARAMETERS, const global acc_t *partials, long values, long splits) {
    const PoolArgs args = POOL_ARGS;
    const task_t index = get_global_id(0);
    if (index >= values) return;
    acc_t total = NEUTRAL;
    for (long first = 0; first < splits; first += BLOCK) {
        const int count = min((long)BLOCK, splits - first);
        acc_t sum = NEUTRAL;
        _Pragma("unroll 8") for (int i = 0; i < count; i++) {
            const acc_t value = partials[(first + i) * values + index];
            sum = COMBINE(sum, value);
        }
        total = COMBINE(total, sum);
    }
    const Point at = task_at(index, args.channels, args.out_d, args.out_h, args.out_w);
    store(MEAN1(total, divisor(args, at)), output_at(args, at));
}
