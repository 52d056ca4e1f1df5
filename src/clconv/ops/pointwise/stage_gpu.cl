// One stage of reduce_gpu.cl. It is included once for each stage. The `parts` work-items of a result take its terms
// in turn, and then combine their accumulators by a tree reduction in local memory, if the stage HAS_TOTALS.
//
// If the kernel MERGES_SPLITS, the last work-group of a tile then does the same with the totals of all its splits. It
// also takes its terms last to first. The kernel before it has left their end in the cache, and the next finds their
// start there.

#include "stages.cl"

inline Term term_at(const Arrays a, const offset_t *corner, index_t term, index_t terms) {
    offset_t at[ARRAYS];
    if (MERGES_SPLITS) term = terms - 1 - term;
    const index_t line = !ALONG_ROWS ? term : FIRST_KEPT > 1 ? term / vectors_of(a) : 0;
    move(a, at, corner, 0, ALONG_ROWS ? start_of(a, term - line * vectors_of(a)) : 0, FIXED);
    locate(a, at, line, 1, FIRST_KEPT, FIXED);
    return evaluate(a, at, 0);
}

// Leaves in part 0 the totals of all the parts.
inline Folded reduced_as_tree(Folded total, local Word *meeting, uint part, uint parts) {
    const uint thread = get_local_id(0);
    for (uint apart = HAS_TOTALS ? parts / 2 : 0; apart; apart /= 2) {
        if (part >= apart && part < 2 * apart) put_totals(meeting + thread, total);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (part < apart) total = merged_folded(total, get_totals(meeting + thread + apart * (ALONG_ROWS ? 1 : THREADS / parts)));
    }
    return total;
}

inline void run_stage(const Arrays a, local Word *meeting, const offset_t *corner, index_t terms, uint tile, uint split,
                      uint part, uint parts, bool exists, global Word *partials, global uint *arrivals, local uint *earlier) {
    const uint thread = get_local_id(0), step = parts * length_of(a, AXES - 1);
    Folded total;
    ROLLED for (index_t first = split * parts + part;;) {
        const index_t end = exists ? min(first + (index_t)BLOCK * step, terms) : 0;
        Totals block = nothing(a);
        int n = 0;
        index_t term = first;
        // Four terms with no branch between them, so that their loads are in flight together.
        ROLLED for (; term + 3 * step < end; term += 4 * step)
            UNROLL for (int i = 0; i < 4; i++) block = added(block, term_at(a, corner, term + i * step, terms), n++);
        ROLLED for (; term < end; term += step) block = added(block, term_at(a, corner, term, terms), n++);
        total = folded(block);
        if (first >= step) total = merged_folded(get_totals(meeting + thread), total);
        first += (index_t)BLOCK * step;
        if (!exists || first >= terms) break;
        // Earlier blocks wait in local memory, since registers limit the occupancy. The fence makes the compiler agree.
        put_totals(meeting + thread, total);
        mem_fence(CLK_LOCAL_MEM_FENCE);
    }
#if MERGES_SPLITS
    // `partials` runs over [tile][split / parts][word][split % parts][result of the tile].
    const uint splits = length_of(a, AXES - 1), across = THREADS / parts, block = TOTAL_WORDS * THREADS;
    const uint own = ALONG_ROWS ? thread / parts : thread % across;
    partials += (ulong)tile * ((splits + parts - 1) / parts) * block + own;
    // Code that runs once waits for its instructions. So both rounds share one tree, and each lane finishes by itself.
    ROLLED for (bool is_merged = false;; is_merged = true) {
        total = reduced_as_tree(total, meeting, part, parts);
        if (is_merged) break;
        if (part == 0) put_partial(partials + split / parts * block + split % parts * across, total);
        if (!group_arrives_last(arrivals + tile, splits, earlier)) return;
        total = folded(nothing(a));
        partials += part * across;
        if (part < splits) total = get_partial(partials);
        ROLLED for (uint other = part + parts; other < splits; other += parts)
            total = merged_folded(total, get_partial(partials += block));
    }
#if !ALONG_ROWS
    if (part == 0) put_totals(meeting + own, total);
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (uint lane = part; exists && lane < WIDTH; lane += parts) {
        offset_t at[ARRAYS];
        move(a, at, corner, 0, lane, 0);
        finish_lane(a, at, meeting + own, lane);
    }
    return;
#endif
#else
    total = reduced_as_tree(total, meeting, part, parts);
#endif
    if (exists && part == 0) {
        offset_t at[ARRAYS];
        move(a, at, corner, AXES - 1, split, 0);
        finish(a, at, total);
    }
}
