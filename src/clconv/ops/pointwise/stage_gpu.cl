// One stage of reduce_gpu.cl. The `parts` work-items of a result take its terms in turn, and meet in a tree.

inline void run_stage(const Arrays a, local Totals *meeting, const offset_t *corner, index_t terms, uint split,
                      uint part, uint parts, bool exists) {
    const uint thread = get_local_id(0), step = parts * length_of(a, AXES - 1);
    offset_t at[ARRAYS];
    Totals total = nothing(a);
    if (exists)
        _Pragma("unroll 4") for (index_t term = split * parts + part; term < terms; term += step) {
            const index_t line = !ALONG_ROWS ? term : FIRST_KEPT > 1 ? term / vectors_of(a) : 0;
            move(a, at, corner, 0, ALONG_ROWS ? start_of(a, term - line * vectors_of(a)) : 0, FIXED);
            locate(a, at, line, 1, FIRST_KEPT, FIXED);
            total = merged(total, evaluate(a, at, 0));
        }
    for (uint apart = HAS_TOTALS ? parts / 2 : 0; apart; apart /= 2) {
        if (part >= apart && part < 2 * apart) meeting[thread] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part < apart) total = merged(total, meeting[thread + apart * (ALONG_ROWS ? 1 : THREADS / parts)]);
    }
    if (exists && part == 0) {
        move(a, at, corner, AXES - 1, split, 0);
        finish(a, at, total);
    }
}
