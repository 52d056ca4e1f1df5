// One stage of short_rows_gpu.cl. It is included once for each stage. The work-items of a row combine their totals by a
// butterfly all-reduce, which leaves the same bits in each.
//
// Expects OWN_TERMS, and SHUFFLED_LANES: the work-items among which `shuffled` can move totals, or 1.

#include "stages.cl"

inline void run_stage(const Arrays a, Forwarded *last, local Word *meeting, const offset_t *corner, uint terms, uint part, uint parts) {
    Totals own = nothing(a);
    UNROLL for (int i = 0; i < OWN_TERMS; i++) {
        const uint term = part + i * parts;
        offset_t at[ARRAYS];
        move(a, at, corner, 0, start_of(a, min(term, terms - 1)), FIXED);
        const Term value = evaluate(a, at, 0, last);
        if (term < terms) own = added(own, value, i);
    }
    Folded total = folded(own);
    const uint thread = get_local_id(0);
    ROLLED for (uint apart = 1; HAS_TOTALS && apart < parts; apart *= 2) {
        Folded other;
#if SHUFFLED_LANES > 1
        if (apart < SHUFFLED_LANES) other = shuffled(total, apart);
#endif
        if (apart >= SHUFFLED_LANES) {
            put_totals(meeting + thread, total);
            barrier(CLK_LOCAL_MEM_FENCE);
            other = get_totals(meeting + (thread ^ apart));
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        total = merged_folded(thread & apart ? other : total, thread & apart ? total : other);
    }
    finish(a, corner, total, last);
}
