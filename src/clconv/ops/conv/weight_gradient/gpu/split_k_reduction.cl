// The split-K reduction: adds the splits' partial sums, always in the same order. `ways` work-items share each slot,
// and then add their results as a tree. Expects REDUCTION_THREADS, the work-group's size.

#include "split_k.cl"

kernel __attribute__((reqd_work_group_size(REDUCTION_THREADS, 1, 1)))
void reduce_split_k(RESULT_PARAMETERS, const global acc4 *restrict partials, long slots, int split_k, int ways) {
    local acc4 shares[REDUCTION_THREADS];
    const Result result = RESULT;
    const uint thread = get_local_id(0), width = REDUCTION_THREADS / ways, way = thread / width;
    const slot_t slot = get_group_id(0) * (slot_t)width + thread % width;
    const bool is_own = slot < slots && (MERGED_GROUPS == 1 || is_wanted(slot));
    acc4 acc = 0;
    if (is_own) _Pragma("unroll 4") for (int split = way; split < split_k; split += ways) acc += partials[split * slots + slot];
    for (uint rest = ways / 2; rest > 0; rest /= 2) {
        if (way >= rest && way < 2 * rest) shares[thread] = acc;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (way < rest) acc += shares[thread + rest * width];
    }
    if (!is_own || way > 0) return;
    deliver(result, entry_at(slot, 0), acc.x);
    deliver(result, entry_at(slot, 1), acc.y);
    deliver(result, entry_at(slot, 2), acc.z);
    deliver(result, entry_at(slot, 3), acc.w);
}
