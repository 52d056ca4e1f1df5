// One stage of reduce_cpu.cl, for one unit. It is included once for each stage. It uses cascade summation, to limit
// rounding error: BLOCK terms make a block, and BATCH blocks a batch.

#include "stages.cl"

#define BATCH 32

inline Totals add_along_rows(const Arrays a, const offset_t *corner, long first_term, long end_term) {
    const long run = vectors_of(a), overhang = run * WIDTH - (long)length_of(a, 0);
    offset_t start[ARRAYS], at[ARRAYS];
    // The last vectors of rows skip some lanes, so they have accumulators of their own.
    Totals sum = nothing(a), ends = nothing(a);
    int n = 0, n_ends = 0;
    long row = FIRST_KEPT == 1 ? 0 : first_term / run;
    ROLLED for (long first = first_term - row * run; row * run < end_term; row++, first = 0) {
        const long end = min(end_term - row * run, run), whole = min(end, run - (overhang > 0));
        EACH_ARRAY(i) start[i] = corner[i];
        locate(a, start, row, 1, FIRST_KEPT, FIXED);
        _Pragma("unroll 2") for (long i = first; i < whole; i++) {
            move(a, at, start, 0, i * WIDTH, FIXED);
            sum = added(sum, evaluate(a, at, 0), n++);
        }
        if (whole < end) {
            move(a, at, start, 0, length_of(a, 0) - WIDTH, FIXED);
            ends = added(ends, evaluate(a, at, overhang), n_ends++);
        }
        if (FIRST_KEPT == 1) break;
    }
    return n_ends ? merged(sum, ends) : sum;
}

inline void add_rows(const Arrays a, Totals *acc, const offset_t *start, long line, int rows, int n, long first,
                     long chunk) {
    const long last = length_of(a, 0) - WIDTH;
    offset_t row[ARRAYS], top[ARRAYS], at[ARRAYS];
    move(a, row, start, 1, line, FIXED);
    ROLLED for (long v = 0; v < chunk; v++) {
        move(a, top, row, 0, min((first + v) * WIDTH, last), 0);
        Totals sum = acc[v];
        UNROLL for (int i = 0; i < ROWS; i++)
            if (i < rows) {
                move(a, at, top, 1, i, FIXED);
                sum = added(sum, evaluate(a, at, 0), n + i);
            }
        acc[v] = sum;
    }
}

inline void add_down_columns(const Arrays a, Totals *acc, const offset_t *corner, long first_term, long end_term,
                             long first, long chunk) {
    const long run = length_of(a, 1);
    offset_t start[ARRAYS];
    ROLLED for (long v = 0; v < chunk; v++) acc[v] = nothing(a);
    int n = 0;
    long outer = FIRST_KEPT == 2 ? 0 : first_term / run;
    ROLLED for (long line = first_term - outer * run; outer * run < end_term; outer++, line = 0) {
        const long end = min(end_term - outer * run, run);
        EACH_ARRAY(i) start[i] = corner[i];
        locate(a, start, outer, 2, FIRST_KEPT, FIXED);
        ROLLED for (; line + ROWS <= end; line += ROWS, n += ROWS) add_rows(a, acc, start, line, ROWS, n, first, chunk);
        ROLLED for (; line < end; line++, n++) add_rows(a, acc, start, line, 1, n, first, chunk);
    }
}

inline void carry(Totals *to, const Totals *from, long chunk, bool is_first) {
    ROLLED for (long v = 0; v < chunk; v++) to[v] = is_first ? from[v] : merged(to[v], from[v]);
}

inline void run_stage(const Arrays a, const offset_t *corner, long first, long chunk, long first_term, long end_term,
                      long split) {
    offset_t at[ARRAYS];
    Totals block[CHUNK], batch[CHUNK], totals[CHUNK];
    ROLLED for (long term = first_term, blocks = 0; term < end_term; term += BLOCK, blocks++) {
        const long end = min(term + BLOCK, end_term);
        if (ALONG_ROWS) block[0] = add_along_rows(a, corner, term, end);
        else add_down_columns(a, block, corner, term, end, first, chunk);
        if (end_term - first_term <= BLOCK) break;
        carry(batch, block, chunk, blocks % BATCH == 0);
        if (end == end_term || blocks % BATCH == BATCH - 1) carry(totals, batch, chunk, blocks < BATCH);
    }
    ROLLED for (int v = 0; v < chunk; v++) {
        move(a, at, corner, 0, ALONG_ROWS ? 0 : start_of(a, first + v), 0);
        move(a, at, at, AXES - 1, split, 0);
        finish(a, at, folded(end_term - first_term <= BLOCK ? block[v] : totals[v]));
    }
}
