// Stream compaction: writes the positions of a mask's true elements from the front of the output, in order, and those
// of the others from its back. A work-item owns one chunk. `count_chunks` counts each chunk's true elements, and
// `place_chunks` adds up the counts before its chunk to find where it writes.

#define PARAMETERS                                                                                       \
    const global uchar *mask, long mask_offset, global int *positions, long positions_offset,            \
    global long *count, long count_offset, global int *counts, int size, int chunk, int chunks

kernel void count_chunks(PARAMETERS) {
    const int own = get_global_id(0);
    if (own >= chunks) return;
    int found = 0;
    for (int i = own * chunk; i < min(size, (own + 1) * chunk); i++) found += mask[mask_offset + i] != 0;
    counts[own] = found;
}

kernel void place_chunks(PARAMETERS) {
    const int own = get_global_id(0);
    if (own >= chunks) return;
    int found = 0;
    for (int earlier = 0; earlier < own; earlier++) found += counts[earlier];
    for (int i = own * chunk; i < min(size, (own + 1) * chunk); i++) {
        const bool is_true = mask[mask_offset + i] != 0;
        positions[positions_offset + (is_true ? found : size - 1 - (i - found))] = i;
        found += is_true;
    }
    if (own == chunks - 1) count[count_offset] = found;
}
