// The reduction kernel for GPUs: reduces `terms` vectors into each of `results` totals. A work-group owns THREADS /
// parts results, for one split of the terms. Neighbouring work-items differ along axis 0, so that loads are
// coalesced.
//
// Expects stages.cl's macros, THREADS, MERGES_SPLITS, and RUN_STAGES, which is RUN_STAGE(i) for each stage.

#include "stages.cl"

#define RUN_STAGE(stage)                                                                         \
    local Word_##stage meeting_##stage[TOTAL_WORDS_##stage * THREADS];                           \
    if (stage) barrier(CLK_GLOBAL_MEM_FENCE);                                                    \
    run_stage_##stage(a, meeting_##stage, corner, terms, tile, split, part, parts, result < results, MERGING);

KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#if MERGES_SPLITS
#define MERGING partials, arrivals, &earlier
void reduce(PARAMETERS, long terms, long results, long sharing, global Word_0 *partials, global uint *arrivals) {
    local uint earlier;
#else
#define MERGING 0, 0, 0
void reduce(PARAMETERS, long terms, long results, long sharing) {
#endif
    const Arrays a = ARRAYS_GIVEN;
    const uint thread = get_local_id(0), parts = sharing, across = THREADS / parts;
    const uint part = ALONG_ROWS ? thread % parts : thread / across;
    const uint tiles = (uint)get_num_groups(0) / (uint)length_of(a, AXES - 1);
    const uint split = (uint)get_group_id(0) / tiles, tile = get_group_id(0) - split * tiles;
    const index_t result = (index_t)tile * across + (ALONG_ROWS ? thread / parts : thread % across);
    const index_t outer = ALONG_ROWS ? result : result / vectors_of(a);

    offset_t corner[ARRAYS] = {0};
    if (!ALONG_ROWS) move(a, corner, corner, 0, start_of(a, result - outer * vectors_of(a)), 0);
    locate(a, corner, outer, FIRST_KEPT, AXES - 1, 0);
    RUN_STAGES
}
