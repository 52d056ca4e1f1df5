// Scans a whole output on the device, so that the host need fetch only a few of its elements.
// Expects bits_t (an element's raw bits), VALUE(p, i) (its value), FIRST_POISON, SECOND_POISON, and COALESCED, with
// which neighbouring work-items read neighbouring elements.

// `first` and `second` hold two runs' results, in buffers first filled with different poisons. A work-item owns
// `run` elements, and reports: how many kept both poisons; how many others differ between the runs;
// and the largest distance from `trusted`, with its offset.
kernel void scan(const global bits_t *first, long first_offset, const global bits_t *second, long second_offset,
                   const global bits_t *trusted, long trusted_offset, global long *findings, long findings_offset,
                   long length, long run) {
    const long item = get_global_id(0);
    long untouched = 0, unsteady = 0, place = 0;
    float farthest = 0;
    for (long j = 0; j < run; j++) {
        const long i = COALESCED ? j * get_global_size(0) + item : item * run + j;
        if (i >= length) break;
        if (first[i] == second[i]) {
            const float distance = fabs((float)(VALUE(first, i) - VALUE(trusted, i)));
            if (!(distance <= farthest)) farthest = isnan(distance) ? INFINITY : distance, place = i;
        } else if (first[i] == (bits_t)FIRST_POISON && second[i] == (bits_t)SECOND_POISON) {
            untouched++;
        } else {
            unsteady++;
        }
    }
    vstore4((long4)(untouched, unsteady, as_int(farthest), place), item, findings);
}

// A work-item fetches one element.
kernel void gather(const global bits_t *x, long x_offset, const global long *places, long places_offset,
                   global bits_t *found, long found_offset, long count) {
    const long i = get_global_id(0);
    if (i < count) found[i] = x[x_offset + places[i]];
}
