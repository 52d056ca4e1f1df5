// Reduces `terms` vectors into each of `results` totals. `evaluate` gives one term of all the Totals. `finish` works
// out the results from them, after folding their lanes together if ALONG_ROWS, which means that axis 0 is reduced.
//
// A group owns THREADS / parts results, for one split of the terms. The `parts` work-items of a result take its terms
// in turn, and meet in a tree. Neighbouring work-items differ along axis 0.

KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void reduce(PARAMETERS, long terms, long results, int parts) {
    const Arrays a = ARRAYS_GIVEN;
    local Totals meeting[THREADS];
    const uint thread = get_local_id(0), across = THREADS / parts, splits = length_of(a, AXES - 1);
    const uint part = ALONG_ROWS ? thread % parts : thread / across, tiles = (uint)get_num_groups(0) / splits;
    const uint split = (uint)get_group_id(0) / tiles, tile = get_group_id(0) - split * tiles;
    const index_t result = (index_t)tile * across + (ALONG_ROWS ? thread / parts : thread % across);
    const index_t vectors = vectors_of(a), outer = ALONG_ROWS ? result : result / vectors;

    offset_t corner[ARRAYS] = {0};
    Totals total = nothing(a);
    if (result < results) {
        if (!ALONG_ROWS) move(a, corner, corner, 0, start_of(a, result - outer * vectors), 0);
        locate(a, corner, outer, FIRST_KEPT, AXES - 1, 0);
        _Pragma("unroll 4") for (index_t term = split * parts + part; term < (index_t)terms; term += splits * parts) {
            const index_t line = !ALONG_ROWS ? term : FIRST_KEPT > 1 ? term / vectors : 0;
            offset_t at[ARRAYS];
            move(a, at, corner, 0, ALONG_ROWS ? start_of(a, term - line * vectors) : 0, FIXED);
            locate(a, at, line, 1, FIRST_KEPT, FIXED);
            total = merged(total, evaluate(a, at, 0));
        }
    }
    for (uint apart = parts / 2; apart; apart /= 2) {
        if (part >= apart && part < 2 * apart) meeting[thread] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part < apart) total = merged(total, meeting[thread + apart * (ALONG_ROWS ? 1 : across)]);
    }
    if (part == 0 && result < results) {
        move(a, corner, corner, AXES - 1, split, 0);
        finish(a, corner, total);
    }
}
