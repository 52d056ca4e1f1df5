// Lets the splits of a reduction merge within their own launch, on NVIDIA's GPUs. Each work-group stores its totals, and
// the last to arrive merges them all, always in the same order. No work-group waits for another.
//
// Expects ARRIVES_IN_PTX, which is false only where tests emulate such a GPU.

#pragma once

// Counts this work-group in, and says whether it is the last of `groups`, which then sees what all the others stored.
// The counter returns to zero.
inline bool group_arrives_last(global uint *counter, uint groups, local uint *earlier) {
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        uint count;
#if ARRIVES_IN_PTX
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(count) : "l"(counter), "r"(groups - 1) : "memory");
#else
        if ((count = atomic_inc(counter)) == groups - 1) *counter = 0;
#endif
        *earlier = count;
    }
    barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);
    return *earlier == groups - 1;
}
