// One stage of reduce_gpu.cl. It is included once for each stage. The `parts` work-items of a result take its terms
// in turn, and then combine their accumulators by a tree reduction in local memory, if the stage HAS_TOTALS.

#include "stages.cl"

inline Term term_at(const Arrays a, const offset_t *corner, index_t term) {
    offset_t at[ARRAYS];
    const index_t line = !ALONG_ROWS ? term : FIRST_KEPT > 1 ? term / vectors_of(a) : 0;
    move(a, at, corner, 0, ALONG_ROWS ? start_of(a, term - line * vectors_of(a)) : 0, FIXED);
    locate(a, at, line, 1, FIRST_KEPT, FIXED);
    return evaluate(a, at, 0);
}

inline void run_stage(const Arrays a, local Word *meeting, const offset_t *corner, index_t terms, uint split,
                      uint part, uint parts, bool exists) {
    const uint thread = get_local_id(0), step = parts * length_of(a, AXES - 1);
    Folded total;
    ROLLED for (index_t first = split * parts + part;;) {
        const index_t end = exists ? min(first + (index_t)BLOCK * step, terms) : 0;
        Totals block = nothing(a);
        int n = 0;
        index_t term = first;
        // Four terms with no branch between them, so that their loads are in flight together.
        ROLLED for (; term + 3 * step < end; term += 4 * step)
            UNROLL for (int i = 0; i < 4; i++) block = added(block, term_at(a, corner, term + i * step), n++);
        ROLLED for (; term < end; term += step) block = added(block, term_at(a, corner, term), n++);
        total = folded(block);
        if (first >= step) total = merged_folded(get_totals(meeting + thread), total);
        first += (index_t)BLOCK * step;
        if (!exists || first >= terms) break;
        // Earlier blocks wait in local memory, since registers limit the occupancy. The fence makes the compiler agree.
        put_totals(meeting + thread, total);
        mem_fence(CLK_LOCAL_MEM_FENCE);
    }
    for (uint apart = HAS_TOTALS ? parts / 2 : 0; apart; apart /= 2) {
        if (part >= apart && part < 2 * apart) put_totals(meeting + thread, total);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part < apart) total = merged_folded(total, get_totals(meeting + thread + apart * (ALONG_ROWS ? 1 : THREADS / parts)));
    }
    if (exists && part == 0) {
        offset_t at[ARRAYS];
        move(a, at, corner, AXES - 1, split, 0);
        finish(a, at, total);
    }
}
