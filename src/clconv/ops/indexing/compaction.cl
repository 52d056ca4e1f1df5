// Stream compaction: writes the positions of a mask's true elements, in order, and their count. A work-item owns
// `chunk` elements, a multiple of 16, and skips each 16 that are all false. `count_true` stores each work-group's
// count. `place_true` adds up those of the work-groups before its own, to find where it writes.
//
// The mask is aligned to 16 bytes. Expects GROUP, a power of two. At 1, which is a CPU's, there are no barriers.

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define PARAMETERS                                                                                \
    const global uchar *mask, long mask_offset, global int *positions, long positions_offset,     \
    global long *count, long count_offset, global int *counts, int size, int chunk

#if GROUP > 1
#define DECLARE_SUMS local int sums[GROUP];
#define SCAN(value) inclusive_scan(sums, value)

// The sum of `value` over the work-items up to this one, by the scan of Hillis and Steele.
inline int inclusive_scan(local int *sums, int value) {
    const int item = get_local_id(0);
    for (int apart = 1; apart < GROUP; apart *= 2) {
        sums[item] = value;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item >= apart) value += sums[item - apart];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return value;
}
#else
#define DECLARE_SUMS
#define SCAN(value) (value)
#endif

// The bytes other than zero among 16. The sum carries any of a byte's low bits into its top one.
inline int true_among_16(const global uchar *mask) {
    const uint4 words = *(const global uint4 *)mask;
    const uint4 ones = ((((words & 0x7f7f7f7fu) + 0x7f7f7f7fu) | words) & 0x80808080u) >> 7;
    return (ones.x + ones.y + ones.z + ones.w) * 0x01010101u >> 24;
}

inline int true_between(const global uchar *mask, int first, int end) {
    int found = 0, i = first;
    for (; i + 16 <= end; i += 16) found += true_among_16(mask + i);
    for (; i < end; i++) found += mask[i] != 0;
    return found;
}

KERNEL void count_true(PARAMETERS) {
    DECLARE_SUMS
    const int first = get_global_id(0) * chunk;
    const int total = SCAN(true_between(mask + mask_offset, first, min(first + chunk, size)));
    if (get_local_id(0) == GROUP - 1) counts[get_group_id(0)] = total;
}

KERNEL void place_true(PARAMETERS) {
    DECLARE_SUMS
    const int item = get_local_id(0), group = get_group_id(0);
    const int first = get_global_id(0) * chunk, end = min(first + chunk, size);
    mask += mask_offset, positions += positions_offset;
    int earlier = 0;
    for (int other = item; other < group; other += GROUP) earlier += counts[other];
#if GROUP > 1
    local int before_group;
    earlier = SCAN(earlier);
    if (item == GROUP - 1) before_group = earlier;
    const int own = true_between(mask, first, end), before_item = SCAN(own) - own;
    earlier = before_group + before_item;
#endif
    for (int start = first; start < end; start += 16)
        if (start + 16 > end || true_among_16(mask + start))
            for (int i = start; i < min(start + 16, end); i++)
                if (mask[i]) positions[earlier++] = i;
    if (get_global_id(0) == get_global_size(0) - 1) count[count_offset] = earlier;
}
