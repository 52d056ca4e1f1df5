// Reduces `terms` vectors into each total. `evaluate` gives one term of all the Totals, without its first `skipped`
// lanes. `finish` works out the results from them, after folding their lanes together if ALONG_ROWS.
//
// With ALONG_ROWS, axis 0 is reduced and a unit is one total. Otherwise a unit is DEPTH neighbouring vectors of totals,
// which take ROWS rows at a time.
// A work-item owns `each` units, for one split of the terms. It adds those in blocks, which keeps the error small.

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

KERNEL void reduce(PARAMETERS, long terms, long units, long each) {
    const Arrays a = ARRAYS_GIVEN;
    const long splits = length_of(a, AXES - 1), tasks = get_global_size(0) / splits;
    const long split = get_global_id(0) / tasks, task = get_global_id(0) % tasks;
    const long first_term = terms * split / splits, end_term = terms * (split + 1) / splits;
    const long run = ALONG_ROWS ? vectors_of(a) : length_of(a, 1);  // the terms along the first reduced axis
    const long chunks = ALONG_ROWS ? 1 : (vectors_of(a) + DEPTH - 1) / DEPTH;
    ROLLED for (long unit = task * each; unit < min(units, (task + 1) * each); unit++) {
        const long first = unit % chunks * DEPTH, depth = ALONG_ROWS ? 1 : min((long)vectors_of(a) - first, (long)DEPTH);
        offset_t corner[ARRAYS] = {0}, at[ARRAYS];
        locate(a, corner, unit / chunks, FIRST_KEPT, AXES - 1, 0);
        Totals totals[DEPTH];
        ROLLED for (int v = 0; v < depth; v++) totals[v] = nothing(a);
        ROLLED for (long term = first_term, count; term < end_term; term += count) {
            count = min(min(end_term - term, run - term % run), (long)BLOCK);
            EACH_ARRAY(i) at[i] = corner[i];
            locate(a, at, term / run, ALONG_ROWS ? 1 : 2, FIRST_KEPT, FIXED);
            if (ALONG_ROWS) add_along_row(a, totals, at, term % run, count);
            else add_down_columns(a, totals, at, term % run, count, first, depth);
        }
        move(a, corner, corner, AXES - 1, split, 0);
        ROLLED for (int v = 0; v < depth; v++) {
            move(a, at, corner, 0, ALONG_ROWS ? 0 : start_of(a, first + v), 0);
            finish(a, at, totals[v]);
        }
    }
}
