// The stages of a softmax or a layer norm on a GPU, for rows so short that they fit the registers of a few work-items.
// `sharing` work-items own one row, and each takes OWN_TERMS of its vectors.
//
// No work-item reads what another has stored, and none skips a load or a store: one with nothing to do repeats the work
// of the last that has. So the compiler can keep the row in registers from one stage to the next, and the results of
// totals pass on in a struct `Forwarded`.
//
// Expects stages.cl's macros, THREADS, `Forwarded`, and RUN_STAGES, which is RUN_STAGE(i) for each stage.

#include "stages.cl"

#define RUN_STAGE(stage)                                               \
    local Word_##stage meeting_##stage[TOTAL_WORDS_##stage * THREADS]; \
    run_stage_##stage(a, &last, meeting_##stage, corner, terms, thread & parts - 1, parts);

KERNEL __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void reduce(PARAMETERS, long terms, long results, long sharing) {
    const Arrays a = ARRAYS_GIVEN;
    // Not a part of `Arrays`: NVIDIA's compiler can lose a field when it assigns a struct that has padding.
    Forwarded last;
    const uint thread = get_local_id(0), parts = sharing, shift = 31 - clz(parts);  // `parts` is a power of two
    const index_t row = (index_t)get_group_id(0) * (THREADS >> shift) + (thread >> shift);
    offset_t corner[ARRAYS] = {0};
    locate(a, corner, min(row, (index_t)results - 1), FIRST_KEPT, AXES - 1, 0);
    RUN_STAGES
}
