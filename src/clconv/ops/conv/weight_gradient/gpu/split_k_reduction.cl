// Adds the splits' sums, always in the same order. `ways` work-items share each quad, and then add up as a tree.

#include "split_k.cl"

kernel __attribute__((reqd_work_group_size(MERGE_GROUP, 1, 1)))
void merge(RESULT_PARAMETERS, const global sum4 *restrict partials, long slots, int splits, int ways) {
    local sum4 shares[MERGE_GROUP];
    const Result result = RESULT;
    const uint thread = get_local_id(0), width = MERGE_GROUP / ways, way = thread / width;
    const slot_t slot = get_group_id(0) * (slot_t)width + thread % width;
    const bool is_own = slot < slots && (BUNDLE == 1 || is_wanted(slot));
    sum4 sums = 0;
    if (is_own) _Pragma("unroll 4") for (int split = way; split < splits; split += ways) sums += partials[split * slots + slot];
    for (uint rest = ways / 2; rest > 0; rest /= 2) {
        if (way >= rest && way < 2 * rest) shares[thread] = sums;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (way < rest) sums += shares[thread + rest * width];
    }
    if (!is_own || way > 0) return;
    deliver(result, entry_at(slot, 0), sums.x);
    deliver(result, entry_at(slot, 1), sums.y);
    deliver(result, entry_at(slot, 2), sums.z);
    deliver(result, entry_at(slot, 3), sums.w);
}
