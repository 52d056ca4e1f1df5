// What the GPU kernels share. Each split of the pixels leaves its sums in `partials` as quads, in whatever order suits
// the kernel; its `entry_at(slot, i)` says which weight the i-th sum of a quad belongs to.

#pragma once
#include "../result.cl"

#define SPLIT_PARAMETERS CONV_PARAMETERS, global acc4 *partials, long slots, int split_k

inline Entry entry_at(slot_t slot, int i);

// Most of a bundle's sums are not.
inline bool is_wanted(slot_t slot) {
    return exists(entry_at(slot, 0)) || exists(entry_at(slot, 1)) || exists(entry_at(slot, 2)) || exists(entry_at(slot, 3));
}

inline pixel_t first_step(uint split, uint split_k, pixel_t steps) { return (ulong)steps * split / split_k; }
