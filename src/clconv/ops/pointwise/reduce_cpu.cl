// Reduces `terms` vectors into each total. A work-item owns `each` units, for one split of the terms.
// With ALONG_ROWS a unit is one total. Otherwise it is DEPTH neighbouring vectors of totals, which take ROWS rows at a time.

#include "stages.cl"

#define RUN_STAGE(stage) run_stage_##stage(a, corner, first, depth, first_term, end_term, split);

KERNEL void reduce(PARAMETERS, long terms, long units, long each) {
    const Arrays a = ARRAYS_GIVEN;
    const long splits = length_of(a, AXES - 1), tasks = get_global_size(0) / splits;
    const long split = get_global_id(0) / tasks, task = get_global_id(0) % tasks;
    const long first_term = terms * split / splits, end_term = terms * (split + 1) / splits;
    const long chunks = ALONG_ROWS ? 1 : (vectors_of(a) + DEPTH - 1) / DEPTH;
    ROLLED for (long unit = task * each; unit < min(units, (task + 1) * each); unit++) {
        const long first = unit % chunks * DEPTH, depth = ALONG_ROWS ? 1 : min((long)vectors_of(a) - first, (long)DEPTH);
        offset_t corner[ARRAYS] = {0};
        locate(a, corner, unit / chunks, FIRST_KEPT, AXES - 1, 0);
        RUN_STAGES
    }
}
