// The reduction kernel for CPUs: reduces `terms` vectors into each total. A work-item owns `each` units, for one
// split of the terms. With ALONG_ROWS a unit is one total. Otherwise it is CHUNK neighbouring vectors of totals, to
// which ROWS rows are added at a time.
//
// Expects stages.cl's macros, CHUNK, ROWS, and RUN_STAGES, which is RUN_STAGE(i) for each stage.

#include "stages.cl"

#define RUN_STAGE(stage) run_stage_##stage(a, corner, first, chunk, first_term, end_term, split);

KERNEL void reduce(PARAMETERS, long terms, long units, long each) {
    const Arrays a = ARRAYS_GIVEN;
    const long splits = length_of(a, AXES - 1), tasks = get_global_size(0) / splits;
    const long split = get_global_id(0) / tasks, task = get_global_id(0) % tasks;
    const long first_term = terms * split / splits, end_term = terms * (split + 1) / splits;
    const long chunks = ALONG_ROWS ? 1 : (vectors_of(a) + CHUNK - 1) / CHUNK;
    ROLLED for (long unit = task * each; unit < min(units, (task + 1) * each); unit++) {
        const long first = unit % chunks * CHUNK, chunk = ALONG_ROWS ? 1 : min((long)vectors_of(a) - first, (long)CHUNK);
        offset_t corner[ARRAYS] = {0};
        locate(a, corner, unit / chunks, FIRST_KEPT, AXES - 1, 0);
        RUN_STAGES
    }
}
