// The reduction kernel for CPUs: reduces `terms` vectors into each total. A work-item owns some `units`, for one
// split of the terms. With ALONG_ROWS a unit is one total. Otherwise it is up to `longest` neighbouring vectors of
// totals, at most CHUNK, to which ROWS rows are added at a time.
//
// Splits run last to first. So they start with what the kernel before left in the cache, and leave there what the next
// one reads first.
//
// Expects stages.cl's macros, CHUNK, ROWS, and RUN_STAGES, which is RUN_STAGE(i) for each stage.

#include "stages.cl"

#define RUN_STAGE(stage) run_stage_##stage(a, corner, first, chunk, first_term, end_term, split);

KERNEL void reduce(PARAMETERS, long terms, long units, long longest) {
    const Arrays a = ARRAYS_GIVEN;
    const long splits = length_of(a, AXES - 1), tasks = get_global_size(0) / splits;
    const long split = splits - 1 - get_global_id(0) / tasks, task = get_global_id(0) % tasks;
    const long first_term = terms * split / splits, end_term = terms * (split + 1) / splits;
    const long chunks = ALONG_ROWS ? 1 : (vectors_of(a) + longest - 1) / longest, each = (vectors_of(a) + chunks - 1) / chunks;
    ROLLED for (long unit = units * task / tasks, end = units * (task + 1) / tasks; unit < end; unit++) {
        const long first = unit % chunks * each, chunk = ALONG_ROWS ? 1 : min((long)vectors_of(a) - first, each);
        offset_t corner[ARRAYS] = {0};
        locate(a, corner, unit / chunks, FIRST_KEPT, AXES - 1, 0);
        RUN_STAGES
    }
}
