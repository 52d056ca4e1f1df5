// One stage of reduce_cpu.cl, for one unit. Terms are added in blocks, which keeps the rounding error small.

#define BLOCK 256

inline void add_along_row(const Arrays a, Totals *total, const offset_t *start, long first, long count) {
    Totals sum = nothing(a);
    offset_t at[ARRAYS];
    const long overhang = (first + count) * WIDTH - (long)length_of(a, 0);
    _Pragma("unroll 2") for (long i = first; i < first + count - (overhang > 0); i++) {
        move(a, at, start, 0, i * WIDTH, FIXED);
        sum = merged(sum, evaluate(a, at, 0));
    }
    if (overhang > 0) {
        move(a, at, start, 0, length_of(a, 0) - WIDTH, FIXED);
        sum = merged(sum, evaluate(a, at, overhang));
    }
    *total = merged(*total, sum);
}

inline void add_rows(const Arrays a, Totals *sums, const offset_t *start, long line, int rows, long first, long depth) {
    const long last = length_of(a, 0) - WIDTH;
    offset_t row[ARRAYS], top[ARRAYS], at[ARRAYS];
    move(a, row, start, 1, line, FIXED);
    ROLLED for (long v = 0; v < depth; v++) {
        move(a, top, row, 0, min((first + v) * WIDTH, last), 0);
        Totals sum = evaluate(a, top, 0);
        UNROLL for (int i = 1; i < ROWS; i++)
            if (i < rows) {
                move(a, at, top, 1, i, FIXED);
                sum = merged(sum, evaluate(a, at, 0));
            }
        sums[v] = merged(sums[v], sum);
    }
}

inline void add_down_columns(const Arrays a, Totals *totals, const offset_t *start, long line, long count, long first,
                             long depth) {
    Totals sums[DEPTH];
    ROLLED for (long v = 0; v < depth; v++) sums[v] = nothing(a);
    ROLLED for (; count >= ROWS; count -= ROWS, line += ROWS) add_rows(a, sums, start, line, ROWS, first, depth);
    ROLLED for (; count > 0; count--, line++) add_rows(a, sums, start, line, 1, first, depth);
    ROLLED for (long v = 0; v < depth; v++) totals[v] = merged(totals[v], sums[v]);
}

inline void run_stage(const Arrays a, const offset_t *corner, long first, long depth, long first_term, long end_term,
                      long split) {
    const long run = ALONG_ROWS ? vectors_of(a) : length_of(a, 1);  // the terms along the first reduced axis
    const bool is_one_run = FIRST_KEPT == (ALONG_ROWS ? 1 : 2);
    offset_t at[ARRAYS];
    Totals totals[DEPTH];
    ROLLED for (int v = 0; v < depth; v++) totals[v] = nothing(a);
    ROLLED for (long term = first_term, count; term < end_term; term += count) {
        const long outer = is_one_run ? 0 : term / run, along = term - outer * run;
        count = min(min(end_term - term, run - along), (long)BLOCK);
        EACH_ARRAY(i) at[i] = corner[i];
        locate(a, at, outer, ALONG_ROWS ? 1 : 2, FIRST_KEPT, FIXED);
        if (ALONG_ROWS) add_along_row(a, totals, at, along, count);
        else add_down_columns(a, totals, at, along, count, first, depth);
    }
    ROLLED for (int v = 0; v < depth; v++) {
        move(a, at, corner, 0, ALONG_ROWS ? 0 : start_of(a, first + v), 0);
        move(a, at, at, AXES - 1, split, 0);
        finish(a, at, totals[v]);
    }
}
