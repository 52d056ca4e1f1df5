// Reduces `terms` vectors into each total. `evaluate` gives one term of all the Totals, without its first `skipped`
// lanes. `finish` works out the results from them, after folding their lanes together if ALONG_ROWS.
//
// With ALONG_ROWS, axis 0 is reduced and a unit is one total. Otherwise a unit is DEPTH neighbouring vectors of totals,
// which take turns over a block of rows. A work-item owns `each` units, for one split of the terms.

#define BLOCK (ALONG_ROWS ? 128 : 16)
#define RUN_AXIS (ALONG_ROWS ? 0 : 1)  // the first reduced one

inline Totals block_total(const Arrays a, const offset_t *start, long first, long count) {
    Totals total = nothing(a);
    offset_t at[ARRAYS];
    const bool is_ragged = ALONG_ROWS && (first + count) * WIDTH > length_of(a, 0);
    _Pragma("unroll 2") for (long i = first; i < first + count - is_ragged; i++) {
        move(a, at, start, RUN_AXIS, ALONG_ROWS ? i * WIDTH : i, FIXED);
        total = merged(total, evaluate(a, at, 0));
    }
    if (is_ragged) {
        move(a, at, start, 0, length_of(a, 0) - WIDTH, FIXED);
        total = merged(total, evaluate(a, at, (first + count) * WIDTH - length_of(a, 0)));
    }
    return total;
}

KERNEL void reduce(PARAMETERS, long terms, long units, long each) {
    const Arrays a = ARRAYS_GIVEN;
    const long splits = length_of(a, AXES - 1), tasks = get_global_size(0) / splits;
    const long split = get_global_id(0) / tasks, task = get_global_id(0) % tasks;
    const long first_term = terms * split / splits, end_term = terms * (split + 1) / splits;
    const long run = ALONG_ROWS ? vectors_of(a) : length_of(a, 1);
    const long chunks = ALONG_ROWS ? 1 : (vectors_of(a) + DEPTH - 1) / DEPTH;
    ROLLED for (long unit = task * each; unit < min(units, (task + 1) * each); unit++) {
        const long first = unit % chunks * DEPTH, depth = ALONG_ROWS ? 1 : min((long)vectors_of(a) - first, (long)DEPTH);
        offset_t corner[ARRAYS] = {0}, row[ARRAYS], at[ARRAYS];
        locate(a, corner, unit / chunks, FIRST_KEPT, AXES - 1, 0);
        Totals totals[DEPTH];
        ROLLED for (int v = 0; v < depth; v++) totals[v] = nothing(a);
        ROLLED for (long term = first_term, count; term < end_term; term += count) {
            count = min(min(end_term - term, run - term % run), (long)BLOCK);
            EACH_ARRAY(i) row[i] = corner[i];
            locate(a, row, term / run, RUN_AXIS + 1, FIRST_KEPT, FIXED);
            ROLLED for (int v = 0; v < depth; v++) {
                move(a, at, row, 0, ALONG_ROWS ? 0 : start_of(a, first + v), 0);
                totals[v] = merged(totals[v], block_total(a, at, term % run, count));
            }
        }
        move(a, corner, corner, AXES - 1, split, 0);
        ROLLED for (int v = 0; v < depth; v++) {
            move(a, at, corner, 0, ALONG_ROWS ? 0 : start_of(a, first + v), 0);
            finish(a, at, totals[v]);
        }
    }
}
