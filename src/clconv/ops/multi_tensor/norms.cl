// The 1-, 2- or maximum norm of each array: one launch for the chunks' partial results, and one that joins them.
// Expects: ORDER, which is 0 for the maximum norm.
#include "chunks.cl"

#if ORDER == 0
#define JOINED(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#else
#define JOINED(a, b) ((a) + (b))
#endif
#define TERM(x) (ORDER == 2 ? (x) * (x) : fabs(x))

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void partial_norms(
    const global long *table, const global data_t *x, long x_offset, global acc_t *partials) {
    const global long *row = row_of(table);
    const int length = row[0];
    x += x_offset + row[1];
    int i = get_local_id(0);
    acc_t total = 0;
#if WIDTH > 1
    vector_t totals = 0;
    for (; i + WIDTH <= length; i += WIDTH) {
        const vector_t value = JOIN(load, WIDTH)(x + i), term = TERM(value);
        totals = JOINED(totals, term);
    }
    acc_t lanes[WIDTH];
    JOIN(vstore, WIDTH)(totals, 0, lanes);
    for (int lane = 0; lane < WIDTH; lane++) total = JOINED(total, lanes[lane]);
#endif
    for (; i < length; i += GROUP) {
        const acc_t value = load(x + i), term = TERM(value);
        total = JOINED(total, term);
    }
#if GROUP > 1
    local acc_t shared[GROUP];
    const int item = get_local_id(0);
    for (int span = GROUP / 2; span > 0; span /= 2) {
        if (item >= span && item < 2 * span) shared[item] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < span) total = JOINED(total, shared[item + span]);
    }
    if (item) return;
#endif
    partials[get_group_id(0)] = total;
}

// `firsts` has each array's first chunk, and then the number of chunks. Partial results are joined in blocks, so that
// the error hardly grows with the length.
kernel void norms(const global long *firsts, const global acc_t *partials, global data_t *y, long y_offset) {
    const int array = get_group_id(0);
    const long end = firsts[array + 1];
    acc_t total = 0;
    for (long start = firsts[array]; start < end; start += 64) {
        acc_t block = 0;
        for (long chunk = start; chunk < min(start + 64, end); chunk++) block = JOINED(block, partials[chunk]);
        total = JOINED(total, block);
    }
    store(ORDER == 2 ? sqrt(total) : total, y + y_offset + array);
}
