// One stage of reduce_gpu.cl. It is included once for each stage. The `parts` work-items of a result take its terms
// in turn, and then combine their accumulators by a tree reduction in local memory, if the stage HAS_TOTALS.

#include "stages.cl"

inline void run_stage(const Arrays a, local Folded *meeting, const offset_t *corner, index_t terms, uint split,
                      uint part, uint parts, bool exists) {
    const uint thread = get_local_id(0), step = parts * length_of(a, AXES - 1);
    offset_t at[ARRAYS];
    Totals blocks = nothing(a);
    ROLLED for (index_t first = split * parts + part; exists && first < terms; first += (index_t)BLOCK * step) {
        const index_t end = min(first + (index_t)BLOCK * step, terms);
        Totals block = nothing(a);
        int n = 0;
        _Pragma("unroll 4") for (index_t term = first; term < end; term += step) {
            const index_t line = !ALONG_ROWS ? term : FIRST_KEPT > 1 ? term / vectors_of(a) : 0;
            move(a, at, corner, 0, ALONG_ROWS ? start_of(a, term - line * vectors_of(a)) : 0, FIXED);
            locate(a, at, line, 1, FIRST_KEPT, FIXED);
            block = added(block, evaluate(a, at, 0), n++);
        }
        if (first < step) blocks = block;
        else blocks = merged(blocks, block);
    }
    Folded total = folded(blocks);
    for (uint apart = HAS_TOTALS ? parts / 2 : 0; apart; apart /= 2) {
        if (part >= apart && part < 2 * apart) meeting[thread] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part < apart) total = merged_folded(total, meeting[thread + apart * (ALONG_ROWS ? 1 : THREADS / parts)]);
    }
    if (exists && part == 0) {
        move(a, at, corner, AXES - 1, split, 0);
        finish(a, at, total);
    }
}
