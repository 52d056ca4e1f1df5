// For large windows, as in global pooling. A window is cut into `splits` pieces, and PARTS work-items of one
// group share a piece. A group owns one piece each of RUN x TEAMS outputs. Where the channels are inside, an
// "output" is VECTORS x WIDTH channels of one pixel; elsewhere it is one value, and vectors run along its rows.
//
// With several pieces, `merge` combines them, always in the same order.

#include "params.cl"

#define OWN (CHANNELS_INSIDE ? VECTORS * WIDTH : 1)
#define COLUMNS_AT_ONCE (CHANNELS_INSIDE ? 1 : WIDTH)
#define BLOCK 64  // sums go in blocks, which keeps their rounding error from growing with them

inline sum1 fold1(sum1 v) { return v; }
inline sum1 fold2(sum2 v) { return fold1(COMBINE(v.lo, v.hi)); }
inline sum1 fold4(sum4 v) { return fold2(COMBINE(v.lo, v.hi)); }
inline sum1 fold8(sum8 v) { return fold4(COMBINE(v.lo, v.hi)); }
inline sum1 fold16(sum16 v) { return fold8(COMBINE(v.lo, v.hi)); }

typedef struct { const global data_t *corner; offset_t rows, columns; } Piece;

inline offset_t taps_before(offset_t distance, offset_t dilation) {
    return distance > 0 ? (distance + dilation - 1) / dilation : 0;
}

inline Piece piece_at(const Frame f, Point at, offset_t split, offset_t splits) {
    const offset_t top = top_of(f, at.h), left = left_of(f, at.w);
    const offset_t r = taps_before(-top, DILATION_H), s = taps_before(-left, DILATION_W);
    Piece piece = {
        f.x + (at.n * f.x_n + at.c * f.x_c + (top + r * DILATION_H) * f.x_h + (left + s * DILATION_W) * f.x_w),
        min(WINDOW_H, taps_before(f.in_h - top, DILATION_H)) - r,
        min(WINDOW_W, taps_before(f.in_w - left, DILATION_W)) - s};
    if (piece.columns * DILATION_W * f.x_w == DILATION_H * f.x_h) {  // the rows join into one
        piece.columns *= piece.rows;
        piece.rows = 1;
    }
    if (!IS_SPLIT) return piece;
    if (piece.rows * COLUMNS_AT_ONCE * PARTS >= piece.columns || piece.rows >= 4 * splits) {
        const offset_t share = (piece.rows + splits - 1) / splits, first = min(split * share, piece.rows);
        piece.corner += first * DILATION_H * f.x_h;
        piece.rows = min(share, piece.rows - first);
    } else {
        const offset_t share = ((piece.columns - 1) / (splits * WIDTH) + 1) * WIDTH;
        const offset_t first = min(split * share, piece.columns);
        piece.corner += first * DILATION_W * f.x_w;
        piece.columns = min(share, piece.columns - first);
    }
    return piece;
}

// Combines every PARTS-th vector of each of the piece's rows into `totals`.
inline void combine_part(const Frame f, Piece piece, int part, vector_t *totals) {
    const offset_t step = DILATION_W * f.x_w, whole = piece.columns / COLUMNS_AT_ONCE;
    vector_t sums[VECTORS];
    sum_t rest = NEUTRAL, rests = NEUTRAL;
    UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = sums[v] = NEUTRAL;
    offset_t pending = 0;
    for (offset_t r = 0; r < piece.rows; r++) {
        const global data_t *row = piece.corner + r * DILATION_H * f.x_h;
        for (offset_t s = whole * COLUMNS_AT_ONCE + part; s < piece.columns; s += PARTS, pending++) {
            const sum_t value = load(row + s * step);
            rest = COMBINE(rest, value);
        }
        offset_t first = part;
        do {
            const offset_t end = min(first + BLOCK * PARTS, whole);
            _Pragma("unroll 4") for (offset_t s = first; s < end; s += PARTS, pending++)
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    const vector_t value = GET(row + (s * COLUMNS_AT_ONCE * step + v * WIDTH * f.x_c), 1, WIDTH);
                    sums[v] = COMBINE(sums[v], value);
                }
            if (pending >= BLOCK) {
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    totals[v] = COMBINE(totals[v], sums[v]);
                    sums[v] = NEUTRAL;
                }
                rests = COMBINE(rests, rest);
                rest = NEUTRAL;
                pending = 0;
            }
            first = end;
        } while (first < whole);
    }
    UNROLL for (int v = 0; v < VECTORS; v++) totals[v] = COMBINE(totals[v], sums[v]);
    if (!CHANNELS_INSIDE) {
        const sum_t folded = FOLD(totals[0]);
        rests = COMBINE(rests, rest);
        totals[0] = COMBINE(folded, rests);
    }
}

inline Point output_point(const Frame f, task_t index) {
    Point at = task_at(index, f.channels / OWN, f.out_h, f.out_w);
    at.c *= OWN;
    return at;
}

// `partials` is [split][output][OWN].
KERNEL __attribute__((reqd_work_group_size(TEAMS * PARTS, 1, 1)))
void pool(POOL_PARAMETERS, global sum_t *partials, long outputs, long splits) {
    local vector_t shared[PARTS][TEAMS];
    const Frame f = FRAME;
    // Neighbouring work-items read neighbours in memory.
    const int thread = get_local_id(0);
    const int team = CHANNELS_INSIDE ? thread % TEAMS : thread / PARTS;
    const int part = CHANNELS_INSIDE ? thread / TEAMS : thread % PARTS;
    const task_t groups = (outputs + RUN * TEAMS - 1) / (RUN * TEAMS), group = get_group_id(0);
    const task_t split = IS_SPLIT ? group / groups : 0, first = (group - split * groups) * RUN * TEAMS + team;
    Point at = output_point(f, first);
    for (int run = 0; run < RUN; run++) {
        vector_t totals[VECTORS];
        Piece piece = piece_at(f, at, split, splits);
        if (at.n >= f.batch) piece.rows = 0;
        combine_part(f, piece, part, totals);
        if (PARTS > 1) {
            shared[part][team] = totals[0];
            UNROLL for (int apart = PARTS / 2; apart > 0; apart /= 2) {
                barrier(CLK_LOCAL_MEM_FENCE);
                if (part < apart) {
                    const vector_t other = shared[part + apart][team];
                    shared[part][team] = totals[0] = COMBINE(totals[0], other);
                }
            }
        }
        if (part == 0 && at.n < f.batch)
            UNROLL for (int v = 0; v < VECTORS; v++) {
                const vector_t result = IS_SPLIT ? totals[v] : MEAN(totals[v], divisor(f, at));
                if (IS_SPLIT)
                    ((global own_t *)partials)[(split * outputs + first + run) * VECTORS + v] = OWNED(result);
                else
                    PUT_OWNED(OWNED(result), output_at(f, at) + v * WIDTH * f.y_c, f.y_c, Y_LANES);
            }
        if (RUN == 1) break;
        // A step to the next channel spares three divisions.
        if ((CHANNELS_INSIDE || f.out_h * f.out_w == 1) && at.c + OWN < f.channels) at.c += OWN;
        else at = output_point(f, first + run + 1);
    }
}

// A work-item owns one value.
KERNEL void merge(POOL_PARAMETERS, const global sum_t *partials, long values, long splits) {
    const Frame f = FRAME;
    const task_t index = get_global_id(0);
    if (index >= values) return;
    sum_t total = NEUTRAL;
    for (long first = 0; first < splits; first += BLOCK) {
        const int count = min((long)BLOCK, splits - first);
        sum_t sum = NEUTRAL;
        _Pragma("unroll 8") for (int i = 0; i < count; i++) {
            const sum_t value = partials[(first + i) * values + index];
            sum = COMBINE(sum, value);
        }
        total = COMBINE(total, sum);
    }
    const Point at = task_at(index, f.channels, f.out_h, f.out_w);
    store(MEAN1(total, divisor(f, at)), output_at(f, at));
}
