// Split-K for the GPU's weight gradients, whose K is the pixels. Each split stores its accumulators in `partials`, four
// to a slot, in whatever order suits the kernel. The kernel's `entry_at(slot, i)` says which weight the i-th value of a
// slot belongs to.
//
// Expects slot_t, a type that holds any slot's index.

#pragma once
#include "../result.cl"

#define SPLIT_PARAMETERS CONV_PARAMETERS, global acc4 *partials, long slots, int split_k

inline Entry entry_at(slot_t slot, int i);

// Whether a slot holds any real weight. With merged groups most do not, and those are neither stored nor reduced.
inline bool is_wanted(slot_t slot) {
    return exists(entry_at(slot, 0)) || exists(entry_at(slot, 1)) || exists(entry_at(slot, 2)) || exists(entry_at(slot, 3));
}

inline pixel_t first_step(uint split, uint split_k, pixel_t steps) { return (ulong)steps * split / split_k; }
